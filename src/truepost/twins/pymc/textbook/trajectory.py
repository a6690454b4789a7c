"""A trajectory as a textbook writes it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from truepost.layout import Array
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.noise import observe, unknown_sds
from truepost.twins.statement import cholesky, prior_factors


def centred(model: Trajectory) -> None:
    """The states are the variables: x[0] ~ N(m₀, P₀) and x[k+1] ~ N(A x[k] + u, Q)."""
    A, u, Q, *_ = model.stacks
    sds = unknown_sds(model.unknowns)
    x = pm.Flat("x", dims=("time", "state"))

    start = pm.MvNormal.dist(
        mu=model.initial_mean, chol=cholesky("initial_cov", model.initial_cov, "centred")
    )
    pm.Potential("start", pm.logp(start, x[0]))
    if len(model.y) > 1:
        chol = sds.get("process_sd", 1.0) * cholesky("process_cov", Q[0] if len(Q) == 1 else Q, "centred")
        motion = pm.MvNormal.dist(mu=_times(A, x[:-1]) + u, chol=chol)
        pm.Potential("motion", pm.logp(motion, x[1:]))
    _likelihood(model, x, sds)


def non_centred(model: Trajectory) -> None:
    """The noises are the variables: x[0] = m₀ + √P₀ w[0] and x[k+1] = A x[k] + u + √Q w[k+1]."""
    A, u, *_ = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    sds = unknown_sds(model.unknowns)
    noise = _standard_noise(prior_factors(model, "non-centred"))

    x = (model.initial_mean + noise[0])[None]
    if T > 1:
        later = pytensor.scan(
            lambda A_k, push, x_k: A_k @ x_k + push,
            sequences=[pt.broadcast_to(A, (T - 1, n, n)), u + sds.get("process_sd", 1.0) * noise[1:]],
            outputs_info=[x[0]],
            return_updates=False,
        )
        x = pt.concatenate([x, later])
    _likelihood(model, pm.Deterministic("x", x, dims=("time", "state")), sds)


def _standard_noise(factors: Array) -> pt.TensorVariable:
    """factors[k] w[k] for each step. A singular covariance has columns of zeros, and takes fewer of w."""
    used = np.any(factors, axis=1)
    if used.all():
        return _times(factors, pm.Normal("w", shape=used.shape))
    return _times(factors, pt.zeros(used.shape)[used.nonzero()].set(pm.Normal("w", shape=int(used.sum()))))


def _likelihood(model: Trajectory, x: pt.TensorVariable, sds: dict[str, pt.TensorVariable]) -> None:
    """y[k] ~ N(C x[k] + d, R)."""
    *_, C, d, R = model.stacks
    observe(model.y, _times(C, x) + d, R, sds.get("observation_sd", 1.0), "observation_cov")


def _times(matrices: Array, vectors: pt.TensorVariable) -> pt.TensorVariable:
    """matrices[k] @ vectors[k] for each step."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices * vectors[:, None, :]).sum(-1)
