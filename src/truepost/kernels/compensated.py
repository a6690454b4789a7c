"""Sums and products to about twice float64's digits, made of float64 operations alone.

A result is a pair (high, low) that stands for high + low. No platform's extended precision is involved.
"""

import itertools
import math

import numpy as np

from truepost.kernels import Tiered, part
from truepost.layout import Array

# A product is made in blocks of this many rows and columns, which bounds the memory of its slices.
BLOCK = 1024


@part
def two_sum[T: (float, Array)](a: T, b: T) -> tuple[T, T]:
    """a + b and its rounding error, exactly (Knuth's TwoSum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@part
def two_product[T: (float, Array)](a: T, b: T) -> tuple[T, T]:
    """a · b and its rounding error, exactly unless that underflows (Dekker 1971)."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@part
def _halves[T: (float, Array)](value: T) -> tuple[T, T]:
    """Two numbers of 26 bits, whose products are exact. They are cut at a scale that cannot overflow."""
    small = value * 2.0**-28
    scaled = small * (2.0**27 + 1)
    high = (scaled - (scaled - small)) * 2.0**28
    return high, value - high


def affine(matrices: Array, x: Array, first: Array, second: Array) -> Array:
    """matrices[k] @ x[k] + first[k] + second[k], rounded once at the end.

    `matrices` and `first` have one entry if they are constant.
    """
    out = np.array(second, order="C")
    _run_affine(3 * out.size * x.shape[1], matrices.copy(), x.copy(), first.copy(), out)
    return out


@Tiered
def _run_affine(matrices: Array, x: Array, first: Array, sums: Array) -> None:
    for k in range(len(sums)):
        matrix, offset = min(k, len(matrices) - 1), min(k, len(first) - 1)
        for i in range(sums.shape[1]):
            total, error = two_sum(first[offset, i], sums[k, i])
            for j in range(x.shape[1]):
                product, product_error = two_product(matrices[matrix, i, j], x[k, j])
                total, sum_error = two_sum(total, product)
                error += sum_error + product_error
            sums[k, i] = total + error


def matmul(A: Array, B: Array) -> tuple[Array, Array]:
    """A @ B for matrices, with an error of about 1e-29 of its largest terms.

    Both are cut into slices with so few bits that BLAS multiplies them without rounding (Ozaki, Ogita,
    Oishi and Rump 2012, "Error-free transformations of matrix multiplication").
    """
    high, low = np.empty((2, len(A), B.shape[1]))
    for i, j in itertools.product(range(0, len(A), BLOCK), range(0, B.shape[1], BLOCK)):
        rows, columns = slice(i, i + BLOCK), slice(j, j + BLOCK)
        high[rows, columns], low[rows, columns] = _block_product(A[rows], B[:, columns])
    return high, low


def _block_product(A: Array, B: Array) -> tuple[Array, Array]:
    # Powers of two put A's columns on one scale, and round nothing.
    exponents = np.frexp(np.abs(A).max(0, initial=0))[1]
    A, B = np.ldexp(A, -exponents), np.ldexp(B, exponents[:, None]) * A.any(0)[:, None]
    bits = (52 - math.ceil(math.log2(len(B) + 1))) // 2
    (A1, A2, A3), (B1, B2, B3) = _slices(A, 1, bits), _slices(B, 0, bits)
    high, first_error = two_sum(A1 @ B1, A1 @ B2)
    high, second_error = two_sum(high, A2 @ B1)
    return two_sum(high, first_error + second_error + (A1 @ B3 + A2 @ (B2 + B3) + A3 @ B))


def _slices(matrix: Array, axis: int, bits: int) -> tuple[Array, Array, Array]:
    """The leading bits along an axis, the next bits, and the rest. They add up to the matrix exactly."""
    largest = np.abs(matrix).max(axis, keepdims=True, initial=0)
    first = _leading_bits(matrix, largest, bits)
    second = _leading_bits(matrix - first, np.ldexp(largest, -bits), bits)
    return first, second, matrix - first - second


def _leading_bits(values: Array, size: Array, bits: int) -> Array:
    """The values, rounded to a multiple of 2^-bits times the power of two above `size`."""
    unit = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - bits, -1074))
    return np.rint(values / unit) * unit
