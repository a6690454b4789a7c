"""The posterior of a model that is Gaussian given one or two scalars."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from truepost.exact.hyperparameters.family import PerDraw, ScalarDensity
from truepost.exact.hyperparameters.rule import Rule
from truepost.exact.hyperparameters.scores import Scores
from truepost.exact.hyperparameters.support import to_points, to_values
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior


class Mixture(Posterior):
    """p(s, x | y) = p(s | y) N(x; m(s), P(s)), with the scalars s integrated by quadrature.

    `error` estimates the largest error of any mean or sd, in posterior sds, and of the log evidence.
    `whiten` gives the scalars' normal scores, in the order of `scalars`, and then x whitened given s.
    """

    is_gaussian = False

    def __init__(self, layout: Layout, density: ScalarDensity, rule: Rule, *, proper: bool) -> None:
        self._layout, self.density, self.rule, self._proper = layout, density, rule, proper
        self.scalars = tuple(support.name for support in density.supports)
        self.error = rule.error
        self.scalar_indices = np.array([layout.slices[name].start for name in self.scalars])
        self.gaussian_indices = np.delete(np.arange(layout.size), self.scalar_indices)
        # Each flat entry's place in the rule's order, which has the scalars first.
        self._place = np.argsort(np.r_[self.scalar_indices, self.gaussian_indices])

    @property
    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def flat_mean(self) -> Array:
        return self.rule.mean[self._place]

    @cached_property
    def flat_sd(self) -> Array:
        return self.rule.sd[self._place]

    @cached_property
    def rank(self) -> int:
        return len(self.scalars) + (self.density.family.rank(self._mode) if self._has_gaussian else 0)

    @property
    def log_evidence(self) -> float | None:
        return self.rule.log_norm if self._proper else None

    @cached_property
    def node_values(self) -> Array:
        """The scalars at the quadrature's nodes, (K, k)."""
        return to_values(self.density.supports, self.rule.points)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.density, self.rule)

    def whiten(self, flat: Array) -> Array:
        rows, k = flat.reshape(-1, self.layout.size), len(self.scalars)
        values = rows[:, self.scalar_indices]
        points = to_points(self.density.supports, values)
        finite = np.isfinite(points)
        white = np.zeros((len(rows), self.rank))
        white[:, :k] = np.where(finite, self.scores.score(np.where(finite, points, self.rule.centre)), points)
        if self.rank > k:
            inside = finite.all(1)
            gaussian = rows[inside][:, self.gaussian_indices]
            rest = self._per_draw.whiten(values[inside], gaussian)
            # Scalars too extreme to solve at have a score that says so, and leave the rest unjudged.
            rest[np.isnan(rest).all(1) & np.isfinite(gaussian).all(1)] = 0
            white[inside, k:] = rest
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        rows, k = white.reshape(-1, self.rank), len(self.scalars)
        values = to_values(self.density.supports, self.scores.quantile(rows[:, :k]))
        flat = np.empty((len(rows), self.layout.size))
        flat[:, self.scalar_indices] = values
        if self._has_gaussian:
            flat[:, self.gaussian_indices] = self._per_draw.unwhiten(values, rows[:, k:])
        return flat.reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        rows = flat.reshape(-1, self.layout.size)
        inside = np.isfinite(to_points(self.density.supports, rows[:, self.scalar_indices])).all(1)
        logs = np.where(np.isnan(rows).any(1), np.nan, -np.inf)
        values, gaussian = rows[inside][:, self.scalar_indices], rows[inside][:, self.gaussian_indices]
        logs[inside] = self.density.log_prior(values) + self._per_draw.log_integrals(values)
        if self._has_gaussian:
            logs[inside] += self._per_draw.logpdf(values, gaussian)
        return logs.reshape(flat.shape[:-1]) - self.rule.log_norm

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        first, second = self._place[first], self._place[second]
        family, k = self.density.family, len(self.scalars)
        if len(self.gaussian_indices) <= family.dense_size:
            return self._whole_cov[first, second]
        gaussian, within = (first >= k) & (second >= k), ((first - k).clip(0), (second - k).clip(0))
        cov = np.zeros(gaussian.shape)
        for value, weight in zip(self.node_values, self.rule.weights, strict=True):
            solved = family.at(value)
            shift = np.r_[value, solved.flat_mean] - self.rule.mean
            cov += weight * (shift[first] * shift[second] + gaussian * solved.pair_cov(*within))
        return cov

    def marginal(self, names: Iterable[str]) -> Posterior:
        from truepost.exact.hyperparameters.coordinatewise import Coordinatewise

        kept, _ = self.layout.select(names)
        if not set(self.scalars) <= set(kept.names):
            return Coordinatewise(self._with_scalars(kept.names), kept.names)
        return self._with_scalars(kept.names)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.layout.names)}; error about {self.error:.0e} sd)"

    def _dense_cov(self) -> Array:
        return self._whole_cov[np.ix_(self._place, self._place)]

    def _with_scalars(self, names: tuple[str, ...]) -> "Mixture":
        layout, indices = self.layout.select(names + self.scalars)
        if layout.size == self.layout.size:
            return self
        places = np.sort(self._place[indices])
        rule = replace(self.rule, mean=self.rule.mean[places], sd=self.rule.sd[places])
        density = self.density
        if others := tuple(name for name in layout.names if name not in self.scalars):
            density = replace(density, family=density.family.marginal(others))
        smaller = Mixture(layout, density, rule, proper=self._proper)
        smaller.scores = self.scores
        return smaller

    @property
    def _has_gaussian(self) -> bool:
        return len(self.gaussian_indices) > 0

    @property
    def _mode(self) -> Array:
        return to_values(self.density.supports, self.rule.centre)

    @cached_property
    def _per_draw(self) -> PerDraw:
        return self.density.family.per_draw(self.density.supports, self._mode)

    @cached_property
    def _whole_cov(self) -> Array:
        """The covariance of the conditional means, plus the mean of the conditional covariances."""
        means, k = self.node_values, len(self.scalars)
        cov = np.zeros((self.layout.size,) * 2)
        if self._has_gaussian:
            gaussian_means, cov[k:, k:] = self.density.family.means_and_cov(means, self.rule.weights)
            means = np.hstack([means, gaussian_means])
        shifts = np.where(self.rule.sd > 0, means - self.rule.mean, 0) * np.sqrt(self.rule.weights)[:, None]
        return cov + shifts.T @ shifts


class TrajectoryMixture(Mixture):
    """The posterior of a trajectory, "x", whose noise scales are unknown."""

    @property
    def step_cov(self) -> Array:
        """Cov(x[k]), (T, n, n)."""
        return self._neighbours[0]

    @property
    def lag_cov(self) -> Array:
        """Cov(x[k], x[k+1]), (T-1, n, n)."""
        return self._neighbours[1]

    @cached_property
    def _neighbours(self) -> tuple[Array, Array]:
        mean = self.mean["x"]
        steps, n = mean.shape
        step, lag = np.zeros((steps, n, n)), np.zeros((steps - 1, n, n))
        for value, weight in zip(self.node_values, self.rule.weights, strict=True):
            solved = self.density.family.at(value)
            shift = solved.mean["x"] - mean
            step += weight * (solved.step_cov + shift[:, :, None] * shift[:, None])
            lag += weight * (solved.lag_cov + shift[:-1, :, None] * shift[1:, None])
        return step, lag
