"""Where a scalar lives, and its map onto the real line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from truepost.layout import Array


@dataclass(frozen=True)
class Support:
    """The open interval (lower, upper), mapped to the real line by a logit, a log or an asinh.

    Each map is logarithmic towards the ends, so a step of 1 on the real line is a factor of e there
    whatever the units, and a power-law tail becomes an exponential one.
    """

    name: str
    lower: float
    upper: float
    centre: float = 0.0
    spread: float = 1.0

    @property
    def ends(self) -> int:
        """How many of the ends are finite."""
        return math.isfinite(self.lower) + math.isfinite(self.upper)

    def to_real(self, value: Array) -> Array:
        """A value at or past an end goes to ±inf."""
        if self.ends == 0:
            return np.arcsinh((value - self.centre) / self.spread)
        with np.errstate(divide="ignore"):
            above = np.log(np.maximum(value - self.lower, 0)) if math.isfinite(self.lower) else 0
            below = np.log(np.maximum(self.upper - value, 0)) if math.isfinite(self.upper) else 0
        return np.subtract(above, below)

    def from_real(self, u: Array) -> Array:
        if self.ends == 0:
            return self.centre + self.spread * np.sinh(u)
        if self.ends == 1:
            return self.lower + np.exp(u) if math.isfinite(self.lower) else self.upper - np.exp(-u)
        inset = (self.upper - self.lower) * expit(-np.abs(u))
        return np.where(u < 0, self.lower + inset, self.upper - inset)

    def log_slope(self, u: Array) -> Array:
        """log d(value)/du"""
        if self.ends == 0:
            return math.log(self.spread / 2) + np.logaddexp(u, -u)
        if self.ends == 1:
            return u if math.isfinite(self.lower) else -u
        return math.log(self.upper - self.lower) + log_expit(u) + log_expit(-u)


def to_points(supports: Sequence[Support], values: Array) -> Array:
    """The scalars' values, (..., k), as points of the real line or plane."""
    return np.stack([support.to_real(values[..., i]) for i, support in enumerate(supports)], axis=-1)


def to_values(supports: Sequence[Support], points: Array) -> Array:
    """The inverse of `to_points`."""
    with np.errstate(over="ignore"):
        return np.stack([support.from_real(points[..., i]) for i, support in enumerate(supports)], axis=-1)
