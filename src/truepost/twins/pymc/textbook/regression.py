"""A regression as a textbook writes it."""

import pymc as pm
import pytensor.tensor as pt

from truepost.models.regression import Regression
from truepost.twins.factors import factorise
from truepost.twins.pymc.noise import observe, unknown_sds
from truepost.twins.statement import cholesky, observed_groups, observed_levels, observed_rows

type Sds = dict[str, pt.TensorVariable]


def centred(model: Regression) -> None:
    """θ ~ N(m₀, P₀), each group's effects u ~ N(0, τ²), and y ~ N(X θ + Σ Z u, σ²)."""
    sds = unknown_sds(model.unknowns)
    if model.prior_cov is None:
        theta = pm.Flat("theta", dims="coefficient")
    else:
        chol = _prior_scale(model, sds) * cholesky("prior_cov", model.prior_cov, "centred")
        theta = pm.MvNormal("theta", mu=model.prior_mean, chol=chol, dims="coefficient")
    effects = [pm.Normal(g.name, 0, sds.get(g.sd_name, g.sd), dims=g.variable.dims) for g in model.groups]
    _likelihood(model, theta, effects, sds)


def non_centred(model: Regression) -> None:
    """θ = m₀ + √P₀ w and u = τ w', with w, w' ~ N(0, I). A flat prior has no scale to take out."""
    if model.prior_cov is None:
        sds, theta = unknown_sds(model.unknowns), pm.Flat("theta", dims="coefficient")
    else:
        sds = _conjugate_sd(model) if model.is_conjugate else unknown_sds(model.unknowns)
        factor = factorise(model.prior_cov).factor
        deviation = _prior_scale(model, sds) * pt.dot(factor, pm.Normal("w", shape=factor.shape[1]))
        theta = pm.Deterministic("theta", model.prior_mean + deviation, dims="coefficient")
    effects = []
    for group in model.groups:
        sd, dims = sds.get(group.sd_name, group.sd), group.variable.dims
        w = pm.Normal(f"{group.name}_standardised", dims=dims)
        effects.append(pm.Deterministic(group.name, sd * w, dims=dims))
    _likelihood(model, theta, effects, sds)


def _prior_scale(model: Regression, sds: Sds) -> pt.TensorVariable:
    return sds["noise_sd"] if model.is_conjugate else 1.0


def _conjugate_sd(model: Regression) -> Sds:
    """The variance is the variable, so that the prior can be drawn from."""
    p = model.unknowns["noise_sd"].parameters
    variance = pm.InverseGamma("noise_variance", alpha=p["shape"], beta=p["scale"])
    return {"noise_sd": pm.Deterministic("noise_sd", pt.sqrt(variance))}


def _likelihood(
    model: Regression, theta: pt.TensorVariable, effects: list[pt.TensorVariable], sds: Sds
) -> None:
    if model.noise_cov is None:
        X, y, row_sd = observed_rows(model)
        mean = pt.dot(X, theta)
        for effect, (level, z) in zip(effects, observed_levels(model), strict=True):
            mean += z * effect[level]
        pm.Normal("y", mu=mean, sigma=sds.get("noise_sd", 1.0) * row_sd, observed=y)
    else:
        mean = pt.dot(model.X.reshape(-1, model.X.shape[-1]), theta).reshape((-1, model.noise_cov.shape[-1]))
        observe(observed_groups(model), mean, sds)
