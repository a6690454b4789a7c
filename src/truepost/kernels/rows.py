"""Row operations on the scratch arrays of compiled kernels.

An array stands for a Gaussian vector. Row 0 is its mean, and each later row is what one independent
N(0, 1) noise adds to it. An orthogonal mix of those rows changes the noises but not the Gaussian.
"""

import math
from typing import Any

import numpy as np

from truepost.kernels import part
from truepost.kernels.lanes import Size, lanes, load, store, zeros
from truepost.layout import Array

# Past this ratio to the head row's weight, the heaviest row takes over. Light rows then keep their digits.
PIVOT_RATIO = 64.0
# An sd that decays is held at this floor, where its square still has all its digits. Were it flushed to zero,
# a later growth would go unseen; this way, runs in different units disagree on it.
FLOOR = 1e-145
RELIABLE_SD = 1e-125
# A kernel that is made of these parts takes longer to compile than this many seconds in the interpreter.
PATIENCE = 3.0


@part
def block(size: Size) -> int:
    """The padded length of a block of n columns."""
    return (len(size) + lanes(size) - 1) // lanes(size) * lanes(size)


@part
def copy(size: Size, source: Array, left: int, count: int, target: Array) -> None:
    """target[:count, :n] = source[:count, left : left + n], for arrays that need not be padded."""
    n = len(size)
    whole = n - n % lanes(size)
    for j in range(count):
        for c in range(0, whole, lanes(size)):
            store(target, j, c, load(size, source, j, left + c))
        for i in range(whole, n):
            target[j, i] = source[j, left + i]


@part
def copy_rows(size: Size, source: Array, count: int, target: Array, first: int) -> None:
    """Copies the first block between scratch arrays."""
    for j in range(count):
        for c in range(0, len(size), lanes(size)):
            store(target, first + j, c, load(size, source, j, c))


@part
def set_identity(size: Size, work: Array, column: int) -> None:
    """Makes a block the first n noises themselves."""
    n = len(size)
    for j in range(2 * n + 1):
        for c in range(column, column + n, lanes(size)):
            store(work, j, c, zeros(size))
    for i in range(n):
        work[i + 1, column + i] = 1.0


@part
def multiply(size: Size, left: Array, is_triangular: bool, right: Array, first: int, out: Array) -> None:
    """out[:n + 1] = left[:n + 1] @ right[first : first + n]"""
    n = len(size)
    for j in range(n + 1):
        start = max(j - 1, 0) if is_triangular else 0
        for c in range(0, n, lanes(size)):
            total = left[j, start] * load(size, right, first + start, c)
            for i in range(start + 1, n):
                total = total + left[j, i] * load(size, right, first + i, c)
            store(out, j, c, total)


@part
def sum_of_squares(size: Size, work: Array, start: int, stop: int, column: int) -> Any:
    """Of one piece of the rows from `start` to `stop`."""
    total = zeros(size)
    for j in range(start, stop):
        piece = load(size, work, j, column)
        total = total + piece * piece
    return total


@part
def needs_pivot(head: float, square: float) -> bool:
    """`square` is the sum of the other rows' squared weights."""
    return square > (PIVOT_RATIO * head) * (PIVOT_RATIO * head)


@part
def pivot(size: Size, work: Array, right: int, weights: Array, head: int, start: int, stop: int) -> int:
    """Swaps rows until the head is the heaviest, and returns where the old head went."""
    moved_to = head
    for j in range(start, stop):
        if abs(weights[j]) > abs(weights[head]):
            moved_to = j if moved_to == head else moved_to
            weights[head], weights[j] = weights[j], weights[head]
            for c in range(0, right, lanes(size)):
                piece = load(size, work, head, c)
                store(work, head, c, load(size, work, j, c))
                store(work, j, c, piece)
    return moved_to


@part
def reflect(
    size: Size,
    work: Array,
    left: int,
    right: int,
    weights: Array,
    square: float,
    head: int,
    start: int,
    stop: int,
) -> float:
    """Mixes the head row with the rows from `start` to `stop`, in the columns from `left` to `right`.

    Afterwards the weighted sum of the old noises is the head's noise alone, times the number returned.
    `square` is the sum of the squared weights. This is a Householder reflection.
    """
    norm = -math.copysign(1.0, weights[head]) * np.sqrt(square)
    to_unit, to_shift = 1 / norm, 1 / (weights[head] - norm)
    for c in range(left, right, lanes(size)):
        old = load(size, work, head, c)
        total = weights[head] * old
        for j in range(start, stop):
            total = total + weights[j] * load(size, work, j, c)
        new = to_unit * total
        store(work, head, c, new)
        shift = to_shift * (old - new)
        for j in range(start, stop):
            store(work, j, c, load(size, work, j, c) - weights[j] * shift)
    return norm


@part
def triangularise(size: Size, work: Array, right: int, weights: Array, lower_is_triangular: bool) -> None:
    """Mixes 2n noises so that the first n alone make up the first block, as an upper triangle."""
    n = len(size)
    for i in range(n):
        head, stop = i + 1, n + i + 2 if lower_is_triangular else 2 * n + 1
        weight, square = work[head, i], 0.0
        weights[head] = weight
        for j in range(head + 1, stop):
            weights[j] = work[j, i]
            square += weights[j] * weights[j]
        if square + weight * weight < FLOOR * FLOOR:
            total = 0.0
            for j in range(head, stop):
                total += abs(weights[j])
            if total == 0:
                continue
            square = 0.0
            for j in range(head, stop):
                weights[j] = work[j, i] = weights[j] / total * FLOOR
                square += weights[j] * weights[j] if j > head else 0.0
            weight = weights[head]
        if needs_pivot(weight, square):
            pivot(size, work, right, weights, head, head + 1, stop)
        left = i // lanes(size) * lanes(size)
        reflect(size, work, left, right, weights, square + weight * weight, head, head + 1, stop)
    for j in range(1, n):
        for i in range(j):
            work[j + 1, i] = 0.0
