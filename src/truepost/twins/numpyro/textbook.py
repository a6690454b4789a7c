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
    is_conjugate,
    observed_groups,
    observed_rows,
    prior_factors,
)


def regression(model: Regression, parameterisation: str) -> Callable[[], None]:
    """θ ~ N(m₀, P₀), or else θ = m₀ + √P₀ w with w ~ N(0, I); and y ~ N(X θ, σ²)."""
    d = model.X.shape[-1]
    factor = None if model.prior_cov is None else prior_factors(model, parameterisation)[0]
    X, y, known_sd = observed_rows(model)
    if model.noise_cov is not None:
        m = model.noise_cov.shape[-1]
        groups = observed_groups(model.y.reshape(-1, m), model.noise_cov.reshape(-1, m, m), "noise_cov")

    def twin() -> None:
        noise_sd = _unknown_sds(model).get("noise_sd", known_sd)
        prior_scale = noise_sd if is_conjugate(model) else 1.0
        if factor is None:
            theta = numpyro.sample("theta", dist.ImproperUniform(dist.constraints.real_vector, (), (d,)))
        elif parameterisation == "centred":
            theta = numpyro.sample("theta", _normal(model.prior_mean, prior_scale * factor))
        else:
            w = numpyro.sample("w", dist.Normal().expand([d]).to_event())
            theta = numpyro.deterministic("theta", model.prior_mean + prior_scale * jnp.dot(factor, w))

        if model.noise_cov is None:
            numpyro.sample("y", dist.Normal(jnp.dot(X, theta), noise_sd).to_event(1), obs=y)
        else:
            _observe(groups, jnp.dot(model.X, theta).reshape(-1, m), 1.0)

    return twin


def trajectory(model: Trajectory, parameterisation: str) -> Callable[[], None]:
    """x[0] ~ N(m₀, P₀), x[k+1] ~ N(A x[k] + u, Q) and y[k] ~ N(C x[k] + d, R)."""
    A, u, _, C, d, R = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    A, u = each_step(A, T - 1), each_step(u, T - 1)
    factors = prior_factors(model, parameterisation)
    groups = observed_groups(model.y, R, "observation_cov")

    def centred(process_sd: Any) -> tuple[jax.Array, jax.Array]:
        """The states are the variables."""

        def move(x: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            A, u, factor = step
            x = numpyro.sample("x_later", _normal(A @ x + u, process_sd * factor))
            return x, x

        first = numpyro.sample("x_first", _normal(model.initial_mean, factors[0]))
        return first, scan(move, first, (A, u, factors[1:]))[1] if T > 1 else jnp.empty((0, n))

    def non_centred(process_sd: Any) -> tuple[jax.Array, jax.Array]:
        """The noises are the variables: x[0] = m₀ + √P₀ w[0] and x[k+1] = A x[k] + u + √Q w[k+1]."""

        def move(x: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            A, u, factor, w = step
            x = A @ x + u + process_sd * factor @ w
            return x, x

        w = numpyro.sample("w", dist.Normal().expand([T, n]).to_event())
        first = model.initial_mean + jnp.dot(factors[0], w[0])
        return first, jax.lax.scan(move, first, (A, u, factors[1:], w[1:]))[1]

    def twin() -> None:
        sds = _unknown_sds(model)
        states = centred if parameterisation == "centred" else non_centred
        x = numpyro.deterministic("x", jnp.vstack(states(sds.get("process_sd", 1.0))))
        _observe(groups, jnp.matvec(C, x) + d, sds.get("observation_sd", 1.0))

    return twin


def _unknown_sds(model: Regression | Trajectory) -> dict[str, jax.Array]:
    return {name: numpyro.sample(name, sd_prior(prior)) for name, prior in model.unknowns.items()}


def _observe(groups: list[ObservedGroup], mean: jax.Array, sd: Any) -> None:
    """y[k] ~ N(mean[k], sd² R[k]) for the entries that are there: a site for each pattern of gaps."""
    for group in groups:
        likelihood = _normal(mean[group.rows][:, group.entries], sd * group.chol)
        numpyro.sample(group.name, likelihood.to_event(1), obs=group.y)


def _normal(mean: Any, chol: Any) -> dist.Distribution:
    return dist.MultivariateNormal(jnp.asarray(mean), scale_tril=jnp.asarray(chol))
