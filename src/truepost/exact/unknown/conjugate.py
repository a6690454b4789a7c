"""The conjugate regression: σ² ~ InverseGamma(a, b) and θ | σ ~ N(m, σ² P), in closed form.

In coordinates where P = I, the posterior is one triangle, the R of [I 0; X y]. Its leading block is the
square root of θ's precision at σ = 1, and its corner is the root of the sum of squares that is added to 2b.
"""

import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtpqrt

from truepost.errors import NotExactError
from truepost.exact.unknown.rows import compress, in_basis, observed_rows, prior_basis, triangle
from truepost.layout import Array
from truepost.posterior.basis import Basis
from truepost.posterior.conjugate import NormalInverseGamma
from truepost.statements.regression import Regression


def solve_conjugate(model: Regression, *, recursive: bool) -> NormalInverseGamma:
    rows, flat = observed_rows(model), model.prior_cov is None
    compressed = compress(rows)
    prior = prior_basis(model, compressed)
    r = prior.columns.shape[1]
    start = np.diag(np.append(np.full(r, float(not flat)), 0))
    if recursive:
        R = _row_by_row(start, in_basis(rows, prior))
    else:
        R = triangle(np.vstack([in_basis(compressed, prior), start]))
    R = R * np.where(np.diag(R) < 0, -1, 1)[:, None]
    root, log_root = R[:r, :r], np.log(np.diag(R)[:r]).sum()
    basis = Basis(
        origin=prior.point(solve_triangular(root, R[:r, r])),
        columns=solve_triangular(root, prior.columns.T, trans="T").T,
        dual=prior.dual @ root.T,
        log_volume=prior.log_volume - log_root,
    )

    a, b = (model.unknowns["noise_sd"].parameters[key] for key in ("shape", "scale"))
    shape, scale = a + (len(rows) - flat * r) / 2, b + float(R[r, r]) ** 2 / 2
    if shape <= 1:
        raise NotExactError(
            f"the posterior variance of noise_sd does not exist: its inverse-gamma shape is {shape:g}, "
            "and must pass 1. It needs more data, or a prior with a larger shape"
        )
    gammas = math.lgamma(shape) - shape * math.log(scale) - math.lgamma(a) + a * math.log(b)
    evidence = None if flat else float(gammas - log_root - len(rows) * math.log(2 * math.pi) / 2)
    return NormalInverseGamma(model.layout, basis, shape, scale, evidence)


def _row_by_row(R: Array, rows: Array) -> Array:
    """Each posterior is the next row's prior. An update costs O(d²)."""
    for row in rows:
        R = dtpqrt(0, 1, R, row[None])[0]
    return np.triu(R)
