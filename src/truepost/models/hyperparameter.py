"""The variables given which the rest of a model is Gaussian, and their maps onto the real line."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit, log_expit

from truepost.layout import Array

MAX_HYPERPARAMETERS = 6


@dataclass(frozen=True)
class Hyperparameter:
    """A number on the open interval (lower, upper).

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


@dataclass(frozen=True)
class HyperVariable:
    """A variable whose entries are hyperparameters.

    Its methods take the `values` of its hyperparameters, (K, k), or its `entries` in C order, (K, size).
    """

    name: str
    shape: tuple[int, ...]
    hyperparameters: tuple[Hyperparameter, ...]

    def entries(self, values: Array) -> Array:
        return values

    def values(self, entries: Array) -> Array:
        return entries

    def log_jacobian(self, values: Array) -> Array:
        """log |∂ entries / ∂ values|, (K,), over the entries that the prior's density is stated for."""
        return np.zeros(len(values))


@dataclass(frozen=True)
class CovarianceVariable(HyperVariable):
    """A covariance of order n, whose hyperparameters are its sds and then its partial correlations ρ.

    Those range freely over a box, and are independent under an LKJ prior (Lewandowski, Kurowicka and Joe,
    2009). The Cholesky factor is L[i, j] = sd[i] ρ[i, j] Π √(1 - ρ[i, m]²) over m < j, with ρ[i, i] = 1.
    The variable holds the lower triangle of L by rows, the matrix L Lᵀ, or L itself with sds of 1.
    """

    n: int
    holds: Literal["packed factor", "matrix", "correlation factor"]

    def entries(self, values: Array) -> Array:
        sds, rho, left = self._parts(values)
        L = sds[..., None] * rho * left
        if self.holds == "packed factor":
            return L[:, *np.tril_indices(self.n)]
        return (L @ L.mT if self.holds == "matrix" else L).reshape(len(L), self.n**2)

    @np.errstate(all="ignore")
    def values(self, entries: Array) -> Array:
        """NaN where the entries are no covariance."""
        L = np.zeros((len(entries), self.n, self.n))
        if self.holds == "packed factor":
            L[:, *np.tril_indices(self.n)] = entries
        else:
            L += np.tril(entries.reshape(L.shape))
        if self.holds == "matrix":
            for j in range(self.n):  # Cholesky's steps, which unlike LAPACK's go on past a bad matrix.
                L[:, j:, j] -= np.vecdot(L[:, j:, :j], L[:, j, None, :j])
                L[:, j:, j] /= np.sqrt(L[:, j, j, None])
        L[~(np.linalg.diagonal(L) > 0).all(1)] = np.nan
        rests = np.sqrt(np.cumsum(L[..., ::-1] ** 2, axis=2))[..., ::-1]
        rho = (L / rests)[:, *np.tril_indices(self.n, -1)]
        return rho if self.holds == "correlation factor" else np.hstack([rests[..., 0], rho])

    def log_jacobian(self, values: Array) -> Array:
        sds, _, left = self._parts(values)
        logs = np.log((sds[..., None] * left)[:, *np.tril_indices(self.n, -1)]).sum(1)
        diagonal = np.linalg.diagonal(left)
        if self.holds != "correlation factor":
            logs -= np.log(diagonal).sum(1)
        if self.holds == "matrix":
            logs += self.n * math.log(2) + np.log(sds * diagonal) @ np.arange(self.n, 0, -1)
        return logs

    def _parts(self, values: Array) -> tuple[Array, Array, Array]:
        """The sds, ρ, and the products of roots."""
        below, rho = np.tril_indices(self.n, -1), np.tile(np.eye(self.n), (len(values), 1, 1))
        sds, rho[:, *below] = np.hsplit(values, [values.shape[1] - len(below[0])])
        left = np.cumulative_prod(np.sqrt((1 - rho) * (1 + rho)), axis=2, include_initial=True)[..., :-1]
        return sds if sds.shape[1] else np.ones((len(values), self.n)), rho, left


@dataclass(frozen=True)
class HyperVariables:
    """All of a model's, side by side, with the methods of one."""

    variables: tuple[HyperVariable, ...]

    @classmethod
    def of_scalars(cls, hyperparameters: Iterable[Hyperparameter]) -> "HyperVariables":
        return cls(tuple(HyperVariable(h.name, (), (h,)) for h in hyperparameters))

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return tuple(h for variable in self.variables for h in variable.hyperparameters)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @cached_property
    def size(self) -> int:
        return sum(math.prod(variable.shape) for variable in self.variables)

    def entries(self, values: Array) -> Array:
        return np.hstack([values[:, :0], *(v.entries(own) for v, own in self._with_values(values))])

    def values(self, entries: Array) -> Array:
        parts = np.hsplit(entries, np.cumsum([math.prod(v.shape) for v in self.variables]))
        return np.hstack([v.values(own) for v, own in zip(self.variables, parts, strict=False)])

    def log_jacobian(self, values: Array) -> Array:
        return sum((v.log_jacobian(own) for v, own in self._with_values(values)), np.zeros(len(values)))

    def by_name(self, value: Array) -> dict[str, Array]:
        """Each variable, in its own shape, at one value, (k,)."""
        return {v.name: v.entries(own).reshape(v.shape) for v, own in self._with_values(value[None])}

    def _with_values(self, values: Array) -> Iterator[tuple[HyperVariable, Array]]:
        start = 0
        for variable in self.variables:
            yield variable, values[:, start : (start := start + len(variable.hyperparameters))]
