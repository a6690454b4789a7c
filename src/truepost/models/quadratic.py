"""The statement of a log density that is quadratic, as sums of squares and products of sparse rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from truepost.kernels import sparse_triangular
from truepost.kernels.double_double import DoubleDouble
from truepost.layout import Array, Indices, Layout


@dataclass(frozen=True, eq=False)
class AffineMap:
    """w ↦ G w + offsets, with G in compressed sparse rows, in K versions that share one pattern.

    Where K is 1, `precise` may hold the coefficients and the offsets to twice float64's digits.
    """

    starts: Indices  # (rows + 1,)
    columns: Indices  # (entries,)
    coefficients: Array  # (K, entries)
    offsets: Array  # (K, rows)
    precise: tuple[DoubleDouble, ...] = ()

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def pattern(self) -> tuple[Indices, Indices]:
        return self.starts, self.columns

    def matrix(self, width: int, version: int = 0) -> csr_array:
        return csr_array(
            (self.coefficients[version], self.columns, self.starts), (len(self), width), copy=True
        )

    def take(self, rows: Indices) -> "AffineMap":
        starts, kept = take_rows(self.starts, rows)
        return AffineMap(
            starts, self.columns[kept], self.coefficients.take(kept, 1), self.offsets.take(rows, 1)
        )

    def linear(self, block: Array) -> Array:
        """G times (K, n, m), which is (K, rows, m)."""
        return sparse_triangular.multiply(self.pattern, self.coefficients, np.ascontiguousarray(block))

    def __call__(self, points: Array) -> Array:
        """(K, n) to (K, rows)."""
        return self.offsets + self.linear(points[..., None])[..., 0]

    def centred_at(self, points: Array, subtracted: Array | None = None) -> "AffineMap":
        """The same map, less `subtracted`, as a function of w - points."""
        subtracted = np.zeros_like(self.offsets) if subtracted is None else subtracted
        if not self.precise:
            return replace(self, offsets=self(points) - subtracted)
        coefficients, offsets = self.precise
        sums = (coefficients * DoubleDouble.of(points[0, self.columns])).sums(self.starts)
        return replace(
            self, offsets=(sums + offsets + DoubleDouble.of(-subtracted[0])).high[None], precise=()
        )


def take_rows(starts: Indices, rows: Indices) -> tuple[Indices, Indices]:
    """The starts of some compressed rows, and where their entries were."""
    counts = starts[rows + 1] - starts[rows]
    new = np.concatenate([[0], counts.cumsum()])
    return new, np.repeat(starts[rows] - new[:-1], counts) + np.arange(new[-1])


@dataclass(frozen=True, eq=False)
class Quadratic:
    """log p(w) = constant - ½ Σ residual(w)² - ½ Σ left(w) right(w), for K versions of one model.

    w holds the `free` entries and then the `auxiliaries`, each an affine function of others with no cycle,
    such as the steps of a running sum. They keep recurrences sparse. `terms` stacks the auxiliaries'
    definitions, the residuals, and the left and the right factors of the `products`. `outputs` gives the
    entries of `layout`. `proper` is false if any prior is flat, so that the integral is no evidence.
    """

    free: Layout
    auxiliaries: int
    products: int
    terms: AffineMap
    constant: Array  # (K,)
    layout: Layout
    outputs: AffineMap
    proper: bool

    @property
    def size(self) -> int:
        return self.free.size + self.auxiliaries

    @property
    def free_entries(self) -> Indices:
        """Where the free entries lie in `layout`. Each free variable is the leading block of its namesake."""
        places = self.layout.split(np.arange(self.layout.size, dtype=float))
        blocks = [places[v.name][tuple(map(slice, v.shape))] for v in self.free.variables]
        return np.concatenate([[], *map(np.ravel, blocks)]).astype(np.intp)

    @property
    def sections(self) -> tuple[slice, slice, slice, slice]:
        """The rows of `terms` that are definitions, residuals, left factors and right factors."""
        right = len(self.terms) - self.products
        left = right - self.products
        return slice(self.auxiliaries), slice(self.auxiliaries, left), slice(left, right), slice(right, None)

    def centred_at(self, points: Array) -> "Quadratic":
        """The same model in the variable w - points, for (K, size) points."""
        defined = np.zeros_like(self.terms.offsets)
        defined[:, : self.auxiliaries] = points[:, self.free.size :]
        return replace(
            self, terms=self.terms.centred_at(points, defined), outputs=self.outputs.centred_at(points)
        )
