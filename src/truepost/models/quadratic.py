"""The statement of a log density that is quadratic, in sparse square-root form."""

from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Indices, Layout


@dataclass(frozen=True, eq=False)
class Rows:
    """Affine functions of a vector w, as compressed sparse rows, in K versions that share one pattern."""

    starts: Indices  # (rows + 1,)
    columns: Indices  # (entries,)
    coefficients: Array  # (K, entries), possibly in extended precision
    offsets: Array  # (K, rows)

    def __len__(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True, eq=False)
class Quadratic:
    """log p(w) = constant - ½ Σ residual(w)² - ½ Σ left(w) right(w), for K versions of one model.

    w holds the `free` entries and then `links` more, each an affine function of others with no cycle.
    They keep running sums and recurrences sparse. `terms` stacks the rows that define the links, the
    residuals, and the left and the right factors of the `products`. `outputs` gives the entries of
    `layout`. `proper` is false if any prior is flat, so that the integral is no evidence.
    """

    free: Layout
    links: int
    products: int
    terms: Rows
    constant: Array  # (K,)
    layout: Layout
    outputs: Rows
    proper: bool

    @property
    def size(self) -> int:
        return self.free.size + self.links

    @property
    def carriers(self) -> Indices:
        """Where the free entries lie in `layout`. Each free variable is the leading block of its namesake."""
        places = self.layout.split(np.arange(self.layout.size, dtype=float))
        blocks = [places[v.name][tuple(map(slice, v.shape))] for v in self.free.variables]
        return np.concatenate([[], *map(np.ravel, blocks)]).astype(np.intp)

    @property
    def sections(self) -> tuple[slice, slice, slice, slice]:
        """The rows of `terms` that are links, residuals, left factors and right factors."""
        right = len(self.terms) - self.products
        left = right - self.products
        return slice(0, self.links), slice(self.links, left), slice(left, right), slice(right, None)
