"""The smoother, and the covariances across time. Both follow the filter's links backwards."""

import numpy as np

from truepost.kernels import Tiered, part, rows
from truepost.kernels.lanes import Size, lanes, load, scratch, store
from truepost.layout import Array, Indices


@Tiered
def run_smoother(size: Size, beliefs: Array, links: Array, means: Array, covs: Array, roots: Array) -> None:
    """Fills in the moments of each x[k] given all data, and the mean and root of z[k]."""
    n, steps = len(size), len(beliefs)
    z, work, weights = scratch(size, 1), scratch(size, 1), scratch(size, 4)[0]
    factor = scratch(size, 1)
    rows.set_identity(size, z, 0)
    for k in range(steps - 1, -1, -1):
        if k < steps - 1:
            rows.copy(size, links[k + 1], 0, 2 * n + 1, factor)
            rows.multiply(size, z, True, factor, 1, work)
            for c in range(0, n, lanes(size)):
                store(z, 0, c, load(size, work, 0, c) + load(size, factor, 0, c))
                for j in range(1, n + 1):
                    store(z, j, c, load(size, work, j, c))
                    store(z, n + j, c, load(size, factor, n + j, c))
            rows.triangularise(size, z, rows.block(size), weights, False)
        if len(roots):
            rows.copy(size, z, 0, n + 1, roots[k])
        rows.copy(size, beliefs[k], 0, n + 1, factor)
        rows.multiply(size, z, True, factor, 1, work)
        for i in range(n):
            means[k, i] = factor[0, i] + work[0, i]
            for c in range(0, n, lanes(size)):
                total = work[1, i] * load(size, work, 1, c)
                for j in range(2, n + 1):
                    total = total + work[j, i] * load(size, work, j, c)
                store(factor, i + 1, c, total)
        rows.copy(size, factor[1:], 0, n, covs[k])


def link_products(links: Array) -> Array:
    """The matrices F, then their products in pairs, then in fours, and so on: 2T matrices in all."""
    n = links.shape[-1]
    levels = [links[1:, 1 : n + 1]]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][1::2] @ levels[-1][:-1:2])
    return np.concatenate(levels)


@part
def _apply(matrix: Array, vector: Array, spare: Array) -> None:
    for j in range(len(vector)):
        total = 0.0
        for i in range(len(vector)):
            total += matrix[j, i] * vector[i]
        spare[j] = total
    for j in range(len(vector)):
        vector[j] = spare[j]


@Tiered
def run_pairs(
    beliefs: Array, roots: Array, products: Array, early: Indices, late: Indices, out: Array
) -> None:
    """Cov(x[j], x[k]) = (U[k] F[k-1] … F[j] L[j])ᵀ U[k] L[k], for flat entries, in O(log T) products each."""
    n = beliefs.shape[-1]
    left, right, spare = np.empty(n, out.dtype), np.empty(n, out.dtype), np.empty(n, out.dtype)
    for pair in range(len(out)):
        start, stop = early[pair] // n, late[pair] // n
        for j in range(n):
            left[j] = beliefs[start, j + 1, early[pair] - start * n]
            right[j] = beliefs[stop, j + 1, late[pair] - stop * n]
        _apply(roots[stop, 1:], right, spare)
        _apply(roots[stop, 1:].T, right, spare)
        level, count = 0, len(beliefs) - 1
        while start < stop:
            if start % 2:
                _apply(products[level + start], left, spare)
            if stop % 2:
                _apply(products[level + stop - 1].T, right, spare)
            start, stop, level, count = (start + 1) // 2, stop // 2, level + count, count // 2
        total = 0.0
        for j in range(n):
            total += left[j] * right[j]
        out[pair] = total
