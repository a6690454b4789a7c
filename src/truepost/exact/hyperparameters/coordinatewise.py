"""A mixture's marginal that leaves a scalar out, so that it can be judged only entry by entry."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.interpolation import lagrange_weights
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.layout import Array, Indices, Layout, Seed
from truepost.posterior.base import Posterior

# Normal scores are tabulated at these values of asinh((x - mean) / sd), and used where good to TOLERANCE.
GRID = np.linspace(-3, 3, 97)
TOLERANCE = 1e-5
BATCH_ENTRIES = 2_000_000


class Coordinatewise(Posterior):
    """The variables `names` of `joint`, which holds just those and the scalars.

    `whiten` maps each entry through its own CDF. Right draws become standard normals that are not
    independent: a kept scalar's first, then those of the other entries that vary, in order.
    """

    is_gaussian = False
    jointly_white = False

    def __init__(self, joint: Mixture, names: tuple[str, ...]) -> None:
        self._joint, self.error = joint, joint.error
        self._layout, self._indices = joint.layout.select(names)
        self.scalars = tuple(name for name in joint.scalars if name in names)
        self._scalar_indices = [self._layout.slices[name].start for name in self.scalars]
        self._varying = np.setdiff1d(np.flatnonzero(self.flat_sd), self._scalar_indices)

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
        return len(self.scalars) + len(self._varying)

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
        for name, index in zip(self.scalars, self._scalar_indices, strict=True):
            axis = self._joint.scalars.index(name)
            white[:, 0] = u = self._joint.density.supports[axis].to_real(rows[:, index])
            white[np.isfinite(u), 0] = self._joint.scores.marginal_score(axis, u[np.isfinite(u)])
        if len(self._varying):
            white[:, len(self.scalars) :] = self._scores((rows[:, self._varying] - self._mean) / self._sd)
        return white.reshape(*flat.shape[:-1], self.rank)

    def unwhiten(self, white: Array) -> Array:
        from scipy.optimize.elementwise import bracket_root, find_root

        rows = white.reshape(-1, self.rank)
        flat = np.tile(self.flat_mean, (len(rows), 1))
        for name, index in zip(self.scalars, self._scalar_indices, strict=True):
            axis = self._joint.scalars.index(name)
            u = self._joint.scores.marginal_quantile(axis, rows[:, 0])
            flat[:, index] = self._joint.density.supports[axis].from_real(u)

        def miss(x: Array, entry: Array, score: Array) -> Array:
            return self._scores(x, entry.astype(np.intp)) - score

        if len(self._varying):
            scores = rows[:, len(self.scalars) :]
            args = (np.arange(len(self._varying)), scores)
            bracket = bracket_root(miss, scores - 0.5, scores + 0.5, args=args).bracket
            roots = find_root(miss, bracket, args=args, tolerances={"xatol": 1e-12}).x
            flat[:, self._varying] = self._mean + self._sd * roots
        return flat.reshape(*white.shape[:-1], self.layout.size)

    def flat_logpdf(self, flat: Array) -> Array:
        """The joint density, integrated over the scalars that are left out on the quadrature's nodes."""
        joint, rule = self._joint, self._joint.rule
        hidden = [axis for axis, name in enumerate(joint.scalars) if name not in self.scalars]
        points, first = np.unique(rule.points[:, hidden], axis=0, return_index=True)
        reach, offsets = rule.reach[hidden], points - rule.centre[hidden]
        log_volumes = np.log(rule.step[hidden] * np.hypot(reach, offsets)).sum(1)
        for axis, u in zip(hidden, points.T, strict=True):
            log_volumes += joint.density.supports[axis].log_slope(u)
        full, total = np.empty((*flat.shape[:-1], joint.layout.size)), np.full(flat.shape[:-1], -np.inf)
        full[..., self._indices] = flat
        for value, log_volume in zip(joint.node_values[first][:, hidden], log_volumes, strict=True):
            full[..., joint.scalar_indices[hidden]] = value
            # A node that cannot be solved lies past the edge of the mass.
            logs = np.nan_to_num(joint.flat_logpdf(full), nan=-np.inf, neginf=-np.inf)
            total = np.logaddexp(total, logs + log_volume)
        return np.where(np.isnan(flat).any(-1), np.nan, total)

    def _dense_cov(self) -> Array:
        return self._joint.cov()[np.ix_(self._indices, self._indices)]

    @property
    def _mean(self) -> Array:
        return self.flat_mean[self._varying]

    @property
    def _sd(self) -> Array:
        return self.flat_sd[self._varying]

    @cached_property
    def _components(self) -> tuple[Array, Array]:
        """Each varying entry's standardised mean and sd at each node, (entries, K)."""
        _, means, sds = self._joint.density.family.moments(self._joint.node_values)
        columns = np.searchsorted(self._joint.gaussian_indices, self._indices[self._varying])
        means, sds = (means[:, columns] - self._mean) / self._sd, sds[:, columns] / self._sd
        return means.T.copy(), sds.T.clip(1e-100).copy()

    @cached_property
    def _table(self) -> tuple[Array, NDArray[np.bool]]:
        """The scores on GRID, (entries, G), and whether each run of four can be interpolated."""
        entries, x = np.broadcast_arrays(np.arange(len(self._varying))[:, None], np.sinh(GRID))
        weights = np.stack([self._joint.rule.weights, self._joint.rule.coarse_weights], axis=1)
        scores, coarse = self._summed(x.ravel(), entries.ravel(), weights).T.reshape(2, *x.shape)
        # An entry that the scalars all but fix has a CDF of steps, one a node, where the truth is smooth.
        stepped = np.abs(ndtr(scores) - ndtr(coarse)).max(1) > 5e-3
        if stepped.any():
            raise NotExactError(
                f"{self.layout.label(self._varying[stepped.argmax()])} is too closely tied to "
                f"{' and '.join(self._joint.scalars)} to be judged alone: include those with the draws"
            )
        # 3/128 of a fourth difference is the error of a cubic at the middle of a gap.
        rough = np.pad(np.abs(np.diff(scores, 4)), ((0, 0), (1, 1)), "edge")
        return scores, 3 / 128 * np.maximum(rough[:, 1:], rough[:, :-1]) < TOLERANCE

    def _scores(self, x: Array, entries: Indices | None = None) -> Array:
        """Normal scores of standardised values; by default the last axis runs over the entries."""
        entries = np.broadcast_to(np.arange(x.shape[-1]) if entries is None else entries, x.shape)
        table, smooth = self._table
        place = np.nan_to_num((np.arcsinh(x) - GRID[0]) / (GRID[1] - GRID[0]), posinf=0, neginf=0)
        start = (place - 1).clip(0, len(GRID) - 4).astype(np.intp)
        weights = lagrange_weights(np.arange(4.0), place - start)
        scores = np.sum([weights[..., i] * table[entries, start + i] for i in range(4)], axis=0)
        direct = ~(smooth[entries, start] & (np.abs(x) <= np.sinh(GRID[-1])))
        scores[direct] = self._summed(x[direct], entries[direct], self._joint.rule.weights[:, None])[:, 0]
        return scores

    def _summed(self, x: Array, entries: Indices, weights: Array) -> Array:
        """Scores from the nearer tail's mass over every node, for each column of weights."""
        means, sds = self._components
        side, scores = np.where(x > 0, -1, 1)[:, None], np.empty((len(x), weights.shape[1]))
        size = BATCH_ENTRIES // len(weights) + 1
        for batch in (slice(start, start + size) for start in range(0, len(x), size)):
            z = side[batch] * (x[batch, None] - means[entries[batch]]) / sds[entries[batch]]
            tail = (ndtr(z) @ weights).clip(max=1 - 1e-16)
            part, far = ndtri(tail), tail.min(1) < 1e-290
            if far.any():
                part[far] = ndtri_exp(logsumexp(log_ndtr(z[far])[:, :, None], b=weights, axis=1))
            scores[batch] = side[batch] * part
        return scores
