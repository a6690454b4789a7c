"""The posterior of a model that is Gaussian given its hyperparameters, and that posterior's marginals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from truepost.errors import NotExactError
from truepost.exact.hyperparameters import transport, trapezoid
from truepost.exact.hyperparameters.cdf import RosenblattTransform
from truepost.exact.hyperparameters.density import MarginalDensity, batches, distinct_rows
from truepost.exact.hyperparameters.entrywise import EntryScores
from truepost.exact.hyperparameters.quadrature import Quadrature
from truepost.exact.hyperparameters.quantiles import MixedQuantiles
from truepost.exact.hyperparameters.transport import TrainScores, TransportRule
from truepost.exact.hyperparameters.trapezoid import TrapezoidRule
from truepost.layout import Array, Indices, Layout, Seed
from truepost.models.hyperparameter import CovarianceVariable
from truepost.posterior.base import Posterior

# Up to this many entries, the whole covariance costs little more than a few pairs, and is kept.
DENSE_SIZE = 100


class Mixture(Posterior):
    """p(s, x | y) = p(s | y) N(x; m(s), P(s)), with the hyperparameters s integrated by quadrature.

    `error` estimates the largest error of any mean or sd, in posterior sds, of the log evidence, and of the
    whitened coordinates. `whiten` gives the normal scores of s, in the order of `hyperparameters`, and then
    x whitened given s.
    """

    def __init__(
        self, layout: Layout, density: MarginalDensity, quadrature: Quadrature, *, proper: bool
    ) -> None:
        self._layout, self.density, self.quadrature, self._proper = layout, density, quadrature, proper
        names = [h.name for h in density.hyperparameters]
        order = quadrature.scores.frame.order if isinstance(quadrature, TransportRule) else range(len(names))
        self.hyperparameters, self._order = tuple(names[axis] for axis in order), list(order)
        self.error = quadrature.error
        self.s_indices, self.x_indices = _split(layout, density)
        density.conditional.mode = self.mode
        # Each flat entry's place in the quadrature's order, which has s first.
        self._place = np.argsort(np.r_[self.s_indices, self.x_indices])

    @classmethod
    def of(cls, layout: Layout, density: MarginalDensity, *, proper: bool) -> Self:
        """Integrates, or raises `NotExactError`.

        `layout` holds s and x in any order. `proper` is false if a flat prior leaves no evidence.
        """
        order = np.concatenate(_split(layout, density))
        integrate = trapezoid.integrate if len(density.hyperparameters) <= 2 else transport.integrate
        return cls(layout, density, integrate(density, lambda i: layout.label(order[i])), proper=proper)

    @property
    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def flat_mean(self) -> Array:
        return self.quadrature.mean[self._place]

    @cached_property
    def flat_sd(self) -> Array:
        return self.quadrature.sd[self._place]

    @cached_property
    def rank(self) -> int:
        return len(self.hyperparameters) + (
            self.density.conditional.at_mode.rank if len(self.x_indices) else 0
        )

    @property
    def log_evidence(self) -> float | None:
        return self.quadrature.log_norm if self._proper else None

    @cached_property
    def node_values(self) -> Array:
        """s at the quadrature's nodes, (K, k)."""
        return self.density.constrain(self.quadrature.points)

    @property
    def mode(self) -> Array:
        """s at the highest node."""
        return self.node_values[self.quadrature.highest]

    @cached_property
    def scores(self) -> RosenblattTransform | TrainScores:
        if isinstance(self.quadrature, TransportRule):
            return self.quadrature.scores
        assert isinstance(self.quadrature, TrapezoidRule)
        return RosenblattTransform(self.density, self.quadrature)

    def whiten(self, flat: Array) -> Array:
        rows, k = flat.reshape(-1, self.layout.size), len(self.hyperparameters)
        values = self.density.variables.values(rows[:, self.s_indices])
        points = self.density.unconstrain(values)
        finite, white = np.isfinite(points), np.zeros((len(rows), self.rank))
        scores = self.scores.whiten(np.where(finite, points, self.density.unconstrain(self.mode)))
        white[:, :k] = np.where(finite[:, self._order], scores, points[:, self._order])
        if self.rank > k:
            values = np.where(finite.all(1)[:, None], values, self.mode)
            # An s too extreme to solve at has a score that says so, and leaves zeros for x.
            with np.errstate(all="ignore"):
                self.density.conditional.whiten(values, rows[:, self.x_indices], white[:, k:])
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        rows, k = white.reshape(-1, self.rank), len(self.hyperparameters)
        flat = np.full((len(rows), self.layout.size), np.nan)
        values, size = self._values_of_white(rows[:, :k]), len(self.s_indices)
        flat[:, :size] = self.density.variables.entries(values)
        if len(self.x_indices):
            self.density.conditional.unwhiten(values, rows[:, k:], flat[:, size:])
        return flat.take(self._place, axis=1).reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        rows, conditional = flat.reshape(-1, self.layout.size), self.density.conditional
        values = self.density.variables.values(rows[:, self.s_indices])
        inside = np.isfinite(self.density.unconstrain(values)).all(1)
        logs = np.where(np.isnan(rows).any(1), np.nan, -np.inf)
        if inside.any():
            values = values[inside]
            distinct, owner = distinct_rows(values)
            logs[inside] = (self.density.log_prior(distinct) + conditional.log_integrals(distinct))[owner]
            logs[inside] -= self.density.variables.log_jacobian(values)
            if len(self.x_indices):
                logs[inside] += conditional.logpdf(values, rows[inside][:, self.x_indices])
        return logs.reshape(flat.shape[:-1]) - self.quadrature.log_norm

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        """By the law of total covariance: Cov(m(s)) + E P(s)."""
        first, second = np.broadcast_arrays(self._place[first], self._place[second])
        if self.layout.size <= DENSE_SIZE or first.size > self.layout.size**2 / 8:
            return self._whole_cov[first, second]
        cov, k = np.zeros(first.shape), len(self.s_indices)
        for shifts in self._weighted_shifts(first.size):
            cov += np.einsum("k...,k...->...", shifts[:, first], shifts[:, second])
        if (in_x := (first >= k) & (second >= k)).any():
            nodes = self.node_values, self.quadrature.weights
            cov[in_x] += self.density.conditional.mean_pair_cov(*nodes, first[in_x] - k, second[in_x] - k)
        return cov

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        found, is_left = np.tile(self.flat_mean[entries], (len(levels), 1)), self.flat_sd[entries] > 0
        if np.isin(entries, self.s_indices).any():
            for axis, index in self.marginal_axes.items():
                u = self.scores.unwhiten_one(axis, ndtri(levels))
                found[:, entries == index] = self.density.hyperparameters[axis].constrain(u)[:, None]
                is_left &= entries != index
        quantiles = MixedQuantiles(
            self.quadrature, self.node_values, self._values_of_white, self._given, self.layout.label
        )
        found[:, is_left] = quantiles(levels, entries[is_left])
        return found

    def _values_of_white(self, white: Array) -> Array:
        return self.density.constrain(self.scores.unwhiten(white))

    def _given(self, values: Array, entries: Indices) -> tuple[Array, Array]:
        """Some flat entries' means and sds at each value of s."""
        places, size = self._place[entries], len(self.s_indices)
        (means, sds), in_x = np.zeros((2, len(values), len(entries))), places >= size
        means[:, ~in_x] = self.density.variables.entries(values)[:, places[~in_x]]
        if in_x.any():
            means[:, in_x], sds[:, in_x] = self.density.conditional.entry_moments(values, places[in_x] - size)
        return means, sds

    @cached_property
    def marginal_axes(self) -> dict[int, int]:
        """The axis and flat index of each hyperparameter that is an entry, and has a CDF of its own."""
        hyperparameters, scores = self.density.hyperparameters, self.scores
        return {
            axis: self.layout.slices[variable.name].start + entry
            for variable in self.density.variables.variables
            for entry, axis in enumerate(map(hyperparameters.index, variable.hyperparameters))
            if not isinstance(variable, CovarianceVariable)
            and (isinstance(scores, RosenblattTransform) or scores.has_marginal(axis))
        }

    @cached_property
    def entry_scores(self) -> EntryScores:
        """Of the entries of x that vary, standardised."""
        _, means, sds = self.density.conditional.moments(self.node_values)
        mean, sd = self.flat_mean[self.x_indices], self.flat_sd[self.x_indices]
        means, sds = (means - mean)[:, sd > 0] / sd[sd > 0], sds[:, sd > 0] / sd[sd > 0]
        return EntryScores(means, sds, self.quadrature.weights, self.quadrature.coarse_weights)

    def marginal(self, names: Iterable[str]) -> Posterior:
        names = self.layout.select(names)[0].names
        joint = self._with_hyperparameters(names)
        return joint if set(self.density.variables.names) <= set(names) else EntrywiseMarginal(joint, names)

    def distance(self, value: Array, reference: Posterior) -> float:
        """How far the means and sds of x given s = `value` lie from another solver's, in posterior sds."""
        _, (mean,), (sd,) = self.density.conditional.moments(value[None])
        rounding, scale = 16 * np.spacing(np.abs(mean)), self.flat_sd[self.x_indices]
        miss = np.maximum(np.abs(mean - reference.flat_mean) - rounding, np.abs(sd - reference.flat_sd))
        varies = (scale > 0) | (reference.flat_sd > 0)
        with np.errstate(divide="ignore"):
            return float((miss[varies] / scale[varies]).max(initial=0))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.layout.names)}; error about {self.error:.0e} sd)"

    def _dense_cov(self) -> Array:
        return self._whole_cov[np.ix_(self._place, self._place)]

    @cached_property
    def _whole_cov(self) -> Array:
        cov, k = np.zeros((self.layout.size,) * 2), len(self.s_indices)
        if len(self.x_indices):
            cov[k:, k:] = self.density.conditional.mean_cov(self.node_values, self.quadrature.weights)
        for shifts in self._weighted_shifts(0):
            cov += shifts.T @ shifts
        return cov

    def _weighted_shifts(self, pairs: int) -> Iterator[Array]:
        """√w (E[s, x | s] - E[s, x]), for a batch of nodes at a time."""
        quadrature = self.quadrature
        for part in batches(len(quadrature.weights), self.layout.size + pairs):
            means = self.density.variables.entries(self.node_values[part])
            if len(self.x_indices):
                means = np.hstack([means, self.density.conditional.means(self.node_values[part])])
            yield np.where(quadrature.sd > 0, means - quadrature.mean, 0) * np.sqrt(
                quadrature.weights[part, None]
            )

    def _with_hyperparameters(self, names: tuple[str, ...]) -> "Mixture":
        layout, indices = self.layout.select(names + self.density.variables.names)
        if layout.size == self.layout.size:
            return self
        places, density = np.sort(self._place[indices]), self.density
        quadrature = replace(
            self.quadrature, mean=self.quadrature.mean[places], sd=self.quadrature.sd[places]
        )
        if others := tuple(name for name in layout.names if name not in density.variables.names):
            density = replace(density, conditional=density.conditional.marginal(others))
        smaller = Mixture(layout, density, quadrature, proper=self._proper)
        smaller.scores, smaller.error = self.scores, self.error
        return smaller


class EntrywiseMarginal(Posterior):
    """The variables `names` of `joint`, which holds just those and the hyperparameters that they leave out.

    `whiten` maps each entry through its own CDF. Right draws become standard normals that are not
    independent: the kept hyperparameters' first, then those of the other entries that vary, in order.
    """

    jointly_white = False

    def __init__(self, joint: Mixture, names: tuple[str, ...]) -> None:
        self._joint, (self._layout, self._indices) = joint, joint.layout.select(names)
        kept = [variable for variable in joint.density.variables.variables if variable.name in names]
        self.hyperparameters = tuple(h.name for variable in kept for h in variable.hyperparameters)
        places = {int(index): place for place, index in enumerate(self._indices)}
        # Each kept hyperparameter's axis in the quadrature, and its flat index.
        self._kept = [(axis, places[index]) for axis, index in joint.marginal_axes.items() if index in places]
        self._varying = np.flatnonzero((self.flat_sd > 0) & np.isin(self._indices, joint.x_indices))
        self._mean, self._sd = self.flat_mean[self._varying], self.flat_sd[self._varying]

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def error(self) -> float:  # type: ignore[override]
        """Scattered nodes were tested on the moments, and may do worse on an entry's CDF."""
        is_scattered = isinstance(self._joint.quadrature, TransportRule) and len(self._varying)
        return self._joint.error + (self._joint.entry_scores.error if is_scattered else 0.0)

    @property
    def flat_mean(self) -> Array:
        return self._joint.flat_mean[self._indices]

    @property
    def flat_sd(self) -> Array:
        return self._joint.flat_sd[self._indices]

    @property
    def rank(self) -> int:
        return len(self.hyperparameters) + len(self._varying)

    @property
    def log_evidence(self) -> float | None:
        return self._joint.log_evidence

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        return self._joint.flat_quantiles(levels, self._indices[entries])

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._joint.pair_cov(self._indices[first], self._indices[second])

    def sample(self, draws: int | tuple[int, ...], seed: Seed = None) -> dict[str, Array]:
        joint = self._joint.sample(draws, seed)
        return {name: joint[name] for name in self.layout.names}

    def marginal(self, names: Iterable[str]) -> Posterior:
        return self._joint.marginal(self.layout.select(names)[0].names)

    def whiten(self, flat: Array) -> Array:
        self._require_scores()
        rows = flat.reshape(-1, self.layout.size)
        white = np.empty((len(rows), self.rank))
        for column, (axis, index) in enumerate(self._kept):
            white[:, column] = u = self._joint.density.hyperparameters[axis].unconstrain(rows[:, index])
            white[np.isfinite(u), column] = self._joint.scores.whiten_one(axis, u[np.isfinite(u)])
        if len(self._varying):
            white[:, len(self._kept) :] = self._joint.entry_scores.whiten(
                (rows[:, self._varying] - self._mean) / self._sd
            )
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        self._require_scores()
        rows = white.reshape(-1, self.rank)
        flat = np.tile(self.flat_mean, (len(rows), 1))
        for column, (axis, index) in enumerate(self._kept):
            u = self._joint.scores.unwhiten_one(axis, rows[:, column])
            flat[:, index] = self._joint.density.hyperparameters[axis].constrain(u)
        if len(self._varying):
            flat[:, self._varying] = self._mean + self._sd * self._joint.entry_scores.unwhiten(
                rows[:, len(self._kept) :]
            )
        return flat.reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        """The joint density, integrated on the quadrature's nodes over the hyperparameters left out."""
        joint, rule = self._joint, self._joint.quadrature
        if not isinstance(rule, TrapezoidRule) or len(joint.s_indices) > len(joint.hyperparameters):
            raise NotExactError(
                f"the log density of {list(self.layout.names)} needs {joint.density.names} too"
            )
        hidden = [axis for axis, name in enumerate(joint.hyperparameters) if name not in self.hyperparameters]
        _, first = np.unique(rule.nodes[:, hidden], axis=0, return_index=True)
        points = rule.points[first]
        log_volumes = np.log(rule.lattice.spacings(points)[:, hidden]).sum(1)
        log_volumes += sum(joint.density.hyperparameters[i].log_jacobian(points[:, i]) for i in hidden)
        full, total = np.empty((*flat.shape[:-1], joint.layout.size)), np.full(flat.shape[:-1], -np.inf)
        full[..., self._indices] = flat
        for value, log_volume in zip(joint.node_values[first][:, hidden], log_volumes, strict=True):
            full[..., joint.s_indices[hidden]] = value
            # A node that cannot be solved lies past the edge of the mass.
            logs = np.nan_to_num(joint.flat_logpdf(full), nan=-np.inf, neginf=-np.inf)
            total = np.logaddexp(total, logs + log_volume)
        return np.where(np.isnan(flat).any(-1), np.nan, total)

    def _dense_cov(self) -> Array:
        return self._joint.cov()[np.ix_(self._indices, self._indices)]

    def _require_scores(self) -> None:
        own = [self._joint.density.hyperparameters[axis].name for axis, _ in self._kept]
        tied = [name for name in self.hyperparameters if name not in own]
        if not tied and len(self._varying):
            tied = [self.layout.label(index) for index in self._varying[self._joint.entry_scores.is_stepped]]
        if tied:
            raise NotExactError(
                f"{tied[0]} is too closely tied to {self._joint.density.names} to be judged alone: "
                "include those with the draws"
            )


def _split(layout: Layout, density: MarginalDensity) -> tuple[Indices, Indices]:
    """The flat indices of s, and of x."""
    indices = np.r_[tuple(layout.slices[name] for name in density.variables.names)]
    return indices, np.delete(np.arange(layout.size), indices)
