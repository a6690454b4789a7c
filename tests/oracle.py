"""Brute-force conditioning of the joint Gaussian in 80 digits, and a recursion in more for extreme models.

They share no code and no algorithm with the closed forms.
"""

import decimal
from dataclasses import dataclass
from types import SimpleNamespace

import mpmath
import numpy as np
from scipy.linalg import block_diag

DIGITS = 80
# A diffuse observation's rounding errors must not pass for the variance of a sharp one that is determined.
GUARD_DIGITS = 40


@dataclass
class Truth:
    mean: np.ndarray
    cov: np.ndarray
    log_evidence: float
    rank: int

    @property
    def sd(self):
        return np.sqrt(np.diag(self.cov))


def precise(array):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(array, dtype=float))


def block_diagonal(blocks):
    out = precise(np.zeros((sum(len(b) for b in blocks), sum(b.shape[1] for b in blocks))))
    row = column = 0
    for block in blocks:
        out[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return out


@mpmath.workdps(DIGITS + GUARD_DIGITS)
def true_trajectory(model):
    (steps, _), n = model.y.shape, len(model.initial_mean)
    A, u, Q, C, d, R = (
        [precise(s[min(k, len(s) - 1)]) for k in range(steps) if len(s)] for s in model.stacks
    )
    mean, cov = precise(np.zeros(steps * n)), precise(np.zeros((steps * n, steps * n)))
    mean[:n], cov[:n, :n] = precise(model.initial_mean), precise(model.initial_cov)
    for k in range(steps - 1):
        now, later, past = slice(k * n, k * n + n), slice(k * n + n, k * n + 2 * n), slice(k * n + n)
        mean[later] = A[k] @ mean[now] + u[k]
        cov[later, past] = A[k] @ cov[now, past]
        cov[past, later] = cov[later, past].T
        cov[later, later] = A[k] @ cov[now, later] + Q[k]
    return condition(mean, cov, block_diagonal(C), np.concatenate(d), block_diagonal(R), model.y.ravel())


@mpmath.workdps(DIGITS + GUARD_DIGITS)
def true_regression(model):
    y, d = model.y.ravel(), model.X.shape[-1]
    if model.noise_cov is None:
        R = np.diag(precise(np.broadcast_to(model.noise_sd, model.y.shape).ravel()) ** 2)
    else:
        R = block_diagonal(
            precise(np.broadcast_to(model.noise_cov, (len(model.y), *model.noise_cov.shape[-2:])))
        )
    prior = precise(model.prior_mean), precise(model.prior_cov)
    return condition(*prior, precise(model.X.reshape(-1, d)), precise(np.zeros(len(y))), R, y)


def condition(mean, cov, C, offset, R, y):
    """Forms the joint of the observations and the states, then conditions on one after another."""
    seen = ~np.isnan(y)
    C, R, y = C[seen], R[np.ix_(seen, seen)], precise(y[seen]) - offset[seen]
    cross = C @ cov
    mean, joint = np.append(C @ mean, mean), np.block([[cross @ C.T + R, cross], [cross.T, cov]])
    negligible = np.diag(joint) * mpmath.mpf(10) ** (20 - DIGITS)
    log_evidence = 0
    for value in y:
        variance, misfit = joint[0, 0], value - mean[0]
        if variance > negligible[0]:
            log_evidence -= (mpmath.log(2 * mpmath.pi * variance) + misfit**2 / variance) / 2
            gain = joint[0] / variance
            mean, joint = mean + gain * misfit, joint - np.outer(gain, joint[0])
        mean, joint, negligible = mean[1:], joint[1:, 1:], negligible[1:]
    fixed = np.diag(joint) <= negligible
    joint[fixed] = joint[:, fixed] = 0
    return Truth(mean.astype(float), joint.astype(float), float(log_evidence), _rank(joint, negligible))


def _rank(cov, negligible):
    rank = 0
    for limit in negligible:
        if cov[0, 0] > limit:
            rank, cov = rank + 1, cov - np.outer(cov[0] / cov[0, 0], cov[0])
        cov = cov[1:, 1:]
    return rank


def true_steps(model, digits=600):
    """The covariance-form filter and the Bryson-Frazier smoother, one observation at a time.

    The observation noise is part of the state. What is below 10^(-digits / 2) counts as zero.
    """
    exactly, zero = np.frompyfunc(decimal.Decimal, 1, 1), decimal.Decimal(10) ** (-digits // 2)
    (steps, m), n = model.y.shape, len(model.initial_mean)
    A, u, Q, C, d, R = (
        [s[min(k, len(s) - 1)] for k in range(steps) if len(s)] for s in map(exactly, model.stacks)
    )
    with decimal.localcontext(prec=digits):
        x, P, log_evidence = exactly(model.initial_mean), exactly(model.initial_cov), 0
        predicted, filtered, updates, is_redundant = [], [], [], np.zeros((steps, m), bool)
        for k in range(steps):
            if k:
                x, P = A[k - 1] @ x + u[k - 1], A[k - 1] @ P @ A[k - 1].T + Q[k - 1]
            predicted.append((x, P))
            updates.append([])
            x, P = np.append(x, [0] * m), block_diag(P, R[k])
            for i in np.flatnonzero(~np.isnan(model.y[k])):
                c = np.append(C[k][i], np.eye(m, dtype=int)[i])
                variance, misfit = c @ P @ c, decimal.Decimal(model.y[k, i]) - d[k][i] - c @ x
                is_redundant[k, i] = variance <= zero
                if variance > zero:
                    gain = P @ c / variance
                    x, P = x + gain * misfit, P - np.outer(gain, c @ P)
                    log_evidence -= (variance.ln(decimal.Context(40)) + misfit**2 / variance) / 2
                    updates[k].append((c, gain, misfit, variance))
            x, P = x[:n], P[:n, :n]
            filtered.append((x, P))

        r, N, smoothed, lags = np.zeros(n, object), np.zeros((n, n), object), [], []
        for k in reversed(range(steps)):
            if k < steps - 1:
                across = filtered[k][1] @ A[k].T
                lags.append(across - across @ N @ predicted[k + 1][1])
                r, N = A[k].T @ r, A[k].T @ N @ A[k]
            x, P = filtered[k]
            smoothed.append((x + P @ r, P - P @ N @ P))
            r, N = np.append(r, [0] * m), block_diag(N, np.zeros((m, m), int))
            for c, gain, misfit, variance in reversed(updates[k]):
                N = N - np.outer(N @ gain, c)
                r, N = r + c * (misfit / variance - gain @ r), N + np.outer(c, c / variance - gain @ N)
            r, N = r[:n], N[:n, :n]

    def floats(arrays):
        array = np.array(arrays, dtype=float)
        return np.where(np.abs(array) > float(zero), array, 0.0)

    def moments(states):
        return SimpleNamespace(mean=floats([x for x, _ in states]), cov=floats([P for _, P in states]))

    return SimpleNamespace(
        predicted=moments(predicted),
        filtered=moments(filtered),
        smoothed=moments(smoothed[::-1]),
        is_redundant=is_redundant,
        lag_cov=floats(lags[::-1]).reshape(-1, n, n),
        log_evidence=float(log_evidence) - sum(map(len, updates)) * np.log(2 * np.pi) / 2,
    )


def assert_exact(mean, cov, truth, tolerance=1e-6):
    """Within the tolerance in units of the true sds, or within a few ulps of the value."""
    sd, ulps = truth.sd, 8 * np.finfo(float).eps
    # What is fixed has no sd to be measured in, so it gets the ulps of the largest mean.
    slack = ulps * np.where(sd > 0, np.abs(truth.mean), 8 * np.abs(truth.mean).max())
    assert (np.abs(mean - truth.mean) <= np.maximum(tolerance * sd, slack)).all(), (
        np.abs(mean - truth.mean) / sd
    )
    assert (np.abs(cov - truth.cov) <= tolerance * np.outer(sd, sd)).all(), np.abs(cov - truth.cov).max()
