"""The coordinates v in which a tensor train is fitted: the hyperparameters reordered, and perhaps sheared.

A train's rank between two coordinates grows with the dependence across that cut. So dependent coordinates
go side by side, and a straight, narrow ridge is sheared onto an axis. The shear is triangular, so the
Rosenblatt map of v is that of the reordered u.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, permutations

import numpy as np

from truepost.exact.hyperparameters.density import MarginalDensity
from truepost.exact.hyperparameters.modes import Mode
from truepost.layout import Array, Indices

# A coordinate is sheared if the earlier ones leave less than this share of its sd.
NARROW = 0.45
# The ridge must be straight for this many sds on either side of every mode.
REACH = 2.5


@dataclass(frozen=True, eq=False)
class TrainFrame:
    """v = shear · u[order], with a unit lower triangle, which keeps volumes."""

    order: Indices
    shear: Array

    @classmethod
    def around(cls, density: MarginalDensity, modes: Sequence[Mode]) -> "TrainFrame":
        cov = max(modes, key=lambda mode: mode.log_mass).cov
        order = _cheapest_order(cov)
        L, shear = np.linalg.cholesky(cov[np.ix_(order, order)]), np.eye(len(cov))
        for j, row in enumerate(L):
            if row[j] < NARROW * np.linalg.norm(row):
                along = REACH * L[np.argsort(order), np.abs(row[:j]).argmax()]
                if all(_is_straight(density, mode.point, along, order[j]) for mode in modes):
                    shear[j] = row[j] * np.linalg.inv(L)[j]
        return cls(order, np.tril(shear, -1) + np.eye(len(cov)))

    @property
    def is_sheared(self) -> np.ndarray:
        return np.tril(self.shear, -1).any(1)

    def to_train(self, u: Array) -> Array:
        return u[..., self.order] @ self.shear.T

    def from_train(self, v: Array) -> Array:
        return (v @ np.linalg.inv(self.shear).T)[..., np.argsort(self.order)]


def _is_straight(density: MarginalDensity, centre: Array, along: Array, axis: int) -> bool:
    """Whether the ridge is still on the line at both of its ends, beside half of the way that it came."""
    across = np.outer([0, -0.5, 0.5], along * (np.arange(len(along)) == axis))
    heights = density(np.vstack([centre - along + across, centre + along + across])).reshape(2, 3)
    return bool((heights[:, :1] > heights[:, 1:]).all())


def _cheapest_order(cov: Array) -> Indices:
    """For a Gaussian. By Mehler's formula each canonical correlation ρ across a cut gives singular values
    that fall by the factor ρ / (1 + √(1 - ρ²))."""
    k = len(cov)

    @cache
    def rank(before: frozenset[int]) -> float:
        sides = sorted(before), sorted(set(range(k)) - before)
        first, second = (np.linalg.inv(np.linalg.cholesky(cov[np.ix_(side, side)])) for side in sides)
        rho = np.linalg.svdvals(first @ cov[np.ix_(*sides)] @ second.T).clip(0.02, 0.999)
        return float(np.prod(1 + 6 / np.arccosh(1 / rho)))

    def cost(order: tuple[int, ...]) -> float:
        ranks = [1, *(rank(frozenset(order[:cut])) for cut in range(1, k)), 1]
        return round(sum(a * b for a, b in pairwise(ranks)), 6)

    return np.array(min(permutations(range(k)), key=cost))
