"""The posterior of a model that is Gaussian given its hyperparameters, and that posterior's marginals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.cdf import RosenblattTransform
from truepost.exact.hyperparameters.density import MarginalDensity, batches, distinct_rows
from truepost.exact.hyperparameters.entrywise import EntryScores
from truepost.exact.hyperparameters.quadrature import Quadrature, integrate
from truepost.layout import Array, Indices, Layout, Seed
from truepost.posterior.base import Posterior

# Up to this many entries, the whole covariance costs little more than a few pairs, and is kept.
DENSE_SIZE = 300


class Mixture(Posterior):
    """p(s, x | y) = p(s | y) N(x; m(s), P(s)), with the hyperparameters s integrated by quadrature.

    `error` estimates the largest error of any mean or sd, in posterior sds, and of the log evidence.
    `whiten` gives the normal scores of s, in the order of `hyperparameters`, and then x whitened given s.
    """

    def __init__(
        self, layout: Layout, density: MarginalDensity, quadrature: Quadrature, *, proper: bool
    ) -> None:
        self._layout, self.density, self.quadrature, self._proper = layout, density, quadrature, proper
        self.hyperparameters = tuple(h.name for h in density.hyperparameters)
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
        return self.density.constrain(self.quadrature.lattice.points(self.quadrature.nodes))

    @property
    def mode(self) -> Array:
        """s at the heaviest node."""
        return self.node_values[self.quadrature.weights.argmax()]

    @cached_property
    def scores(self) -> RosenblattTransform:
        return RosenblattTransform(self.density, self.quadrature)

    def whiten(self, flat: Array) -> Array:
        rows, k = flat.reshape(-1, self.layout.size), len(self.hyperparameters)
        values = rows[:, self.s_indices]
        points = self.density.unconstrain(values)
        finite, white = np.isfinite(points), np.zeros((len(rows), self.rank))
        scores = self.scores.whiten(np.where(finite, points, self.quadrature.lattice.centre))
        white[:, :k] = np.where(finite, scores, points)
        if self.rank > k:
            values = np.where(finite.all(1)[:, None], values, self.mode)
            # An s too extreme to solve at has a score that says so, and leaves zeros for x.
            with np.errstate(all="ignore"):
                self.density.conditional.whiten(values, rows[:, self.x_indices], white[:, k:])
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        rows, k = white.reshape(-1, self.rank), len(self.hyperparameters)
        flat = np.full((len(rows), self.layout.size), np.nan)
        flat[:, :k] = values = self.density.constrain(self.scores.unwhiten(rows[:, :k]))
        if len(self.x_indices):
            self.density.conditional.unwhiten(values, rows[:, k:], flat[:, k:])
        return flat.take(self._place, axis=1).reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        rows, conditional = flat.reshape(-1, self.layout.size), self.density.conditional
        inside = np.isfinite(self.density.unconstrain(rows[:, self.s_indices])).all(1)
        logs = np.where(np.isnan(rows).any(1), np.nan, -np.inf)
        if inside.any():
            values = rows[inside][:, self.s_indices]
            distinct, owner = distinct_rows(values)
            logs[inside] = (self.density.log_prior(distinct) + conditional.log_integrals(distinct))[owner]
            if len(self.x_indices):
                logs[inside] += conditional.logpdf(values, rows[inside][:, self.x_indices])
        return logs.reshape(flat.shape[:-1]) - self.quadrature.log_norm

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        """By the law of total covariance: Cov(m(s)) + E P(s)."""
        first, second = np.broadcast_arrays(self._place[first], self._place[second])
        if self.layout.size <= DENSE_SIZE or first.size > self.layout.size**2 / 8:
            return self._whole_cov[first, second]
        cov, k = np.zeros(first.shape), len(self.hyperparameters)
        for shifts in self._weighted_shifts(first.size):
            cov += np.einsum("k...,k...->...", shifts[:, first], shifts[:, second])
        if (in_x := (first >= k) & (second >= k)).any():
            nodes = self.node_values, self.quadrature.weights
            cov[in_x] += self.density.conditional.mean_pair_cov(*nodes, first[in_x] - k, second[in_x] - k)
        return cov

    def marginal(self, names: Iterable[str]) -> Posterior:
        names = self.layout.select(names)[0].names
        joint = self._with_hyperparameters(names)
        return joint if set(self.hyperparameters) <= set(names) else EntrywiseMarginal(joint, names)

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
        cov, k = np.zeros((self.layout.size,) * 2), len(self.hyperparameters)
        if len(self.x_indices):
            cov[k:, k:] = self.density.conditional.mean_cov(self.node_values, self.quadrature.weights)
        for shifts in self._weighted_shifts(0):
            cov += shifts.T @ shifts
        return cov

    def _weighted_shifts(self, pairs: int) -> Iterator[Array]:
        """√w (E[s, x | s] - E[s, x]), for a batch of nodes at a time."""
        quadrature = self.quadrature
        for part in batches(len(quadrature.weights), self.layout.size + pairs):
            means = self.node_values[part]
            if len(self.x_indices):
                means = np.hstack([means, self.density.conditional.moments(means)[1]])
            yield np.where(quadrature.sd > 0, means - quadrature.mean, 0) * np.sqrt(
                quadrature.weights[part, None]
            )

    def _with_hyperparameters(self, names: tuple[str, ...]) -> "Mixture":
        layout, indices = self.layout.select(names + self.hyperparameters)
        if layout.size == self.layout.size:
            return self
        places, density = np.sort(self._place[indices]), self.density
        quadrature = replace(
            self.quadrature, mean=self.quadrature.mean[places], sd=self.quadrature.sd[places]
        )
        if others := tuple(name for name in layout.names if name not in self.hyperparameters):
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
        self._joint, self.error = joint, joint.error
        self._layout, self._indices = joint.layout.select(names)
        self.hyperparameters = tuple(name for name in joint.hyperparameters if name in names)
        # Each kept hyperparameter's axis in the quadrature, and its flat index.
        self._kept = [
            (joint.hyperparameters.index(name), self._layout.slices[name].start)
            for name in self.hyperparameters
        ]
        self._varying = np.setdiff1d(np.flatnonzero(self.flat_sd), [index for _, index in self._kept])
        self._mean, self._sd = self.flat_mean[self._varying], self.flat_sd[self._varying]

    @property
    def layout(self) -> Layout:
        return self._layout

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

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._joint.pair_cov(self._indices[first], self._indices[second])

    def sample(self, draws: int | tuple[int, ...], seed: Seed = None) -> dict[str, Array]:
        joint = self._joint.sample(draws, seed)
        return {name: joint[name] for name in self.layout.names}

    def marginal(self, names: Iterable[str]) -> Posterior:
        return self._joint.marginal(self.layout.select(names)[0].names)

    def whiten(self, flat: Array) -> Array:
        rows = flat.reshape(-1, self.layout.size)
        white = np.empty((len(rows), self.rank))
        for column, (axis, index) in enumerate(self._kept):
            white[:, column] = u = self._joint.density.hyperparameters[axis].unconstrain(rows[:, index])
            white[np.isfinite(u), column] = self._joint.scores.whiten_one(axis, u[np.isfinite(u)])
        if len(self._varying):
            white[:, len(self._kept) :] = self._scores.whiten(
                (rows[:, self._varying] - self._mean) / self._sd
            )
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        rows = white.reshape(-1, self.rank)
        flat = np.tile(self.flat_mean, (len(rows), 1))
        for column, (axis, index) in enumerate(self._kept):
            u = self._joint.scores.unwhiten_one(axis, rows[:, column])
            flat[:, index] = self._joint.density.hyperparameters[axis].constrain(u)
        if len(self._varying):
            flat[:, self._varying] = self._mean + self._sd * self._scores.unwhiten(rows[:, len(self._kept) :])
        return flat.reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        """The joint density, integrated on the quadrature's nodes over the hyperparameters left out."""
        joint, lattice = self._joint, self._joint.quadrature.lattice
        hidden = [axis for axis, name in enumerate(joint.hyperparameters) if name not in self.hyperparameters]
        _, first = np.unique(joint.quadrature.nodes[:, hidden], axis=0, return_index=True)
        points = lattice.points(joint.quadrature.nodes[first])
        log_volumes = np.log(lattice.spacings(points)[:, hidden]).sum(1)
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

    @cached_property
    def _scores(self) -> EntryScores:
        joint = self._joint
        _, means, sds = joint.density.conditional.moments(joint.node_values)
        columns = np.searchsorted(joint.x_indices, self._indices[self._varying])
        means, sds = (means[:, columns] - self._mean) / self._sd, sds[:, columns] / self._sd
        scores = EntryScores(means, sds, joint.quadrature.weights, (joint.quadrature.nodes % 2 == 0).all(1))
        if scores.is_stepped.any():
            raise NotExactError(
                f"{self.layout.label(self._varying[scores.is_stepped.argmax()])} is too closely tied to "
                f"{joint.density.names} to be judged alone: include those with the draws"
            )
        return scores


def _split(layout: Layout, density: MarginalDensity) -> tuple[Indices, Indices]:
    """The flat indices of s, and of x."""
    indices = np.array([layout.slices[h.name].start for h in density.hyperparameters])
    return indices, np.delete(np.arange(layout.size), indices)
