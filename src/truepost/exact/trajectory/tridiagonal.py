"""The smoothed moments of a wide state, by a Cholesky factor of the block-tridiagonal precision Λ.

BLAS does this faster than the filter's kernels. It squares the condition, so its answer is
used only where a bound on its rounding errors is small.
"""

import numpy as np
from scipy.linalg import blas, lapack

from truepost.accuracy import EPS, LIMIT
from truepost.exact.trajectory.answer import Answer
from truepost.exact.trajectory.fast import StateSpace
from truepost.layout import Array


@np.errstate(all="ignore")
def tridiagonal_answer(space: StateSpace) -> Answer | None:
    """It has no evidence and no chain. None if the bound is too large, or some noise is singular."""
    system = space.system()
    steps, n = len(system.y), system.initial.shape[1]
    factors = np.concatenate([system.initial[None, 1:], system.G])
    if steps == 1 or system.has_noise_free or not factors.diagonal(0, 1, 2).all():
        return None
    # Divided by their noises' factors, the start, the moves and the observations all have N(0, I) errors.
    W, seen = np.stack([lapack.dtrtri(G)[0].T for G in factors]), ~np.isnan(system.y)
    WA, C = W[1:] @ system.A, system.C / system.noise_sd[..., None]
    start, u = W[0] @ system.initial[0], _each(system.u[:, None] @ W[1:].mT, steps - 1)
    y = np.where(seen, system.y / system.noise_sd, 0)

    shifts = y[:, None] @ C
    shifts[0] += start @ W[0]
    shifts[1:] += u @ W[1:]
    shifts[:-1] -= u @ WA
    means, diagonal = shifts[:, 0], np.empty((steps, n))
    covs, gains = np.empty((steps, n, n)), np.empty((steps, n, n))
    entering, leaving, across = (_each(a.mT @ b, steps - 1) for a, b in [(W[1:],) * 2, (WA, WA), (WA, W[1:])])
    C, prior = _each(C, steps), W[0].T @ W[0]
    diagonal[0], diagonal[1:] = prior.diagonal(), entering.diagonal(0, 1, 2)
    # Forwards: x[k] given x[k+1] is N(means[k] + gains[k] x[k+1], covs[k]).
    for k in range(steps):
        observed = C[k, seen[k]]
        own = observed.T.dot(observed) + (leaving[k] if k < steps - 1 else 0)
        diagonal[k] += own.diagonal()
        L, failed = lapack.dpotrf(own.T + prior, lower=True, overwrite_a=True)
        if failed:
            return None
        inverse = lapack.dtrtri(L, lower=True)[0]
        white = blas.dtrsv(L, means[k], lower=True)
        means[k], covs[k] = white.dot(inverse), inverse.T.dot(inverse)
        if k < steps - 1:
            V = blas.dtrsm(1.0, L, across[k].T, side=1, lower=True, trans_a=True)
            prior = blas.dsyrk(-1.0, V, 1.0, entering[k].T, lower=True)
            means[k + 1] += V.dot(white)
            inverse.T.dot(V.T, out=gains[k])
    for k in range(steps - 2, -1, -1):
        means[k] += gains[k].dot(means[k + 1])
        added = gains[k].dot(covs[k + 1]).dot(gains[k].T)
        covs[k] += (added + added.T) / 2

    # Rounding moves Λ, scaled to a unit diagonal, by about n ulps. The trace of its inverse bounds how much
    # that is magnified, and the factors that were inverted count likewise.
    inflation = np.vdot(diagonal, covs.diagonal(0, 1, 2))
    inflation += steps * ((W**2).sum(1) * (factors**2).sum(1)).sum(1).max()
    inflation += steps * (space.R.diagonal(0, 1, 2) / system.noise_sd**2 * seen).max()
    size = np.vdot(diagonal, means**2) + sum(np.vdot(data, data) for data in (start, u, y))
    error = n * EPS * np.sqrt(inflation * (inflation + size))
    return Answer(means, covs, np.nan, float(error)) if error <= LIMIT / 10 else None


def _each(stack: Array, count: int) -> Array:
    return np.broadcast_to(stack, (count, *stack.shape[1:]))
