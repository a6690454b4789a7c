"""Observations with correlated noises, rewritten as observations with independent ones."""

import math

import numpy as np

from truepost.kernels import Tiered, part
from truepost.layout import Array

# What is left of a variance or a sum counts as zero below this share of it, for each term.
CANCELLED = 8 * float(np.finfo(float).eps)


def decorrelate(y: Array, C: Array, R: Array) -> tuple[Array, Array, Array]:
    """From y[k] = C[k] x + N(0, R[k]) to the same with a diagonal R; returns y, C and the noises' sds.

    Each observation loses the part of its noise that the step's earlier ones tell, which changes no
    density. C, R and the sds are stacks, of length 1 if constant. NaN in y is a gap.
    """
    variances = np.diagonal(R, axis1=1, axis2=2)
    if np.count_nonzero(R) == np.count_nonzero(variances):
        return y, C, np.sqrt(variances)
    (steps, m), n = y.shape, C.shape[-1]
    gaps = np.isnan(y) @ np.ones(m)
    is_constant = len(C) == len(R) == 1 and not ((gaps > 0) & (gaps < m)).any()
    count = 1 if is_constant else steps
    out = np.full(y.shape, np.nan), np.zeros((count, m, n)), np.ones((count, m))
    _run_decorrelation(m * m * (steps + count * (m + n)) / 2, y.copy(), C.copy(), R.copy(), *out)
    return out


@part
def _eliminate(R: Array, seen: Array, left: Array, W: Array, sd: Array) -> None:
    """Finds a unit lower-triangular W with W R Wᵀ = diag(sd²) among the entries seen. `left` is scratch."""
    m = len(R)
    for i in range(m):
        sd[i] = 0.0
        for j in range(m):
            left[i, j], W[i, j] = R[i, j], i == j
    for pivot in range(m):
        terms = 0.0
        for j in range(m):
            terms += W[pivot, j] * W[pivot, j] * R[j, j]
        if not seen[pivot] or left[pivot, pivot] <= m * CANCELLED * terms:
            continue
        sd[pivot] = math.sqrt(left[pivot, pivot])
        for i in range(pivot + 1, m):
            if seen[i]:
                weight = left[i, pivot] / left[pivot, pivot]
                for j in range(m):
                    left[i, j] -= weight * left[pivot, j]
                for j in range(m):
                    W[i, j] -= weight * W[pivot, j]


@part
def _combine(weights: Array, values: Array, is_noise_free: bool) -> float:
    total, terms = 0.0, 0.0
    for j in range(len(weights)):
        if weights[j] != 0:
            total += weights[j] * values[j]
            terms += abs(weights[j] * values[j])
    # A sensor that repeats others must come out as 0 = 0, not as a constraint made of rounding errors.
    return 0.0 if is_noise_free and abs(total) <= 64 * len(weights) * CANCELLED * terms else total


@Tiered
def _run_decorrelation(y: Array, C: Array, R: Array, new_y: Array, new_C: Array, new_sd: Array) -> None:
    steps, m = y.shape
    seen, sd, left, W = np.zeros(m), np.zeros(m), np.zeros((m, m)), np.zeros((m, m))
    for k in range(steps):
        count, changed = 0, len(R) > 1
        for i in range(m):
            count += not math.isnan(y[k, i])
        if count == 0:
            continue
        for i in range(m):
            changed |= bool(seen[i]) == math.isnan(y[k, i])
            seen[i] = not math.isnan(y[k, i])
        if changed:
            _eliminate(R[min(k, len(R) - 1)], seen, left, W, sd)
        slot = min(k, len(new_C) - 1)
        for i in range(m):
            if seen[i]:
                new_y[k, i], new_sd[slot, i] = _combine(W[i], y[k], sd[i] == 0), sd[i]
                if changed or len(new_C) > 1:
                    for j in range(C.shape[2]):
                        new_C[slot, i, j] = _combine(W[i], C[min(k, len(C) - 1), :, j], sd[i] == 0)
