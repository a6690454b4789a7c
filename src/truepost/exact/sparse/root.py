"""A sparse square root of a precision, and the maps that it gives between deviations and white noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from truepost.exact.sparse import triangle
from truepost.layout import Array, Indices

# Entries of a block of right-hand sides.
BLOCK_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Root:
    """R (w - E w) = S ε. A row with no noise in S defines a link: a variable that is affine in later ones."""

    pattern: triangle.Pattern
    values: Array
    noisy: Array  # the diagonal of S

    @cached_property
    def matrix(self) -> sparse.csr_array:
        size = len(self.noisy)
        return sparse.csr_array((self.values, *self.pattern[::-1]), (size + 1, size + 1))[:size, :size]

    @cached_property
    def free(self) -> Indices:
        return np.flatnonzero(self.noisy)

    @property
    def log_det(self) -> float:
        return np.log(self.values[self.pattern[0][self.free]]).sum()

    def colour(self, white: Array) -> Array:
        """(rank, k) to deviations of w, (n, k)."""
        return self._solved(self.values, white)

    def whiten(self, deviations: Array) -> Array:
        return (self.matrix @ deviations)[self.free]

    def complete(self, free: Array) -> Array:
        """Deviations of all of w from those of its free entries."""
        return free if len(self.free) == len(self.noisy) else self._solved(self._links_alone, free)

    def loadings(self, functions: Array) -> Array:
        """How linear functions of w, (n, k), depend on ε: (rank, k)."""
        block = np.array(functions, order="C")
        triangle.solve_transposed(self.pattern, self.values, block)
        return block[self.free]

    @cached_property
    def _links_alone(self) -> Array:
        starts = self.pattern[0]
        values = self.values * np.repeat(np.append(1 - self.noisy, 0), np.diff(starts))
        values[starts[:-1]] = 1
        return values

    def _solved(self, values: Array, right: Array) -> Array:
        block = np.zeros((len(self.noisy), right.shape[1]))
        block[self.free] = right
        triangle.solve(self.pattern, values, block)
        return block


def blocks(count: int, height: int) -> list[slice]:
    width = max(BLOCK_ENTRIES // max(height, 1), 1)
    return [slice(first, first + width) for first in range(0, count, width)]


def by_blocks(function: Callable[[Array], Array], array: Array, size: int, height: int) -> Array:
    """Applies a function of columns to the last axis."""
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    out = np.empty((len(rows), size))
    for block in blocks(len(rows), height):
        out[block] = function(rows[block].T).T
    return out.reshape(*array.shape[:-1], size)
