"""Pieces of matrix rows as single values: NumPy slices when interpreted, SIMD registers when compiled.

A `size` stands for a row length n by its own length. As a tuple it fixes n at compile time, and a row is
one piece. As an array it leaves n open, so that one compiled kernel serves all sizes, in pieces of 8.
Either way each entry meets the same operations in the same order.
"""

from typing import Any

import numpy as np

from truepost.layout import Array

type Size = tuple[int, ...] | Array

OPEN_LANES = 8
MAX_BLOCKS = 4
EXTRA_ROWS = 4


def fixed_size(n: int) -> Size:
    return (0,) * n


def open_size(n: int) -> Size:
    return np.empty(n)


def lanes(size: Size) -> int:
    """The length of a piece. Compiled, it may be padded past n."""
    return len(size)


def scratch(size: Size, blocks: int) -> Array:
    """Zeros in 2n + EXTRA_ROWS rows, of up to MAX_BLOCKS blocks of n entries, each padded to whole pieces."""
    return np.zeros((2 * len(size) + EXTRA_ROWS, blocks * len(size)))


def zeros(size: Size) -> Any:
    return np.zeros(len(size))


def load(size: Size, array: Array, row: int, column: int) -> Any:
    return array[row, column : column + len(size)].copy()


def add_up(piece: Any) -> float:
    """In the order of the compiled code: the runs of 8 entries one after another, then half on half."""
    sums = [0.0] * OPEN_LANES
    for i, value in enumerate(piece.tolist()):
        sums[i % OPEN_LANES] += value
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))


def less_product(total: Any, factor: float, piece: Any) -> Any:
    """The one exception to equal bits: compiled, it is rounded once where the processor can do that."""
    return total - factor * piece


def store(array: Array, row: int, column: int, piece: Any) -> None:
    array[row, column : column + len(piece)] = piece
