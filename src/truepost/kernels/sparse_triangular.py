"""Kernels for a sparse upper-triangular R with R w = S ε, where ε ~ N(0, I) and S is diagonal, of 0 and 1.

Row j holds its diagonal first, and last the column n, an offset, which is not read here. The columns of a
row are tied to each other in the later rows, as elimination leaves them. `is_free` is the diagonal of S.
`factors` holds K versions of R, and version k acts on blocks[k], of shape (n, m).
"""

import numpy as np

from truepost.kernels import kernel, part
from truepost.layout import Array, Indices

type Pattern = tuple[Indices, Indices]

BLOCK = 32
# A variance is trusted unless its terms are this many times larger than their sum.
MAX_CANCELLATION = 1e5


@part
def find(pattern: Pattern, row: int, column: int) -> int:
    """Where the row holds this column, or else the next one."""
    low, high = pattern[0][row], pattern[0][row + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pattern[1][middle] < column else (low, middle)
    return low


@part
def _dot(values: Array, columns: Indices, blocks: Array, k: int, start: int, stop: int) -> float:
    """Some entries of a row times a block of one column, for which a loop over columns would be slow."""
    total = 0.0
    for q in range(start, stop):
        total += values[k, q] * blocks[k, columns[q], 0]
    return total


@kernel
def multiply(rows: Pattern, coefficients: Array, blocks: Array) -> Array:
    """G block, for any sparse G."""
    starts, columns = rows
    out = np.zeros((len(blocks), len(starts) - 1, blocks.shape[2]))
    for k in range(len(blocks)):
        for i in range(len(starts) - 1):
            if blocks.shape[2] == 1:
                out[k, i, 0] = _dot(coefficients, columns, blocks, k, starts[i], starts[i + 1])
                continue
            for q in range(starts[i], starts[i + 1]):
                value, j = coefficients[k, q], columns[q]
                for c in range(blocks.shape[2]):
                    out[k, i, c] += value * blocks[k, j, c]
    return out


@kernel
def solve(pattern: Pattern, factors: Array, blocks: Array) -> None:
    """block ← R⁻¹ block"""
    starts, columns = pattern
    for k in range(len(blocks)):
        R, block = factors[k], blocks[k]
        for j in range(len(block) - 1, -1, -1):
            if block.shape[1] == 1:
                known = _dot(factors, columns, blocks, k, starts[j] + 1, starts[j + 1] - 1)
                block[j, 0] = (block[j, 0] - known) / R[starts[j]]
                continue
            for q in range(starts[j] + 1, starts[j + 1] - 1):
                value, later = R[q], columns[q]
                for c in range(block.shape[1]):
                    block[j, c] -= value * block[later, c]
            pivot = R[starts[j]]
            for c in range(block.shape[1]):
                block[j, c] /= pivot


@kernel
def solve_transposed(pattern: Pattern, factors: Array, blocks: Array) -> None:
    """block ← R⁻ᵀ block"""
    starts, columns = pattern
    for k in range(len(blocks)):
        R, block = factors[k], blocks[k]
        for j in range(len(block)):
            row, empty = block[j], True
            for c in range(len(row)):
                row[c] /= R[starts[j]]
                empty &= row[c] == 0
            if empty:
                continue
            for q in range(starts[j] + 1, starts[j + 1] - 1):
                value, later = R[q], block[columns[q]]
                for c in range(len(row)):
                    later[c] -= value * row[c]


@kernel
def whiten(pattern: Pattern, factors: Array, is_free: Array, blocks: Array) -> Array:
    """R block, once the block's auxiliary rows, which come as zeros, have been filled in from the others."""
    starts, columns = pattern
    out = np.zeros(blocks.shape)
    for k in range(len(blocks)):
        R, block, white = factors[k], blocks[k], out[k]
        for j in range(len(block) - 1, -1, -1):
            for q in range(starts[j], starts[j + 1] - 1):
                value, later = R[q], columns[q]
                for c in range(block.shape[1]):
                    white[j, c] += value * block[later, c]
            if not is_free[j]:
                for c in range(block.shape[1]):
                    block[j, c] = -white[j, c]
    return out


@kernel
def variances(
    pattern: Pattern, factors: Array, is_free: Array, rows: Pattern, coefficients: Array, wanted: Indices
) -> Array:
    """|S R⁻ᵀ g|² for the wanted rows g, in K versions. It is a sum of squares, so nothing cancels."""
    (starts, columns), out = pattern, np.zeros((len(factors), len(wanted)))
    # Both are zero between solves. A solve may reach few of the rows.
    block, reached = np.zeros((len(is_free), BLOCK)), np.zeros((1, len(is_free)))
    for first in range(0, len(wanted), BLOCK):
        width = min(BLOCK, len(wanted) - first)
        for k in range(len(factors)):
            for c in range(width):
                for q in range(rows[0][wanted[first + c]], rows[0][wanted[first + c] + 1]):
                    block[rows[1][q], c] += coefficients[k, q]
                    reached[0, rows[1][q]] = 1.0
            for j in range(len(is_free)):
                if not reached[0, j]:
                    continue
                pivot, free, reached[0, j] = factors[k, starts[j]], is_free[j], 0.0
                for c in range(width):
                    block[j, c] /= pivot
                for q in range(starts[j] + 1, starts[j + 1] - 1):
                    value, later, reached[0, columns[q]] = factors[k, q], columns[q], 1.0
                    for c in range(width):
                        block[later, c] -= value * block[j, c]
                for c in range(width):
                    out[k, first + c], block[j, c] = out[k, first + c] + free * block[j, c] ** 2, 0.0
    return out


@kernel
def _selected_inverse(pattern: Pattern, R: Array, is_free: Array) -> Array:
    """Cov(w) on the pattern of R, by Takahashi's recursion. NaN from where cancellation spoils it."""
    starts, columns = pattern
    cov = np.zeros(len(R))
    for j in range(len(is_free) - 1, -1, -1):
        first, last = starts[j], starts[j + 1] - 1
        bound = 0.0
        for a in range(first + 1, last):
            q = starts[columns[a]]
            bound += abs(R[a]) * np.sqrt(cov[q])
            cov[a] -= R[a] * cov[q]
            for b in range(a + 1, last):
                while columns[q] != columns[b]:
                    q += 1
                cov[a] -= R[b] * cov[q]
                cov[b] -= R[a] * cov[q]
        total = is_free[j]
        for a in range(first + 1, last):
            cov[a] /= R[first]
            total -= R[a] * cov[a] * R[first]
        cov[first] = total / R[first] ** 2 if bound**2 <= MAX_CANCELLATION * total else np.nan
    return cov


@kernel
def selected_covariances(
    pattern: Pattern,
    factors: Array,
    is_free: Array,
    rows: Pattern,
    coefficients: Array,
    firsts: Indices,
    seconds: Indices,
) -> Array:
    """gᵀ Cov(w) h for pairs of rows. NaN where that needs an entry off the pattern, or may have cancelled."""
    out = np.zeros((len(factors), len(firsts)))
    for k in range(len(factors)):
        cov = _selected_inverse(pattern, factors[k], is_free)
        _from_selected(pattern, cov, rows, coefficients[k], firsts, seconds, out[k])
    return out


@part
def _from_selected(
    pattern: Pattern,
    cov: Array,
    rows: Pattern,
    coefficients: Array,
    firsts: Indices,
    seconds: Indices,
    out: Array,
) -> None:
    starts, columns = pattern
    for i in range(len(firsts)):
        bound = 0.0
        for p in range(rows[0][firsts[i]], rows[0][firsts[i] + 1]):
            for q in range(rows[0][seconds[i]], rows[0][seconds[i] + 1]):
                a, b = min(rows[1][p], rows[1][q]), max(rows[1][p], rows[1][q])
                at = find(pattern, a, b)
                weight = coefficients[p] * coefficients[q]
                out[i] += weight * cov[at] if columns[at] == b else np.nan
                bound += abs(weight) * np.sqrt(cov[starts[a]] * cov[starts[b]])
            if np.isnan(out[i]):
                break
        if not bound <= MAX_CANCELLATION * abs(out[i]):
            out[i] = np.nan
