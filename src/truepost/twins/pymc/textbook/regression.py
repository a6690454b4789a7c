"""A regression as a textbook writes it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.models.regression import Regression
from truepost.twins.pymc.factors import cholesky, factorise
from truepost.twins.pymc.noise import observe, unknown_sds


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
    noise_sd, prior_scale = _scales(model)
    factor = factorise(model.prior_cov).factor
    w = pm.Normal("w", shape=factor.shape[1])
    theta = pm.Deterministic("theta", model.prior_mean + prior_scale * pt.dot(factor, w), dims="coefficient")
    return _likelihood(model, theta, noise_sd)


def is_conjugate(model: Regression) -> bool:
    """Whether the noise variance multiplies the prior covariance."""
    return any(prior.family == "conjugate" for prior in model.unknowns.values())


def _scales(model: Regression) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    noise_sd = unknown_sds(model.unknowns).get("noise_sd", model.noise_sd)
    return noise_sd, noise_sd if is_conjugate(model) else 1.0


def _likelihood(model: Regression, theta: pt.TensorVariable, noise_sd: pt.TensorVariable) -> None:
    if model.noise_cov is None:
        seen = ~np.isnan(model.y)
        if np.ndim(noise_sd):
            noise_sd = np.broadcast_to(noise_sd, seen.shape)[seen]
        pm.Normal("y", mu=pt.dot(model.X[seen], theta), sigma=noise_sd, observed=model.y[seen])
    else:
        m = model.noise_cov.shape[-1]
        mean = pt.dot(model.X.reshape(-1, model.X.shape[-1]), theta).reshape((-1, m))
        observe(model.y.reshape(-1, m), mean, model.noise_cov.reshape(-1, m, m), 1.0, "noise_cov")
