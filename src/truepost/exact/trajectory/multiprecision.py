"""The plain recursion in decimal arithmetic, with more digits until two precisions agree.

The model's floats count as exact, with two exceptions that the other ways share: a covariance that is
singular but for rounding is singular, and an observation that is redundant but for rounding is redundant.
"""

import math
from collections.abc import Callable, Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

from truepost.accuracy import EPS
from truepost.errors import NotExactError
from truepost.exact.trajectory.answer import AGREEMENT, MISFIT, Answer, Chain, Projection, Query
from truepost.exact.trajectory.recursion import (
    Numbers,
    Smoothed,
    Step,
    Update,
    square_root_filter,
    square_root_smoother,
)
from truepost.kernels.decorrelate import decorrelate
from truepost.layout import Array
from truepost.linalg import cholesky_factor, factor_inverse
from truepost.models.trajectory import Trajectory

# Digits beyond those that the model's numbers span, and then for the second opinion.
GUARD_DIGITS = 30
EXTRA_DIGITS = 19
# Rounding errors may fill this many of the last digits.
NOISY_DIGITS = 12
# Past this many spare digits, rounding errors are below the smallest float, and more would change nothing.
MAX_SPARE_DIGITS = 1500
# The most operations in one run, and the most numbers that it stores, counted as of 50 digits each.
MAX_OPERATIONS = 5e8
MAX_NUMBERS = 1e7

type Mask = NDArray[np.bool_]


def multiprecision_answer(model: Trajectory, query: Query) -> Answer:
    smallest, largest = _scales(model)
    digits, coarse = GUARD_DIGITS + EXTRA_DIGITS + largest - smallest, None
    affordable = _affordable_digits(model)
    while digits + EXTRA_DIGITS * (coarse is None) <= affordable:
        # A context of its own keeps out the user's settings. A division by zero gives no number.
        with localcontext(Context(digits, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])):
            fine = _DecimalRun(model, query, smallest + affordable)
        needed = GUARD_DIGITS + max(largest, fine.largest) - smallest
        if digits < needed:
            digits, coarse = needed, None
        elif coarse is None:
            digits, coarse = digits + EXTRA_DIGITS, fine.answer
        elif fine.contradiction:
            raise ValueError(fine.contradiction)
        elif (answer := fine.confirmed_by(coarse)) is not None:
            return answer
        elif digits < needed + MAX_SPARE_DIGITS:
            digits, coarse = 2 * digits, fine.answer
        else:
            raise NotExactError("a covariance is so nearly singular that no precision settles the posterior")
        del fine
    raise _too_large(model)


def _scales(model: Trajectory) -> tuple[int, int]:
    """The decimal exponents of the sharpest noise, as it bears on a state, and of the largest number."""
    assert model.initial_cov is not None
    A, u, Q, C, d, R = model.stacks
    sds = np.sqrt(np.concatenate([cov.diagonal(0, -2, -1).ravel() for cov in (model.initial_cov, Q, R)]))
    largest = max(np.nanmax(np.abs(array), initial=1) for array in (sds, model.initial_mean, u, model.y, d))
    gain = math.log10(np.abs(C).max(initial=1)) + math.log10(np.abs(A).max(initial=1))
    return math.floor(math.log10(sds[sds > 0].min(initial=1)) - gain), math.ceil(math.log10(largest))


def _affordable_digits(model: Trajectory) -> float:
    n, seen = len(model.initial_mean), np.count_nonzero(~np.isnan(model.y), axis=1)
    time = MAX_OPERATIONS / (1500 + 3.0 * (n + seen) * (2 * n + seen) ** 2).sum()
    memory = MAX_NUMBERS / (30 + 2.0 * (2 * n + seen) ** 2).sum()
    # A product's cost grows with the digits, then with their square. Up to 200 take about the same room.
    return min(50 * time, 150 * math.sqrt(time), 200 * memory if memory >= 1 else 0)


def _too_large(model: Trajectory) -> NotExactError:
    (steps, m), n = model.y.shape, len(model.initial_mean)
    return NotExactError(
        f"float64 cannot solve this trajectory to 1e-6 sd, and {steps:,} steps of {n} states and {m} series "
        "are too many for the digits that it needs. Its sds or means span too many orders of magnitude: "
        "check transition, narrow initial_cov, or shorten the series or its gaps"
    )


class _DecimalRun:
    """One run, at the current precision.

    `largest` is the exponent of the largest mean or sd in it. The run gives up if that passes `limit`.
    """

    def __init__(self, model: Trajectory, query: Query, limit: float) -> None:
        redundant, self.contradiction = _redundant_observations(model)
        self.steps = list(_steps(model, ~np.isnan(model.y) & ~redundant, exactly))
        self.updates, peak = [], Decimal(0)
        for step in square_root_filter(self.steps, householder_qr):
            self.updates.append(step)
            peak = peak.max(np.abs(np.vstack([step.predicted_m, step.m, step.X])).max())
            if peak.adjusted() > limit:
                raise _too_large(model)
        self.largest = peak.adjusted()
        self.smoothed = []
        if query == "smoothed":
            self.smoothed = list(square_root_smoother(self.updates, householder_qr))[::-1]

        filtered = [(step.m, step.L) for step in self.updates]
        if isinstance(query, Projection):
            parts = zip(exactly(query.C), exactly(query.d), filtered[-len(query.C) :], strict=True)
            states = [(C @ m + d, L @ C.T) for C, d, (m, L) in parts]
            peak *= Decimal(np.abs(query.C).max(initial=1))
        elif query == "filtered":
            states = filtered + [(step.predicted_m, step.X) for step in self.updates]
        else:
            states = [(step.mean, step.factor) for step in self.smoothed]
        n = len(states[0][0])
        shape = (2, -1, n) if query == "filtered" else (len(states), n)
        mean = np.array([m for m, _ in states], dtype=float).reshape(shape)
        factors = [L.astype(float) for _, L in states]
        cov = np.array([L.T @ L for L in factors]).reshape(*mean.shape, n)
        self.answer = Answer(mean, cov, _log_evidence(self.updates))
        self.rounding_error = float(peak * (Decimal(1).next_plus() - 1).scaleb(NOISY_DIGITS))

    def confirmed_by(self, other: Answer) -> Answer | None:
        """The answer, if a run with fewer digits gives the same. What is only rounding error becomes zero."""
        answer = self.answer
        overflows = ~np.isfinite(answer.mean + answer.sd)
        if answer.log_evidence == other.log_evidence == -math.inf or (
            overflows.any() and (overflows == ~np.isfinite(other.mean + other.sd)).all()
        ):
            raise NotExactError(
                "the state or its variance overflows float64: check transition, and the units"
            )
        is_fixed = (answer.sd <= self.rounding_error) & ~(np.abs(answer.sd - other.sd) < answer.sd / 2)
        is_zero = is_fixed & (np.abs(answer.mean) <= self.rounding_error) & (answer.mean != other.mean)
        varies = ~(is_fixed[..., :, None] | is_fixed[..., None, :])
        answer, other = (
            run._replace(mean=np.where(is_zero, 0.0, run.mean), cov=np.where(varies, run.cov, 0.0))
            for run in (answer, other)
        )
        error = answer.distance(other, np.maximum(answer.sd, 2 * EPS * np.abs(answer.mean) / AGREEMENT))
        if not error <= AGREEMENT:
            return None
        chain = _chain(self.steps, self.updates, self.smoothed) if self.smoothed else None
        return answer._replace(error=error, chain=chain)


def _log_evidence(updates: list[Update]) -> float:
    """log p(y) = Σ log N(a; 0, I) - log |det S|"""
    a, sds = np.concatenate([step.a for step in updates]), [s for step in updates for s in step.S.diagonal()]
    determinant = math.prod(sds, start=Decimal(1))
    return float(-Decimal(a @ a) / 2 - abs(determinant).ln(Context(30))) - len(a) * math.log(2 * math.pi) / 2


def exactly(array: Array) -> Numbers:
    return np.asarray(np.frompyfunc(Decimal, 1, 1)(array))


def _steps(model: Trajectory, seen: Mask, convert: Callable[[Array], Numbers]) -> Iterator[Step]:
    """Each factor has as many rows as its covariance has rank, by the rules of the float64 runs."""
    assert model.initial_cov is not None
    stacks = model.stacks
    A, u, Q, C, d, R = map(convert, stacks)
    G = [_cholesky(cov, rank) for cov, rank in zip(Q, cholesky_factor(stacks.Q).any(-1).sum(-1), strict=True)]
    start = _cholesky(convert(model.initial_cov), cholesky_factor(model.initial_cov).any(-1).sum())
    ranks = ((_noise_sds(model, seen) > 0) & seen).sum(1)
    y, N = convert(np.nan_to_num(model.y)) - d, None
    for k, rows in enumerate(seen):
        if N is None or len(R) > 1 or (rows != seen[k - 1]).any():
            N = _cholesky(_at(R, k)[np.ix_(rows, rows)], ranks[k])
        motion = (
            (_at(A, k - 1), _at(u, k - 1), _at(G, k - 1)) if k else (A, convert(model.initial_mean), start)
        )
        yield Step(*motion, y[k, rows], _at(C, k)[rows], N)


def _at(stack: Numbers | list[Numbers], k: int) -> Numbers:
    return stack[min(k, len(stack) - 1)]


def _noise_sds(model: Trajectory, seen: Mask) -> Array:
    """Of each observation's noise, given the noises before it."""
    return decorrelate(np.where(seen, 0.0, np.nan), model.stacks.C, model.stacks.R)[2]


def _cholesky(cov: Numbers, rank: int | np.integer) -> Numbers:
    """(rank, n). Each pivot is the entry with the largest share of its variance left."""
    factor, left = np.zeros((rank, len(cov)), object), cov.copy()
    for row in factor:
        pivot = max(np.flatnonzero(cov.diagonal()), key=lambda i: left[i, i] / cov[i, i])
        row[:] = left[pivot] / abs(left[pivot, pivot]).sqrt()
        coupled = np.flatnonzero(row)
        left[np.ix_(coupled, coupled)] -= np.outer(row[coupled], row[coupled])
        left[pivot] = left[:, pivot] = Decimal(0)
    return factor


def householder_qr(matrix: Numbers) -> tuple[Numbers, Numbers]:
    """The complete decomposition. It skips the rows that have a zero in the column at hand."""
    height, width = matrix.shape
    work = np.hstack([matrix, np.eye(height, dtype=object)])
    for j in range(min(height - 1, width)):
        if below := [i for i in range(j + 1, height) if work[i, j]]:
            block = work[[j, *below], j:]
            v = block[:, 0].copy()
            norm = Decimal(v @ v).sqrt().copy_sign(-Decimal(v[0]))
            v[0] -= norm
            block += np.multiply.outer(v / (norm * v[0]), v @ block)
            block[0, 0], block[1:, 0] = norm, 0
            work[[j, *below], j:] = block
    return work[:, width:].T, work[:, :width]


def _redundant_observations(model: Trajectory) -> tuple[Mask, str | None]:
    """The noise-free observations of what is known already, and the first that contradicts it.

    The variance of such an innovation is only rounding error, of the model's numbers or of the arithmetic.
    So the Kalman filter runs twice in step, once with both kinds made larger, and that variance differs.
    """
    seen = ~np.isnan(model.y)
    is_noise_free, redundant = seen & (_noise_sds(model, seen) == 0), np.zeros_like(seen)
    if not is_noise_free.any():
        return redundant, None
    n, rng, contradiction = len(model.initial_mean), np.random.default_rng(0), None
    with localcontext() as context:
        context.prec *= 2
        jolt = Decimal(10) ** (NOISY_DIGITS - context.prec)
        mean, peak, P = np.zeros(n, object), np.zeros(n, object), np.zeros((2, n, n), object)
        for k, pair in enumerate(
            zip(_steps(model, seen, exactly), _steps(model, seen, _shortened), strict=True)
        ):
            A, u, _, y, C, _ = pair[0]
            mean = A @ mean + u if k else u
            joint = np.stack(
                [_joint_cov(step, cov if k else None) for step, cov in zip(pair, P, strict=True)]
            )
            shake = exactly(rng.normal(size=joint.shape[1:]))
            joint[1] *= 1 + jolt * (shake + shake.T)
            peak = np.maximum(peak, np.abs(mean))
            mean, terms = np.append(C @ mean, mean), np.append(np.abs(C) @ peak, peak)
            for i, series in enumerate(np.flatnonzero(seen[k])):
                (variance, shaken), misfit = joint[:, 0, 0], y[i] - mean[0]
                size = terms[0] + abs(y[i]) + abs(Decimal(model.y[k, series]))
                if is_noise_free[k, series] and not abs(shaken - variance) < variance / 4:
                    redundant[k, series] = True
                    if abs(misfit) > Decimal(MISFIT) * size and not contradiction:
                        contradiction = _impossible(k, series, float(abs(misfit)))
                else:
                    gain = joint[:, 0] / joint[:, :1, 0]
                    mean, terms = mean + gain[0] * misfit, terms + np.abs(gain[0]) * size
                    joint = joint - gain[:, :, None] * joint[:, None, 0]
                mean, terms, joint = mean[1:], terms[1:], joint[:, 1:, 1:]
            P = (joint + joint.mT) / 2
    return redundant, contradiction


def _impossible(step: int, series: np.intp, misfit: float) -> str:
    return (
        f"y[{step}, {series}] is impossible: observation_cov gives it no noise at step {step}, yet it lies "
        f"{misfit:.3g} from the value that the model and the other observations fix"
    )


def _joint_cov(step: Step, P: Numbers | None) -> Numbers:
    """Of y[k] and x[k], where x[k-1] has the covariance P."""
    A, _, G, _, C, N = step
    P = G.T @ G + (Decimal(0) if P is None else A @ P @ A.T)
    return np.block([[C @ P @ C.T + N.T @ N, C @ P], [P @ C.T, P]])


def _shortened(array: Array) -> Numbers:
    """Rounded to 44 bits. Round numbers stay as they are, and equal ones stay equal."""
    fractions, exponents = np.frexp(array)
    return exactly(np.ldexp(np.rint(fractions * 2.0**44), exponents - 44))


def _chain(steps: list[Step], updates: list[Update], smoothed: list[Smoothed]) -> Chain:
    """Its z is N(0, I) given all the data. Nothing in it cancels, so floats can hold it."""
    count, n = len(steps), len(smoothed[0].mean)
    (F, H, L), is_used = np.zeros((3, count, n, n)), np.zeros((count, n), bool)
    maps, later = np.zeros((count, 2 * n, 3 * n)), 0
    for k in reversed(range(count)):
        _, factor, link = smoothed[k]
        rank, used = len(factor), len(link) - later
        F[k, :later, :rank], H[k, :used, :rank], L[k, :rank] = link[:later], link[later:], factor
        is_used[k, :used], later = True, rank

        # [z[k-1], w, v] in terms of [z[k-1], d[k], d[k-1]], and then rotated as in the filter.
        A, _, G, _, C, N = (array.astype(float) for array in steps[k])
        update, w, v = updates[k], _inverse(G), -_inverse(N) @ C
        earlier = len(update.X) - len(G)
        noises = np.zeros((len(update.rotation), 3 * n))
        noises[:earlier, :earlier] = np.eye(earlier)
        noises[earlier:, n : 2 * n] = np.vstack([w, v])
        if k:
            noises[earlier : len(update.X), 2 * n :] = -w @ A
        z, e = np.split(update.rotation[:, len(C) :].astype(float).T @ noises, [len(update.L)])
        maps[k, : len(z)], maps[k, n : n + len(e)] = z, e
    return Chain(F, H, L, np.tile(np.eye(n), (count, 1, 1)), is_used, maps)


def _inverse(factor: Array) -> Array:
    """W with W (z factor)ᵀ = zᵀ."""
    if not len(factor):
        return factor
    rotation, triangle = np.linalg.qr(factor)
    return rotation @ factor_inverse(triangle).T
