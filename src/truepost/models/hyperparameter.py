"""A variable given which the rest of a model is Gaussian, and its map onto the real line."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from truepost.layout import Array


@dataclass(frozen=True)
class Hyperparameter:
    """A variable of shape () on the open interval (lower, upper).

    The search for its posterior starts from `typical`, a value inside the support such as the prior's
    median. On the real line, where a value says nothing of the units, `spread` is the prior's rough width.

    Its unconstrained form u is a logit, a log or an asinh. Each is logarithmic towards the ends, so a step of
    1 in u is a factor of e there whatever the units, and a power-law tail becomes an exponential one.
    """

    name: str
    lower: float = -math.inf
    upper: float = math.inf
    typical: float = 0.0
    spread: float = 1.0

    def __post_init__(self) -> None:
        if not self.lower < self.typical < self.upper:
            raise ValueError(f"{self.name}: {self.typical} lies outside ({self.lower}, {self.upper})")

    def unconstrain(self, value: Array) -> Array:
        """A value at or past an end goes to ±inf."""
        if self._finite_ends == 0:
            return np.arcsinh((value - self.typical) / self.spread)
        with np.errstate(divide="ignore"):
            above = np.log(np.maximum(value - self.lower, 0)) if math.isfinite(self.lower) else 0
            below = np.log(np.maximum(self.upper - value, 0)) if math.isfinite(self.upper) else 0
        return np.subtract(above, below)

    def constrain(self, u: Array) -> Array:
        if self._finite_ends == 0:
            return self.typical + self.spread * np.sinh(u)
        if self._finite_ends == 1:
            return self.lower + np.exp(u) if math.isfinite(self.lower) else self.upper - np.exp(-u)
        inset = (self.upper - self.lower) * expit(-np.abs(u))
        return np.where(u < 0, self.lower + inset, self.upper - inset)

    def log_jacobian(self, u: Array) -> Array:
        """log d(value)/du"""
        if self._finite_ends == 0:
            return math.log(self.spread / 2) + np.logaddexp(u, -u)
        if self._finite_ends == 1:
            return u if math.isfinite(self.lower) else -u
        return math.log(self.upper - self.lower) + log_expit(u) + log_expit(-u)

    @property
    def _finite_ends(self) -> int:
        return math.isfinite(self.lower) + math.isfinite(self.upper)
