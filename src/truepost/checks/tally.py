"""One pass over the draws, which leaves the batch means of every function that is tested."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.checks.draws import Draws
from truepost.jit import kernel
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior

BATCHES = 128
PAIRS = 2016  # all the pairs of 64 entries
# The sections of a tally's columns: x, x², |x| and x|x| for each coordinate, then the pairs' products.
LINEAR, SQUARE, ABSOLUTE, SIGNED_SQUARE, PRODUCT = range(5)


@dataclass(frozen=True, eq=False)
class Batches:
    """Batch means, (chain, batch, column), and the number of draws in each batch of a chain."""

    means: Array
    sizes: Indices

    @cached_property
    def by_chain(self) -> Array:
        return self.sizes / self.sizes.sum() @ self.means

    @cached_property
    def overall(self) -> Array:
        return self.by_chain.mean(0)


@dataclass(frozen=True, eq=False)
class Tally:
    """The sums over `size` coordinates which, in right draws, each have mean 0 and variance 1."""

    size: int
    offsets: Indices  # the pairs are (i, i + offset)
    batches: Batches
    peak: Array  # each coordinate's largest magnitude
    radius: Array  # (chain, draw): the sum of squares

    def section(self, section: int) -> slice:
        return slice(section * self.size, None if section == PRODUCT else (section + 1) * self.size)

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        first = np.concatenate([np.arange(0), *(np.arange(self.size - offset) for offset in self.offsets)])
        return first, first + np.repeat(self.offsets, self.size - self.offsets)

    @property
    def mean(self) -> Array:
        return self.batches.overall[self.section(LINEAR)]

    @property
    def square(self) -> Array:
        return self.batches.overall[self.section(SQUARE)]

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(np.maximum(self.square - self.mean**2, 0))


@dataclass(frozen=True, eq=False)
class Tallies:
    """The draws in the user's coordinates, in posterior sds from the exact mean, and whitened."""

    user: Tally
    white: Tally
    scores: Array  # (chain, draw, scalar): the normal scores of a non-Gaussian posterior's scalars
    off_support: Array  # each entry's largest distance from the support, in the user's units


def tally(draws: Draws, exact: Posterior) -> Tallies:
    size, rank, step = exact.layout.size, exact.rank, step_size(exact.layout)
    mean, sd = exact.flat_mean, exact.flat_sd
    scale = np.divide(1, sd, out=np.zeros(size), where=sd > 0)
    sizes = batch_sizes(draws.chains, draws.length)
    batch = np.repeat(np.arange(draws.chains * len(sizes)), np.tile(sizes, draws.chains))
    user_offsets = _offsets(size, step, least=4)
    white_offsets = _offsets(rank, step, least=1) if exact.jointly_white else np.arange(0)
    user, white = _Sums(size, user_offsets, batch), _Sums(rank, white_offsets, batch)
    scores, off_support = np.empty((draws.total, len(exact.scalars))), np.zeros(size)
    origin, unit = np.zeros(rank), np.ones(rank)

    # A Gaussian's blocks stay in the cache. The others cost much to whiten for each call, so they are larger.
    values = 2**16 if exact.is_gaussian else 2**20
    for place, block in draws.blocks(max(values // size, 32)):
        whitened = np.ascontiguousarray(exact.whiten(block))
        user.add(place, block, mean, scale)
        white.add(place, whitened, origin, unit)
        scores[place] = whitened[:, : scores.shape[1]]
        if rank < size:
            np.maximum(off_support, np.abs(exact.unwhiten(whitened) - block).max(0), out=off_support)
    by_chain = scores.reshape(draws.chains, draws.length, -1)
    return Tallies(user.close(sizes), white.close(sizes), by_chain, off_support)


def batch_sizes(chains: int, length: int) -> Indices:
    count = max(min(max(BATCHES // chains, 4), length // 4), 1)
    return np.diff(np.arange(count + 1) * length // count)


def batch_means(series: Array, sizes: Indices) -> Batches:
    """From (chain, draw, column)."""
    return Batches(np.add.reduceat(series, np.cumsum(sizes) - sizes, axis=1) / sizes[:, None], sizes)


def step_size(layout: Layout) -> int:
    """How far apart the largest variable's rows lie: for a trajectory, the size of its state."""
    largest = max(layout.variables, key=lambda variable: variable.size)
    return largest.size // largest.shape[0] if largest.shape else 1


def _offsets(size: int, step: int, least: int) -> Indices:
    """All pairs where they are few. Otherwise across a step, within one, at long range, and then the nearest."""
    if size * (size - 1) // 2 <= PAIRS:
        return np.arange(1, size)
    wanted = dict.fromkeys([step, 1, max(step // 2, 1), 8 * step, size // step // 2 * step, *range(2, 64)])
    return np.array([offset for offset in wanted if 0 < offset < size][: max(PAIRS // size, least)])


class _Sums:
    def __init__(self, size: int, offsets: Indices, batch: Indices) -> None:
        self.offsets, self.batch = offsets, batch
        self.sums = np.zeros((batch[-1] + 1, PRODUCT * size + (size - offsets).sum()))
        self.peak, self.radius = np.zeros(size), np.empty(len(batch))

    def add(self, place: slice, block: Array, mean: Array, scale: Array) -> None:
        _add(block, mean, scale, self.offsets, self.batch[place], self.sums, self.peak, self.radius[place])

    def close(self, sizes: Indices) -> Tally:
        chains = len(self.sums) // len(sizes)
        means = self.sums.reshape(chains, len(sizes), -1)
        means /= sizes[:, None]
        radius = self.radius.reshape(chains, -1)
        return Tally(len(self.peak), self.offsets, Batches(means, sizes), self.peak, radius)


@kernel
def _add(
    block: Array,
    mean: Array,
    scale: Array,
    offsets: Indices,
    batch: Indices,
    sums: Array,
    peak: Array,
    radius: Array,
) -> None:
    size = block.shape[1]
    x = np.empty(size)
    for row in range(len(block)):
        values, out = block[row], sums[batch[row]]
        for i in range(size):
            x[i] = (values[i] - mean[i]) * scale[i]
        linear, square = out[:size], out[size : 2 * size]
        absolute, signed_square = out[2 * size : 3 * size], out[3 * size : 4 * size]
        for i in range(size):
            linear[i] += x[i]
            square[i] += x[i] * x[i]
        for i in range(size):
            absolute[i] += abs(x[i])
            signed_square[i] += x[i] * abs(x[i])
        for i in range(size):
            peak[i] = max(peak[i], abs(x[i]))
        total = 0.0
        for i in range(size):
            total += x[i] * x[i]
        radius[row] = total
        start = 4 * size
        for offset in offsets:
            products, later = out[start:], x[offset:]
            for i in range(size - offset):
                products[i] += x[i] * later[i]
            start += size - offset
