"""The scalars' normal scores: the first by its marginal CDF, the second by its CDF given the first.

The log density is far smoother than the density. So a spline is fitted to it on few solves, and the spline
is integrated on a fine grid, in logarithms, so that far tails keep their relative accuracy. Both work in
t = asinh((u - centre) / reach), for each scalar's real coordinate u.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, log_ndtr, ndtri_exp

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.interpolation import lagrange_weights
from truepost.exact.hyperparameters.rule import Rule
from truepost.layout import Array, Indices

# How far the tables reach from the mode, in u, by the number of scalars. Beyond, tails are exponential.
EXTENT = {1: 25.0, 2: 16.0}
# By the number of scalars: the spline's error in log density, near the top and relative to a great depth;
# and the most knots and fine points an axis.
TOLERANCE = {1: 1e-7, 2: 1e-5}
FAR_TOLERANCE = {1: 1e-6, 2: 1e-2}
MAX_KNOTS = {1: 2000, 2: 300}
FINE_POINTS = {1: 8000, 2: 900}
# Log densities and log odds are interpolated as they are up to about this size, and by their logs above.
SOFT = 10.0


@dataclass(frozen=True, eq=False)
class Table:
    """asinh(log odds / SOFT) of a CDF at the points `t`, for each of `rows` where it is conditional."""

    t: Array
    odds: Array  # (rows, len(t))
    rows: Array | None = None

    def score(self, t: Array, given: Array | None = None) -> Array:
        inside = t.clip(self.t[0], self.t[-1])
        columns, odds_at = _around(self.t, inside), self._reader(given)
        odds = SOFT * np.sinh((lagrange_weights(self.t[columns], inside) * odds_at(columns)).sum(1))
        if (inside != t).any():
            ends = np.where((t < inside)[:, None], [0, 1], [len(self.t) - 2, len(self.t) - 1])
            slope = SOFT * np.diff(np.sinh(odds_at(ends))) / np.diff(np.sinh(self.t[ends]))
            odds += np.abs(slope[:, 0]) * (np.sinh(t) - np.sinh(inside))
        return -np.sign(odds) * ndtri_exp(log_expit(-np.abs(odds)))

    def quantile(self, score: Array, given: Array | None = None) -> Array:
        """The inverse of `score`, but for stopping at the ends of the table."""
        target, odds_at = np.arcsinh((log_ndtr(score) - log_ndtr(-score)) / SOFT), self._reader(given)
        low, high = np.zeros(len(score), np.intp), np.full(len(score), len(self.t) - 1)
        for _ in range(len(self.t).bit_length()):
            middle = (low + high) // 2
            below = odds_at(middle[:, None])[:, 0] <= target
            low, high = np.where(below, middle, low), np.where(below, high, np.maximum(middle, low + 1))
        t, end = self.t[low], self.t[high]
        rise = np.diff(odds_at(np.stack([low, high], axis=1)))[:, 0]
        columns = _around(self.t, (t + end) / 2)
        start, nodes, odds, run = t, self.t[columns], odds_at(columns), (end - t) / rise.clip(1e-300)
        for _ in range(5):
            t = (t + run * (target - (lagrange_weights(nodes, t) * odds).sum(1))).clip(start, end)
        return t

    def _reader(self, given: Array | None) -> Callable[[Indices], Array]:
        """Reads (N, p) columns, each line of them at its own value of the first scalar."""
        if self.rows is None or given is None:
            return self.odds[0].take
        given = given.clip(self.rows[0], self.rows[-1])
        rows = _around(self.rows, given)
        weights, starts = lagrange_weights(self.rows[rows], given), rows[:, :, None] * len(self.t)
        return lambda columns: np.einsum("nr,nrc->nc", weights, self.odds.take(starts + columns[:, None]))


class Scores:
    """Maps points of the real line or plane to independent standard normals, and back."""

    def __init__(self, log_density: Callable[[Array], Array], rule: Rule) -> None:
        self._centre, self._reach = rule.centre, rule.reach
        axes, logs = _fine_grid(*_fit(log_density, rule))
        self._marginals, self._conditional = [], None
        for axis, t in enumerate(axes):
            marginal = logs if len(axes) == 1 else _cumulate(axes[1 - axis], np.moveaxis(logs, axis, 0))[1]
            odds, log_mass = _cumulate(t, marginal[None])
            self._marginals.append(Table(t[::2], odds))
        if len(axes) == 2:
            self._conditional = Table(axes[1][::2], _cumulate(axes[1], logs)[0], axes[0])
        # The tables and the quadrature are separate work, so their masses check each other.
        if not (miss := abs(log_mass[0])) <= 1e-4 + rule.error:
            raise NotExactError(f"the scalars' CDFs cannot be tabulated: their mass is off by {miss:.1g}")

    def score(self, points: Array) -> Array:
        """(N, k) finite points to (N, k)."""
        t = np.arcsinh((points - self._centre) / self._reach)
        first = self._marginals[0].score(t[:, 0])
        if self._conditional is None:
            return first[:, None]
        return np.stack([first, self._conditional.score(t[:, 1], t[:, 0])], axis=1)

    def quantile(self, scores: Array) -> Array:
        t = [self._marginals[0].quantile(scores[:, 0])]
        if self._conditional is not None:
            t.append(self._conditional.quantile(scores[:, 1], t[0]))
        return self._centre + self._reach * np.sinh(np.stack(t, axis=1))

    def marginal_score(self, axis: int, u: Array) -> Array:
        return self._marginals[axis].score(np.arcsinh((u - self._centre[axis]) / self._reach[axis]))

    def marginal_quantile(self, axis: int, score: Array) -> Array:
        return self._centre[axis] + self._reach[axis] * np.sinh(self._marginals[axis].quantile(score))


def _fit(log_density: Callable[[Array], Array], rule: Rule) -> tuple[list[Array], Array]:
    """Knots in t, added wherever splines of two degrees disagree, and the normalised log density there."""
    k = len(rule.centre)

    def evaluate(axes: list[Array]) -> Array:
        t = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        logs = log_density((rule.centre + rule.reach * np.sinh(t)).reshape(-1, k)).reshape(t.shape[:-1])
        return logs + np.log(rule.reach * np.cosh(t)).sum(-1) - rule.log_norm

    offsets = np.vstack([rule.points - rule.centre, np.full(k, -EXTENT[k]), np.full(k, EXTENT[k])])
    lows, highs = np.arcsinh(offsets.min(0) / rule.reach), np.arcsinh(offsets.max(0) / rule.reach)
    axes = [np.linspace(a, b, 8 + int((b - a) / (0.15 * k))) for a, b in zip(lows, highs, strict=True)]
    nodes = np.arcsinh((rule.points - rule.centre) / rule.reach)
    axes = [_graded(knots, np.unique(t)) for knots, t in zip(axes, nodes.T, strict=True)]
    axes, logs = _solved_box(axes, evaluate(axes))
    for _ in range(10):
        added = 0
        for axis in range(k):
            new = _missed(axes[axis], logs, axis, min(0.02, rule.step[axis]))
            if len(new) and len(axes[axis]) + len(new) <= MAX_KNOTS[k]:
                more = evaluate([new if i == axis else knots for i, knots in enumerate(axes)])
                order = np.argsort(np.r_[axes[axis], new])
                axes[axis] = np.r_[axes[axis], new][order]
                axes, logs = _solved_box(axes, np.concatenate([logs, more], axis).take(order, axis))
                added += len(new)
        if not added:
            break
    return axes, logs


def _graded(knots: Array, nodes: Array) -> Array:
    """Halves the gaps that hold many of the quadrature's nodes, or are far wider than one nearby."""
    while True:
        gaps = np.diff(knots)
        beside = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 3, "edge"), 7).min(1)
        wide = (np.diff(np.searchsorted(nodes, knots)) > 8) | (gaps > 2.5 * beside)
        if not wide.any():
            return knots
        knots = np.union1d(knots, knots[:-1][wide] + gaps[wide] / 2)


def _solved_box(axes: list[Array], logs: Array) -> tuple[list[Array], Array]:
    """Cuts off the lightest edges that have unsolved knots, until none is left."""
    while (unsolved := np.isnan(logs)).any():
        edges = [(axis, end) for axis in range(logs.ndim) for end in (0, -1)]
        masses = [np.logaddexp.reduce(np.nan_to_num(logs.take(e, a), nan=-1e300), None) for a, e in edges]
        faulty = [unsolved.take(end, axis).any() for axis, end in edges]
        axis, end = edges[np.lexsort(np.array([masses, np.logical_not(faulty)]))[0]]
        if len(axes[axis]) <= 8:
            raise NotExactError("the scalars' CDFs cannot be tabulated: the model fails at too many values")
        axes[axis], logs = np.delete(axes[axis], end), np.delete(logs, end, axis)
    return axes, logs


def _missed(knots: Array, logs: Array, axis: int, finest: float) -> Array:
    middles = (knots[1:] + knots[:-1]) / 2
    better, worse = (_spline(knots, logs, axis, middles, degree) for degree in (7, 5))
    depth = (logs.max() - np.maximum(better, worse)).clip(0)
    near, far = TOLERANCE[logs.ndim], FAR_TOLERANCE[logs.ndim]
    allowed = np.minimum(near * np.exp(depth.clip(max=100) / 2), far * (1 + depth))
    # Where the density is low, a miss in the finest gaps is the solver's own rounding.
    missed, others = np.abs(better - worse) > allowed, tuple(set(range(logs.ndim)) - {axis})
    return middles[np.where(np.diff(knots) > finest, missed.any(others), (missed & (depth < 12)).any(others))]


def _spline(knots: Array, logs: Array, axis: int, at: Array, degree: int) -> Array:
    """Fitted to the log of the depth, which stays tame where the density dies like exp(-exp(u))."""
    from scipy.interpolate import make_interp_spline

    ceiling = logs.max() + SOFT
    spline = make_interp_spline(knots, np.log(ceiling - logs), degree, axis=axis)
    return ceiling - np.exp(spline(at).clip(max=600))


def _fine_grid(axes: list[Array], logs: Array) -> tuple[list[Array], Array]:
    fine = []
    for axis, knots in enumerate(axes):
        parts = 2 * max(FINE_POINTS[len(axes)] // (2 * len(knots)), 3)
        fine.append(np.interp(np.arange((len(knots) - 1) * parts + 1) / parts, np.arange(len(knots)), knots))
        # Where the density plunges unresolved, the spline may overshoot all the way back to the top.
        before = np.arange(len(fine[-1])) // parts
        beside = np.maximum(logs.take(before, axis), logs.take(before + 1, axis, mode="clip"))
        ceiling = logs.max() + SOFT + (beside - logs.max()) / 10
        logs = np.minimum(_spline(knots, logs, axis, fine[-1], 7), ceiling)
    return fine, logs


def _cumulate(t: Array, logs: Array) -> tuple[Array, Array]:
    """For each row of log densities: its CDF at t[::2], in a `Table`'s form, and its log mass."""
    top = logs.max(1, keepdims=True)
    logs = logs - top
    left, middle, right = logs[:, :-2:2], logs[:, 1::2], logs[:, 2::2]
    # Each piece is an exponential, integrated exactly, times a correction for the bend at its middle.
    gap = np.abs(right - left).clip(1e-300)
    exact, fall = np.log(-np.expm1(-gap) / gap), gap.clip(1e-3)
    bend = (middle - (left + right) / 2) * 4 / fall * (1 / np.tanh(fall / 2) - 2 / fall)
    pieces = np.log(np.diff(t[::2])) + np.maximum(left, right) + exact + bend.clip(-1, 1)
    tails = []
    for end, inner in ((0, 2), (-1, -3)):
        run = abs(np.sinh(t[end]) - np.sinh(t[inner]))
        fall = logs[:, inner] - logs[:, end] + np.log(np.cosh(t[end]) / np.cosh(t[inner]))
        tails.append((logs[:, end] - np.log(np.cosh(t[end]) * (fall / run).clip(1e-3)))[:, None])
    below = np.logaddexp.accumulate(np.hstack([tails[0], pieces]), axis=1)
    above = np.logaddexp.accumulate(np.hstack([tails[1], pieces[:, ::-1]]), axis=1)[:, ::-1]
    return np.arcsinh((below - above) / SOFT), top[:, 0] + np.logaddexp(below[:, 0], above[:, 0])


def _around(grid: Array, x: Array) -> Indices:
    """The four grid points about each x."""
    return (np.searchsorted(grid, x) - 2).clip(0, len(grid) - 4)[:, None] + np.arange(4)
