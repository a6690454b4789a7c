"""Variances and covariances of linear functions of a sparse Gaussian, in K versions of one pattern."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from truepost.exact.sparse import triangle
from truepost.exact.sparse.triangle import Pattern
from truepost.layout import Array, Indices

SPOT_CHECKS = 16


@dataclass(frozen=True, eq=False)
class Spreads:
    """The functions are sparse `rows` with their `coefficients`; the `factors` are as in `triangle`."""

    pattern: Pattern
    factors: Array
    noisy: Array
    rows: Pattern
    coefficients: Array

    def sds(self) -> Array:
        """(K, rows)"""
        every = np.arange(len(self.rows[0]) - 1)
        return np.sqrt(self.covariances(every, every, self._variances))

    def covariances(
        self, first: Indices, second: Indices, direct: Callable[[Indices, Indices], Array]
    ) -> Array:
        """(K, pairs), from the selected inverse where it is quicker and sound, or by `direct` solves."""
        solves = min(len(np.unique(first)), len(np.unique(second)))
        if solves <= 2 * SPOT_CHECKS + 8 * (np.diff(self.pattern[0]) ** 2).sum() / len(self.pattern[1]):
            return direct(first, second)
        selected = triangle.selected_covariances(
            self.pattern, self.factors, self.noisy, self.rows, self.coefficients, first, second
        )
        missing = (np.isnan(selected) & np.isfinite(self.factors).all(1, keepdims=True)).any(0)
        # Rounding can also build up over many steps, each of them sound.
        spots = np.flatnonzero(~missing)[:: (~missing).sum() // SPOT_CHECKS + 1]
        exact = direct(first[spots], second[spots])
        if (np.abs(selected[:, spots] - exact) > 1e-8 * np.abs(exact)).any():
            return direct(first, second)
        selected[:, missing] = direct(first[missing], second[missing])
        return selected

    def _variances(self, wanted: Indices, _: Indices) -> Array:
        return triangle.variances(
            self.pattern, self.factors, self.noisy, self.rows, self.coefficients, wanted
        )
