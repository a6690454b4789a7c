"""The smoother, which follows the links of `kalman_filter` backwards."""

from functools import partial

import numpy as np

from truepost.kernels import Tiered, rows
from truepost.kernels.lanes import Size, lanes, load, scratch, store
from truepost.layout import Array


@partial(Tiered, patience=rows.PATIENCE)
def run_smoother(
    size: Size, states: Array, links: Array, means: Array, covs: Array, factors: Array, least: Array
) -> None:
    """Fills in the moments of each x[k] given all data, and each state's `least` variance.

    `factors`, unless it is empty, gets the Cholesky factor U[k] of the covariance of z[k].
    """
    n = len(size)
    z, work, weights = scratch(size, 1), scratch(size, 1), scratch(size, 4)[0]
    given = scratch(size, 1)
    for i in range(n):
        least[i] = np.inf
    for k in range(len(states) - 1, -1, -1):
        # z[k] = b + z[k+1] F + e H
        rows.copy(size, links[k], 0, 2 * n + 1, given)
        rows.multiply(size, z, True, given, 1, work)
        for c in range(0, n, lanes(size)):
            store(z, 0, c, load(size, work, 0, c) + load(size, given, 0, c))
            for j in range(1, n + 1):
                store(z, j, c, load(size, work, j, c))
                store(z, n + j, c, load(size, given, n + j, c))
        rows.triangularise(size, z, rows.block(size), weights, False)
        if len(factors):
            rows.copy(size, z[1:], 0, n, factors[k])
        # x[k] = m + z[k] L
        rows.copy(size, states[k], 0, n + 1, given)
        rows.multiply(size, z, True, given, 1, work)
        for i in range(n):
            means[k, i] = given[0, i] + work[0, i]
            for c in range(0, n, lanes(size)):
                total = work[1, i] * load(size, work, 1, c)
                for j in range(2, n + 1):
                    total = total + work[j, i] * load(size, work, j, c)
                store(given, i + 1, c, total)
            least[i] = min(least[i], given[i + 1, i])
        rows.copy(size, given[1:], 0, n, covs[k])
