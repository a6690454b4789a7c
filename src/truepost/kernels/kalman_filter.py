"""The square-root Kalman filter of `exact.trajectory.recursion`, vectorised by hand.

Given y[:k + 1], the state is x[k] = m[k] + z[k] L[k], for a row z[k] of n independent N(0, 1) noises.
Predicting and updating mix those orthogonally with the process and observation noises. The filter carries
z[k] through the mixing as a second block of columns, and so finds

    z[k] = b[k] + z[k+1] F[k] + e[k] H[k],

where e[k] is N(0, I) whatever the later data are. The smoother runs this backwards. The rows of
`states[k]` are m and L, and those of `links[k]` are b, F and H. The last link has F = 0 and H = I.

Where L grows huge, as over a gap in an explosive series, so does m, and the smoothed m + z L cancels. With a
third block the filter avoids that: it lets z[k] have a mean a[k], and moves m into it. The filtered mean
is then m + a L, as in the square-root information filter (Bierman 1977), which keeps a and not m.
"""

import math
from functools import partial
from typing import NamedTuple

from truepost.kernels import Tiered, part, rows
from truepost.kernels.lanes import Size, add_up, lanes, load, scratch, store, zeros
from truepost.layout import Array

# A result this small beside the terms that made it is their rounding error.
CANCELLED = 2.0**-42
# A noise takes on a mean of at most this many sds, which costs it three digits.
MAX_NOISE_MEAN = 1e3
LOG_TWO_PI = math.log(2 * math.pi)
# The rows of the array in which the filter sums what its error bound needs, state by state.
MEANS, VARIANCES, MIN_L, MIN_G, PRECISION, SPARE = range(6)


class System(NamedTuple):
    """A model as the kernels take it. Each stack has one entry if it is constant.

    The rows of `initial` are the mean and then the Cholesky factor. A factor G is upper triangular, with GᵀG
    the covariance. The observations are free of offsets, and their noises are independent.
    """

    initial: Array
    A: Array
    u: Array
    G: Array
    y: Array
    C: Array
    noise_sd: Array
    has_noise_free: bool
    # This share of its terms is added to each product with L, so that none cancels to zero by chance.
    # Its sign alternates by step, so that the nudges do not pile up.
    nudge: float = 0.0


class Output(NamedTuple):
    """What the filter fills in. An array of length 0 is not wanted."""

    predicted: Array
    states: Array
    links: Array
    # (T, m): the innovation of each redundant observation, which should be zero. The rest is left alone.
    misfits: Array
    # (n,): the size of the numbers that stand for each state, as a root sum of squares over the steps.
    sizes: Array


@part
def _predict(
    size: Size, system: System, k: int, work: Array, At: Array, G: Array, weights: Array, spare: Array
) -> None:
    """Sets the first block to x[k+1] = A x[k] + u + w G, in terms of z[k] and the process noise w."""
    n = len(size)
    if k < len(system.A):
        for j in range(n):
            for i in range(n):
                At[j, i] = system.A[k, i, j]
    if k < len(system.G):
        rows.copy(size, system.G[k], 0, n, G)
    rows.multiply(size, work, False, At, 0, spare)
    A = system.A[min(k, len(system.A) - 1)]
    if system.nudge:
        for j in range(1, n + 1):
            for i in range(n):
                spare[j, i] += (system.nudge if k % 2 else -system.nudge) * _terms(size, A[i], work, j)
    if system.has_noise_free:
        # A state that stores what was observed without noise, as in an ARIMA model, is known exactly.
        for i in range(n):
            for j in range(1, n + 1):
                weights[j] = spare[j, i]
            if _is_known(size, A[i], work, weights):
                for j in range(1, n + 1):
                    spare[j, i] = 0.0
    rows.copy_rows(size, spare, n + 1, work, 0)
    rows.copy_rows(size, G, n, work, n + 1)
    for i in range(n):
        work[0, i] += system.u[min(k, len(system.u) - 1), i]


@part
def _terms(size: Size, c: Array, work: Array, row: int) -> float:
    """The sum of the absolute terms of c·work[row]."""
    total = 0.0
    for i in range(len(size)):
        total += abs(c[i] * work[row, i])
    return total


@part
def _is_known(size: Size, c: Array, work: Array, weights: Array) -> bool:
    """Whether every noise's part in c·x, which `weights` holds, has cancelled."""
    for j in range(1, len(size) + 1):  # noqa: SIM110 (Numba compiles no generator here)
        if abs(weights[j]) > CANCELLED * _terms(size, c, work, j):
            return False
    return True


@part
def _widest_term(size: Size, c: Array, work: Array) -> int:
    """The state with the largest sd in c·x, whose digits a sharp observation cancels most."""
    lead, largest = 0, 0.0
    for i in range(len(size)):
        square = 0.0
        for j in range(1, len(size) + 1):
            square += (c[i] * work[j, i]) * (c[i] * work[j, i])
        if square > largest:
            lead, largest = i, square
    return lead


@part
def _solve_for(size: Size, lead: int, c: Array, y: float, noise: Array, work: Array) -> None:
    """Sets the state `lead` from c·x + noise = y."""
    n = len(size)
    for j in range(n + 1):
        rest = (y if j == 0 else 0.0) - noise[j]
        for i in range(n):
            if i != lead:
                rest -= c[i] * work[j, i]
        solved = rest / c[lead]
        for i in range(n):
            work[j, i] = solved if i == lead else work[j, i]


@part
def _update(
    size: Size, system: System, k: int, series: int, work: Array, right: int, weights: Array, spare: Array
) -> tuple[float, float]:
    """Conditions on y = c·x + noise_sd · v, where v is the last row's noise. Returns y - c·m and its sd.

    The sd has either sign. It is 0 for a noise-free observation of something already known.
    """
    n, last = len(size), 2 * len(size) + 1
    y, c = system.y[k, series], system.C[min(k, len(system.C) - 1), series]
    noise_sd = system.noise_sd[min(k, len(system.noise_sd) - 1), series]
    for i in range(n):
        spare[0, i] = c[i]
    square = 0.0
    for j in range(n + 1):
        products = load(size, spare, 0, 0) * load(size, work, j, 0)
        for column in range(lanes(size), n, lanes(size)):
            products = products + load(size, spare, 0, column) * load(size, work, j, column)
        weights[j] = add_up(products)
        if system.nudge:
            weights[j] += (system.nudge if k % 2 else -system.nudge) * _terms(size, c, work, j)
        square += weights[j] * weights[j] if j > 0 else 0.0
    weights[last] = noise_sd
    innovation = y - weights[0]

    is_sharp, noise_row, lead = noise_sd == 0 or rows.needs_pivot(noise_sd, square), last, 0
    if is_sharp:
        if noise_sd == 0 and _is_known(size, c, work, weights):
            return innovation, 0.0
        lead = _widest_term(size, c, work)
        noise_row = rows.pivot(size, work, right, weights, last, 1, n + 1)
    sd = rows.reflect(size, work, 0, right, weights, square + noise_sd * noise_sd, last, 1, n + 1)
    # The last noise is now the innovation, whose value is known.
    known = innovation / sd
    for column in range(0, right, lanes(size)):
        store(work, 0, column, load(size, work, 0, column) + known * load(size, work, last, column))

    if is_sharp:
        # What the reflection made of the observation's noise, found without cancellation.
        share = noise_sd * (noise_sd / sd)
        weights[0] = share * known
        for j in range(1, n + 1):
            weights[j] = weights[j] * (share / (weights[last] - sd)) + noise_sd * (j == noise_row)
        _solve_for(size, lead, c, y, weights, work)
    return innovation, sd


@part
def _clear_last_row(size: Size, work: Array, right: int) -> None:
    for column in range(0, right, lanes(size)):
        store(work, 2 * len(size) + 1, column, zeros(size))


@part
def _shift(size: Size, work: Array, row: int, amount: float, left: int) -> None:
    """Adds to one noise's mean, and takes as much off m and b, in the columns from `left` on."""
    means = 2 * rows.block(size)
    for c in range(left, means, lanes(size)):
        store(work, 0, c, load(size, work, 0, c) - amount * load(size, work, row, c))
    work[row, means] += amount


@part
def _move_mean_into_noises(size: Size, work: Array) -> None:
    """Makes m zero where it can, by forward substitution in a triangular L. e[k] keeps a mean of zero."""
    n, means = len(size), 2 * rows.block(size)
    for j in range(1, n + 1):
        _shift(size, work, n + j, -work[n + j, means], rows.block(size))
        for i in range(n):
            if work[j, i] != 0:
                amount = work[0, i] / work[j, i]
                if abs(work[j, means] + amount) <= MAX_NOISE_MEAN:
                    _shift(size, work, j, amount, 0)
                    work[0, i] = 0.0
                break


@part
def _record(size: Size, work: Array, add_noise_means: bool, out: Array) -> None:
    n = len(size)
    rows.copy(size, work, 0, n + 1, out)
    if add_noise_means:
        for j in range(1, n + 1):
            for i in range(n):
                out[0, i] += work[j, 2 * rows.block(size)] * work[j, i]


@part
def _factor_condition(size: Size, factor: Array, first: int, tally: Array) -> float:
    """The largest variance over its squared pivot: by that much a Cholesky factor magnifies rounding."""
    n, worst = len(size), 0.0
    for c in range(0, n, lanes(size)):
        store(tally, SPARE, c, rows.sum_of_squares(size, factor, first, first + n, c))
    for i in range(n):
        pivot = factor[first + i, i]
        if pivot != 0:
            worst = max(worst, tally[SPARE, i] / (pivot * pivot))
    return worst


@part
def _tally_prediction(size: Size, work: Array, tally: Array) -> None:
    for c in range(0, len(size), lanes(size)):
        store(tally, MEANS, c, load(size, tally, MEANS, c) + rows.sum_of_squares(size, work, 0, 1, c))
        variances = rows.sum_of_squares(size, work, 1, len(size) + 1, c)
        store(tally, VARIANCES, c, load(size, tally, VARIANCES, c) + variances)
    for i in range(len(size)):
        tally[MIN_L, i] = min(tally[MIN_L, i], abs(work[i + 1, i]))


@part
def _magnification(size: Size, steps: int, tally: Array, largest_At: Array, z: float, sizes: Array) -> float:
    """How far a relative error of 1 in every operation would move the answer, in sds, to first order.

    Rounding adds an error to each x[k] in proportion to the terms that made it. That acts as a change in
    u[k], and so counts against the process noise's sd; these errors are orthogonal over the steps. It also
    counts against the predicted sd, where they can pile up in line. The better of the two holds. An error in
    L moves the means by as many times as the largest standardised innovation, z.
    """
    n, total = len(size), 0.0
    for i in range(n):
        sizes[i] = math.sqrt(tally[MEANS, i]) + (1 + z) * math.sqrt(tally[VARIANCES, i])
    for i in range(n):
        terms = sizes[i]
        for j in range(n):
            terms += largest_At[j, i] * sizes[j]
        sd = max(tally[MIN_G, i], tally[MIN_L, i] / math.sqrt(steps))
        total += terms / sd + sizes[i] * tally[PRECISION, i] if sd > rows.RELIABLE_SD else math.inf
    return total


@partial(Tiered, patience=rows.PATIENCE)
def run_filter(size: Size, blocks: Size, system: System, out: Output) -> tuple[float, float, float]:
    """Returns log p(y), the sum of the squared standardised innovations, and `_magnification`.

    `blocks` stands for 2, or for 3 to give the noises means.
    """
    n, block, steps, has_means = len(size), rows.block(size), len(system.y), len(blocks) == 3
    right, folds = len(blocks) * block, has_means and len(out.links) == 0
    work, spare, weights = scratch(size, 3), scratch(size, 1), scratch(size, 4)[0]
    At, G, largest_At, tally = scratch(size, 1), scratch(size, 1), scratch(size, 1), scratch(size, 1)
    rows.copy(size, system.initial, 0, n + 1, work)
    for i in range(n):
        tally[MIN_L, i], tally[MIN_G, i] = math.inf, abs(work[i + 1, i])
    condition = _factor_condition(size, work, 1, tally)
    count, squares, largest_square, log_sds, sds = 0, 0.0, 0.0, 0.0, 1.0

    for k in range(steps):
        if k > 0:
            _predict(size, system, k - 1, work, At, G, weights, spare)
            if k <= len(system.A):
                for j in range(n):
                    for i in range(n):
                        largest_At[j, i] = max(largest_At[j, i], abs(At[j, i]))
            if k <= len(system.G):
                condition = max(condition, _factor_condition(size, G, 0, tally))
                for i in range(n):
                    tally[MIN_G, i] = min(tally[MIN_G, i], abs(G[i, i]))
            rows.set_identity(size, work, block)
            rows.triangularise(size, work, right, weights, True)
        _tally_prediction(size, work, tally)
        if has_means:
            _move_mean_into_noises(size, work)
        if len(out.predicted):
            _record(size, work, folds, out.predicted[k])

        C, noise_sd = system.C[min(k, len(system.C) - 1)], system.noise_sd[min(k, len(system.noise_sd) - 1)]
        for i in range(system.y.shape[1]):
            if math.isnan(system.y[k, i]):
                continue
            innovation, sd = _update(size, system, k, i, work, right, weights, spare)
            if sd == 0:
                out.misfits[k, i], condition = innovation, math.inf
                continue
            z = innovation / sd - (work[2 * n + 1, 2 * block] if has_means else 0.0)
            _clear_last_row(size, work, right)
            count, squares, largest_square = count + 1, squares + z * z, max(largest_square, z * z)
            # A logarithm a step would cost more than the rest of a small filter.
            sds *= abs(sd)
            if not 1e-100 < sds < 1e100:
                log_sds, sds = log_sds + math.log(sds), 1.0
            # An error in c·x counts against the noise's sd.
            precision = 1 / max(noise_sd[i], rows.FLOOR)
            for j in range(n):
                tally[PRECISION, j] = max(tally[PRECISION, j], abs(C[i, j]) * precision)
        _record(size, work, folds, out.states[k])
        if len(out.links) and k > 0:
            rows.copy(size, work, block, 2 * n + 1, out.links[k - 1])

    if len(out.links):
        for i in range(n):
            for j in range(2 * n):
                out.links[steps - 1, j + 1, i] = j == n + i
            out.links[steps - 1, 0, i] = work[i + 1, 2 * block] if has_means else 0.0
    z = math.sqrt(largest_square)
    magnification = _magnification(size, steps, tally, largest_At, z, out.sizes)
    log_evidence = -(squares + count * LOG_TWO_PI) / 2 - log_sds - math.log(sds)
    return log_evidence, squares, magnification + condition * (1 + z) * math.sqrt(steps)


@partial(Tiered, patience=rows.PATIENCE)
def run_whitening(size: Size, system: System, inverses: Array, maps: Array) -> None:
    """Finds how z[k] and e[k-1] follow from z[k-1] and the deviations d of the states from their mean.

    The noises are known from a trajectory: the process's are (d[k] - A d[k-1]) G⁻¹, and an observation's
    is -c·d[k] / sd. This pass repeats the filter with those carried along, in two more blocks, so that
    [z[k], e[k-1]] = maps[k] @ [z[k-1], d[k], d[k-1]]. A noise that moves no state has a row of zeros.
    `inverses` has the initial factor's inverse and then those of G.
    """
    n, block = len(size), rows.block(size)
    work, spare, weights = scratch(size, 4), scratch(size, 1), scratch(size, 4)[0]
    At, G = scratch(size, 1), scratch(size, 1)
    rows.copy(size, system.initial, 0, n + 1, work)
    for j in range(n):
        for i in range(n):
            work[j + 1, 2 * block + i] = inverses[0, i, j]
    for k in range(len(system.y)):
        if k > 0:
            _predict(size, system, k - 1, work, At, G, weights, spare)
            inverse = inverses[min(k, len(inverses) - 1)]
            for j in range(n):
                is_used = 0.0
                for column in range(block, 4 * block):
                    is_used = 1.0 if work[j + 1, column] else is_used
                    work[j + 1, column] = work[n + j + 1, column] = 0.0
                work[j + 1, block + j] = is_used
                for i in range(n):
                    work[n + j + 1, 2 * block + i] = inverse[i, j]
                    for state in range(n):
                        work[n + j + 1, 3 * block + i] -= At[i, state] * inverse[state, j]
            rows.triangularise(size, work, 4 * block, weights, True)
        C, noise_sd = system.C[min(k, len(system.C) - 1)], system.noise_sd[min(k, len(system.noise_sd) - 1)]
        for i in range(system.y.shape[1]):
            if math.isnan(system.y[k, i]):
                continue
            for j in range(n):
                work[2 * n + 1, 2 * block + j] = -C[i, j] / noise_sd[i] if noise_sd[i] else 0.0
            _update(size, system, k, i, work, 4 * block, weights, spare)
            _clear_last_row(size, work, 4 * block)
        for j in range(2 * n):
            for group in range(3):
                for i in range(n):
                    maps[k, j, group * n + i] = work[j + 1, (group + 1) * block + i]
