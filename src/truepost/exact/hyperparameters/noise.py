"""`Regression` and `Trajectory` with a prior in place of a noise scale."""

from functools import partial

import numpy as np

from truepost.exact.hyperparameters.conditional import integrate
from truepost.exact.hyperparameters.conjugate import solve_conjugate
from truepost.exact.hyperparameters.family import GaussianFamily
from truepost.exact.hyperparameters.mixture import TrajectoryMixture
from truepost.exact.hyperparameters.priors import as_scalar, log_prior
from truepost.exact.hyperparameters.spectral import RegressionMixture, SpectralFamily
from truepost.exact.routes import log_evidence, solve_known
from truepost.layout import Array
from truepost.models.conditional import Conditional
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior


def solve_unknown(model: Regression | Trajectory, method: str | None = None) -> Posterior:
    """The posterior of the coefficients or states together with the unknown noise sds.

    A conjugate regression is solved in closed form, by "batch" or "recursive", unless `method` is
    "quadrature". Any other model is integrated; for a trajectory, `method` may name the route that solves
    it at each node.
    """
    if isinstance(model, Trajectory):
        route = None if method == "quadrature" else method
        family = GaussianFamily(partial(_solve_at, model, route), partial(_log_evidence_at, model))
        statement = _conditional(model, _spread(model.y))
        if route is not None:
            family.at(np.array([scalar.typical for scalar in statement.scalars]))  # Refuses a wrong name.
        return integrate(statement, family, TrajectoryMixture)
    conjugate = model.unknowns["noise_sd"].family == "conjugate"
    methods = ("batch", "recursive", "quadrature") if conjugate else ("quadrature", "batch")
    if method not in (None, *methods):
        raise ValueError(f"with this prior on noise_sd, method must be one of {methods}; got {method!r}")
    if conjugate and method != "quadrature":
        return solve_conjugate(model, recursive=method == "recursive")
    spectral = SpectralFamily(model)
    return integrate(_conditional(model, spectral.data_scale), spectral, RegressionMixture)


def _conditional(model: Regression | Trajectory, data_scale: float) -> Conditional:
    priors = model.unknowns
    flat_coefficients = isinstance(model, Regression) and model.prior_cov is None
    return Conditional(
        layout=model.layout,
        scalars=tuple(as_scalar(name, prior, data_scale) for name, prior in priors.items()),
        log_prior=partial(log_prior, tuple(priors.values())),
        proper=not flat_coefficients and all(prior.family != "flat" for prior in priors.values()),
    )


def _given(model: Regression | Trajectory, values: Array) -> Regression | Trajectory:
    return model.given(**dict(zip(model.unknowns, values, strict=True)))


def _solve_at(model: Trajectory, method: str | None, values: Array) -> Posterior:
    return solve_known(_given(model, values), method)


def _log_evidence_at(model: Trajectory, values: Array) -> float | None:
    return log_evidence(_given(model, values))


def _spread(y: Array) -> float:
    seen = y[~np.isnan(y)]
    return float(seen.std()) if len(seen) else 0.0
