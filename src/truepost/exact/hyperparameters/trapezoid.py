"""Adaptive quadrature over one or two hyperparameters.

The rule is the trapezoid rule in t, with u = centre + scale · sinh(t) for each unconstrained coordinate u.
For a smooth density its error falls geometrically with the step, so halving the step about squares it
(Trefethen and Weideman, "The exponentially convergent trapezoidal rule", 2014). Nodes spread outward from the
modes for as long as they add to any second moment, and so follow a ridge without filling the box around it.

The reported error is the sum of three parts: the distance to the rules on half of the nodes, the tails left
out, and whatever the second search found that the nodes miss or are too far apart to resolve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from truepost.accuracy import EPS
from truepost.exact.hyperparameters import modes as search
from truepost.exact.hyperparameters import quadrature
from truepost.exact.hyperparameters.density import MarginalDensity, batches
from truepost.exact.hyperparameters.modes import Mode, Ridges
from truepost.exact.hyperparameters.quadrature import ERROR_LIMITS, Quadrature, leverage, refusal
from truepost.layout import Array, Indices


class Limits(NamedTuple):
    negligible: float  # the share of a moment below which a node's neighbours are left out
    nodes: int  # the most that are spent
    stride: int  # how many nodes the rule spreads by at a time
    cdf_parts: int  # into how many parts the tables of the CDFs divide the rule's step


# By the number of hyperparameters.
LIMITS = {1: Limits(1e-11, 50_000, 6, 3), 2: Limits(1e-8, 150_000, 2, 1)}
# The first step and the scale, in sds at the mode, and the longest first step in u.
STEP, SCALE, LONGEST_STEP = 0.35, 3.0, 0.2
# A mode with less than this share of any moment can do with twice the step.
LIGHT = 1e-3
MAX_ATTEMPTS = 4


@dataclass(frozen=True, eq=False)
class Lattice:
    """The points u = centre + scale · sinh(step · node), for nodes of whole numbers, (K, k)."""

    centre: Array
    scale: Array
    step: Array

    def points(self, nodes: Array | Indices) -> Array:
        return self.centre + self.scale * np.sinh(self.step * nodes)

    def positions(self, points: Array) -> Array:
        """The inverse of `points`."""
        return np.arcsinh((points - self.centre) / self.scale) / self.step

    def spacings(self, points: Array) -> Array:
        """du / d(node)"""
        return self.step * np.hypot(self.scale, points - self.centre)


@dataclass(frozen=True, eq=False)
class TrapezoidRule(Quadrature):
    lattice: Lattice
    nodes: Indices


# The searches go to extremes on purpose. What overflows there is NaN, and never passes a test.
@np.errstate(all="ignore")
def integrate(density: MarginalDensity, label: Callable[[int], str]) -> TrapezoidRule:
    """A rule within the error limit, or `NotExactError`. `label` names an entry of `Quadrature.mean`."""
    modes, axes = search.climb_to_modes(density)
    search.refuse_perfect_fit(density, modes[0])
    search.refuse_heavy_tails(density, modes, label)
    ridges = search.subdivide(density, axes, modes[0])
    peaks = ridges.as_modes(np.flatnonzero(ridges.is_peak.all(1)))
    if (best := max(peaks, key=lambda peak: peak.height, default=modes[0])).height > modes[0].height + 1:
        modes = search.climb(density, best.point[None], best.width[None], modes)
        search.refuse_perfect_fit(density, modes[0])
    modes += [peak for peak in peaks if not any(mode.covers(peak.point, peak.height) for mode in modes)]

    limit = ERROR_LIMITS[len(axes)]
    for _ in range(MAX_ATTEMPTS):
        rule = _Trapezoid(density, modes)
        error = rule.converge()
        missed = rule.missed(ridges)
        if error + missed.sum() <= limit:
            return rule.result(error + missed.sum())
        modes += ridges.as_modes(np.flatnonzero(missed > missed.max() / 1000))
    raise refusal(density, "a second search finds modes that cannot all be resolved")


def neighbours(near: Indices, radius: int, visited: Indices) -> Indices:
    """The nodes within `radius` of any of `near` along every axis, less those of `visited`."""
    for direction in np.eye(near.shape[1], dtype=np.intp):
        near = (near[:, None] + np.arange(-radius, radius + 1)[:, None] * direction).reshape(
            -1, near.shape[1]
        )
        near = near[np.unique(_keys(near), return_index=True)[1]]
    return near[~np.isin(_keys(near), _keys(visited), assume_unique=True, kind="sort")]


def _keys(nodes: Indices) -> Indices:
    """One number for each node."""
    return nodes @ (1 << 62 // nodes.shape[1] * np.arange(nodes.shape[1]))


class _Trapezoid:
    """The nodes so far, and their running sums. No node's D moments are kept."""

    def __init__(self, density: MarginalDensity, modes: Sequence[Mode]) -> None:
        self.density, self.k, self.halvings = density, len(density.hyperparameters), 0
        self.limits, self.top = LIMITS[self.k], max(mode.height for mode in modes)
        points, widths = np.array([mode.point for mode in modes]), np.array([mode.width for mode in modes])
        shares, heaviest = quadrature.shares_of(density, modes), max(modes, key=lambda mode: mode.log_mass)
        # The first step resolves every mode that matters. `missed` tells if one was judged wrongly here.
        centre, matters = heaviest.point, shares > ERROR_LIMITS[self.k] / 100
        offsets = np.abs(points[matters] - centre)
        scale = np.maximum(SCALE * heaviest.sd, offsets.max(0))
        widths = widths[matters] * np.where(shares[matters, None] < LIGHT, 2, 1)
        step = (np.minimum(STEP * widths, LONGEST_STEP) / np.hypot(scale, offsets)).min(0)
        self.lattice = Lattice(centre, scale, step)
        self.origin = density.with_moments(centre[None])[1][0]

        self.nodes, self.is_spread = np.empty((0, self.k), np.intp), np.empty(0, bool)
        self.weights, self.leverage = np.empty(0), np.empty(0)
        # Sums of w, w (m - origin), w (m - origin)² and w sd², apart for even and odd nodes on each axis.
        self.sums = np.zeros((2,) * self.k + (4, len(self.origin)))
        nearest = np.rint(self.lattice.positions(points[shares > self.limits.negligible])).astype(np.intp)
        self._add(neighbours(nearest, 3 * self.limits.stride, self.nodes))

    def converge(self) -> float:
        """Spreads and halves until the error is within the limit, and returns that error."""
        limit = 0.9 * ERROR_LIMITS[self.k]
        while self._spread():
            errors, left_out = self._halving_errors(), self._left_out()
            if errors.max() + left_out <= limit:
                return errors.max() + left_out
            if left_out > limit / 2 and errors.max() < 10 * left_out < np.inf and self.halvings > self.k:
                break
            rough = errors[: self.k] > limit / 2
            for axis in np.flatnonzero(rough) if rough.any() else [errors[: self.k].argmax()]:
                self._halve(int(axis))
        is_unsolved = self._lost_where_unsolved() > limit / 2
        raise refusal(self.density, quadrature.UNSOLVED if is_unsolved else quadrature.UNRESOLVED)

    def missed(self, ridges: Ridges) -> Array:
        """The error that each point of the second search could cause in a moment.

        That is its whole share if the nodes did not spread to it. Otherwise it is the share times the
        trapezoid rule's error for a Gaussian of its width, 2 exp(-2π² (width / spacing)²).
        """
        nearest = np.rint(self.lattice.positions(ridges.points)).astype(np.intp)
        is_reached = np.isin(_keys(nearest), _keys(self.nodes[self._shares() > self._negligible]))
        ratios = np.where(ridges.is_peak, ridges.widths / self.lattice.spacings(ridges.points), np.inf)
        aliasing = (2 * np.exp(-2 * np.pi**2 * ratios.min(1) ** 2)).clip(max=1)
        errors = np.exp(ridges.log_masses - self._log_norm) * np.where(is_reached, aliasing, 1)
        _, shift, sd = self._moments(self._total)
        suspects = np.flatnonzero(errors > 1e-30)
        for part in batches(len(suspects), len(sd)):
            _, means, sds = self.density.with_moments(ridges.points[suspects[part]])
            if means.shape[1] == len(sd):
                errors[suspects[part]] *= np.fmax(
                    leverage((means - self.origin - shift) ** 2 + sds**2, sd**2), 1
                )
        return errors

    def result(self, error: float) -> TrapezoidRule:
        mass, shift, sd = self._moments(self._total)
        kept = self._shares() > self._negligible / 100
        nodes, weights = self.nodes[kept], self.weights[kept] / mass
        points, coarse = self.lattice.points(nodes), weights * (nodes % 2 == 0).all(1)
        answer = int(weights.argmax()), self._log_norm, self.origin + shift, sd, float(error)
        return TrapezoidRule(points, weights, coarse / coarse.sum(), *answer, self.lattice, nodes)

    def _spread(self) -> bool:
        """Adds the neighbours of every node that matters. False if that takes too many."""
        while True:
            is_live = self._shares() > self._negligible
            front, self.is_spread = self.nodes[is_live & ~self.is_spread], self.is_spread | is_live
            if not len(neighbours(front, 1, self.nodes)):
                return True
            new = neighbours(
                front, self.limits.stride + int(len(self.nodes) ** (1 / self.k) / 100), self.nodes
            )
            if len(self.nodes) + len(new) > self.limits.nodes:
                return False
            self._add(new)

    def _halve(self, axis: int) -> None:
        factor = np.where(np.arange(self.k) == axis, 2, 1)
        self.nodes, self.lattice = self.nodes * factor, replace(self.lattice, step=self.lattice.step / factor)
        self.halvings += 1
        self.is_spread[:] = False
        even, odd = np.moveaxis(self.sums, axis, 0)
        even += odd
        odd[...] = 0

    def _halving_errors(self) -> Array:
        """How far the answer moves on half of the nodes: by each axis, and then as on a chessboard."""
        parities = np.array(list(product((0, 1), repeat=self.k)))
        patterns = sorted(parities[1:, ::-1], key=sum)
        whole = self._moments(self._total)
        halves = (self.sums[tuple(parities[parities @ pattern % 2 == 0].T)].sum(0) for pattern in patterns)
        errors = [quadrature.distance(whole, self._moments(2 * half), self.origin) for half in halves]
        return np.array(errors) + EPS * abs(self.top)

    def _left_out(self) -> float:
        shares = self._shares()
        rim = shares[shares <= self._negligible].sum() * 2**self.halvings
        return rim + 10 * self.limits.negligible + self._lost_where_unsolved()

    def _lost_where_unsolved(self) -> float:
        """The tails past the nodes at which the solver gave out, continued as geometric series."""
        shares, lost = self._shares(), 0.0
        unsolved = self.nodes[np.isnan(shares)]
        share_at = dict(zip(map(tuple, self.nodes), shares, strict=True)) if len(unsolved) else {}
        for node, inward in product(unsolved, np.vstack([np.eye(self.k), -np.eye(self.k)]).astype(np.intp)):
            last, before = (share_at.get(tuple(node + i * inward), np.nan) for i in (1, 2))
            if last > self._negligible:
                ratio = last / before if before > 1.01 * last else 0.99
                lost += 2 * last * ratio / (1 - ratio)
        return lost

    @property
    def _total(self) -> Array:
        return self.sums.sum(tuple(range(self.k)))

    @property
    def _log_norm(self) -> float:
        return float(self.top + np.log(self._total[0, 0]) + np.log(self.lattice.step).sum())

    @property
    def _negligible(self) -> float:
        return self.limits.negligible / 2**self.halvings

    def _shares(self) -> Array:
        """About the largest part that each node takes in any moment; NaN where it is unsolved."""
        return self.weights * self.leverage / np.nansum(self.weights)

    def _moments(self, sums: Array) -> tuple[float, Array, Array]:
        return quadrature.moments(sums, self.origin, self.density)

    def _add(self, new: Indices) -> None:
        for nodes in (new[part] for part in batches(len(new), 4 * len(self.origin))):
            points = self.lattice.points(nodes)
            logs, means, sds = self.density.with_moments(points)
            # Too far above every mode to be summed counts as unsolved, and so ends in a refusal.
            solved = logs < self.top + 300
            jacobians = (self.lattice.spacings(points) / self.lattice.step).prod(1)
            weights = np.where(solved, np.exp(logs - self.top) * jacobians, np.nan)
            leverages = np.full(len(nodes), np.nan)
            if solved.any():
                leverages[solved] = self._sum(nodes[solved], weights[solved], means[solved], sds[solved])
            self.nodes = np.vstack([self.nodes, nodes])
            self.is_spread = np.append(self.is_spread, np.zeros(len(nodes), bool))
            self.weights, self.leverage = (
                np.append(self.weights, weights),
                np.append(self.leverage, leverages),
            )

    def _sum(self, nodes: Indices, weights: Array, means: Array, sds: Array) -> Array:
        """Adds the nodes to the sums, and returns their leverage."""
        shifts, parities = means - self.origin, np.array(list(product((0, 1), repeat=self.k)))
        by_parity = weights * (nodes % 2 == parities[:, None]).all(2)
        self.sums += quadrature.moment_sums(by_parity, shifts, sds).reshape(self.sums.shape)
        _, shift, sd = self._moments(self._total)
        return leverage((shifts - shift) ** 2 + sds**2, sd**2)
