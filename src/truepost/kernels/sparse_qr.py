"""Sparse QR by Givens rotations (George and Heath 1980), extended to auxiliary variables and to products.

The cost |R w|² + wᵀ H w is reduced one variable at a time. R takes the residuals; H, on the same pattern,
takes the products, and stays zero without them. An auxiliary is substituted, and leaves its definition as
its row. All indices are places in the order of elimination, and the last variable is the number 1.
"""

import math

import numpy as np

from truepost.kernels import kernel, part
from truepost.kernels.sparse_triangular import Pattern, find
from truepost.layout import Array, Indices

SMALLEST_NORMAL = float(np.finfo(float).tiny)


@kernel
def factorise(
    pattern: Pattern,
    rows: Pattern,
    coefficients: Array,
    offsets: Array,
    arrivals: Pattern,
    definitions: Indices,
    products: int | None,
) -> tuple[Array, Array]:
    """The K factors and least costs.

    `arrivals` lists the residuals by their first column. `definitions` has each auxiliary's row, or else -1.
    Where `products` is None, the code for them is not compiled.
    """
    starts, columns = pattern
    n = len(starts) - 2
    factors, costs = np.zeros((len(offsets), len(columns))), np.empty(len(offsets))
    work, H = np.zeros(n + 1), np.zeros(len(columns))
    for k in range(len(offsets)):
        R = factors[k]
        if products is not None:
            _expand(pattern, H, rows, coefficients[k], offsets[k], products)
        for j in range(n + 1):
            for row in arrivals[1][arrivals[0][j] : arrivals[0][j + 1]]:
                _scatter(rows, coefficients[k], offsets[k], row, work)
                _rotate(pattern, R, work, j)
            if j == n:
                break
            if definitions[j] >= 0:
                _scatter(rows, coefficients[k], offsets[k], definitions[j], work)
                for q in range(starts[j] + 1, starts[j + 1]):
                    slope = work[columns[q]]
                    work[columns[q]] = R[q] + R[starts[j]] * slope
                    R[q] = -slope
                R[starts[j]] = 1.0
                _rotate(pattern, R, work, columns[starts[j] + 1])
            if products is not None:
                _absorb(pattern, R, H, j, definitions[j] >= 0)
        costs[k] = R[-1] ** 2 + H[-1]
    return factors, costs


@part
def _scatter(rows: Pattern, coefficients: Array, offsets: Array, row: int, work: Array) -> None:
    for q in range(rows[0][row], rows[0][row + 1]):
        work[rows[1][q]] += coefficients[q]
    work[-1] = offsets[row]


@kernel
def _rotate(pattern: Pattern, R: Array, work: Array, j: int) -> None:
    """Folds the row in `work`, which starts at column j, into R. Leaves `work` zero."""
    starts, columns = pattern
    while j >= 0:
        first, last = starts[j], starts[j + 1]
        cos, sin = 1.0, 0.0
        # Rounding noise decays along a chain. Once subnormal, it has too few digits to give a true rotation.
        if not abs(work[j]) < SMALLEST_NORMAL:
            length = math.sqrt(R[first] ** 2 + work[j] ** 2)
            if not 1e-140 < length < 1e140:
                length = math.hypot(R[first], work[j])  # slower, but safe from overflow
            cos, sin = R[first] / length, work[j] / length
            R[first] = length
        work[j] = 0.0
        j = -1
        for q in range(last - 1, first, -1):
            kept, new = R[q], work[columns[q]]
            R[q] = cos * kept + sin * new
            work[columns[q]] = rest = cos * new - sin * kept
            if rest != 0:
                j = columns[q]


@kernel
def _expand(
    pattern: Pattern, H: Array, rows: Pattern, coefficients: Array, offsets: Array, count: int
) -> None:
    """H from the last rows, which are the left and then the right factors."""
    n = len(pattern[0]) - 2
    H[:] = 0.0
    for left in range(len(offsets) - 2 * count, len(offsets) - count):
        right = left + count
        left_end, right_end = rows[0][left + 1], rows[0][right + 1]
        for p in range(rows[0][left], left_end + 1):
            a, first = (rows[1][p], coefficients[p]) if p < left_end else (n, offsets[left])
            for q in range(rows[0][right], right_end + 1):
                b, second = (rows[1][q], coefficients[q]) if q < right_end else (n, offsets[right])
                H[find(pattern, min(a, b), max(a, b))] += first * second * (1.0 if a == b else 0.5)


@kernel
def _absorb(pattern: Pattern, R: Array, H: Array, j: int, is_auxiliary: bool) -> None:
    """Moves row j of H into row j of R, and passes the remainder on to the later rows of H."""
    starts, columns = pattern
    first, last = starts[j], starts[j + 1]
    old, own = R[first:last].copy(), H[first:last]
    touched = False
    for value in own:
        touched |= value != 0
    if not touched:
        return
    if not is_auxiliary:
        pivot = math.sqrt(old[0] ** 2 + own[0])
        for a in range(last - first):
            R[first + a] = (old[0] * old[a] + own[a]) / pivot
    for a in range(1, last - first):
        q = starts[columns[first + a]]
        for b in range(a, last - first):
            while columns[q] != columns[first + b]:
                q += 1
            if is_auxiliary:
                H[q] += own[0] * old[a] * old[b] - own[a] * old[b] - own[b] * old[a]
            else:
                H[q] += old[a] * old[b] - R[first + a] * R[first + b]
