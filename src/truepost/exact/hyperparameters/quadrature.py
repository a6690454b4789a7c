"""Adaptive quadrature over one or two scalars.

The rule is the trapezoid rule in t, with u = centre + reach · sinh(t) for each scalar's real coordinate u.
For a smooth density its error falls geometrically with the step, so halving the step about squares it. The
reported error is the distance to the rules on half of the nodes, which is generous, plus the mass left out.
Nodes spread outward from the modes for as long as they add to any second moment, and so follow a ridge
without filling the box around it.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.family import ScalarDensity
from truepost.exact.hyperparameters.modes import Mode
from truepost.exact.hyperparameters.rule import Rule
from truepost.layout import Array, Indices

# By the number of scalars: the largest error that is given out, in sds; the share of a moment below which
# a node's neighbours are left out; and the most nodes that are spent.
ERROR_LIMIT = {1: 1e-5, 2: 1e-4}
NEGLIGIBLE = {1: 1e-11, 2: 1e-8}
MAX_NODES = {1: 8_000, 2: 60_000}
# How many nodes the rule spreads by at a time.
STRIDE = {1: 4, 2: 1}
# The first step and the reach, in sds at the mode, and the longest first step in u.
STEP, REACH, LONGEST_STEP = 0.35, 3.0, 0.2
BATCH_ENTRIES = 1_000_000
EPS = np.finfo(float).eps


def build_rule(density: ScalarDensity, modes: Sequence[Mode]) -> Rule:
    """The rule that meets the error limit, or NotExactError."""
    k = len(density.supports)
    lattice = _Lattice(density, _weighty(density, modes))
    while lattice.spread():
        errors, left_out = lattice.halving_errors(), lattice.left_out()
        error = errors.max() + left_out
        if error <= ERROR_LIMIT[k]:
            return lattice.rule(error)
        if left_out > ERROR_LIMIT[k] / 2 and errors.max() < 10 * left_out < np.inf and lattice.halvings > k:
            break
        rough = errors[:k] > ERROR_LIMIT[k] / 2
        for axis in np.flatnonzero(rough) if rough.any() else [errors[:k].argmax()]:
            lattice.halve(int(axis))
    names = " and ".join(support.name for support in density.supports)
    if lattice.lost_at_walls() > ERROR_LIMIT[k] / 2:
        cause = "part of it lies at values so extreme that the model cannot be solved there"
    elif len(modes) > 1:
        cause = f"its {len(modes)} modes cannot all be resolved"
    else:
        cause = "it is too rough, or too narrow a ridge"
    raise NotExactError(
        f"the posterior of {names} cannot be integrated to within {ERROR_LIMIT[k]:g} sd: {cause}"
    )


def _weighty(density: ScalarDensity, modes: Sequence[Mode]) -> list[Mode]:
    """The modes that could add to a moment. The heaviest comes first."""
    if len(modes) == 1:
        return list(modes)
    masses = np.array([mode.log_density + np.log(mode.sd).sum() for mode in modes])
    best = int(masses.argmax())
    _, means, sds = density.with_moments(np.array([mode.point for mode in modes]))
    _, beside, _ = density.with_moments((modes[best].point + modes[best].width)[None])
    variance = sds[best] ** 2 + (beside[0] - means[best]) ** 2
    shares = np.exp(masses - masses[best]) * _excess((means - means[best]) ** 2 + sds**2, variance)
    return [modes[i] for i in np.argsort(-masses) if not shares[i] < NEGLIGIBLE[1] / 100]


def _excess(squares: Array, variance: Array) -> Array:
    """1, plus the largest second moment of each row in posterior variances."""
    return 1 + (squares[:, variance > 0] / variance[variance > 0]).max(1, initial=0)


class _Lattice:
    """The nodes so far, and their running sums. No node's D moments are kept."""

    def __init__(self, density: ScalarDensity, modes: Sequence[Mode]) -> None:
        self.density, self.k, self.halvings = density, len(density.supports), 0
        self.stride = STRIDE[self.k] * (2 if self.k == 1 and density.family.pays_by_the_batch else 1)
        points = np.array([mode.point for mode in modes])
        self.centre, self.top = points[0], max(mode.log_density for mode in modes)
        self.reach = np.maximum(REACH * modes[0].sd, np.abs(points - self.centre).max(0))
        # The first step resolves every mode, so that none can fall between the nodes.
        spacings = np.minimum(STEP * np.array([mode.width for mode in modes]), LONGEST_STEP)
        self.step = (spacings / np.hypot(self.reach, points - self.centre)).min(0)
        self.origin = density.with_moments(self.centre[None])[1][0]

        self.nodes = np.empty((0, self.k), np.intp)
        self.weights, self.excess = np.empty(0), np.empty(0)
        # Sums of w, w (m - origin), w (m - origin)² and w sd², apart for even and odd nodes on each axis.
        self.sums = np.zeros((2,) * self.k + (4, len(self.origin)))
        nearest = np.rint(np.arcsinh((points - self.centre) / self.reach) / self.step).astype(np.intp)
        self._add(self._unseen(nearest, 4 * self.stride))

    def spread(self) -> bool:
        """Adds the neighbours of every node that matters. False if that takes too many."""
        while len(self._unseen(live := self.nodes[self._shares() > self._negligible], 1)):
            new = self._unseen(live, self.stride)
            if len(self.nodes) + len(new) > MAX_NODES[self.k]:
                return False
            self._add(new)
        return True

    def halve(self, axis: int) -> None:
        self.nodes[:, axis] *= 2
        self.step[axis] /= 2
        self.halvings += 1
        even, odd = np.moveaxis(self.sums, axis, 0)
        even += odd
        odd[...] = 0

    def halving_errors(self) -> Array:
        """How far the answer moves on half of the nodes: by each axis, and then as on a chessboard."""
        s = self.sums
        halves = [s[0]] if self.k == 1 else [s[0].sum(0), s[:, 0].sum(0), s[0, 0] + s[1, 1]]
        mass, shift, sd = self._moments(self._total)
        rounding, varies = 16 * EPS * np.abs(self.origin), sd > 0
        errors = []
        for half in halves:
            half_mass, half_shift, half_sd = self._moments(half)
            moved = np.maximum(np.abs(half_shift - shift), np.abs(half_sd - sd)) - rounding
            errors.append((moved[varies] / sd[varies]).max(initial=abs(2 * half_mass / mass - 1)))
        return np.array(errors) + EPS * abs(self.top)

    def left_out(self) -> float:
        shares = self._shares()
        rim = shares[shares <= self._negligible].sum() * 2**self.halvings
        return rim + 10 * NEGLIGIBLE[self.k] + self.lost_at_walls()

    def lost_at_walls(self) -> float:
        """The tails past the nodes where the solver gave out, continued as geometric series."""
        shares, lost = self._shares(), 0.0
        walls = self.nodes[np.isnan(shares)]
        share_at = dict(zip(map(tuple, self.nodes), shares, strict=True)) if len(walls) else {}
        for wall, inward in product(walls, np.vstack([np.eye(self.k), -np.eye(self.k)]).astype(np.intp)):
            last, before = (share_at.get(tuple(wall + i * inward), np.nan) for i in (1, 2))
            if last > self._negligible:
                ratio = last / before if before > 1.01 * last else 0.99
                lost += 2 * last * ratio / (1 - ratio)
        return lost

    def rule(self, error: float) -> Rule:
        mass, shift, sd = self._moments(self._total)
        kept = self._shares() > self._negligible / 100
        nodes, weights = self.nodes[kept], self.weights[kept] / mass
        coarse = weights * (nodes % 2 == 0).all(1)
        return Rule(
            points=self._place(nodes)[0],
            weights=weights,
            coarse_weights=coarse / coarse.sum(),
            centre=self.centre,
            reach=self.reach,
            step=self.step,
            log_norm=float(self.top + np.log(mass) + np.log(self.step).sum()),
            mean=self.origin + shift,
            sd=sd,
            error=float(error),
        )

    @property
    def _total(self) -> Array:
        return self.sums.sum(tuple(range(self.k)))

    @property
    def _negligible(self) -> float:
        return NEGLIGIBLE[self.k] / 2**self.halvings

    def _shares(self) -> Array:
        """About the largest part that each node takes in any moment; NaN at a wall."""
        return self.weights * self.excess / np.nansum(self.weights)

    def _moments(self, sums: Array) -> tuple[float, Array, Array]:
        _, shift, between, within = sums / sums[0]
        between = (between - shift**2).clip(0)
        # An entry that the model fixes differs between nodes by rounding alone.
        fixed = (within == 0) & (between <= (64 * EPS * np.abs(self.origin).max()) ** 2)
        fixed[: self.k] = False
        return sums[0, 0], np.where(fixed, 0, shift), np.where(fixed, 0, np.sqrt(between + within))

    def _place(self, nodes: Indices) -> tuple[Array, Array]:
        """The nodes' points, and the log of du/dt there."""
        t = nodes * self.step
        return self.centre + self.reach * np.sinh(t), np.log(self.reach * np.cosh(t)).sum(1)

    def _unseen(self, near: Indices, radius: int) -> Indices:
        offsets = np.array(list(product(range(-radius, radius + 1), repeat=self.k)))
        around = (near[:, None] + offsets).reshape(-1, self.k)
        code = np.array([1, 2**32][: self.k])
        keys, first = np.unique(around @ code, return_index=True)
        return around[first[~np.isin(keys, self.nodes @ code, assume_unique=True, kind="sort")]]

    def _add(self, new: Indices) -> None:
        for nodes in np.array_split(new, min(len(new), 1 + len(new) * len(self.origin) // BATCH_ENTRIES)):
            points, log_volumes = self._place(nodes)
            logs, means, sds = self.density.with_moments(points)
            # Too far above every mode to be summed counts as unsolved, and so ends in a refusal.
            solved = logs < self.top + 300
            weights = np.exp(np.where(solved, logs - self.top + log_volumes, np.nan))
            excess = np.full(len(nodes), np.nan)
            if solved.any():
                excess[solved] = self._sum(nodes[solved], weights[solved], means[solved], sds[solved])
            self.nodes = np.vstack([self.nodes, nodes])
            self.weights, self.excess = np.append(self.weights, weights), np.append(self.excess, excess)

    def _sum(self, nodes: Indices, weights: Array, means: Array, sds: Array) -> Array:
        shifts = means - self.origin
        parities = np.array(list(product((0, 1), repeat=self.k)))
        by_parity = weights * (nodes % 2 == parities[:, None]).all(2)
        terms = np.stack([np.ones_like(shifts), shifts, shifts**2, sds**2], axis=1)
        self.sums += (by_parity @ terms.reshape(len(nodes), -1)).reshape(self.sums.shape)
        _, shift, sd = self._moments(self._total)
        return _excess((shifts - shift) ** 2 + sds**2, sd**2)
