"""Many rows of a regression, reduced to a triangle R with the same sums of squares and products.

The fast way is a Cholesky factor of those sums, and the safe way is Householder's QR.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from truepost.layout import Array
from truepost.linalg import diagonal_signs, triangle

# Sums of products square the condition number. One pass is accepted up to the first of these, and two
# passes up to the second (CholeskyQR2: Yamamoto, Nakatsukasa, Yanagisawa and Fukaya 2015).
MAX_CONDITION_ONE_PASS = 200.0
MAX_CONDITION_TWO_PASSES = 1e6

type Chunks = Iterator[tuple[Array, Array]]


def by_householder(chunks: Chunks, d: int) -> Array:
    R = np.zeros((d + 1, d + 1))
    filled = R[:0]
    for X, y in chunks:
        filled = triangle(np.concatenate([filled, np.concatenate([X, y[:, None]], axis=1)]))
    R[: len(filled)] = filled * diagonal_signs(filled)[:, None]
    return R


def by_cholesky(chunks: Callable[[], Chunks], d: int) -> tuple[Array, float] | None:
    """Also how many times a QR's its rounding errors are. None where it would lose digits."""
    first, condition = _cholesky_of_sums(chunks(), d)
    if condition <= MAX_CONDITION_ONE_PASS:
        return first, condition
    if not condition <= MAX_CONDITION_TWO_PASSES:
        return None
    # The columns of [X y] R⁻¹ are all but orthogonal, so their own sums lose nothing.
    inverted = inverse(first)
    for_X, for_y = np.ascontiguousarray(inverted[:-1, :-1]), inverted[:, -1]
    orthogonal = ((X @ for_X, X @ for_y[:-1] + y * for_y[-1]) for X, y in chunks())
    second, condition = _cholesky_of_sums(orthogonal, d)
    return (second @ first, condition) if condition <= MAX_CONDITION_ONE_PASS else None


def _cholesky_of_sums(chunks: Chunks, d: int) -> tuple[Array, float]:
    """The upper factor of the sums of products, and its condition number."""
    gram = np.zeros((d + 1, d + 1))
    with np.errstate(all="ignore"):
        for X, y in chunks:
            gram[:d, :d] += X.T @ X
            gram[d, :d] += y @ X
            gram[d, d] += y @ y
    squares = np.diag(gram)
    factor, failed = lapack.dpotrf(gram.T)
    if failed or not 1e-280 < squares.min() <= squares.max() < 1e280:
        return factor, np.inf
    return factor, float(conditions(factor).max())


def inverse(R: Array) -> Array:
    """Of an upper triangle, or of a stack of them."""
    return lapack.dtrtri(R)[0] if R.ndim == 2 and len(R) else np.linalg.inv(R)


def conditions(R: Array) -> Array:
    """For each column of a triangle: how many times it cancels, if the earlier columns are taken off it."""
    scaled = R / np.abs(R).max(-2, keepdims=True, initial=1e-300)
    diagonal = np.einsum("...ii->...i", scaled)
    np.maximum(diagonal, 1e-20, out=diagonal)
    return np.fmin(np.abs(inverse(scaled)).max(-2, initial=0), np.inf)
