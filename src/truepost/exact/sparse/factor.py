"""A sparse Cholesky factor of a precision, and its maps between deviations and white noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.kernels import sparse_triangular
from truepost.layout import Array, Indices

# Entries of a block of right-hand sides.
BLOCK_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class PrecisionFactor:
    """R (w - E w) = S ε with ε ~ N(0, I), in K versions. R is upper triangular, and S is diagonal.

    S is 1 for a free entry of w, and 0 for an auxiliary, whose row of R is its definition.
    The maps take (K, rows, m) arrays: m columns for each version.
    """

    pattern: sparse_triangular.Pattern
    values: Array  # (K, entries)
    is_free: Array  # the diagonal of S

    @property
    def size(self) -> int:
        return len(self.is_free)

    @cached_property
    def free(self) -> Indices:
        return np.flatnonzero(self.is_free)

    @cached_property
    def pivots(self) -> Array:
        """The diagonal at the free entries, (K, rank). It is 1 at the auxiliaries."""
        return self.values.take(self.pattern[0][self.free], axis=1)

    @property
    def log_dets(self) -> Array:
        return np.log(self.pivots).sum(1)

    def mode(self) -> Array:
        """E w, (K, n): where every row of R and its offset sum to zero."""
        block = -self.values.take(self.pattern[0][1:-1, None] - 1, axis=1)
        sparse_triangular.solve(self.pattern, self.values, block)
        return block[..., 0]

    def unwhiten(self, white: Array) -> Array:
        """ε to w - E w."""
        block = self._padded(white)
        sparse_triangular.solve(self.pattern, self.values, block)
        return block

    def whiten(self, deviations: Array) -> Array:
        """The free entries of w - E w to ε."""
        white = sparse_triangular.whiten(self.pattern, self.values, self.is_free, self._padded(deviations))
        return white[:, self.free]

    def loadings(self, functions: Array) -> Array:
        """S R⁻ᵀ g: the coefficients on ε of linear functions gᵀw."""
        block = np.array(functions, order="C")
        sparse_triangular.solve_transposed(self.pattern, self.values, block)
        return block[:, self.free]

    def _padded(self, free_rows: Array) -> Array:
        block = np.zeros((len(self.values), self.size, free_rows.shape[2]))
        block[:, self.free] = free_rows
        return block


def blocks(count: int, height: int) -> list[slice]:
    """Cuts `count` columns of this height into pieces that fit in memory."""
    width = max(BLOCK_ENTRIES // max(height, 1), 1)
    return [slice(first, first + width) for first in range(0, count, width)]
