"""Whether a trajectory's data identify a flat start, and where they put it, roughly.

But for the noises, y[k] - d[k] = C[k] (Φ[k] x[0] + what the inputs add), with Φ[k] = A[k-1] … A[0]. The start
is identified once the observed rows of C[k] Φ[k] have full column rank. That does not depend on the noises.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from truepost.errors import NotExactError
from truepost.layout import Array
from truepost.models.trajectory import Trajectory

# A combination of the start that shows in this share of the terms that make it, or less, is rounding.
UNSEEN = 1e-12


class RoughStart(NamedTuple):
    """The first `steps` identify x[0]. Least squares on them puts it at `mean`, give or take about `sd`."""

    steps: int
    mean: Array
    sd: Array


@np.errstate(all="ignore")
def identify(model: Trajectory) -> RoughStart:
    """Raises `NotExactError`, with the cause, if the data leave some combination of x[0] flat."""
    n, horizon = len(model.initial_mean), 0
    while True:
        rows = _Rows(model, horizon := min(max(4 * horizon, n), len(model.y)))
        if rows.fit(horizon):
            start = rows.fit(bisect_left(range(horizon), True, key=lambda steps: bool(rows.fit(steps))))
            assert start
            return start
        if horizon == len(model.y):
            raise unidentified(model, rows.least_seen())


def unidentified(model: Trajectory, combination: Array) -> NotExactError:
    entries = np.flatnonzero(np.abs(combination) > 1e-3 * np.abs(combination).max())
    *others, last = (model.layout.label(int(entry)) for entry in entries[:6])
    what = f"a combination of {', '.join(others)} and {last}" if others else last
    count, n = np.count_nonzero(~np.isnan(model.y)), len(combination)
    cause = (
        f"there are fewer observations ({count}) than states ({n})"
        if count < n
        else f"no observation depends on {what}, beyond rounding"
    )
    return NotExactError(
        f"the data do not identify the flat start: {cause}. So there is no posterior; "
        "give initial_cov a covariance"
    )


class _Rows:
    """The observed rows of [C Φ, C (what the inputs add)] in the first steps."""

    def __init__(self, model: Trajectory, steps: int) -> None:
        A, u, Q, C, d, R = (stack[:steps] for stack in model.stacks)
        n, seen = len(model.initial_mean), ~np.isnan(model.y[:steps])
        Phi = np.tile(np.eye(n, n + 1), (steps, 1, 1))
        for k in range(steps - 1):
            Phi[k + 1] = A[min(k, len(A) - 1)] @ Phi[k]
            Phi[k + 1, :, n] += u[min(k, len(u) - 1)]
        rows, terms = C @ Phi, np.abs(C) @ np.abs(Phi[..., :n])
        seen &= np.isfinite(terms).all(2)
        self.step, self.X, self.terms = seen.nonzero()[0], rows[seen, :n], terms[seen]
        self.y = (model.y[:steps] - d - rows[..., n])[seen]
        drift = np.arange(steps)[:, None] * (C**2 @ Q.diagonal(0, 1, 2).max(0, initial=0))
        self.noise_sd = np.sqrt(R.diagonal(0, 1, 2) + drift)[seen]

    def fit(self, steps: int) -> RoughStart | None:
        """None unless the first steps identify the start."""
        terms = self.terms[self.step < steps]
        if len(terms) < terms.shape[1]:
            return None
        for by_row, by_column in _scalings(terms):
            U, values, Vt = np.linalg.svd(self.X[: len(terms)] / by_row / by_column, full_matrices=False)
            if values[-1] > UNSEEN * np.sqrt(terms.size):
                inverse = (U / by_row / values @ Vt / by_column).T
                variances = inverse**2 @ self.noise_sd[: len(terms)] ** 2
                return RoughStart(steps, inverse @ self.y[: len(terms)], np.sqrt(variances))
        return None

    def least_seen(self) -> Array:
        """A combination of the start, in units of each state's effect on y."""
        by_row, by_column = next(_scalings(self.terms))
        X = np.vstack([self.X / by_row / by_column, np.zeros((len(by_column),) * 2)])
        return np.linalg.svd(X, full_matrices=False)[2][-1]


def _scalings(terms: Array) -> Iterator[tuple[Array, Array]]:
    """Divisors of the rows and the columns that leave each a largest term of 1.

    The second pair starts from geometric means, and so undoes even units that differ hugely between series.
    """

    def largest(array: Array, axis: int) -> Array:
        return np.where((peak := array.max(axis, initial=0)) > 0, peak, 1.0)

    def from_columns(by_column: Array) -> tuple[Array, Array]:
        by_row = largest(terms / by_column, 1)[:, None]
        return by_row, largest(terms / by_row, 0)

    yield from_columns(largest(terms, 0))
    filled = terms > 0
    logs, of_rows = np.log(np.where(filled, terms, 1)), np.zeros(len(terms))
    for _ in range(20):
        of_columns = (logs - of_rows[:, None]).sum(0, where=filled) / filled.sum(0).clip(1)
        of_rows = (logs - of_columns).sum(1, where=filled) / filled.sum(1).clip(1)
    yield from_columns(np.exp(of_columns))
