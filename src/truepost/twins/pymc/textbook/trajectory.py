"""A trajectory as a textbook writes it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from truepost.layout import Array
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.noise import observe, unknown_sds
from truepost.twins.statement import observed_groups, prior_factor, process_factors, process_noise


def centred(model: Trajectory) -> None:
    """The states are the variables: x[0] ~ N(m₀, P₀) and x[k+1] ~ N(A x[k] + u, Q)."""
    A, u, *_ = model.stacks
    sds = unknown_sds(model.unknowns)
    x = pm.Flat("x", dims=("time", "state"))

    if (chol := prior_factor(model, "centred")) is not None:
        pm.Potential("start", pm.logp(pm.MvNormal.dist(mu=model.initial_mean, chol=chol), x[0]))
    if len(model.y) > 1:
        chol = process_noise(model).factor(sds, pt.linalg.cholesky)
        predicted = _times(A, x[:-1]) + u
        if len(model.process_terms) == 1:
            pm.Potential("motion", pm.logp(pm.MvNormal.dist(mu=predicted, chol=chol), x[1:]))
        else:  # The same density. `check_model` takes no Potential that holds a sum of variances.
            zeros = np.zeros((len(model.y) - 1, len(model.initial_mean)))
            pm.MvNormal("motion", mu=predicted - x[1:], chol=chol, observed=zeros)
    _likelihood(model, x, sds)


def non_centred(model: Trajectory) -> None:
    """The noises are the variables: x[0] = m₀ + √P₀ w[0] and x[k+1] = A x[k] + u + √Q w[k+1].

    Each term of Q has entries of w of its own. A flat start is a variable itself.
    """
    A, u, *_ = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    sds = unknown_sds(model.unknowns)
    start, (factors, names) = prior_factor(model, "non-centred"), process_factors(model)
    first = np.zeros((n, len(names))) if start is None else np.pad(start, ((0, 0), (0, len(names) - n)))
    w = _standard_normals(np.concatenate([first[None], factors]).any(1))

    x = (pm.Flat("x_first", shape=n) if start is None else model.initial_mean + pt.dot(first, w[0]))[None]
    if T > 1:
        noise = _times(factors, pt.stack([sds[name] if name else np.float64(1) for name in names]) * w[1:])
        later = pytensor.scan(
            lambda A_k, push, x_k: A_k @ x_k + push,
            sequences=[pt.broadcast_to(A, (T - 1, n, n)), u + noise],
            outputs_info=[x[0]],
            return_updates=False,
        )
        x = pt.concatenate([x, later])
    _likelihood(model, pm.Deterministic("x", x, dims=("time", "state")), sds)


def _standard_normals(used: np.ndarray) -> pt.TensorVariable:
    """w, with zeros where a singular covariance has no use for it."""
    if used.all():
        return pm.Normal("w", shape=used.shape)
    return pt.zeros(used.shape)[used.nonzero()].set(pm.Normal("w", shape=int(used.sum())))


def _likelihood(model: Trajectory, x: pt.TensorVariable, sds: dict[str, pt.TensorVariable]) -> None:
    """y[k] ~ N(C x[k] + d, R)."""
    *_, C, d, _ = model.stacks
    observe(observed_groups(model), _times(C, x) + d, sds)


def _times(matrices: Array, vectors: pt.TensorVariable) -> pt.TensorVariable:
    """matrices[k] @ vectors[k] for each step."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices * vectors[:, None, :]).sum(-1)
