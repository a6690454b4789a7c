"""The priors on a noise sd, as NumPyro's distributions."""

import numpyro.distributions as dist

from truepost.models.prior import Prior


def sd_prior(prior: Prior) -> dist.Distribution:
    p = prior.parameters
    match prior.family:
        case "half-normal":
            return dist.HalfNormal(p["scale"])
        case "half-cauchy":
            return dist.HalfCauchy(p["scale"])
        case "half-student-t":
            return dist.FoldedDistribution(dist.StudentT(p["nu"], 0.0, p["scale"]))
        case "exponential":
            return dist.Exponential(rate=1 / p["scale"])
        case "gamma":
            return dist.Gamma(p["shape"], rate=1 / p["scale"])
        case "inverse-gamma":  # its rate is that of the gamma variable, and so the scale of the inverse
            return dist.InverseGamma(p["shape"], rate=p["scale"])
        case "log-normal":
            return dist.LogNormal(p["mu"], p["sigma"])
        case "uniform":
            return dist.Uniform(p["lower"], p["upper"])
        case "flat":
            return dist.ImproperUniform(dist.constraints.positive, (), ())
    variance = dist.InverseGamma(p["shape"], rate=p["scale"])
    return dist.TransformedDistribution(variance, dist.transforms.PowerTransform(0.5))
