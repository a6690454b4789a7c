"""Rows added to an upper triangle one at a time, by Givens rotations."""

import math

import numpy as np

from truepost.kernels import Tiered
from truepost.layout import Array


def add_rows(R: Array, rows: Array, stages: Array | None = None) -> Array:
    """The triangle of [R; rows], as `linalg.triangle` gives it. A row that ends in NaN is a gap.

    `stages`, if given, is filled with the triangle after each row.
    """
    R = R.copy()
    _rotate(rows.size * len(R) / 4, R, rows, np.empty((0, *R.shape)) if stages is None else stages)
    return R


@Tiered
def _rotate(R: Array, rows: Array, stages: Array) -> None:
    size = len(R)
    row = np.empty(size)
    for k in range(len(rows)):
        for j in range(size):
            row[j] = rows[k, j]
        for i in range(0 if math.isnan(row[-1]) else size):
            if row[i] == 0:
                continue
            larger = max(abs(row[i]), R[i, i])
            a, b = R[i, i] / larger, row[i] / larger
            length = math.sqrt(a * a + b * b)
            cos, sin = a / length, b / length
            upper, lower = R[i, i:], row[i:]
            for j in range(size - i):
                upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
        if len(stages):
            for i in range(size):
                for j in range(size):
                    stages[k, i, j] = R[i, j]
