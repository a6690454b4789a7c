"""One pass over the draws, which leaves the batch means of every function that is tested."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from truepost.checks.draws import Draws
from truepost.kernels import kernel
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior

# The sections of a tally's columns: x, x², |x| and x|x| for each coordinate, then the pairs' products.
LINEAR, SQUARE, ABSOLUTE, SIGNED_SQUARE, PRODUCT = range(5)
TAIL_LEVELS = np.array([0.01, 0.05, 0.15])
_BATCHES = 128
_PAIRS = 2016  # all the pairs of 64 entries
# Beyond this many sds, sums of powers would overflow.
_ABSURD = 1e30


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

    def section(self, section: int) -> slice:
        return slice(section * self.size, None if section == PRODUCT else (section + 1) * self.size)

    def series(self, section: int) -> Array:
        """(chain, batch, coordinate)"""
        return self.batches.means[..., self.section(section)]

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

    @cached_property
    def correlation(self) -> Array:
        """The sampled one, for each pair."""
        first, second = self.pairs
        cov = self.batches.overall[self.section(PRODUCT)] - self.mean[first] * self.mean[second]
        scale = self.sd[first] * self.sd[second]
        return np.divide(cov, scale, out=np.zeros_like(cov), where=scale > 0).clip(-1, 1)


@dataclass(frozen=True, eq=False)
class Tallies:
    user: Tally  # the user's entries, in posterior sds from the exact mean
    white: Tally
    radius: Batches  # the normal score of the whitened radius, and its square
    tails: Batches  # how often each scalar lies in its tails: by scalar, then low and high, then level
    off_support: Array  # each entry's largest distance from the support, in the user's units
    usable: NDArray[np.bool_]  # (chain, draw): finite, and near enough to compute with
    repeated: NDArray[np.bool_]  # (chain, draw): the same as the draw before


def tally(draws: Draws, exact: Posterior, rounding_step: Array) -> Tallies:
    size, rank, step = exact.layout.size, exact.rank, step_size(exact.layout)
    mean, sd = exact.flat_mean, exact.flat_sd
    sizes = _batch_sizes(draws.chains, draws.length)
    ends = np.cumsum(np.tile(sizes, draws.chains))
    scale = np.divide(1, sd, out=np.zeros(size), where=sd > 0)
    white_offsets = _offsets(rank, step, least=1) if exact.jointly_white else np.arange(0)
    user = _Sums(mean, scale, _offsets(size, step, least=4), len(ends))
    white = _Sums(np.zeros(rank), np.ones(rank), white_offsets, len(ends))
    radius, tails = np.zeros((len(ends), 2)), np.zeros((len(ends), 2 * len(exact.scalars) * len(TAIL_LEVELS)))
    usable, repeated = np.empty((2, draws.total), bool)
    off_support, last = np.zeros(size), np.nan

    # A Gaussian's blocks stay in the cache. The others cost much to whiten for each call, so they are larger.
    values = 2**16 if exact.is_gaussian else 2**20
    for place, block in draws.blocks(max(values // max(size, 4), 32)):
        batch = np.searchsorted(ends, np.arange(place.start, place.stop), side="right")
        block, whitened = _whitened(exact, block, rounding_step)
        squares, white_squares = user.add(block, batch), white.add(whitened, batch)
        usable[place] = squares + white_squares < _ABSURD**2
        repeated[place], last = squares == np.append(last, squares[:-1]), squares[-1]
        _add_rows(_radius_score(white_squares, rank)[:, None] ** np.array([1, 2]), batch, radius)
        if exact.scalars:
            scores = whitened[:, : len(exact.scalars), None, None] * np.array([[1], [-1]])
            _add_rows(1.0 * (scores < special.ndtri(TAIL_LEVELS)).reshape(len(block), -1), batch, tails)
        if rank < size:
            np.maximum(off_support, np.abs(exact.unwhiten(whitened) - block).max(0), out=off_support)

    usable, repeated = usable.reshape(draws.chains, -1), repeated.reshape(draws.chains, -1)
    repeated[:, 0] = False
    averages = _averaged(radius, sizes), _averaged(tails, sizes)
    return Tallies(user.close(sizes), white.close(sizes), *averages, off_support, usable, repeated)


def step_size(layout: Layout) -> int:
    """How far apart the largest variable's rows lie: for a trajectory, the size of its state."""
    largest = max(layout.variables, key=lambda variable: variable.size)
    return largest.size // largest.shape[0] if largest.shape else 1


def _whitened(exact: Posterior, block: Array, rounding_step: Array) -> tuple[Array, Array]:
    """The block and its whitened form. A scalar that may have been rounded out of its support is put back."""
    whitened = exact.whiten(block)
    for index, name in enumerate(exact.scalars):
        if (outside := np.isinf(whitened[:, index])).any():
            entry, block = exact.layout.slices[name].start, block.copy()
            block[outside, entry] -= 0.51 * rounding_step[entry] * np.sign(whitened[outside, index])
            whitened[outside] = exact.whiten(block[outside])
    return block, np.ascontiguousarray(whitened)


def _batch_sizes(chains: int, length: int) -> Indices:
    count = max(min(max(_BATCHES // chains, 4), length // 4), 1)
    return np.diff(np.arange(count + 1) * length // count)


def _offsets(size: int, step: int, least: int) -> Indices:
    """All pairs where they are few. Otherwise across a step, within one, at long range, then the nearest."""
    if size * (size - 1) // 2 <= _PAIRS:
        return np.arange(1, size)
    wanted = dict.fromkeys([step, 1, max(step // 2, 1), 8 * step, size // step // 2 * step, *range(2, 64)])
    return np.array([offset for offset in wanted if 0 < offset < size][: max(_PAIRS // size, least)])


def _radius_score(squares: Array, rank: int) -> Array:
    """The cube root of a χ² variable is close to normal (Wilson and Hilferty). Here it is standardised."""
    first, second = special.poch(rank / 2, [1 / 3, 2 / 3])
    return (np.cbrt(squares / 2) - first) / np.sqrt(second - first**2)


def _averaged(sums: Array, sizes: Indices) -> Batches:
    means = sums.reshape(len(sums) // len(sizes), len(sizes), sums.shape[1])
    means *= 1 / sizes[:, None]
    return Batches(means, sizes)


class _Sums:
    def __init__(self, mean: Array, scale: Array, offsets: Indices, batches: int) -> None:
        self.mean, self.scale, self.offsets = np.array(mean), scale, offsets
        self.sums = np.zeros((batches, PRODUCT * len(mean) + (len(mean) - offsets).sum()))
        self.peak = np.zeros(len(mean))

    def add(self, block: Array, batch: Indices) -> Array:
        """Returns each row's sum of squares."""
        # Numba would compile again for an array that is writable.
        block = block.view()
        block.flags.writeable = False
        return _add_powers(block, self.mean, self.scale, self.offsets, batch, self.sums, self.peak)

    def close(self, sizes: Indices) -> Tally:
        return Tally(len(self.peak), self.offsets, _averaged(self.sums, sizes), self.peak)


@kernel
def _add_rows(rows: Array, batch: Indices, sums: Array) -> None:
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            sums[batch[row], i] += rows[row, i]


@kernel
def _add_powers(
    block: Array, mean: Array, scale: Array, offsets: Indices, batch: Indices, sums: Array, peak: Array
) -> Array:
    size = block.shape[1]
    x, squares = np.zeros(size + 3), np.empty(len(block))
    for row in range(len(block)):
        values, out = block[row], sums[batch[row]]
        linear, square = out[:size], out[size : 2 * size]
        absolute, signed_square = out[2 * size : 3 * size], out[3 * size : 4 * size]
        # Short loops over few arrays are the ones that the compiler vectorises.
        for i in range(size):
            x[i] = (values[i] - mean[i]) * scale[i]
        for i in range(size):
            linear[i] += x[i]
            square[i] += x[i] * x[i]
        for i in range(size):
            absolute[i] += abs(x[i])
            signed_square[i] += x[i] * abs(x[i])
            peak[i] = max(peak[i], abs(x[i]))
        start = 4 * size
        for offset in offsets:
            products, later = out[start:], x[offset:]
            for i in range(size - offset):
                products[i] += x[i] * later[i]
            start += size - offset
        total = 0.0
        for quarter in range(len(x) // 4):
            i = 4 * quarter
            total += (x[i] ** 2 + x[i + 1] ** 2) + (x[i + 2] ** 2 + x[i + 3] ** 2)
        squares[row] = total
    return squares
