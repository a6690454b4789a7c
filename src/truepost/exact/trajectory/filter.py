"""The square-root Kalman filter, which inverts nothing.

Given y[:k + 1], the state is x[k] = m[k] + z[k] L[k], for a row z[k] of n independent N(0, 1) sources.
Predicting and correcting mix those orthogonally with the noises' sources. The filter carries z[k] through
the mixing as a second block of columns, and so finds

    z[k] = b[k] + z[k+1] F[k] + e[k] H[k],

where e[k] is N(0, I) whatever the later data are. The smoother runs this backwards. The rows of
`beliefs[k]` are m and L, and those of `links[k]` are b, F and H.
"""

import math
from typing import NamedTuple

from truepost.kernels import Tiered, part, rows
from truepost.kernels.lanes import Size, add_up, lanes, load, scratch, store, zeros
from truepost.layout import Array

# A result this small beside the terms that made it is their rounding error.
CANCELLED = 2.0**-42
LOG_TWO_PI = math.log(2 * math.pi)


class System(NamedTuple):
    """A model as the kernels read it. Each stack has one entry if it is constant.

    `initial` has the mean and then the root, and a root G is upper triangular, with GᵀG the covariance.
    Readings are free of offsets, and their noises are independent.
    """

    initial: Array
    has_noiseless_state: bool
    A: Array
    u: Array
    G: Array
    y: Array
    C: Array
    noise_sd: Array

    @property
    def has_exact_readings(self) -> bool:
        return bool(self.noise_sd.min() < math.sqrt(rows.UNDERFLOW))


@part
def _sd(size: Size, work: Array, i: int) -> float:
    square = 0.0
    for j in range(1, len(size) + 1):
        square += work[j, i] * work[j, i]
    return math.sqrt(square)


@part
def _drop_cancelled(size: Size, work: Array, i: int, terms: float) -> None:
    if _sd(size, work, i) <= CANCELLED * terms:
        for j in range(1, len(size) + 1):
            work[j, i] = 0.0


@part
def move(size: Size, system: System, k: int, work: Array, At: Array, G: Array, moved: Array) -> None:
    """Sets the first block to x[k+1], in terms of z[k] and the process noise."""
    n = len(size)
    if k < len(system.A):
        for j in range(n):
            for i in range(n):
                At[j, i] = system.A[k, i, j]
    if k < len(system.G):
        rows.copy(size, system.G[k], 0, n, G)
    rows.multiply(size, work, False, At, 0, moved)
    if system.has_noiseless_state:
        for j in range(n):
            At[n, j] = _sd(size, work, j)
        for i in range(n):
            terms = 0.0
            for j in range(n):
                terms += abs(At[j, i]) * At[n, j]
            _drop_cancelled(size, moved, i, terms)
    rows.copy_rows(size, moved, n + 1, work, 0)
    rows.copy_rows(size, G, n, work, n + 1)
    for i in range(n):
        work[0, i] += system.u[min(k, len(system.u) - 1), i]


@part
def _anchor(size: Size, work: Array, c: Array, y: float, noise: Array, sds: Array) -> None:
    """Solves c·x + noise = y for the state with the largest part in it, whose digits cancelled most."""
    n, lead, largest = len(size), 0, 0.0
    for i in range(n):
        if abs(c[i]) * sds[i] > largest:
            lead, largest = i, abs(c[i]) * sds[i]
    for j in range(n + 1):
        rest = (y if j == 0 else 0.0) - noise[j]
        for i in range(n):
            if i != lead:
                rest -= c[i] * work[j, i]
        solved = rest / c[lead]
        for i in range(n):
            work[j, i] = solved if i == lead else work[j, i]


@part
def correct(
    size: Size, c: Array, y: float, noise_sd: float, work: Array, right: int, weights: Array, spare: Array
) -> tuple[float, float, bool]:
    """Conditions on y = c·x + noise, whose source is the last row.

    Returns the innovation, its sd, and whether the reading is sharp; if so, `spare[1]` has the sds before it.
    The sd is 0 for a noise-free reading of something already known.
    """
    n, last, sds = len(size), 2 * len(size) + 1, spare[1]
    for i in range(n):
        spare[0, i] = c[i]
    square = 0.0
    for j in range(n + 1):
        products = load(size, spare, 0, 0) * load(size, work, j, 0)
        for column in range(lanes(size), n, lanes(size)):
            products = products + load(size, spare, 0, column) * load(size, work, j, column)
        weights[j] = add_up(products)
        square += weights[j] * weights[j] if j > 0 else 0.0
    weights[last] = noise_sd
    innovation = y - weights[0]

    is_sharp, noise_row = rows.needs_pivot(noise_sd, square), last
    if is_sharp:
        terms = 0.0
        for i in range(n):
            sds[i] = _sd(size, work, i)
            terms += abs(c[i]) * sds[i]
        if noise_sd == 0 and math.sqrt(square) <= CANCELLED * terms:
            return innovation, 0.0, is_sharp
        noise_row = rows.pivot(size, work, right, weights, last, 1, n + 1)
    norm = rows.reflect(size, work, 0, right, weights, square + noise_sd * noise_sd, last, 1, n + 1)
    if norm == 0:
        return innovation, 0.0, is_sharp
    # The last source is now the innovation, whose value is known.
    source = innovation / norm
    for column in range(0, right, lanes(size)):
        store(work, 0, column, load(size, work, 0, column) + source * load(size, work, last, column))
        store(work, last, column, zeros(size))

    if is_sharp:
        # What the reflection made of the reading's noise, found without cancellation.
        share = noise_sd * (noise_sd / norm)
        weights[0] = share * source
        for j in range(1, n + 1):
            weights[j] = weights[j] * (share / (weights[last] - norm)) + noise_sd * (j == noise_row)
        _anchor(size, work, c, y, weights, sds)
        if noise_sd == 0:
            for i in range(n):
                _drop_cancelled(size, work, i, sds[i])
    return innovation, abs(norm), is_sharp


@Tiered
def run_filter(
    size: Size, system: System, beliefs: Array, links: Array, innovation_sds: Array
) -> tuple[float, float, float]:
    """Returns log p(y), the largest term of a predicted reading in innovation sds, and the sharpness.

    That is the largest factor by which sds cancel in a reading, counted from the widest that they have been.
    Each output may have one entry, to keep the last alone. A reading that others determine adds nothing.
    """
    n, block = len(size), rows.block(size)
    work, moved, weights = scratch(size, 2), scratch(size, 1), scratch(size, 4)[0]
    At, G, widest = scratch(size, 1), scratch(size, 1), scratch(size, 1)[0]
    rows.copy(size, system.initial, 0, n + 1, work)
    squares, log_sds, sds, signal, sharpness = 0.0, 0.0, 1.0, 0.0, 0.0
    for k in range(len(system.y)):
        if k > 0:
            move(size, system, k - 1, work, At, G, moved)
            rows.set_identity(size, work, block)
            rows.triangularise(size, work, 2 * block, weights, True)
        C, noise_sd = system.C[min(k, len(system.C) - 1)], system.noise_sd[min(k, len(system.noise_sd) - 1)]
        for i in range(system.y.shape[1]):
            if math.isnan(system.y[k, i]):
                continue
            innovation, sd, is_sharp = correct(
                size, C[i], system.y[k, i], noise_sd[i], work, 2 * block, weights, moved
            )
            innovation_sds[min(k, len(innovation_sds) - 1), i] = sd
            if sd == 0:
                continue
            squares += (innovation / sd) * (innovation / sd) + LOG_TWO_PI
            term = 0.0
            for j in range(n):
                term = max(term, abs(C[i, j] * work[0, j]))
            sds, signal = sds * sd, max(signal, term / sd)
            if is_sharp:
                terms = 0.0
                for j in range(n):
                    widest[j] = max(widest[j], moved[1, j])
                    terms += abs(C[i, j]) * widest[j]
                sharpness = max(sharpness, terms / (noise_sd[i] if noise_sd[i] else sd))
            if not 1e-100 < sds < 1e100:
                log_sds, sds = log_sds + math.log(sds), 1.0
        rows.copy(size, work, 0, n + 1, beliefs[min(k, len(beliefs) - 1)])
        rows.copy(size, work, block, 2 * n + 1, links[min(k, len(links) - 1)])
    return -squares / 2 - log_sds - math.log(sds), signal, sharpness


@Tiered
def run_whitening(size: Size, system: System, inverses: Array, maps: Array) -> None:
    """Finds how z[k] and e[k-1] follow from z[k-1] and the deviations d of the states from their mean.

    The sources are known from a trajectory: the process noise's are (d[k] - A d[k-1]) G⁻¹, and a reading's
    is -c·d[k] / sd. This pass repeats the filter with those carried along, in two more blocks, so that
    [z[k], e[k-1]] = maps[k] @ [z[k-1], d[k], d[k-1]]. A source that moves no state has a row of zeros.
    `inverses` has the initial root's inverse and then those of G.
    """
    n, block = len(size), rows.block(size)
    work, moved, weights = scratch(size, 4), scratch(size, 1), scratch(size, 4)[0]
    At, G = scratch(size, 1), scratch(size, 1)
    rows.copy(size, system.initial, 0, n + 1, work)
    for j in range(n):
        for i in range(n):
            work[j + 1, 2 * block + i] = inverses[0, i, j]
    for k in range(len(system.y)):
        if k > 0:
            move(size, system, k - 1, work, At, G, moved)
            inverse = inverses[min(k, len(inverses) - 1)]
            for j in range(n):
                is_real = 0.0
                for column in range(block, 4 * block):
                    is_real = 1.0 if work[j + 1, column] else is_real
                    work[j + 1, column] = work[n + j + 1, column] = 0.0
                work[j + 1, block + j] = is_real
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
            correct(size, C[i], system.y[k, i], noise_sd[i], work, 4 * block, weights, moved)
        for j in range(2 * n):
            for group in range(3):
                for i in range(n):
                    maps[k, j, group * n + i] = work[j + 1, (group + 1) * block + i]
