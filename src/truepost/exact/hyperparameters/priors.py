"""The densities of the priors on a noise sd."""

import math
from functools import partial

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import ConditionalGaussian, MarginalDensity
from truepost.layout import Array
from truepost.models.hyperparameter import MAX_HYPERPARAMETERS, Hyperparameter, HyperVariables
from truepost.models.prior import Prior


def as_hyperparameter(name: str, prior: Prior, data_scale: float) -> Hyperparameter:
    """The sd's support and a typical value, which for a flat prior only the data can suggest."""
    p = prior.parameters
    match prior.family:
        case "uniform":
            return Hyperparameter(name, p["lower"], p["upper"], (p["lower"] + p["upper"]) / 2)
        case "flat":
            typical = data_scale or 1.0
        case "log-normal":
            typical = math.exp(np.clip(p["mu"], -300, 300))
        case "gamma":
            typical = p["scale"] * p["shape"]
        case "inverse-gamma":
            typical = p["scale"] / p["shape"]
        case "conjugate":
            typical = math.sqrt(p["scale"] / p["shape"])
        case _:
            typical = p["scale"]
    return Hyperparameter(name, 0.0, math.inf, typical)


def noise_density(
    priors: dict[str, Prior], data_scale: float, conditional: ConditionalGaussian
) -> MarginalDensity:
    if len(priors) > MAX_HYPERPARAMETERS:
        raise NotExactError(
            f"{len(priors)} sds are unknown ({', '.join(priors)}), and at most {MAX_HYPERPARAMETERS} can be "
            "integrated; give the others as numbers"
        )
    hyperparameters = tuple(as_hyperparameter(name, prior, data_scale) for name, prior in priors.items())
    return MarginalDensity(
        HyperVariables.of_scalars(hyperparameters), partial(log_prior, tuple(priors.values())), conditional
    )


def log_prior(priors: tuple[Prior, ...], sds: Array) -> Array:
    """(K, k) sds inside their supports to (K,)."""
    return np.sum([_log_density(prior, sd) for prior, sd in zip(priors, sds.T, strict=True)], axis=0)


def _log_density(prior: Prior, sd: Array) -> Array:
    p = prior.parameters
    match prior.family:
        case "flat":
            return np.zeros_like(sd)
        case "uniform":
            return np.full_like(sd, -math.log(p["upper"] - p["lower"]))
        case "log-normal":
            z = (np.log(sd) - p["mu"]) / p["sigma"]
            return -(z**2) / 2 - np.log(sd * p["sigma"] * math.sqrt(2 * math.pi))
        case "half-normal":
            return -((sd / p["scale"]) ** 2) / 2 - math.log(p["scale"] * math.sqrt(math.pi / 2))
        case "half-cauchy" | "half-student-t":
            nu = p.get("nu", 1.0)
            norm = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi / 4) / 2
            return norm - math.log(p["scale"]) - (nu + 1) / 2 * np.log1p((sd / p["scale"]) ** 2 / nu)
        case "exponential" | "gamma":
            return _log_gamma(p.get("shape", 1.0), sd / p["scale"]) - np.log(sd)
        case "inverse-gamma":
            return _log_gamma(p["shape"], p["scale"] / sd) - np.log(sd)
        case _:
            return _log_gamma(p["shape"], p["scale"] / sd**2) - np.log(sd / 2)


def _log_gamma(shape: float, x: Array) -> Array:
    """The log density of log x, where x is Gamma(shape, 1)."""
    return shape * np.log(x) - x - math.lgamma(shape)
