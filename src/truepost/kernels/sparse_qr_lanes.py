"""`sparse_qr.factorise` for many versions side by side, so that one instruction rotates several.

It takes no products, and does not guard against overflow or underflow: the caller solves again, one at a
time, any version whose pivots are not moderate.
"""

import math

import numpy as np

from truepost.kernels import kernel
from truepost.kernels.sparse_triangular import Pattern
from truepost.layout import Array, Indices

LANES = 32
# An entry under NEGLIGIBLE is left out, which is harmless beside pivots over MIN_PIVOT.
NEGLIGIBLE, MIN_PIVOT = 1e-140, 1e-100


@kernel
def factorise(
    pattern: Pattern,
    rows: Pattern,
    coefficients: Array,
    offsets: Array,
    arrivals: Pattern,
    definitions: Indices,
) -> Array:
    """The K factors. The last entry of each is the root of its least cost."""
    starts, columns = pattern
    n, factors = len(starts) - 2, np.empty((len(offsets), len(columns)))
    for first in range(0, len(offsets), LANES):
        lanes = min(LANES, len(offsets) - first)
        R, work = np.zeros((len(columns), lanes)), np.zeros((n + 1, lanes))
        cos, sin = np.empty(lanes), np.empty(lanes)
        for j in range(n + 1):
            is_auxiliary = j < n and definitions[j] >= 0
            for arrival in range(arrivals[0][j], arrivals[0][j + 1] + is_auxiliary):
                is_definition = arrival == arrivals[0][j + 1]
                row = definitions[j] if is_definition else arrivals[1][arrival]
                for q in range(rows[0][row], rows[0][row + 1]):
                    for s in range(lanes):
                        work[rows[1][q], s] += coefficients[first + s, q]
                at = j
                for s in range(lanes):
                    work[n, s] = offsets[first + s, row]
                if is_definition:
                    for q in range(starts[j] + 1, starts[j + 1]):
                        for s in range(lanes):
                            slope = work[columns[q], s]
                            work[columns[q], s], R[q, s] = R[q, s] + R[starts[j], s] * slope, -slope
                    R[starts[j]], at = 1.0, columns[starts[j] + 1]
                while at >= 0:
                    own, end = starts[at], starts[at + 1]
                    for s in range(lanes):
                        a, b = R[own, s], work[at, s]
                        b = 0.0 if abs(b) < NEGLIGIBLE else b
                        length = math.sqrt(a * a + b * b)
                        inverse = 1 / length if length != 0 else 0.0
                        R[own, s], work[at, s] = length, 0.0
                        cos[s], sin[s] = a * inverse if length != 0 else 1.0, b * inverse
                    at = -1
                    for q in range(end - 1, own, -1):
                        column, is_any = columns[q], False
                        for s in range(lanes):
                            a, b = R[q, s], work[column, s]
                            R[q, s], work[column, s] = cos[s] * a + sin[s] * b, cos[s] * b - sin[s] * a
                            is_any |= work[column, s] != 0
                        if is_any:
                            at = column
        for s in range(lanes):
            for q in range(len(columns)):
                factors[first + s, q] = R[q, s]
    return factors
