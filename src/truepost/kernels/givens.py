"""Rows added to an upper triangle one at a time, by Givens rotations."""

import math
from functools import partial

import numpy as np

from truepost.kernels import Tiered, part
from truepost.layout import Array


def add_rows(R: Array, rows: Array, stages: Array | None = None) -> Array:
    """The triangle of [R; rows], as `linalg.triangle` gives it.

    `stages`, if given, is filled with the triangle after each row.
    """
    R = R.copy()
    _add_rows(rows.size * len(R) / 4, R, rows.copy(), np.empty((0, *R.shape)) if stages is None else stages)
    return R


@part
def _rotate(R: Array, row: Array) -> None:
    for i in range(len(R)):
        if row[i] == 0:
            continue
        larger = max(abs(row[i]), R[i, i])
        a, b = R[i, i] / larger, row[i] / larger
        length = math.sqrt(a * a + b * b)
        cos, sin = a / length, b / length
        upper, lower = R[i, i:], row[i:]
        for j in range(len(R) - i):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@Tiered
def _add_rows(R: Array, rows: Array, stages: Array) -> None:
    for k in range(len(rows)):
        _rotate(R, rows[k])
        if len(stages):
            for i in range(len(R)):
                for j in range(len(R)):
                    stages[k, i, j] = R[i, j]


@partial(Tiered, has_one_signature=True)
def add_row_and_solve(
    M: Array, R: Array, norms: Array, x: Array, y: float, sd: float, mean: Array
) -> tuple[float, float]:
    """`Fit.with_each` for one row, in place. Fills in the `mean`; returns `error` / ε and `surprise`."""
    r = len(R) - 1
    row, lengths, solved = np.zeros(r + 1), np.zeros(r + 1), np.zeros((r, r + 1))
    for i in range(len(M)):
        value = (x[i] if i < len(x) else y) / sd
        norms[i] = np.hypot(norms[i], value)
        for j in range(r + 1):
            row[j] += value * M[i, j]
            lengths[j] += norms[i] * abs(M[i, j])
    _rotate(R, row)

    # Back substitution gives `solved` = [U⁻¹ z].
    squares, terms, surprise = 0.0, lengths[r], 0.0
    for i in range(r - 1, -1, -1):
        solved[i, i], solved[i, r], variance = 1.0, R[i, r], 0.0
        for k in range(i + 1, r):
            weight = R[i, k]
            for j in range(k, r + 1):
                solved[i, j] -= weight * solved[k, j]
        for j in range(i, r + 1):
            solved[i, j] /= R[i, i]
        for j in range(i, r):
            variance += solved[i, j] * solved[i, j]
            squares += (lengths[i] * solved[i, j]) * (lengths[i] * solved[i, j])
        terms += lengths[i] * abs(solved[i, r])
        surprise = max(surprise, abs(solved[i, r]) / math.sqrt(abs(1 - variance) + 1e-300))
    for i in range(len(x)):
        mean[i] = -M[i, r]
        for j in range(r):
            mean[i] += M[i, j] * solved[j, r]
    return math.sqrt(squares) * (1 + R[r, r]) + terms, surprise
