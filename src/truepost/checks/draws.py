"""The draws as they were handed over, read a little at a time so that they are never copied whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from truepost.checks.weights import Weights
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior


@dataclass(frozen=True, eq=False)
class Draws:
    """One (chain, draw, *shape) array for each variable of `layout`, of any real dtype."""

    arrays: Mapping[str, np.ndarray]
    layout: Layout
    weights: Weights | None = None
    independent: bool = False  # whether they are said to be, so that their order means nothing

    @classmethod
    def of_rows(cls, rows: np.ndarray, chains: int, layout: Layout) -> "Draws":
        """From flat rows, chain after chain."""
        return cls(layout.split(rows.reshape(chains, -1, layout.size)), layout)

    @property
    def chains(self) -> int:
        return len(self.arrays[self.layout.names[0]])

    @property
    def length(self) -> int:
        """The number of draws in each chain."""
        return self.arrays[self.layout.names[0]].shape[1]

    @property
    def total(self) -> int:
        return self.chains * self.length

    @property
    def effective(self) -> float:
        """How many independent draws they could be worth."""
        return self.total if self.weights is None else self.weights.effective

    def weighted(self, weights: Weights, exact: Posterior) -> "Draws":
        """A draw of weight zero may be anywhere, or NaN. So an exact draw stands in, with that weight."""
        arrays, weightless = dict(self.arrays), weights.values == 0
        if weightless.any():
            for name, values in exact.sample(int(weightless.sum()), seed=0).items():
                arrays[name] = arrays[name].copy()
                arrays[name][weightless] = values
        return replace(self, arrays=arrays, weights=weights)

    def rows(self, chains: slice | Indices, draws: slice | Indices) -> Array:
        """Some draws as flat float64 rows."""
        parts = [self.arrays[v.name][chains, draws].reshape(-1, v.size) for v in self.layout.variables]
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, 1), dtype=float)

    def spaced(self, count: int) -> Array:
        """At most `count` rows, evenly spaced over all the chains: in order, or in cumulative weight."""
        return self.rows(*self._spaced_places(count))

    def spaced_entries(self, indices: Indices, count: int) -> Array:
        """Some flat entries of those rows, in any order."""
        chain, draw = (places[:, None] for places in self._spaced_places(count))
        columns = np.empty((len(chain), len(indices)))
        for variable in self.layout.variables:
            place = self.layout.slices[variable.name]
            inside = (indices >= place.start) & (indices < place.stop)
            position = np.unravel_index(indices[inside] - place.start, (*variable.shape, 1))
            columns[:, inside] = self.arrays[variable.name][..., None][chain, draw, *position]
        return columns

    def _spaced_places(self, count: int) -> tuple[Indices, Indices]:
        places = spaced(self.total, count)
        if self.weights is not None:
            places = np.searchsorted(np.cumsum(self.weights.values), places + 0.5)
        return np.divmod(places, self.length)

    def reordered(self, order: Indices) -> "Draws":
        """A copy. `order` is (chain, draw), and holds places among all the draws, chain after chain."""
        chain, draw = np.divmod(order, self.length)
        arrays = {name: array[chain, draw] for name, array in self.arrays.items()}
        weights = self.weights and replace(self.weights, values=self.weights.values[chain, draw])
        return replace(self, arrays=arrays, weights=weights)

    def blocks(self, rows: int) -> Iterator[tuple[slice, Array]]:
        """All the draws, chain after chain, at most `rows` at a time, with their place in that order."""
        together = max(rows // self.length, 1)
        for chain in range(0, self.chains, together):
            for draw in range(0, self.length, rows):
                block = self.rows(slice(chain, chain + together), slice(draw, draw + rows))
                start = chain * self.length + draw
                yield slice(start, start + len(block)), block

    def entries(self, indices: Indices, draws: slice = slice(None)) -> Array:
        """Some flat entries, in ascending order, as (chain, draw, entry)."""
        parts = []
        for variable in self.layout.variables:
            place, array = self.layout.slices[variable.name], self.arrays[variable.name][:, draws, ..., None]
            offsets = indices[(indices >= place.start) & (indices < place.stop)] - place.start
            parts.append(array[:, :, *np.unravel_index(offsets, (*variable.shape, 1))])
        return np.concatenate(parts, axis=-1, dtype=float)


def spaced(size: int, count: int) -> Indices:
    """At most `count` evenly spaced indices below `size`."""
    count = min(count, size)
    return np.arange(count) * (size - 1) // max(count - 1, 1)
