"""One pass over the draws, which leaves the batch means of every function that is tested."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from truepost.checks.draws import Draws
from truepost.checks.marginals import Marginals
from truepost.checks.pairs import Pairs, at_fixed_distances
from truepost.kernels.batch_sums import add_powers, add_rows
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

# The sections of the columns: x, x², |x| and x|x| for each coordinate, then the pairs' products.
LINEAR, SQUARE, ABSOLUTE, SIGNED_SQUARE, PRODUCT = range(5)
MEAN_ABSOLUTE = math.sqrt(2 / math.pi)  # of N(0, 1)
TAIL_LEVELS = np.array([0.01, 0.05, 0.15])
_BATCHES = 128
# Beyond this many sds, sums of powers would overflow.
ABSURD = 1e30


@dataclass(frozen=True, eq=False)
class BatchMeans:
    """Batch means, (chain, batch, column), and the number of draws in each batch of a chain."""

    means: Array
    sizes: Indices

    @cached_property
    def by_chain(self) -> Array:
        return self.sizes / self.sizes.sum() @ self.means

    @cached_property
    def overall(self) -> Array:
        return self.by_chain.mean(0)

    def joined(self, later: "BatchMeans", piece: int, pieces: int) -> "BatchMeans":
        """With one more of a run's pieces, which count from 0. The batches are those of the whole run."""
        count = len(self.sizes)
        sums, sizes = self._spread(0, pieces if piece == 1 else 1, count)
        later_sums, later_sizes = later._spread(piece, pieces, count)
        sizes = sizes + later_sizes
        return BatchMeans((sums + later_sums) / np.maximum(sizes, 1)[:, None], sizes)

    def _spread(self, piece: int, pieces: int, count: int) -> tuple[Array, Indices]:
        """What this piece adds to the sums and the sizes of the whole run's batches."""
        own = len(self.sizes)
        belongs = (piece * own + np.arange(own)) * count // (pieces * own) == np.arange(count)[:, None]
        return (belongs * self.sizes.astype(float)) @ self.means, belongs @ self.sizes


@dataclass(frozen=True, eq=False)
class SampleMoments:
    """The batch means of coordinates which, in right draws, each have mean 0 and variance 1."""

    pairs: Pairs
    batches: BatchMeans
    peak: Array  # each coordinate's largest magnitude

    @property
    def size(self) -> int:
        return self.pairs.size

    def joined(self, later: "SampleMoments", piece: int, pieces: int) -> "SampleMoments":
        batches = self.batches.joined(later.batches, piece, pieces)
        return SampleMoments(self.pairs, batches, np.maximum(self.peak, later.peak))

    def section(self, section: int) -> slice:
        return slice(section * self.size, None if section == PRODUCT else (section + 1) * self.size)

    def series(self, section: int) -> Array:
        """(chain, batch, coordinate)"""
        return self.batches.means[..., self.section(section)]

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
        first, second = self.pairs.indices
        cov = self.batches.overall[self.section(PRODUCT)] - self.mean[first] * self.mean[second]
        scale = self.sd[first] * self.sd[second]
        return np.divide(cov, scale, out=np.zeros_like(cov), where=scale > 0).clip(-1, 1)


@dataclass(frozen=True, eq=False)
class Averages:
    """All that the pass over the draws leaves."""

    entries: SampleMoments  # of the user's entries, standardised
    white: SampleMoments
    radius: BatchMeans  # the normal score of the whitened radius, and its square
    tails: BatchMeans  # how often a draw is in a tail: by hyperparameter, then low and high, then level
    off_support: Array  # each entry's largest distance from the support, in the user's units
    usable: NDArray[np.bool_]  # (chain, draw): finite, and near enough to compute with
    repeated: NDArray[np.bool_]  # (chain, draw): the same as the draw before

    def joined(self, later: "Averages", piece: int, pieces: int) -> "Averages":
        """`usable` and `repeated` stay those of the first piece."""
        return replace(
            self,
            entries=self.entries.joined(later.entries, piece, pieces),
            white=self.white.joined(later.white, piece, pieces),
            radius=self.radius.joined(later.radius, piece, pieces),
            tails=self.tails.joined(later.tails, piece, pieces),
            off_support=np.maximum(self.off_support, later.off_support),
        )


def average(
    draws: Draws, exact: Posterior, marginals: Marginals, pairs: Pairs, rounding_step: Array
) -> Averages:
    size, rank, hyperparameters = exact.layout.size, exact.rank, len(exact.hyperparameters)
    sizes = _batch_sizes(draws)
    batches = draws.chains * len(sizes)
    white_pairs = (
        at_fixed_distances(rank, exact.layout, 1) if exact.jointly_white else Pairs(rank, np.arange(0))
    )
    entries = _Sums(marginals.centre, marginals.inverse_scale, pairs, batches)
    white = _Sums(np.zeros(rank), np.ones(rank), white_pairs, batches)
    radius, tails = np.zeros((batches, 2)), np.zeros((batches, 2 * hyperparameters * len(TAIL_LEVELS)))
    usable, repeated = np.empty((2, draws.total), bool)
    off_support, last = np.zeros(size), np.nan

    # A Gaussian's blocks stay in the cache. The others cost much to whiten for each call, so they are larger.
    for place, block, weights, batch in _blocks(draws, 2**16 if exact.is_gaussian else 2**20):
        whitened = np.ascontiguousarray(exact.whiten(block), float)
        if not exact.is_gaussian and (outside := ~np.isfinite(whitened).all(1)).any():
            # A value may have been rounded out of its support.
            block, whitened = block.copy(), whitened.copy()
            block[outside] += 0.51 * rounding_step * np.sign(marginals.centre - block[outside])
            whitened[outside] = exact.whiten(block[outside])
        squares, white_squares = entries.add(block, weights, batch), white.add(whitened, weights, batch)
        usable[place] = white_squares + (squares if exact.is_gaussian else 0 * block.sum(1)) < ABSURD**2
        keys = squares + white_squares
        repeated[place], last = keys == np.append(last, keys[:-1]), keys[-1]
        add_rows(_radius_score(white_squares, rank)[:, None] ** np.array([1, 2]), weights, batch, radius)
        if hyperparameters:
            scores = whitened[:, :hyperparameters, None, None] * np.array([[1], [-1]])
            in_tails = 1.0 * (scores < special.ndtri(TAIL_LEVELS))
            add_rows(in_tails.reshape(len(block), -1), weights, batch, tails)
        if rank < size:
            np.maximum(off_support, np.abs(exact.unwhiten(whitened) - block).max(0), out=off_support)

    usable, repeated = usable.reshape(draws.chains, -1), repeated.reshape(draws.chains, -1)
    repeated[:, 0] = False
    averaged = _averaged(radius, draws), _averaged(tails, draws)
    return Averages(entries.close(draws), white.close(draws), *averaged, off_support, usable, repeated)


def sample_moments(scores: Draws, pairs: Pairs) -> SampleMoments:
    """Of draws that are standardised already."""
    sizes = _batch_sizes(scores)
    sums = _Sums(np.zeros(pairs.size), np.ones(pairs.size), pairs, scores.chains * len(sizes))
    for _, block, weights, batch in _blocks(scores, 2**16):
        sums.add(block, weights, batch)
    return sums.close(scores)


def outer_products(draws: Draws, indices: Indices, marginals: Marginals) -> BatchMeans:
    """The flattened matrix xxᵀ of a few standardised entries."""
    sizes = _batch_sizes(draws)
    sums = np.empty((draws.chains, len(sizes), len(indices), len(indices)))
    for batch, stop in enumerate(np.cumsum(sizes)):
        span = slice(stop - sizes[batch], stop)
        x = (draws.entries(indices, span) - marginals.centre[indices]) * marginals.inverse_scale[indices]
        sums[:, batch] = (x if draws.weights is None else draws.weights.values[:, span, None] * x).mT @ x
    return _averaged(sums.reshape(-1, len(indices) ** 2), draws)


def against_reference(sampled: SampleMoments, reference: SampleMoments, correlation: Array) -> SampleMoments:
    """Each batch mean less the reference's, plus its expectation under a Gaussian with these correlations.

    For right draws the result has that Gaussian's expectation exactly, so the same tests apply. Its scatter
    holds the reference's Monte Carlo error as well as the draws'.
    """
    gaussian = np.r_[np.repeat([0, 1, MEAN_ABSOLUTE, 0], sampled.size), correlation]
    means = sampled.batches.means - reference.batches.means + gaussian
    return SampleMoments(sampled.pairs, BatchMeans(means, sampled.batches.sizes), sampled.peak)


def _batch_sizes(draws: Draws) -> Indices:
    count = max(min(max(_BATCHES // draws.chains, 4), draws.length // 4), 1)
    return np.diff(np.arange(count + 1) * draws.length // count)


def _blocks(draws: Draws, values: int) -> Iterator[tuple[slice, Array, Array, Indices]]:
    """Blocks of about so many values, each with its place and its rows' weights and batches."""
    ends = np.cumsum(np.tile(_batch_sizes(draws), draws.chains))
    for place, block in draws.blocks(max(values // max(draws.layout.size, 4), 32)):
        batch = np.searchsorted(ends, np.arange(place.start, place.stop), side="right")
        weights = np.ones(len(block)) if draws.weights is None else draws.weights.values.ravel()[place]
        yield place, block, weights, batch


def _radius_score(squares: Array, rank: int) -> Array:
    """The cube root of a χ² variable is close to normal (Wilson and Hilferty). Here it is standardised."""
    first, second = special.poch(rank / 2, [1 / 3, 2 / 3])
    return (np.cbrt(squares / 2) - first) / np.sqrt(second - first**2)


def _averaged(sums: Array, draws: Draws) -> BatchMeans:
    """With weights, the batch means of m + w (f - m), where m = Σ w f / Σ w.

    Their average is m, and by the delta method their scatter is that of the ratio.
    """
    sizes = _batch_sizes(draws)
    means = sums.reshape(draws.chains, len(sizes), sums.shape[1])
    if draws.weights is not None:
        excess = np.add.reduceat(draws.weights.values, np.cumsum(sizes) - sizes, axis=1) - sizes
        means -= excess[..., None] * (sums.sum(0) / draws.total)
    means *= 1 / sizes[:, None]
    return BatchMeans(means, sizes)


class _Sums:
    def __init__(self, centre: Array, inverse_scale: Array, pairs: Pairs, batches: int) -> None:
        self.centre, self.inverse_scale, self.pairs = centre, inverse_scale, pairs
        self.suspects = np.ascontiguousarray(pairs.indices[:, pairs.fixed :], np.uint32)
        self.sums = np.zeros((batches, PRODUCT * pairs.size + pairs.indices.shape[1]))
        self.peak = np.zeros(pairs.size)

    def add(self, block: Array, weights: Array, batch: Indices) -> Array:
        """Returns each row's sum of squares."""
        # Numba would compile again for an array that is writable.
        block = block.view()
        block.flags.writeable = False
        return add_powers(
            block,
            weights,
            self.centre,
            self.inverse_scale,
            self.pairs.offsets,
            self.suspects,
            batch,
            self.sums,
            self.peak,
        )

    def close(self, draws: Draws) -> SampleMoments:
        return SampleMoments(self.pairs, _averaged(self.sums, draws), self.peak)
