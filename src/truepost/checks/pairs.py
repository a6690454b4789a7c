"""Which pairs of entries have their correlation tested.

Batch means for all pairs would take D² memory a batch. So past 64 entries they are kept for the pairs at a
few fixed distances, and for those that a screen of all pairs finds worst. The screen may look at the very
draws that are then tested, because alpha is divided among all the pairs, and not only those that it picks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.checks.draws import Draws, spaced
from truepost.checks.marginals import Marginals
from truepost.kernels.batch_sums import correlation_errors
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior

MOST_SCREENED = 5000
_PAIRS = 2016  # all the pairs of 64 entries
_SCREEN_DRAWS = 1024
_SCREEN_PRODUCTS = 2**28


@dataclass(frozen=True, eq=False)
class Screen:
    suspects: Indices  # (2, pair)
    cutoff: float  # the largest error of a correlation among the other pairs
    draws: float  # how many it looked at, in effect


@dataclass(frozen=True, eq=False)
class Pairs:
    """Among `size` coordinates: (i, i + offset) for each offset, and then the screen's suspects."""

    size: int
    offsets: Indices
    screen: Screen | None = None

    @property
    def fixed(self) -> int:
        """The number of pairs at the fixed distances."""
        return int((self.size - self.offsets).sum())

    @property
    def possible(self) -> int:
        return self.size * (self.size - 1) // 2

    @cached_property
    def indices(self) -> Indices:
        """(2, pair)"""
        fixed = (np.arange(self.size - offset) + np.array([[0], [offset]]) for offset in self.offsets)
        return np.hstack([*fixed, self.screen.suspects if self.screen else np.zeros((2, 0), np.intp)])


def at_fixed_distances(size: int, layout: Layout, least: int) -> Pairs:
    """All pairs where they are few. Otherwise across a step, within one, at long range, then the nearest."""
    if size * (size - 1) // 2 <= _PAIRS:
        return Pairs(size, np.arange(1, size))
    step = step_size(layout)
    wanted = dict.fromkeys([step, 1, max(step // 2, 1), 8 * step, size // step // 2 * step, *range(2, 64)])
    offsets = [offset for offset in wanted if 0 < offset < size]
    return Pairs(size, np.array(offsets[: max(_PAIRS // size, least)]))


def step_size(layout: Layout) -> int:
    """How far apart the largest variable's rows lie: for a trajectory, the size of its state."""
    largest = max(layout.variables, key=lambda variable: variable.size)
    return largest.size // largest.shape[0] if largest.shape else 1


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Σ xxᵀ over so many standardised draws, and a matrix with the correlations that it should have."""

    sampled: NDArray[np.floating]
    expected: NDArray[np.floating]
    draws: float

    @classmethod
    def against_exact(
        cls, draws: Draws, count: int, exact: Posterior, marginals: Marginals
    ) -> "CrossProducts":
        sampled = _summed(draws, count, marginals.centre, marginals.inverse_scale)
        return cls(sampled, exact.cov(), count / draws.total * draws.effective)

    @classmethod
    def against_reference(cls, scores: Draws, reference: Draws) -> "CrossProducts":
        sampled, expected = (_summed(each, each.total, 0, 1) for each in (scores, reference))
        return cls(sampled, expected, scores.effective)

    def __add__(self, other: "CrossProducts") -> "CrossProducts":
        sampled = np.add(self.sampled, other.sampled, dtype=float)
        return CrossProducts(
            sampled, np.add(self.expected, other.expected, dtype=float), self.draws + other.draws
        )

    def errors(self) -> NDArray[np.float32]:
        """|r̂ - r| / (1 - r²) for the pairs i < j, row after row."""
        sampled, expected = np.asarray(self.sampled, np.float32), np.ascontiguousarray(self.expected, float)
        scales = [1 / np.sqrt(matrix.diagonal(), dtype=float) for matrix in (sampled, expected)]
        return correlation_errors(sampled, scales[0], expected, scales[1])


def screen_against_exact(pairs: Pairs, draws: Draws, exact: Posterior, marginals: Marginals) -> Pairs:
    """A Gaussian's screen takes a quarter of the draws, or all of them where that is quick."""
    if not _needs_screen(pairs):
        return pairs
    count = min(max(draws.total // 4, _SCREEN_DRAWS, _SCREEN_PRODUCTS // pairs.size**2), draws.total)
    return _with_suspects(pairs, CrossProducts.against_exact(draws, count, exact, marginals))


def screen_against_reference(pairs: Pairs, scores: Draws, reference: Draws) -> Pairs:
    if not _needs_screen(pairs):
        return pairs
    return _with_suspects(pairs, CrossProducts.against_reference(scores, reference))


def rescreened(pairs: Pairs, products: CrossProducts) -> Pairs:
    """The same suspects, and the cutoff that a longer run shows among all the other pairs."""
    assert pairs.screen is not None
    errors, (first, second) = products.errors(), pairs.indices
    errors[_row_starts(pairs.size)[first] + second - first - 1] = 0
    return replace(pairs, screen=Screen(pairs.screen.suspects, float(errors.max()), products.draws))


def _needs_screen(pairs: Pairs) -> bool:
    return pairs.fixed < pairs.possible and pairs.size <= MOST_SCREENED


def _summed(
    draws: Draws, count: int, centre: Array | float, inverse_scale: Array | float
) -> NDArray[np.float32]:
    """Σ w xxᵀ over `count` evenly spaced draws."""

    def of_some(chosen: Indices) -> NDArray[np.float32]:
        x = np.empty((len(chosen), draws.layout.size), np.float32)
        for start in range(0, len(x), 64):
            rows = draws.rows(*np.divmod(chosen[start : start + 64], draws.length))
            x[start : start + 64] = (rows - centre) * inverse_scale
        if draws.weights is not None:
            x *= np.sqrt(draws.weights.values.ravel()[chosen, None])
        return x.T @ x

    first, *others = np.array_split(spaced(draws.total, count), -(-count // _SCREEN_DRAWS))
    products = of_some(first)
    for chosen in others:
        products += of_some(chosen)
    return products


def _with_suspects(pairs: Pairs, products: CrossProducts) -> Pairs:
    """The worst D pairs become suspects."""
    errors, starts = products.errors(), _row_starts(pairs.size)
    cutoff = np.partition(errors, -pairs.size - 1)[-pairs.size - 1]
    worst = np.flatnonzero(errors > cutoff)
    if len(worst) < pairs.size // 2 and cutoff > 0:  # Copies of one entry tie.
        worst = np.r_[worst, np.flatnonzero(errors == cutoff)[: pairs.size]]
    first = np.searchsorted(starts, worst, side="right") - 1
    distance = worst - starts[first] + 1
    suspects = np.array([first, first + distance])[:, ~np.isin(distance, pairs.offsets)]
    return replace(pairs, screen=Screen(suspects, float(cutoff), products.draws))


def _row_starts(size: int) -> Indices:
    return np.r_[0, np.cumsum(np.arange(size - 1, 0, -1))]
