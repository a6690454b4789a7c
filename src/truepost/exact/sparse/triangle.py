"""Kernels for a sparse upper-triangular R with R w = S ε, where ε ~ N(0, I) and S is diagonal, of 0 and 1.

Row j holds its diagonal first and last the column n, an offset, which only `centres` reads. The columns of a
row are tied to each other in the later rows, as elimination leaves them.
"""

import numpy as np

from truepost.kernels import kernel
from truepost.layout import Array, Indices

type Pattern = tuple[Indices, Indices]

BLOCK = 32
# A variance is trusted unless its terms are this many times larger than their sum.
MAX_CANCELLATION = 1e5


@kernel
def find(pattern: Pattern, row: int, column: int) -> int:
    """Where the row holds this column, or else the next one."""
    low, high = pattern[0][row], pattern[0][row + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pattern[1][middle] < column else (low, middle)
    return low


@kernel
def centres(pattern: Pattern, factors: Array) -> Array:
    """For each of K factors, the w at which every row and its offset sum to zero."""
    starts, columns = pattern
    n = len(starts) - 2
    w = np.ones((len(factors), n + 1))
    for k in range(len(factors)):
        for j in range(n - 1, -1, -1):
            total = 0.0
            for q in range(starts[j] + 1, starts[j + 1]):
                total -= factors[k, q] * w[k, columns[q]]
            w[k, j] = total / factors[k, starts[j]]
    return w[:, :n]


@kernel
def solve(pattern: Pattern, R: Array, block: Array) -> None:
    """block ← R⁻¹ block"""
    starts, columns = pattern
    for j in range(len(block) - 1, -1, -1):
        row = block[j]
        for q in range(starts[j] + 1, starts[j + 1] - 1):
            value, later = R[q], block[columns[q]]
            for c in range(len(row)):
                row[c] -= value * later[c]
        for c in range(len(row)):
            row[c] /= R[starts[j]]


@kernel
def solve_transposed(pattern: Pattern, R: Array, block: Array) -> None:
    """block ← R⁻ᵀ block"""
    starts, columns = pattern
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
def variances(
    pattern: Pattern, factors: Array, noisy: Array, rows: Pattern, coefficients: Array, wanted: Indices
) -> Array:
    """|S R⁻ᵀ g|² for the wanted rows g, in K versions. It is a sum of squares, so nothing cancels."""
    out = np.zeros((len(factors), len(wanted)))
    for first in range(0, len(wanted), BLOCK):
        block = np.empty((len(noisy), min(BLOCK, len(wanted) - first)))
        for k in range(len(factors)):
            block[:] = 0.0
            for c in range(block.shape[1]):
                for q in range(rows[0][wanted[first + c]], rows[0][wanted[first + c] + 1]):
                    block[rows[1][q], c] += coefficients[k, q]
            solve_transposed(pattern, factors[k], block)
            for j in range(len(noisy)):
                for c in range(block.shape[1]):
                    out[k, first + c] += noisy[j] * block[j, c] ** 2
    return out


@kernel
def _selected_inverse(pattern: Pattern, R: Array, noisy: Array) -> Array:
    """Cov(w) on the pattern of R, by Takahashi's recursion. NaN from where cancellation spoils it."""
    starts, columns = pattern
    cov = np.zeros(len(R))
    for j in range(len(noisy) - 1, -1, -1):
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
        total = noisy[j]
        for a in range(first + 1, last):
            cov[a] /= R[first]
            total -= R[a] * cov[a] * R[first]
        cov[first] = total / R[first] ** 2 if bound**2 <= MAX_CANCELLATION * total else np.nan
    return cov


@kernel
def selected_covariances(
    pattern: Pattern,
    factors: Array,
    noisy: Array,
    rows: Pattern,
    coefficients: Array,
    firsts: Indices,
    seconds: Indices,
) -> Array:
    """gᵀ Cov(w) h for pairs of rows. NaN where that needs an entry off the pattern, or may have cancelled."""
    out = np.empty((len(factors), len(firsts)))
    for k in range(len(factors)):
        cov = _selected_inverse(pattern, factors[k], noisy)
        out[k] = _from_selected(pattern, cov, rows, coefficients[k], firsts, seconds)
    return out


@kernel
def _from_selected(
    pattern: Pattern, cov: Array, rows: Pattern, coefficients: Array, firsts: Indices, seconds: Indices
) -> Array:
    starts, columns = pattern
    out = np.zeros(len(firsts))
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
    return out
