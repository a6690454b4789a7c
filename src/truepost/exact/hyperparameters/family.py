"""The Gaussian part of a model, as a function of its one or two scalars."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from truepost.exact.hyperparameters.interpolation import Interpolant
from truepost.exact.hyperparameters.support import Support, to_points, to_values
from truepost.layout import Array
from truepost.posterior.base import Posterior

# What a solver raises at scalars too extreme for it. NotExactError and LinAlgError are ValueErrors.
UNSOLVABLE = (ValueError, ArithmeticError)
# Solved posteriors are kept until they hold about this many entries between them, and then dropped.
KEPT_ENTRIES = 2_000_000
# By the number of scalars, the order and the tolerance of interpolation: for whitening, and for densities.
WHITENING = {1: (6, 1e-6), 2: (4, 5e-5)}
DENSITIES = {1: (6, 1e-6), 2: (6, 1e-5)}


class PerDraw(Protocol):
    """The Gaussian part for N draws, each with its own `values`, (N, k). NaN where it has no answer."""

    def log_integrals(self, values: Array) -> Array: ...
    def whiten(self, values: Array, flat: Array) -> Array: ...
    def unwhiten(self, values: Array, white: Array) -> Array: ...
    def logpdf(self, values: Array, flat: Array) -> Array: ...


class GaussianFamily:
    """`at(values)` solves for x given the scalars. A subclass may vectorise the methods over values.

    The log integral is log ∫ p(x, y | s) dx. It is the posterior's `log_evidence`, or under a flat prior
    its `log_integral`. A function of the values may be given that finds it more cheaply.
    """

    # Up to this many entries, the whole covariance is worth one pass over the nodes, and is kept.
    dense_size = 300
    # Whether a few dozen more nodes in a call cost less than one more call.
    pays_by_the_batch = False

    def __init__(
        self, at: Callable[[Array], Any], log_integral: Callable[[Array], float | None] | None = None
    ) -> None:
        self.at = at
        self._log_integral = log_integral

    def log_integrals(self, values: Array) -> Array:
        """(K, k) to (K,), with NaN where the solver has no answer."""
        out = np.full(len(values), np.nan)
        for i, value in enumerate(values):
            with suppress(*UNSOLVABLE):
                out[i] = self._log_integral(value) if self._log_integral else _integral(self.at(value))
        return out

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        """Log integrals, (K,), means and sds, (K, D). With no answer at all, D may be 1."""
        rows = {}
        for i, value in enumerate(values):
            with suppress(*UNSOLVABLE):
                solved = self.at(value)
                rows[i] = _integral(solved), solved.flat_mean, solved.flat_sd
        size = next((len(mean) for _, mean, _ in rows.values()), 1)
        logs, (means, sds) = np.full(len(values), np.nan), np.full((2, len(values), size), np.nan)
        for i, row in rows.items():
            logs[i], means[i], sds[i] = row
        return logs, means, sds

    def means_and_cov(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """The conditional means, (K, D), and the weighted sum of the conditional covariances, (D, D)."""
        means, cov = [], np.zeros(())
        for value, weight in zip(values, weights, strict=True):
            solved = self.at(value)
            means.append(solved.flat_mean)
            cov = cov + weight * solved.cov()
        return np.array(means), cov

    def rank(self, typical: Array) -> int:
        return self.at(typical).rank

    def per_draw(self, supports: tuple[Support, ...], typical: Array) -> PerDraw:
        return Interpolated(self, supports, self.at(typical))

    def marginal(self, names: tuple[str, ...]) -> "GaussianFamily":
        return _Marginal(self, names)


def _integral(solved: Any) -> float:
    return solved.log_integral if solved.log_evidence is None else solved.log_evidence


class _Marginal(GaussianFamily):
    def __init__(self, whole: GaussianFamily, names: tuple[str, ...]) -> None:
        super().__init__(self._solve)
        self._whole, self._names = whole, names

    def _solve(self, values: Array) -> Posterior:
        return self._whole.at(values).marginal(self._names)

    def log_integrals(self, values: Array) -> Array:
        return self._whole.log_integrals(values)

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        logs, means, sds = self._whole.moments(values)
        _, kept = self._whole.at(values[0]).layout.select(self._names)
        return logs, means[:, kept], sds[:, kept]


@dataclass(frozen=True, eq=False)
class ScalarDensity:
    """The scalars' unnormalised log posterior at points of the real line or plane, Jacobian included."""

    supports: tuple[Support, ...]
    log_prior: Callable[[Array], Array]
    family: GaussianFamily

    def __call__(self, points: Array) -> Array:
        """(K, k) to (K,), with NaN where it cannot be computed."""
        with np.errstate(all="ignore"):
            values = to_values(self.supports, points)
            return self._complete(points, values, self.family.log_integrals(values))

    def with_moments(self, points: Array) -> tuple[Array, Array, Array]:
        """Also the conditional means and sds, (K, k + D): the scalars first, then the Gaussian part."""
        with np.errstate(all="ignore"):
            values = to_values(self.supports, points)
            logs, means, sds = self.family.moments(values)
            means, sds = np.hstack([values, means]), np.hstack([np.zeros_like(values), sds])
            logs = np.where(np.isfinite(means**2 + sds**2).all(1), logs, np.nan)
            return self._complete(points, values, logs), means, sds

    def _complete(self, points: Array, values: Array, logs: Array) -> Array:
        logs = logs + self.log_prior(values)
        for support, point, value in zip(self.supports, points.T, values.T, strict=True):
            inside = (support.lower < value) & (value < support.upper)
            logs = np.where(inside, logs + support.log_slope(point), np.nan)
        return np.where(np.isfinite(logs), logs, np.nan)


class Interpolated:
    """Serves many draws from the posteriors at a lattice of scalar values."""

    def __init__(self, family: GaussianFamily, supports: tuple[Support, ...], example: Posterior) -> None:
        self._family, self._supports = family, supports
        self._solved: dict[tuple[float, ...], Posterior | None] = {}
        self._logs: dict[tuple[float, ...], Array] = {}
        self._size, self._rank = example.layout.size, example.rank
        self._white = np.random.default_rng(0).standard_normal(self._rank)
        whiten, unwhiten, logpdf = (partial(self._call, m) for m in ("whiten", "unwhiten", "flat_logpdf"))
        quick, fine = WHITENING[len(supports)], DENSITIES[len(supports)]
        self._whiten = Interpolant(whiten, self._flat_probe, self._whiten_miss, self._rank, *quick)
        self._unwhiten = Interpolant(unwhiten, self._white_probe, self._unwhiten_miss, self._size, *quick)
        self._logpdf = Interpolant(logpdf, self._flat_probe, self._logpdf_miss, 1, *fine)
        self._log_integrals = Interpolant(self._log_integral, np.copy, self._log_integral_miss, 1, *fine)

    def log_integrals(self, values: Array) -> Array:
        return self._log_integrals(to_points(self._supports, values), values)[:, 0]

    def whiten(self, values: Array, flat: Array) -> Array:
        return self._whiten(to_points(self._supports, values), flat)

    def unwhiten(self, values: Array, white: Array) -> Array:
        return self._unwhiten(to_points(self._supports, values), white)

    def logpdf(self, values: Array, flat: Array) -> Array:
        return self._logpdf(to_points(self._supports, values), flat)[:, 0]

    def _at(self, point: Array) -> Posterior | None:
        with suppress(KeyError):
            return self._solved[tuple(point)]
        solved = None
        with suppress(*UNSOLVABLE), np.errstate(all="ignore"):
            found = self._family.at(to_values(self._supports, point))
            solved = found if found.rank == self._rank else None
        if len(self._solved) * (self._size + 100) > KEPT_ENTRIES:
            self._solved.clear()
        self._solved[tuple(point)] = solved
        return solved

    def _call(self, method: str, point: Array, rows: Array) -> Array:
        solved = self._at(point)
        if solved is None:
            return np.full((len(rows), 1), np.nan)
        return getattr(solved, method)(rows).reshape(len(rows), -1)

    def _log_integral(self, point: Array, rows: Array) -> Array:
        if tuple(point) not in self._logs:
            self._logs[tuple(point)] = self._family.log_integrals(to_values(self._supports, point[None]))
        return self._logs[tuple(point)]

    def _white_probe(self, point: Array) -> Array:
        return self._white

    def _flat_probe(self, point: Array) -> Array:
        solved = self._at(point)
        return np.zeros(self._size) if solved is None else solved.unwhiten(self._white)

    def _whiten_miss(self, point: Array, white: Array) -> float:
        return np.abs(white - self._call("whiten", point, self._flat_probe(point)[None])).max(initial=0)

    def _unwhiten_miss(self, point: Array, flat: Array) -> float:
        solved = self._at(point)
        if solved is None:
            return np.inf
        # Whitening is blind to a step off the support, so the entries are compared as well.
        right = solved.unwhiten(self._white)
        scale = np.where(solved.flat_sd > 0, solved.flat_sd, np.abs(right) + np.finfo(float).tiny)
        return np.abs(np.r_[solved.whiten(flat) - solved.whiten(right), (flat - right) / scale]).max()

    def _logpdf_miss(self, point: Array, logpdf: Array) -> float:
        return np.abs(logpdf - self._call("flat_logpdf", point, self._flat_probe(point)[None])).item()

    def _log_integral_miss(self, point: Array, log: Array) -> float:
        return np.abs(log - self._log_integral(point, point)).item()
