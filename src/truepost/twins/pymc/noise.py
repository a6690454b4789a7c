"""The noise of a twin: unknown scales, and observations with gaps."""

import pymc as pm
import pytensor.tensor as pt

from truepost.models.prior import Prior
from truepost.twins.statement import ObservedGroup, typical_sd


def unknown_sds(unknowns: dict[str, Prior]) -> dict[str, pt.TensorVariable]:
    return {name: _unknown_sd(name, prior) for name, prior in unknowns.items()}


def _unknown_sd(name: str, prior: Prior) -> pt.TensorVariable:
    p = prior.parameters
    match prior.family:
        case "half-normal":
            return pm.HalfNormal(name, sigma=p["scale"])
        case "half-cauchy":
            return pm.HalfCauchy(name, beta=p["scale"])
        case "half-student-t":
            return pm.HalfStudentT(name, nu=p["nu"], sigma=p["scale"])
        case "exponential":
            return pm.Exponential(name, scale=p["scale"])
        case "gamma":
            return pm.Gamma(name, alpha=p["shape"], beta=1 / p["scale"])
        case "inverse-gamma":
            return pm.InverseGamma(name, alpha=p["shape"], beta=p["scale"])
        case "log-normal":
            return pm.LogNormal(name, mu=p["mu"], sigma=p["sigma"])
        case "uniform":
            return pm.Uniform(name, lower=p["lower"], upper=p["upper"])
        case "flat":
            return pm.HalfFlat(name)
    # The conjugate prior is on the variance, and d(variance) = 2 sd d(sd).
    sd = pm.HalfFlat(name, initval=typical_sd(prior))
    variance = pm.InverseGamma.dist(alpha=p["shape"], beta=p["scale"])
    pm.Potential(f"{name}_prior", pm.logp(variance, sd**2) + pt.log(2 * sd))
    return sd


def observe(groups: list[ObservedGroup], mean: pt.TensorVariable, sds: dict[str, pt.TensorVariable]) -> None:
    """y[k] ~ N(mean[k], R[k]) for the entries that are there: a variable for each pattern of gaps."""
    for group in groups:
        chol = group.noise.factor(sds, pt.linalg.cholesky)
        pm.MvNormal(group.name, mu=mean[group.rows][:, group.entries], chol=chol, observed=group.y)
