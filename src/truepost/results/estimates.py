"""What the posterior says, exact beside sampled: intervals and densities. Only a page needs them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from truepost.errors import NotExactError
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior

LEVELS = np.array([0.025, 0.975])
MAX_DRAWS = 10_000
MAX_ENTRIES = 200  # of one variable
MAX_ENTRIES_IN_ALL = 1000
MAX_DENSITIES = 6
_BINS = 40


@dataclass(frozen=True, eq=False)
class Sides:
    """The two sides of a check. Flat indices are those of `layout`, the variables that were checked.

    `draws(indices, count)` is (at most count, entries): evenly spaced draws, resampled if they have weights.
    """

    exact: Posterior
    layout: Layout
    draws: Callable[[Indices, int], Array]

    def in_exact(self, indices: Indices) -> Indices:
        """The posterior may have more variables than the draws."""
        return self.exact.layout.select(self.layout.names)[1][indices]

    def intervals(self, indices: Indices) -> tuple[Array, Array]:
        """The exact and the sampled central 95% intervals, (2, entries) each. NaN where there is none."""
        sampled = np.quantile(self.draws(indices, MAX_DRAWS), LEVELS, axis=0)
        try:
            return self.exact.flat_quantiles(LEVELS, self.in_exact(indices)), sampled
        except NotExactError:
            return np.full_like(sampled, np.nan), sampled


@dataclass(frozen=True, eq=False)
class Density:
    """One flat entry's exact density at `x`, and the histogram of its draws on the same scale."""

    index: int
    x: Array
    exact: Array
    edges: Array
    heights: Array


@dataclass(frozen=True, eq=False)
class Estimates:
    """Central 95% intervals of some flat `indices`, (2, entries). The sampled are from so many `draws`."""

    draws: int
    indices: Indices
    exact_interval: Array
    interval: Array
    densities: tuple[Density, ...]


def evenly_spaced(count: int, most: int) -> Indices:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


@np.errstate(all="ignore")
def estimate(sides: Sides, shown_elsewhere: Collection[str] = ()) -> Estimates:
    """Of every variable but those `shown_elsewhere`. The hyperparameters have first claim to a density."""
    layout, hyperparameters = sides.layout, sides.exact.hyperparameters
    variables = [variable for variable in layout.variables if variable.name not in shown_elsewhere]
    long = sum(variable.size > MAX_ENTRIES for variable in variables)
    most = max(min(MAX_ENTRIES, MAX_ENTRIES_IN_ALL // max(long, 1)), 1)
    chosen = [layout.slices[v.name].start + i for v in variables for i in evenly_spaced(v.size, most)]
    indices = np.array(chosen, np.intp)
    exact, sampled = sides.intervals(indices) if chosen else np.zeros((2, 2, 0))

    singles = [layout.slices[variable.name].start for variable in variables if variable.size == 1]
    first = [index for index in chosen if layout.label(index) in hyperparameters]
    ranked = np.fromiter(dict.fromkeys(first + singles), np.intp)
    varying = ranked[sides.exact.flat_sd[sides.in_exact(ranked)] != 0]
    densities = tuple(_density(sides, index) for index in varying[:MAX_DENSITIES].tolist())
    return Estimates(len(sides.draws(np.array([0]), MAX_DRAWS)), indices, exact, sampled, densities)


def _density(sides: Sides, index: int) -> Density:
    """The bins cover the central 99% of both, or less of a heavy tail. Draws beyond count in the scale."""
    draws = sides.draws(np.array([index]), MAX_DRAWS)[:, 0]
    try:
        x, exact = sides.exact.marginal_density(int(sides.in_exact(np.array(index))))
    except NotExactError:
        x = exact = np.zeros(0)
    known = np.isfinite(x) & np.isfinite(exact)
    x, exact = x[known], exact[known]
    levels = [0.005, 0.25, 0.75, 0.995]
    quantiles = [np.quantile(draws, levels)]
    if len(x) > 1:
        mass = np.cumsum(exact * np.gradient(x))
        quantiles.append(np.interp(levels, mass / mass[-1], x))
    low, first, third, high = np.transpose(quantiles)
    low, high = np.maximum(low, first - 4 * (third - first)), np.minimum(high, third + 4 * (third - first))
    edges = np.unique(np.linspace(low.min(), high.max(), _BINS + 1))
    return Density(index, x, exact, edges, np.histogram(draws, edges)[0] / len(draws) / np.diff(edges))
