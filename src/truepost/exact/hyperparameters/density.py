"""The two factors of p(s, x | y) = p(s | y) p(x | s, y), for hyperparameters s and a Gaussian part x.

    p(s | y) ∝ p(s) ∫ p(x, y | s) dx

Throughout this package `values`, (K, k), are K settings of the k hyperparameters in the user's units, and
`points` are the same in the unconstrained coordinates u of `Hyperparameter`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from truepost.layout import Array, Indices
from truepost.models.hyperparameter import Hyperparameter, HyperVariables
from truepost.posterior.base import Posterior

# What a solver raises at values too extreme for it. NotExactError and LinAlgError are ValueErrors.
UNSOLVABLE = (ValueError, ArithmeticError)
# About how many numbers a batch of solves may hold.
BATCH_ENTRIES = 1_000_000


def batches(
    count: int, entries_each: int, most: int = BATCH_ENTRIES, budget: int = BATCH_ENTRIES
) -> list[slice]:
    size = min(max(budget // max(entries_each, 1), 1), most)
    return [slice(start, start + size) for start in range(0, count, size)]


class ConditionalGaussian:
    """p(x | s, y) at many values of s, with NaN wherever the solver has no answer.

    This class calls `at` for one value at a time. Subclasses give the same answers in batches.
    """

    # How many solves a search may spend on covering the prior, beyond the few that a noise scale needs.
    search_points = 0
    # The most probable value of s, which `Mixture` sets once it is known.
    mode: Array

    def __init__(self, at: Callable[[Array], Posterior]) -> None:
        self.at = at

    @cached_property
    def at_mode(self) -> Posterior:
        return self.at(self.mode)

    def log_integrals(self, values: Array) -> Array:
        """log ∫ p(x, y | s) dx, (K,). Under a proper prior on x it is the log evidence given s."""
        logs = np.full(len(values), np.nan)
        for rows, given in self.each(values):
            logs[rows] = given.log_evidence
        return logs

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        """The log integrals, and the means and sds, (K, D). With no answer at all, D may be 1."""
        solved = [(rows, g.log_evidence, g.flat_mean, g.flat_sd) for rows, g in self.each(values)]
        size = len(solved[0][2]) if solved else 1
        logs, (means, sds) = np.full(len(values), np.nan), np.full((2, len(values), size), np.nan)
        for rows, *answer in solved:
            logs[rows], means[rows], sds[rows] = answer
        return logs, means, sds

    def means(self, values: Array) -> Array:
        return self.moments(values)[1]

    def entry_moments(self, values: Array, entries: Indices) -> tuple[Array, Array]:
        """The means and sds of some entries alone, (K, E)."""
        means, sds = np.empty((2, len(values), len(entries)))
        for part in batches(len(values), self.moments(values[:1])[1].size):
            means[part], sds[part] = (whole[:, entries] for whole in self.moments(values[part])[1:])
        return means, sds

    def mean_cov(self, values: Array, weights: Array) -> Array:
        """Σ w Cov(x | s, y), (D, D)."""
        return np.asarray(sum(w * self.at(value).cov() for value, w in zip(values, weights, strict=True)))

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        """The same for the entries first[i] and second[i]."""
        terms = (w * self.at(value).pair_cov(first, second) for value, w in zip(values, weights, strict=True))
        return np.asarray(sum(terms))

    def whiten(self, values: Array, flat: Array, out: Array) -> None:
        """Whitens each row of `flat` given the same row of `values`. Unsolved rows of `out` are left."""
        for rows, given in self.each(values):
            if given.rank == out.shape[1]:
                out[rows] = given.whiten(flat[rows])

    def unwhiten(self, values: Array, white: Array, out: Array) -> None:
        for rows, given in self.each(values):
            if given.rank == white.shape[1]:
                out[rows] = given.unwhiten(white[rows])

    def logpdf(self, values: Array, flat: Array) -> Array:
        logs = np.full(len(values), np.nan)
        for rows, given in self.each(values):
            logs[rows] = given.flat_logpdf(flat[rows])
        return logs

    def marginal(self, names: tuple[str, ...]) -> "ConditionalGaussian":
        """Some of the variables of x."""
        return ConditionalMarginal(self, names)

    def each(self, values: Array) -> Iterator[tuple[Indices, Posterior]]:
        """Solves once for each distinct value, since a Markov chain repeats them."""
        distinct, owner = distinct_rows(values)
        groups = np.split(np.argsort(owner), np.bincount(owner).cumsum()[:-1])
        for value, rows in zip(distinct, groups, strict=False):
            given = None
            with suppress(*UNSOLVABLE), np.errstate(all="ignore"):
                given = self.at(value)
            if given is not None:
                yield rows, given


class ConditionalMarginal(ConditionalGaussian):
    """The variables `names` of another conditional."""

    def __init__(self, whole: ConditionalGaussian, names: tuple[str, ...]) -> None:
        super().__init__(self._solve)
        self.whole, self.names, self.mode = whole, names, whole.mode
        self.indices = whole.at_mode.layout.select(names)[1]

    def log_integrals(self, values: Array) -> Array:
        return self.whole.log_integrals(values)

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        logs, means, sds = self.whole.moments(values)
        return logs, means[:, self.indices], sds[:, self.indices]

    def means(self, values: Array) -> Array:
        return self.whole.means(values)[:, self.indices]

    def mean_cov(self, values: Array, weights: Array) -> Array:
        blocks = (w * self.whole.at(v).cov_block(self.indices) for v, w in zip(values, weights, strict=True))
        return np.asarray(sum(blocks))

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        return self.whole.mean_pair_cov(values, weights, self.indices[first], self.indices[second])

    def marginal(self, names: tuple[str, ...]) -> ConditionalGaussian:
        return self.whole.marginal(names)

    def _solve(self, value: Array) -> Posterior:
        return self.whole.at(value).marginal(self.names)


@dataclass(frozen=True, eq=False)
class MarginalDensity:
    """The unnormalised log p(u | y), with NaN where it cannot be computed.

    `log_prior` maps values to (K,), on the hyperparameters' own scale.
    """

    variables: HyperVariables
    log_prior: Callable[[Array], Array]
    conditional: ConditionalGaussian

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.variables.hyperparameters

    @property
    def names(self) -> str:
        *others, last = self.variables.names
        return f"{', '.join(others)} and {last}" if others else last

    @property
    def typical(self) -> Array:
        """The point at which a search starts."""
        return self.unconstrain(np.array([h.typical for h in self.hyperparameters]))

    def unconstrain(self, values: Array) -> Array:
        return np.stack([h.unconstrain(values[..., i]) for i, h in enumerate(self.hyperparameters)], axis=-1)

    @np.errstate(over="ignore")
    def constrain(self, points: Array) -> Array:
        return np.stack([h.constrain(points[..., i]) for i, h in enumerate(self.hyperparameters)], axis=-1)

    @np.errstate(all="ignore")
    def __call__(self, points: Array) -> Array:
        values = self.constrain(points)
        return self._with_prior(points, values, self.conditional.log_integrals(values))

    @np.errstate(all="ignore")
    def prior(self, points: Array) -> Array:
        """log p(u)"""
        return self._with_prior(points, self.constrain(points), np.zeros(len(points)))

    @np.errstate(all="ignore")
    def with_moments(self, points: Array) -> tuple[Array, Array, Array]:
        """Also the means and sds given each point, (K, size + D): the entries of s, and then x."""
        values = self.constrain(points)
        logs, means, sds = self.conditional.moments(values)
        entries = self.variables.entries(values)
        means, sds = np.hstack([entries, means]), np.hstack([np.zeros_like(entries), sds])
        logs = np.where(np.isfinite(means**2 + sds**2).all(1), logs, np.nan)
        return self._with_prior(points, values, logs), means, sds

    def _with_prior(self, points: Array, values: Array, logs: Array) -> Array:
        logs = logs + self.log_prior(values)
        for h, u, value in zip(self.hyperparameters, points.T, values.T, strict=True):
            logs = np.where((h.lower < value) & (value < h.upper), logs + h.log_jacobian(u), np.nan)
        return np.where(np.isfinite(logs), logs, np.nan)


def distinct_rows(rows: Any) -> tuple[Any, Indices]:
    """The distinct rows in order, and the place of each row among them. np.unique(axis=0) is far slower."""
    order = np.lexsort(rows.T[::-1])
    ordered, is_new = rows[order], np.ones(len(rows), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(1)
    owner = np.empty(len(rows), np.intp)
    owner[order] = is_new.cumsum() - 1
    return ordered[is_new], owner
