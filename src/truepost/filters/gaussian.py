"""The Gaussian filter for nonlinear models (Barfoot, State Estimation for Robotics, ch. 4)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgeqrf, dtrtrs

from truepost.exact.beliefs import Beliefs
from truepost.filters.moments import choose_rule
from truepost.filters.nonlinear import Function, Stage, nonlinear
from truepost.layout import Array, Seed
from truepost.linalg import root


def gaussian_filter(
    y: ArrayLike,
    transition: Function,
    observation: Function,
    process_cov: ArrayLike,
    observation_cov: ArrayLike,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    inputs: ArrayLike | None = None,
    moments: str = "unscented",
    *,
    transition_jacobian: Function | None = None,
    observation_jacobian: Function | None = None,
    kappa: float | None = None,
    order: int = 5,
    samples: int = 10_000,
    seed: Seed = None,
) -> Beliefs:
    """Filters x[k+1] = f(x[k]) + N(0, Q), y[k] = g(x[k]) + N(0, R), taking every belief to be Gaussian.

    `transition` (f) and `observation` (g) map (..., n) to (..., n) and (..., m). With `inputs`, the motion is
    f(x, inputs[k]). The other conventions are those of `Trajectory`. `moments` names the rule:

    - "linearized" uses the Jacobians, which take one state, or else central differences;
    - "unscented" has the centre weight κ / (n + κ), where `kappa` is max(3 - n, 0) unless given;
    - "cubature" has 2n points;
    - "gauss-hermite" has `order` points along each axis;
    - "monte-carlo" draws `samples` new points each time, from `seed`.
    """
    covariances, prior = (process_cov, observation_cov), (initial_mean, initial_cov)
    jacobians = transition_jacobian, observation_jacobian
    model = nonlinear(y, transition, observation, *covariances, *prior, inputs, *jacobians)
    (steps, m), n = model.y.shape, len(model.initial_mean)
    rule = choose_rule(moments, n, kappa, order, samples, seed)
    motion_noise = np.broadcast_to(root(model.motion.cov), (steps - 1, n, n))
    sensor_noise = np.broadcast_to(root(model.sensor.cov), (steps, m, m))
    seen, upper = ~np.isnan(model.y), np.triu(np.ones((n, n)))

    mean, L = model.initial_mean, root(model.initial_cov)
    means, roots = np.empty((2, steps, n)), np.empty((2, steps, n, n))
    innovations, sds = np.zeros((steps, m)), np.ones((steps, m))
    for k, count in enumerate(seen.sum(1).tolist()):
        if k > 0:
            mean, moved, _ = rule(model.motion, k - 1, mean, L)
            L = _triangle(np.concatenate([moved, motion_noise[k - 1]]), mean, model.motion, k - 1)[:n] * upper
        means[0, k], roots[0, k] = mean, L
        if count > 0:
            expected, read, state = rule(model.sensor, k, mean, L)
            innovation, noise = model.y[k] - expected, sensor_noise[k]
            if count < m:
                innovation, read, noise = innovation[seen[k]], read[:, seen[k]], noise[:, seen[k]]
            # The root of the joint covariance of y and x is [[S, B], [0, L]], where Σyy = SᵀS and Σyx = SᵀB.
            # So the gain is K = Σxy Σyy⁻¹ = Bᵀ S⁻ᵀ, and LᵀL is what is left: Σxx - K Σyx.
            rows = np.zeros((len(read) + m, count + n), order="F")
            rows[:-m, :count], rows[:-m, count:], rows[-m:, :count] = read, state, noise
            joint = _triangle(rows, innovation, model.sensor, k)
            white = dtrtrs(joint[:count, :count], innovation, 0, 1)[0]
            mean, L = mean + white.dot(joint[:count, count:]), joint[count : count + n, count:] * upper
            innovations[k, :count], sds[k, :count] = white, joint.diagonal()[:count]
        means[1, k], roots[1, k] = mean, L

    if not np.isfinite(innovations).all():
        raise model.sensor.not_finite(int(np.isfinite(innovations).all(1).argmin()))
    _require_uncertain(model.y, np.abs(sds))
    log_evidence = (
        -(np.square(innovations).sum() + seen.sum() * np.log(2 * np.pi)) / 2 - np.log(np.abs(sds)).sum()
    )
    covs = roots.mT @ roots
    return Beliefs(means[1], covs[1], means[0], covs[0], float(log_evidence))


def _triangle(rows: Array, centre: Array, stage: Stage, k: int) -> Array:
    """R of a QR decomposition, in the upper triangle. A NaN anywhere in the rows spreads to its corner."""
    factor = dgeqrf(rows)[0]
    corner = rows.shape[1] - 1
    if not math.isfinite(factor[corner, corner] + sum(centre.tolist())):
        raise stage.not_finite(k)
    return factor


def _require_uncertain(y: Array, sds: Array) -> None:
    """`sds` has the innovations' sds at the start of each row."""
    readings = np.take_along_axis(y, np.argsort(np.isnan(y), axis=1, kind="stable"), axis=1)
    known = (sds <= 16 * np.finfo(float).eps * np.abs(readings)).any(1)
    if known.any():
        raise ValueError(
            f"y at step {known.argmax()} has no density: observation_cov gives no noise, beyond rounding, "
            "to a reading that is already known"
        )
