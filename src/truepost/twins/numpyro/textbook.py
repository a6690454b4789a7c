"""The "centred" and "non-centred" twins: each model as a textbook writes it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.numpyro.priors import sd_prior
from truepost.twins.statement import (
    ObservedGroup,
    each_step,
    observed_groups,
    observed_levels,
    observed_rows,
    prior_factor,
    process_factors,
    process_noise,
)


def regression(model: Regression, parameterisation: str) -> Callable[[], None]:
    """θ ~ N(m₀, P₀), each group's effects u ~ N(0, τ²), and y ~ N(X θ + Σ Z u, σ²).

    Non-centred, θ = m₀ + √P₀ w and u = τ w', with w, w' ~ N(0, I).
    """
    d, factor = model.X.shape[-1], prior_factor(model, parameterisation)
    X, y, row_sd = observed_rows(model)
    patterns = [] if model.noise_cov is None else observed_groups(model)

    def twin() -> None:
        sds = _unknown_sds(model)
        prior_scale = sds["noise_sd"] if model.is_conjugate else 1.0
        if factor is None:
            theta = numpyro.sample("theta", _flat(d))
        elif parameterisation == "centred":
            theta = numpyro.sample("theta", _normal(model.prior_mean, prior_scale * factor))
        else:
            w = numpyro.sample("w", dist.Normal().expand([d]).to_event())
            theta = numpyro.deterministic("theta", model.prior_mean + prior_scale * jnp.dot(factor, w))

        mean = jnp.dot(X, theta)
        for group, (level, z) in zip(model.groups, observed_levels(model), strict=True):
            sd, shape = sds.get(group.sd_name, group.sd), [len(group.levels)]
            if parameterisation == "centred":
                effect = numpyro.sample(group.name, dist.Normal(0, sd).expand(shape).to_event())
            else:
                w = numpyro.sample(f"{group.name}_standardised", dist.Normal().expand(shape).to_event())
                effect = numpyro.deterministic(group.name, sd * w)
            mean += z * jnp.asarray(effect)[level]

        if model.noise_cov is None:
            numpyro.sample("y", dist.Normal(mean, sds.get("noise_sd", 1.0) * row_sd).to_event(1), obs=y)
        else:
            _observe(patterns, jnp.dot(model.X, theta).reshape(-1, model.noise_cov.shape[-1]), sds)

    return twin


def trajectory(model: Trajectory, parameterisation: str) -> Callable[[], None]:
    """x[0] ~ N(m₀, P₀) or flat, x[k+1] ~ N(A x[k] + u, Q) and y[k] ~ N(C x[k] + d, R)."""
    A, u, _, C, d, _ = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    A, u = each_step(A, T - 1), each_step(u, T - 1)
    start = prior_factor(model, parameterisation)
    if parameterisation == "centred":
        noise = process_noise(model)
    else:
        factors, names = process_factors(model)
    groups = observed_groups(model)

    def centred(sds: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The states are the variables."""

        def move(x: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            A, u, factor = step
            x = numpyro.sample("x_later", _normal(A @ x + u, factor))
            return x, x

        first = numpyro.sample("x_first", _flat(n) if start is None else _normal(model.initial_mean, start))
        chol = jnp.broadcast_to(noise.factor(sds, jnp.linalg.cholesky), (T - 1, n, n))
        return first, scan(move, first, (A, u, chol))[1] if T > 1 else jnp.empty((0, n))

    def non_centred(sds: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The noises are the variables: x[0] = m₀ + √P₀ w[0] and x[k+1] = A x[k] + u + √Q w[k+1]."""
        scales = jnp.array([sds[name] if name else 1.0 for name in names])

        def move(x: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            A, u, factor, w = step
            x = A @ x + u + factor @ (scales * w)
            return x, x

        w = numpyro.sample("w", dist.Normal().expand([T, len(names)]).to_event())
        if start is None:
            first = numpyro.sample("x_first", _flat(n))
        else:
            first = model.initial_mean + jnp.dot(start, w[0, :n])
        return first, jax.lax.scan(move, first, (A, u, factors, w[1:]))[1]

    def twin() -> None:
        sds = _unknown_sds(model)
        states = centred if parameterisation == "centred" else non_centred
        x = numpyro.deterministic("x", jnp.vstack(states(sds)))
        _observe(groups, jnp.matvec(C, x) + d, sds)

    return twin


def _unknown_sds(model: Regression | Trajectory) -> dict[str, jax.Array]:
    return {name: numpyro.sample(name, sd_prior(prior)) for name, prior in model.unknowns.items()}


def _observe(groups: list[ObservedGroup], mean: jax.Array, sds: dict[str, jax.Array]) -> None:
    """y[k] ~ N(mean[k], R[k]) for the entries that are there: a site for each pattern of gaps."""
    for group in groups:
        likelihood = _normal(mean[group.rows][:, group.entries], group.noise.factor(sds, jnp.linalg.cholesky))
        numpyro.sample(group.name, likelihood.to_event(1), obs=group.y)


def _flat(size: int) -> dist.Distribution:
    return dist.ImproperUniform(dist.constraints.real_vector, (), (size,))


def _normal(mean: Any, chol: Any) -> dist.Distribution:
    return dist.MultivariateNormal(jnp.asarray(mean), scale_tril=jnp.asarray(chol))
