"""A regression as a textbook writes it."""

import pymc as pm
import pytensor.tensor as pt

from truepost.models.regression import Regression
from truepost.twins.factors import factorise
from truepost.twins.pymc.noise import observe, unknown_sds
from truepost.twins.statement import cholesky, is_conjugate, observed_rows


def centred(model: Regression) -> None:
    """θ ~ N(m₀, P₀) and y ~ N(X θ, σ²)."""
    noise_sd, prior_scale = _scales(model)
    if model.prior_cov is None:
        theta = pm.Flat("theta", dims="coefficient")
    else:
        chol = prior_scale * cholesky("prior_cov", model.prior_cov, "centred")
        theta = pm.MvNormal("theta", mu=model.prior_mean, chol=chol, dims="coefficient")
    _likelihood(model, theta, noise_sd)


def non_centred(model: Regression) -> None:
    """θ = m₀ + √P₀ w with w ~ N(0, I). A flat prior has no scale to take out."""
    if model.prior_cov is None:
        return centred(model)
    noise_sd, prior_scale = _conjugate_scales(model) if is_conjugate(model) else _scales(model)
    factor = factorise(model.prior_cov).factor
    w = pm.Normal("w", shape=factor.shape[1])
    theta = pm.Deterministic("theta", model.prior_mean + prior_scale * pt.dot(factor, w), dims="coefficient")
    return _likelihood(model, theta, noise_sd)


def _scales(model: Regression) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    noise_sd = unknown_sds(model.unknowns).get("noise_sd", 1.0)
    return noise_sd, noise_sd if is_conjugate(model) else 1.0


def _conjugate_scales(model: Regression) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    """The variance is the variable, so that the prior can be drawn from."""
    p = model.unknowns["noise_sd"].parameters
    variance = pm.InverseGamma("noise_variance", alpha=p["shape"], beta=p["scale"])
    noise_sd = pm.Deterministic("noise_sd", pt.sqrt(variance))
    return noise_sd, noise_sd


def _likelihood(model: Regression, theta: pt.TensorVariable, noise_sd: pt.TensorVariable) -> None:
    if model.noise_cov is None:
        X, y, known_sd = observed_rows(model)
        pm.Normal("y", mu=pt.dot(X, theta), sigma=noise_sd if model.unknowns else known_sd, observed=y)
    else:
        m = model.noise_cov.shape[-1]
        mean = pt.dot(model.X.reshape(-1, model.X.shape[-1]), theta).reshape((-1, m))
        observe(model.y.reshape(-1, m), mean, model.noise_cov.reshape(-1, m, m), 1.0, "noise_cov")
