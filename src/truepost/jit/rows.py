"""Row operations on the scratch arrays of compiled kernels.

An array stands for a Gaussian vector. Row 0 is its mean, and each later row is what one independent
N(0, 1) source adds to it. An orthogonal mix of those rows changes the sources but not the Gaussian.
"""

import math

from truepost.jit import part
from truepost.jit.lanes import Size, lanes, load, store, zeros
from truepost.layout import Array

# A row takes over as the pivot if it is this much larger. Small rows then keep their own digits.
PIVOT_RATIO = 32.0
# Below this, a sum of squares has lost digits to underflow.
UNDERFLOW = 1e-290


@part
def block(size: Size) -> int:
    """The padded length of a block of n columns."""
    return (len(size) + lanes(size) - 1) // lanes(size) * lanes(size)


@part
def copy_in(size: Size, source: Array, work: Array, first: int, count: int, column: int) -> None:
    for j in range(count):
        for i in range(len(size)):
            work[first + j, column + i] = source[j, i]


@part
def copy_out(size: Size, work: Array, count: int, column: int, target: Array) -> None:
    for j in range(count):
        for i in range(len(size)):
            target[j, i] = work[j, column + i]


@part
def copy_rows(size: Size, source: Array, count: int, target: Array, first: int) -> None:
    """Copies the first block between scratch arrays."""
    for j in range(count):
        for c in range(0, len(size), lanes(size)):
            store(target, first + j, c, load(size, source, j, c))


@part
def set_identity(size: Size, work: Array, column: int) -> None:
    """Makes a block the first n sources themselves."""
    n = len(size)
    for j in range(2 * n + 1):
        for c in range(column, column + n, lanes(size)):
            store(work, j, c, zeros(size))
    for i in range(n):
        work[i + 1, column + i] = 1.0


@part
def multiply(size: Size, left: Array, right: Array, first: int, out: Array) -> None:
    """out[:n + 1] = left[:n + 1] @ right[first : first + n]"""
    n = len(size)
    for j in range(n + 1):
        for c in range(0, n, lanes(size)):
            total = left[j, 0] * load(size, right, first, c)
            for i in range(1, n):
                total = total + left[j, i] * load(size, right, first + i, c)
            store(out, j, c, total)


@part
def pivot_row(weights: Array, head: int, start: int, stop: int) -> int:
    """The row with the largest weight, if it far outweighs the head row; else the head row."""
    pivot, largest = head, PIVOT_RATIO * abs(weights[head, 0])
    for j in range(start, stop):
        if abs(weights[j, 0]) > largest:
            pivot, largest = j, abs(weights[j, 0])
    return pivot


@part
def swap(size: Size, work: Array, right: int, weights: Array, first: int, second: int) -> None:
    weights[first, 0], weights[second, 0] = weights[second, 0], weights[first, 0]
    for c in range(0, right, lanes(size)):
        piece = load(size, work, first, c)
        store(work, first, c, load(size, work, second, c))
        store(work, second, c, piece)


@part
def reflect(
    size: Size, work: Array, left: int, right: int, weights: Array, pivot: int, start: int, stop: int
) -> float:
    """Mixes the row `pivot` with the rows from `start` to `stop`, in the columns from `left` to `right`.

    Afterwards the sum of the old sources, weighted by weights[:, 0], is the pivot's source alone, times
    the number returned. This is a Householder reflection.
    """
    head = weights[pivot, 0]
    square = head * head
    for j in range(start, stop):
        square += weights[j, 0] * weights[j, 0]
    if square < UNDERFLOW:
        return 0.0
    norm = -math.copysign(math.sqrt(square), head)
    to_unit, to_shift = 1 / norm, 1 / (head - norm)
    for c in range(left, right, lanes(size)):
        old = load(size, work, pivot, c)
        total = head * old
        for j in range(start, stop):
            total = total + weights[j, 0] * load(size, work, j, c)
        new = to_unit * total
        store(work, pivot, c, new)
        shift = to_shift * (old - new)
        for j in range(start, stop):
            store(work, j, c, load(size, work, j, c) - weights[j, 0] * shift)
    return norm


@part
def triangularise(size: Size, work: Array, right: int, weights: Array, lower_is_triangular: bool) -> None:
    """Mixes 2n sources so that the first n alone make up the first block, as an upper triangle."""
    n = len(size)
    for i in range(n):
        stop = n + i + 2 if lower_is_triangular else 2 * n + 1
        for j in range(i + 1, stop):
            weights[j, 0] = work[j, i]
        pivot = pivot_row(weights, i + 1, i + 2, stop)
        if pivot != i + 1:
            swap(size, work, right, weights, i + 1, pivot)
        left = i // lanes(size) * lanes(size)
        if reflect(size, work, left, right, weights, i + 1, i + 2, stop) == 0:
            work[i + 1, i] = 0.0
    for j in range(1, n):
        for i in range(j):
            work[j + 1, i] = 0.0
