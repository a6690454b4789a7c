"""The normal scores of one or two hyperparameters, by Rosenblatt's transformation (1952):

    z₁ = Φ⁻¹(F(u₁)),   z₂ = Φ⁻¹(F(u₂ | u₁)).

The CDFs are tabulated on the quadrature's own lattice, so they resolve whatever it does. They are summed in
logarithms, so that tails keep their relative accuracy. Between nodes, z is interpolated: it is linear for a
Gaussian, and far smoother than F in general.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import log_expit, ndtri_exp

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import MarginalDensity, batches, distinct_rows
from truepost.exact.hyperparameters.trapezoid import LIMITS, Lattice, TrapezoidRule, neighbours
from truepost.layout import Array, Indices

# The nodes that serve to interpolate between 0 and 1.
STENCIL = np.arange(-3, 5)
# The tables hold the whole stencil around every node with at least this log probability.
LOG_NEGLIGIBLE = -25.0
# They reach this far from the mode, in u, if that takes few enough nodes.
EXTENT, FEW_NODES = 30.0, 1500
# Depths and scores are interpolated as they are up to about these sizes, and by their logarithms above.
SOFT_DEPTH, SOFT_SCORE = 30.0, 10.0


class RosenblattTransform:
    """Maps points, (N, k), to independent standard normals, and back."""

    @np.errstate(all="ignore")
    def __init__(self, density: MarginalDensity, quadrature: TrapezoidRule) -> None:
        self._lattice, nodes, logs = _tabulate(density, quadrature)
        steps = self._lattice.step
        self._marginals = [_Table(*_summed(nodes[:, axis], logs), step) for axis, step in enumerate(steps)]
        self._chain = [self._marginals[0], *(_Table(nodes, logs, step) for step in steps[1:])]
        if not (miss := abs(self._marginals[0].log_masses[0])) <= 1e-4 + quadrature.error:
            raise NotExactError(
                f"the CDF of {density.names} cannot be tabulated: its mass is off by {miss:.1g}"
            )

    def whiten(self, points: Array) -> Array:
        positions, scores = self._lattice.positions(points), np.empty_like(points)
        for axis, table in enumerate(self._chain):
            scores[:, axis] = table.score(positions[:, axis], positions[:, 0])
        return scores

    def unwhiten(self, scores: Array) -> Array:
        positions = np.zeros_like(scores)
        for axis, table in enumerate(self._chain):
            positions[:, axis] = table.quantile(scores[:, axis], positions[:, 0])
        return self._lattice.points(positions)

    def whiten_one(self, axis: int, u: Array) -> Array:
        """By one hyperparameter's marginal CDF."""
        return self._marginals[axis].score(self._lattice.positions(u[:, None])[:, axis], np.zeros(len(u)))

    def unwhiten_one(self, axis: int, score: Array) -> Array:
        positions = self._marginals[axis].quantile(score, np.zeros(len(score)))
        return self._lattice.points(positions[:, None])[:, axis]


def lagrange_weights(x: Array, first: int = STENCIL[0], count: int = len(STENCIL)) -> Array:
    """The weights, (..., count), of the polynomial through the nodes first, first + 1, … at x, (...)."""
    powers = np.vander(x.ravel(), count, increasing=True)
    return (powers @ _to_coefficients(first, count)).reshape(*x.shape, count)


@cache
def _to_coefficients(first: int, count: int) -> Array:
    return np.linalg.inv(np.vander(np.arange(first, first + count, dtype=float), increasing=True))


def _tabulate(density: MarginalDensity, quadrature: TrapezoidRule) -> tuple[Lattice, Indices, Array]:
    """A lattice, its nodes in order, and the log of their probabilities."""
    k = quadrature.nodes.shape[1]
    parts = LIMITS[k].cdf_parts
    lattice = replace(quadrature.lattice, step=quadrature.lattice.step / parts)
    nodes, logs = np.empty((0, k), np.intp), np.empty(0)
    new = neighbours(parts * quadrature.nodes, parts - 1, nodes)
    if (2 * (reach := int(lattice.positions(lattice.centre + EXTENT).max()))) ** k <= FEW_NODES:
        new = np.vstack([new, neighbours(np.zeros((1, k), np.intp), reach, new)])
    while len(new):
        points = lattice.points(new)
        more = density(points) + np.log(lattice.spacings(points)).sum(1) - quadrature.log_norm
        nodes, logs = np.vstack([nodes, new]), np.append(logs, more)
        new = neighbours(new[more > LOG_NEGLIGIBLE], STENCIL[-1], nodes)
    order = np.lexsort(nodes.T[::-1])
    order = order[~np.isnan(logs[order])]
    return lattice, nodes[order], logs[order]


def _summed(indices: Indices, logs: Array) -> tuple[Indices, Array]:
    """The marginal on one axis, as a table of one row."""
    distinct, owner = distinct_rows(indices[:, None])
    sums = np.full(len(distinct), -np.inf)
    np.logaddexp.at(sums, owner, logs)
    return np.hstack([np.zeros_like(distinct), distinct]), sums


class _Table:
    """The normal score of a column given its row, from the log density at sorted (row, column) nodes.

    A row holds only the columns that have mass. Across a gap the score is continued linearly, and past the
    ends linearly in u.
    """

    def __init__(self, nodes: Indices, logs: Array, step: float) -> None:
        _, owner, counts = np.unique(nodes[:, 0], return_inverse=True, return_counts=True)
        nodes, logs = nodes[counts[owner] > 1], logs[counts[owner] > 1]
        self._rows, starts, row = np.unique(nodes[:, 0], return_index=True, return_inverse=True)
        column, stops = nodes[:, 1], np.append(starts[1:], len(nodes))
        self._step, self._first, self._last = step, column[starts], column[stops - 1]
        self._width = np.ptp(column) + 1.0
        self._keys = row * self._width + column

        ends, inner = np.array([starts, stops - 1]), np.array([starts + 1, stops - 2])
        runs = np.abs(np.sinh(step * column[ends]) - np.sinh(step * column[inner]))
        in_u = logs - np.log(step * np.cosh(step * column))
        tails = in_u[ends] - np.log(((in_u[inner] - in_u[ends]) / runs).clip(1e-3))
        cells, below, above = self._cell_masses(row, column, logs), np.empty(len(logs)), np.empty(len(logs))
        for start, stop, left, right in zip(starts, stops, *tails, strict=True):
            below[start:stop] = np.logaddexp.accumulate(np.append(left, cells[start : stop - 1]))
            above[start:stop] = np.logaddexp.accumulate(np.append(right, cells[start : stop - 1][::-1]))[::-1]
        self.log_masses = np.logaddexp(below, above)[starts]
        self._scores = np.sign(above - below) * ndtri_exp(log_expit(-np.abs(above - below)))
        self._slopes = np.abs(self._scores[ends] - self._scores[inner]) / runs

    def score(self, position: Array, given: Array) -> Array:
        soft = np.empty(len(position))
        for part in batches(len(position), 4 * len(STENCIL) ** 2):
            cell = np.floor(position[part])
            around = self._soft_scores(*self._rows_near(given[part]), cell[:, None] + STENCIL)
            soft[part] = (lagrange_weights(position[part] - cell) * around).sum(1)
        return SOFT_SCORE * np.sinh(soft.clip(-300, 300))

    def quantile(self, score: Array, given: Array) -> Array:
        """The inverse of `score`, by bisection, but for stopping at the ends of a row."""
        position = np.empty(len(score))
        for part in batches(len(score), 4 * len(STENCIL) ** 2):
            target, (rows, weights) = np.arcsinh(score[part] / SOFT_SCORE), self._rows_near(given[part])
            nearest = rows[np.arange(len(rows)), weights.argmax(1)]
            low, high = self._first[nearest], self._last[nearest]
            while (high - low > 1).any():
                middle = (low + high) // 2
                is_below = self._soft_scores(rows, weights, middle[:, None])[:, 0] <= target
                low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
            around = self._soft_scores(rows, weights, low[:, None] + STENCIL)
            coefficients, x = _to_coefficients(STENCIL[0], len(STENCIL)) @ around.T, np.full(len(low), 0.5)
            for change in 0.5 ** np.arange(2, 36):
                x += change * np.sign(target - polyval(x, coefficients, tensor=False))
            position[part] = low + x
        return position

    def _rows_near(self, given: Array) -> tuple[Indices, Array]:
        """The rows to interpolate between, (N, R), and their weights."""
        if len(self._rows) == 1:
            return np.zeros((len(given), 1), np.intp), np.ones((len(given), 1))
        given = np.nan_to_num(given).clip(self._rows[0], self._rows[-1])
        cell = np.floor(given)
        rows = np.searchsorted(self._rows, cell[:, None] + STENCIL).clip(max=len(self._rows) - 1)
        return rows, lagrange_weights(given - cell)

    def _soft_scores(self, rows: Indices, weights: Array, columns: Array | Indices) -> Array:
        """asinh(z / SOFT_SCORE) at whole columns, (N, C), interpolated between the rows."""
        rows, columns = rows[:, :, None], columns[:, None]
        inside = columns.clip(self._first[rows], self._last[rows])
        scores = np.interp(rows * self._width + inside, self._keys, self._scores)
        if (is_past := inside != columns).any():
            rows, columns = (np.broadcast_to(a, inside.shape)[is_past] for a in (rows, columns))
            run = np.sinh(self._step * columns) - np.sinh(self._step * inside[is_past])
            scores[is_past] += self._slopes[(run > 0).astype(np.intp), rows] * run
        return np.einsum("nr,nrc->nc", weights, np.arcsinh(scores / SOFT_SCORE))

    def _cell_masses(self, row: Indices, column: Indices, logs: Array) -> Array:
        """The log mass between each node and the next column, in eight pieces.

        It is the log of the depth that is interpolated, which stays tame where the density dies like
        exp(-exp(u)). Each piece is an exponential, integrated exactly, times a correction for its bend.
        """
        ceiling = logs.max() + SOFT_DEPTH
        columns = (column[:, None] + STENCIL).clip(self._first[row, None], self._last[row, None])
        around = np.interp(row[:, None] * self._width + columns, self._keys, np.log(ceiling - logs))
        ends = around[:, np.isin(STENCIL, (0, 1))]
        # Where the density plunges unresolved, the polynomial may overshoot all the way back to the top.
        soft = np.maximum(around @ lagrange_weights(np.linspace(0, 1, 17)).T, ends.min(1)[:, None] - 0.02)
        fine = ceiling - np.exp(soft.clip(max=700))
        left, middle, right = fine[:, :-2:2], fine[:, 1::2], fine[:, 2::2]
        gap = np.abs(right - left).clip(1e-300)
        fall = gap.clip(1e-3)
        bend = (middle - (left + right) / 2) * 4 / fall * (1 / np.tanh(fall / 2) - 2 / fall)
        pieces = np.maximum(left, right) + np.log(-np.expm1(-gap) / gap / 8) + bend.clip(-1, 1)
        return np.logaddexp.reduce(pieces, axis=1)
