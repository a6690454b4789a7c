"""Covariances of the outputs G w of a sparse Gaussian: G R⁻¹ S R⁻ᵀ Gᵀ, without forming the whole."""

from collections.abc import Callable, Iterator

import numpy as np

from truepost.exact.sparse.factor import PrecisionFactor, blocks
from truepost.kernels import sparse_triangular
from truepost.layout import Array, Indices
from truepost.models.quadratic import AffineMap

SPOT_CHECKS = 16


def sds(factor: PrecisionFactor, outputs: AffineMap) -> Array:
    """(K, outputs)"""

    def by_solves(wanted: Indices, _: Indices) -> Array:
        return sparse_triangular.variances(
            factor.pattern, factor.values, factor.is_free, outputs.pattern, outputs.coefficients, wanted
        )

    every = np.arange(len(outputs))
    return np.sqrt(_selected(factor, outputs, every, every, by_solves))


def pairs(factor: PrecisionFactor, outputs: AffineMap, first: Indices, second: Indices) -> Array:
    """The covariance of outputs first[i] and second[i], where K is 1."""

    def by_solves(first: Indices, second: Indices) -> Array:
        (taller, rows), (narrower, places) = sorted(
            (np.unique(indices, return_inverse=True) for indices in (first, second)), key=lambda u: -len(u[0])
        )
        out = np.empty(len(first))
        for block, cov in columns(factor, outputs.take(taller), outputs.take(narrower)):
            inside = (block.start <= places) & (places < block.stop)
            out[inside] = cov[rows[inside], places[inside] - block.start]
        return out[None]

    return _selected(factor, outputs, first, second, by_solves)[0]


def columns(factor: PrecisionFactor, left: AffineMap, right: AffineMap) -> Iterator[tuple[slice, Array]]:
    """Cov(left, right) where K is 1, some columns at a time."""
    functions = right.matrix(factor.size)
    for block in blocks(len(right), max(factor.size, len(left))):
        yield block, left.linear(factor.unwhiten(factor.loadings(functions[block].toarray().T[None])))[0]


def _selected(
    factor: PrecisionFactor,
    outputs: AffineMap,
    first: Indices,
    second: Indices,
    by_solves: Callable[[Indices, Indices], Array],
) -> Array:
    """(K, pairs), from Takahashi's selected inverse where it is quicker and accurate, or else `by_solves`."""
    starts, entries = factor.pattern
    solves = min(len(np.unique(first)), len(np.unique(second)))
    lengths = np.diff(outputs.starts)
    if solves <= 2 * SPOT_CHECKS + 8 * (
        (np.diff(starts) ** 2).sum() + lengths[first] @ lengths[second]
    ) / len(entries):
        return by_solves(first, second)
    selected = sparse_triangular.selected_covariances(
        factor.pattern, factor.values, factor.is_free, outputs.pattern, outputs.coefficients, first, second
    )
    missing = (np.isnan(selected) & np.isfinite(factor.values).all(1, keepdims=True)).any(0)
    # Rounding can also build up over many steps, each of them accurate.
    spots = np.flatnonzero(~missing)[:: (~missing).sum() // SPOT_CHECKS + 1]
    solved = by_solves(first[spots], second[spots])
    if (np.abs(selected[:, spots] - solved) > 1e-8 * np.abs(solved)).any():
        return by_solves(first, second)
    selected[:, missing] = by_solves(first[missing], second[missing])
    return selected
