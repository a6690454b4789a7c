"""The smoothed moments and the evidence of a wide state, from the block-tridiagonal precision Λ.

Divided by their noises' factors, the start, the moves and the observations are residuals z - J x that are
N(0, I), and Λ = JᵀJ. This takes a fraction of the filter's operations. It squares the condition, so its
answer is used only where a bound on its rounding errors is small.
"""

import math

import numpy as np
from scipy.linalg import lapack

from truepost.accuracy import EPS, LIMIT, evidence_unit
from truepost.exact.trajectory.answer import Answer
from truepost.exact.trajectory.fast import StateSpace
from truepost.kernels.block_tridiagonal import invert
from truepost.layout import Array, Indices
from truepost.linalg import log_determinant

# Of the start, the moves and the observations.
type Residuals = tuple[Array, Array, Array]

MAX_BOUND = LIMIT / 10


@np.errstate(all="ignore")
def tridiagonal_answer(space: StateSpace) -> Answer | None:
    """It has no chain. None if the bound is too large, or some noise is singular."""
    system = space.system()
    steps, n = len(system.y), system.initial.shape[1]
    factors = np.concatenate([system.initial[None, 1:], system.G])
    if steps == 1 or system.has_noise_free or not factors.diagonal(0, 1, 2).all():
        return None
    inverses, seen = np.stack([lapack.dtrtri(G.T, lower=True)[0] for G in factors]), ~np.isnan(system.y)
    W0, W, C = inverses[0], inverses[1:], system.C / system.noise_sd[..., None]
    WA = W @ system.A
    z = W0 @ system.initial[0], _times(W, system.u), np.where(seen, system.y / system.noise_sd, 0)

    def residuals(x: Array, z: Residuals) -> Residuals:
        """z - J x"""
        return z[0] - W0 @ x[0], z[1] - _times(W, x[1:]) + _times(WA, x[:-1]), z[2] - _times(C, x) * seen

    def transposed(z: Residuals) -> Array:
        """Jᵀ z"""
        total = _times(C.mT, z[2])
        total[0] += z[0] @ W0
        total[1:] += _times(W.mT, z[1])
        total[:-1] -= _times(WA.mT, z[1])
        return total

    at, kinds = _kinds(seen, is_constant=len(WA) == len(C) == 1)
    observed = C[at % len(C)] * seen[at, :, None]
    D, B = observed.mT @ observed, -WA.mT @ W
    D[0] += W0.T @ W0
    D[1:] += W.mT @ W
    D[:-1] += WA.mT @ WA
    mean, cov, log_det = invert(D, kinds, B, transposed(z))
    misfit = residuals(mean, z)

    # Rounding moves Λ, scaled to a unit diagonal, by about n ulps. The trace of its inverse bounds how much
    # that is magnified, and the factors that were inverted count likewise.
    diagonal = D.diagonal(0, 1, 2)[kinds]
    condition = ((inverses**2).sum(1) * (factors**2).sum(1)).sum(1).max()
    condition += (space.R.diagonal(0, 1, 2) / system.noise_sd**2 * seen).max()
    inflation = np.vdot(diagonal, cov.diagonal(0, 1, 2)) + steps * condition
    if not (error := n * EPS * inflation) <= MAX_BOUND:
        return None

    def distance(gradient: Array) -> float:
        """A bound on √(gᵀ Λ⁻¹ g), which is how many sds a point with the gradient g lies from the mean."""
        return float(np.sqrt(inflation * (gradient**2 / diagonal).sum()))

    gradient = transposed(misfit)
    if distance(gradient) > MAX_BOUND / 2:
        # A mean of many sds takes a step of iterative refinement.
        step = invert(D, kinds, B, gradient)[0]
        mean, misfit = mean + step, residuals(step, misfit)
        gradient = transposed(misfit)

    # log p(y) = log p(x, y) - log p(x | y), at the mean.
    squares = sum(np.vdot(part, part) for part in misfit)
    log_sds = log_determinant(factors[0]) + log_determinant(system.G) * (steps - 1) / len(system.G)
    log_sds += (np.log(math.sqrt(2 * math.pi) * system.noise_sd) * seen).sum()
    log_evidence = float(-(squares + log_det) / 2 - log_sds)

    # The residuals are rounded in proportion to their terms, and so is their product with Jᵀ.
    rounding = EPS * (n + np.sqrt(condition))
    in_residuals = rounding * np.sqrt(np.vdot(diagonal, mean**2) + squares)
    error += distance(gradient) + in_residuals + rounding * np.sqrt(inflation * squares)
    in_evidence = in_residuals * np.sqrt(squares / steps) + EPS * (n * condition * squares + abs(log_det))
    error += in_evidence / evidence_unit(log_evidence)
    is_exact = error <= MAX_BOUND and math.isfinite(log_evidence)
    return Answer(mean, cov, log_evidence, float(error)) if is_exact else None


def _kinds(seen: Array, is_constant: bool) -> tuple[Indices, Indices]:
    """Steps of one kind share their block of Λ. Returns a step of each kind, and each step's kind.

    The first step and the last are kinds of their own, the first and the last.
    """
    steps = len(seen)
    if not is_constant:
        return np.arange(steps), np.arange(steps)
    patterns = seen[1:-1].view(f"V{seen.shape[1]}")[:, 0]
    _, at, kinds = np.unique(patterns, return_index=True, return_inverse=True)
    return np.concatenate([[0], at + 1, [steps - 1]]), np.concatenate([[0], kinds + 1, [len(at) + 1]])


def _times(matrices: Array, vectors: Array) -> Array:
    """matrices[k] @ vectors[k], where a stack of one entry serves every k."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]
