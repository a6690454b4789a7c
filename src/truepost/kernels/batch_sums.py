"""The check's loops over every value of every draw. tests/checks/test_kernels.py has each in plain NumPy."""

import numpy as np
from numpy.typing import NDArray

from truepost.kernels import kernel
from truepost.layout import Array, Indices


@kernel
def add_rows(rows: Array, weights: Array, batch: Indices, sums: Array) -> None:
    """np.add.at(sums, batch, weights[:, None] * rows)"""
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            sums[batch[row], i] += weights[row] * rows[row, i]


@kernel
def add_powers(
    block: Array,
    weights: Array,
    centre: Array,
    inverse_scale: Array,
    offsets: Indices,
    pairs: NDArray[np.uint32],
    batch: Indices,
    sums: Array,
    peak: Array,
) -> Array:
    """Adds x, x², |x|, x|x|, x[i]·x[i + offset] and the products of `pairs` to the sums of each row's batch.

    x is the standardised row, and each term is multiplied by its weight. `peak` keeps the largest |x|.
    Returns each row's sum of squares.
    """
    size = block.shape[1]
    x, wx, squares = np.zeros(size + 3), np.empty(size), np.empty(len(block))
    for row in range(len(block)):
        values, w, out = block[row], weights[row], sums[batch[row]]
        linear, square = out[:size], out[size : 2 * size]
        absolute, signed_square = out[2 * size : 3 * size], out[3 * size : 4 * size]
        # Short loops over few arrays are the ones that the compiler vectorises.
        for i in range(size):
            x[i] = (values[i] - centre[i]) * inverse_scale[i]
            wx[i] = w * x[i]
        for i in range(size):
            linear[i] += wx[i]
            square[i] += wx[i] * x[i]
        for i in range(size):
            absolute[i] += abs(wx[i])
            signed_square[i] += wx[i] * abs(x[i])
            peak[i] = max(peak[i], abs(x[i]))
        start = 4 * size
        for offset in offsets:
            products, later = out[start:], x[offset:]
            for i in range(size - offset):
                products[i] += wx[i] * later[i]
            start += size - offset
        if pairs.shape[1]:
            products = out[start:]
            for i in range(pairs.shape[1]):
                products[i] += wx[pairs[0, i]] * x[pairs[1, i]]
        total = 0.0
        for quarter in range(len(x) // 4):
            i = 4 * quarter
            total += (x[i] ** 2 + x[i + 1] ** 2) + (x[i + 2] ** 2 + x[i + 3] ** 2)
        squares[row] = total
    return squares


def interpolate_columns(block: Array, knots: Array, levels: Array) -> Array:
    """np.interp(block[:, i], knots[:, i], levels) for each column i, as a sum of ramps."""
    out = np.full(block.shape, levels[0])
    inverse_widths = 1 / np.maximum(knots[1:] - knots[:-1], 1e-300)
    _add_ramps(block, knots, inverse_widths, levels, out)
    return out


@kernel
def _add_ramps(block: Array, knots: Array, inverse_widths: Array, levels: Array, out: Array) -> None:
    for row in range(len(block)):
        values, mapped = block[row], out[row]
        for k in range(len(inverse_widths)):
            start, inverse_width, step = knots[k], inverse_widths[k], levels[k + 1] - levels[k]
            for i in range(len(values)):
                mapped[i] += step * min(max((values[i] - start[i]) * inverse_width[i], 0.0), 1.0)


@kernel
def correlation_errors(
    sampled: NDArray[np.float32], sampled_scale: Array, exact: Array, exact_scale: Array
) -> NDArray[np.float32]:
    """|r̂ - r| / max(1 - r², 0.001) for the pairs i < j, row after row; 0 where that is not a number.

    Each correlation is a matrix's entry times the two scales.
    """
    size = len(sampled)
    errors, start = np.empty(size * (size - 1) // 2, np.float32), 0
    for i in range(size):
        out, seen, known = errors[start:], sampled[i, i + 1 :], exact[i, i + 1 :]
        seen_scale, known_scale = sampled_scale[i + 1 :], exact_scale[i + 1 :]
        seen_row, known_row = sampled_scale[i], exact_scale[i]
        for j in range(len(seen)):
            r = known[j] * known_row * known_scale[j]
            error = abs(seen[j] * seen_row * seen_scale[j] - r) / max(1 - r * r, 1e-3)
            out[j] = error if error > 0 else 0
        start += len(seen)
    return errors
