"""The Gaussian filter for nonlinear models (Barfoot, State Estimation for Robotics, ch. 4)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgeqrf, dtrtrs

from truepost.accuracy import EPS
from truepost.exact.filtered import FilteredMoments
from truepost.filters.angles import refuse_whole_turns
from truepost.filters.model import Function, NoisyFunction, nonlinear_model
from truepost.filters.moment_rules import RuleName, choose_rule
from truepost.layout import Array, Seed
from truepost.linalg import cholesky_factor


def gaussian_filter(
    y: ArrayLike,
    transition: Function,
    observation: Function,
    process_cov: ArrayLike,
    observation_cov: ArrayLike,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    inputs: ArrayLike | None = None,
    moments: RuleName = "unscented",
    *,
    angular_series: Sequence[int] | None = None,
    angular_states: Sequence[int] | None = None,
    turn: float | None = None,
    transition_jacobian: Function | None = None,
    observation_jacobian: Function | None = None,
    kappa: float | None = None,
    order: int = 5,
    samples: int = 10_000,
    seed: Seed = None,
) -> FilteredMoments:
    """Filters x[k+1] = f(x[k]) + N(0, Q), y[k] = g(x[k]) + N(0, R), with Gaussian filtering distributions.

    Args:
        y: the observations, (T, m) or (T,), with NaN for a gap.
        transition: f, from (..., n) to (..., n).
        observation: g, from (..., n) to (..., m).
        process_cov: Q, as for `Trajectory`.
        observation_cov: R, as for `Trajectory`.
        initial_mean: the mean of x[0].
        initial_cov: the covariance of x[0].
        inputs: T - 1 entries. With them, the transition is f(x, inputs[k]).
        moments: the rule for the moments of f(x) and g(x).
        angular_series: the columns of y that are angles. Left out, a series that acts as one is refused.
        angular_states: the entries of the state that are angles. Their means are wrapped about zero.
        turn: a whole turn, in the angles' unit: 360 for degrees. Left out, they are radians within ±2π.
        transition_jacobian: for "linearized", f's Jacobian at one state, in place of central differences.
        observation_jacobian: the same for g.
        kappa: for "unscented", whose centre has the weight κ / (n + κ). It is max(3 - n, 0) unless given.
        order: for "gauss-hermite", the number of points along each axis.
        samples: for "monte-carlo", the number of new points at each step.
        seed: for "monte-carlo".
    """
    covariances, prior = (process_cov, observation_cov), (initial_mean, initial_cov)
    angles, jacobians = (angular_series, angular_states, turn), (transition_jacobian, observation_jacobian)
    model = nonlinear_model(y, transition, observation, *covariances, *prior, inputs, angles, *jacobians)
    f, g = model.transition, model.observation
    (steps, m), n = model.y.shape, len(model.initial_mean)
    rule = choose_rule(moments, n, kappa, order, samples, seed)
    chol_Q, chol_R = (
        np.broadcast_to(cholesky_factor(f.cov), (steps - 1, n, n)),
        np.broadcast_to(cholesky_factor(g.cov), (steps, m, m)),
    )
    has_angles = bool(g.angles)
    seen, upper = ~np.isnan(model.y), np.triu(np.ones((n, n)))

    # The state's covariance is UᵀU. Along the first axis, the predicted moments come before the filtered.
    mean, U = model.initial_mean, cholesky_factor(model.initial_cov)
    means, factors = np.empty((2, steps, n)), np.empty((2, steps, n, n))
    predicted_y = np.full((steps, m), np.nan)
    # The whitened innovations, and the sd of each given those before it, packed at the start of each row.
    whitened, packed_sds = np.zeros((steps, m)), np.ones((steps, m))
    for k, count in enumerate(seen.sum(1).tolist()):
        if k > 0:
            mean, F, _ = rule(f, k - 1, mean, U)
            U = _triangle(np.concatenate([F, chol_Q[k - 1]]), mean, f, k - 1)[:n] * upper
        means[0, k], factors[0, k] = mean, U
        if count > 0:
            expected, G, X = rule(g, k, mean, U)
            predicted_y[k], innovation, noise = expected, model.y[k] - expected, chol_R[k]
            if has_angles:
                innovation = g.angles.wrapped(innovation)
            if count < m:
                innovation, G, noise = innovation[seen[k]], G[:, seen[k]], noise[:, seen[k]]
            # The Cholesky factor of the covariance of (y, x) is [[S, B], [0, U]], with Σyy = SᵀS, Σyx = SᵀB.
            # So the gain is K = Σxy Σyy⁻¹ = Bᵀ S⁻ᵀ, and UᵀU is what is left: Σxx - K Σyx.
            rows = np.zeros((len(G) + m, count + n), order="F")
            rows[:-m, :count], rows[:-m, count:], rows[-m:, :count] = G, X, noise
            joint = _triangle(rows, innovation, g, k)
            white = dtrtrs(joint[:count, :count], innovation, 0, 1)[0]
            mean, U = mean + white.dot(joint[:count, count:]), joint[count : count + n, count:] * upper
            whitened[k, :count], packed_sds[k, :count] = white, joint.diagonal()[:count]
        means[1, k], factors[1, k] = mean, U

    if not np.isfinite(whitened).all():
        raise g.not_finite(int(np.isfinite(whitened).all(1).argmin()))
    sds = np.ones((steps, m))
    sds[seen] = np.abs(packed_sds[np.arange(m) < seen.sum(1, keepdims=True)])
    _require_uncertain(model.y, sds)
    refuse_whole_turns(model.y, predicted_y, sds, g.angles)
    log_evidence = -(np.square(whitened).sum() + seen.sum() * np.log(2 * np.pi)) / 2 - np.log(sds).sum()
    means, covs = f.angles.wrapped(means), factors.mT @ factors
    return FilteredMoments(means[1], covs[1], means[0], covs[0], float(log_evidence))


def _triangle(rows: Array, centre: Array, function: NoisyFunction, k: int) -> Array:
    """R of a QR decomposition, in the upper triangle. A NaN anywhere in the rows spreads to its corner."""
    factor = dgeqrf(rows)[0]
    corner = rows.shape[1] - 1
    if not math.isfinite(factor[corner, corner] + sum(centre.tolist())):
        raise function.not_finite(k)
    return factor


def _require_uncertain(y: Array, sds: Array) -> None:
    known = (sds <= 16 * EPS * np.abs(y)).any(1)
    if known.any():
        raise ValueError(
            f"y at step {known.argmax()} has no density: observation_cov gives no noise, beyond rounding, "
            "to an observation that is already known"
        )
