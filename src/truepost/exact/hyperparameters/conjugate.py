"""The conjugate regression: σ² ~ InverseGamma(a, b) and θ | σ ~ N(m, σ² P), in closed form.

The posterior mean of θ does not depend on σ, and its covariance is σ² times that at σ = 1. The shape gains
half the number of readings, and the scale half the misfit: the squares of the residuals and of the mean's
move from the prior's. Row by row, that misfit is the sum of the squared standardised innovations.
"""

import math
from dataclasses import replace

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.normal_inverse_gamma import NormalInverseGamma
from truepost.exact.hyperparameters.unit_fit import unit_fit
from truepost.models.regression import Regression


def solve_conjugate(model: Regression, *, recursive: bool) -> NormalInverseGamma:
    fitted = unit_fit(model, recursive=recursive)
    solution, unit, flat = fitted.solution, fitted.unit, model.prior_cov is None
    a, b = (model.unknowns["noise_sd"].parameters[key] for key in ("shape", "scale"))
    rank = len(solution.prior.B)
    shape, scale = a + (fitted.count - flat * rank) / 2, b + float(unit * solution.misfit) ** 2 / 2
    if shape <= 1:
        raise NotExactError(
            f"the posterior variance of noise_sd does not exist: its inverse-gamma shape is {shape:g}, "
            "and must pass 1. It needs more data, or a prior with a larger shape"
        )
    gammas = math.lgamma(shape) - shape * math.log(scale) - math.lgamma(a) + a * math.log(b)
    evidence = gammas - solution.log_det - fitted.count * math.log(2 * math.pi) / 2
    basis = fitted.posterior_basis
    volume = basis.log_volume - rank * math.log(unit)
    basis = replace(basis, columns=basis.columns / unit, dual=basis.dual * unit, log_volume=volume)
    return NormalInverseGamma(model.layout, basis, shape, scale, None if flat else evidence)
