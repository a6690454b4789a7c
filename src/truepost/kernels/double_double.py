"""Arrays of about 32 digits, each entry the unevaluated sum of two float64 numbers.

It is built on `compensated`, of float64 operations alone, so every platform gets the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.kernels import kernel, part
from truepost.kernels.compensated import two_product, two_sum
from truepost.kernels.sparse_triangular import Pattern
from truepost.layout import Array, Indices

type Pair = tuple[float, float]
type Pairs = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class DoubleDouble:
    """The vector high + low, of which `high` is the nearest float64."""

    high: Array
    low: Array

    @staticmethod
    def of(values: "DoubleDouble | ArrayLike") -> "DoubleDouble":
        if isinstance(values, DoubleDouble):
            return values
        high = np.array(values, float)
        return DoubleDouble(high, np.zeros(len(high)))

    @staticmethod
    def concatenate(parts: "Sequence[DoubleDouble]") -> "DoubleDouble":
        return DoubleDouble(np.concatenate([p.high for p in parts]), np.concatenate([p.low for p in parts]))

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, indices: Indices) -> "DoubleDouble":
        return DoubleDouble(self.high[indices], self.low[indices])

    def __add__(self, other: "DoubleDouble") -> "DoubleDouble":
        return DoubleDouble(*_entrywise((self.high, self.low), (other.high, other.low), False))

    def __mul__(self, other: "DoubleDouble") -> "DoubleDouble":
        return DoubleDouble(*_entrywise((self.high, self.low), (other.high, other.low), True))

    def reciprocal(self) -> "DoubleDouble":
        """One step of Newton's method: r + r (1 - r x)."""
        guess = 1 / self.high
        product = self * DoubleDouble.of(guess)
        correction = guess * ((1 - product.high) - product.low)
        return DoubleDouble(guess, np.where(np.isfinite(correction), correction, 0))

    def sums(self, starts: Indices, cancelled: float = 0.0) -> "DoubleDouble":
        """The sum of each run starts[i]:starts[i+1]; zero if below the share `cancelled` of its terms."""
        return DoubleDouble(*_sums((self.high, self.low), starts, cancelled))


def sparse_product(
    left: Pattern, weights: Array, right: Pattern, values: DoubleDouble, capacity: int, cancelled: float
) -> tuple[Pattern, DoubleDouble]:
    """The product of two matrices in compressed sparse rows, which has at most `capacity` entries.

    An entry is dropped if it is below the share `cancelled` of its terms.
    """
    starts, columns = np.zeros(len(left[0]), np.intp), np.empty(capacity, np.intp)
    high, low = np.empty((2, capacity))
    width = right[1].max(initial=0) + 1
    scratch = np.empty((width, 3)), np.full(width, -1), np.empty(width, np.intp)
    _gustavson(
        left, weights, right, (values.high, values.low), cancelled, scratch, (starts, columns, high, low)
    )
    end = starts[-1]
    return (starts, columns[:end].copy()), DoubleDouble(high[:end].copy(), low[:end].copy())


@part
def _normalised(high: float, low: float) -> Pair:
    if not abs(low) < np.inf:  # An infinite result has no rounding error.
        return high, 0.0
    total = high + low
    return total, low - (total - high)


@part
def _sum(a: Pair, b: Pair) -> Pair:
    total, error = two_sum(a[0], b[0])
    return _normalised(total, error + (a[1] + b[1]))


@part
def _product(a: Pair, b: Pair) -> Pair:
    product, error = two_product(a[0], b[0])
    return _normalised(product, error + (a[0] * b[1] + a[1] * b[0]))


@kernel
def _entrywise(a: Pairs, b: Pairs, multiplies: bool) -> Pairs:
    if len(a[0]) != len(b[0]):
        raise ValueError("the vectors differ in length")
    high, low = np.empty(len(a[0])), np.empty(len(a[0]))
    for i in range(len(high)):
        first, second = (a[0][i], a[1][i]), (b[0][i], b[1][i])
        high[i], low[i] = _product(first, second) if multiplies else _sum(first, second)
    return high, low


@kernel
def _sums(terms: Pairs, starts: Indices, cancelled: float) -> Pairs:
    high, low = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1)
    for i in range(len(high)):
        total, size = (0.0, 0.0), 0.0
        for q in range(starts[i], starts[i + 1]):
            total = _sum(total, (terms[0][q], terms[1][q]))
            size += abs(terms[0][q])
        if not abs(total[0]) < cancelled * size:
            high[i], low[i] = total
    return high, low


@kernel
def _gustavson(
    left: Pattern, weights: Array, right: Pattern, values: Pairs, cancelled: float, scratch: Any, out: Any
) -> None:
    """Each row of the product is summed in a dense workspace (Gustavson 1978)."""
    (work, last_row, touched), (starts, columns, high, low), end = scratch, out, 0
    for row in range(len(starts) - 1):
        count, in_order = 0, True
        for p in range(left[0][row], left[0][row + 1]):
            for q in range(right[0][left[1][p]], right[0][left[1][p] + 1]):
                c = right[1][q]
                if last_row[c] != row:
                    in_order &= count == 0 or touched[count - 1] < c
                    last_row[c], touched[count] = row, c
                    work[c, 0] = work[c, 1] = work[c, 2] = 0.0
                    count += 1
                term = _product((weights[p], 0.0), (values[0][q], values[1][q]))
                work[c, 0], work[c, 1] = _sum((work[c, 0], work[c, 1]), term)
                work[c, 2] += abs(term[0])
        if not in_order:
            _sort(touched, count)
        for c in touched[:count]:
            if work[c, 0] != 0 and not abs(work[c, 0]) < cancelled * work[c, 2]:
                columns[end], high[end], low[end] = c, work[c, 0], work[c, 1]
                end += 1
        starts[row + 1] = end


@part
def _sort(values: Indices, count: int) -> None:
    """Shell's sort of the first entries. Numba's own sort takes seconds to compile."""
    gap = count
    while gap > 1:
        gap = gap * 5 // 11 | 1
        for i in range(gap, count):
            value, j = values[i], i
            while j >= gap and values[j - gap] > value:
                values[j], j = values[j - gap], j - gap
            values[j] = value
