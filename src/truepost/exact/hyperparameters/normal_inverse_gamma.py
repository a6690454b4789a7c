"""The normal-inverse-gamma posterior of a conjugate regression, and its Student-t marginal."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import poch

from truepost.exact.hyperparameters.predict import StudentPrediction
from truepost.exact.hyperparameters.tails import gamma_quantile, gamma_score, t_quantile, t_score
from truepost.exact.hyperparameters.unit_fit import Basis
from truepost.exact.regression.posterior import as_rows
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class _Conjugate(Posterior):
    """σ² ~ InverseGamma(shape, scale), and θ = basis.point(σ z) with z ~ N(0, I)."""

    variables: Layout
    basis: Basis
    shape: float
    scale: float
    evidence: float | None

    is_gaussian = False
    error = 0.0

    @property
    def layout(self) -> Layout:
        return self.variables

    @property
    def log_evidence(self) -> float | None:
        return self.evidence

    @property
    def df(self) -> float:
        """The degrees of freedom of θ's marginal, and of a prediction."""
        return 2 * self.shape

    @property
    def _variance(self) -> float:
        return self.scale / (self.shape - 1)

    @property
    def _theta_sd(self) -> Array:
        return math.sqrt(self._variance) * np.linalg.norm(self.basis.columns, axis=1)

    @cached_property
    def _theta_cov(self) -> Array:
        return self._variance * self.basis.columns @ self.basis.columns.T

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.layout.names)}; {self.df:g} degrees of freedom)"


class NormalInverseGamma(_Conjugate):
    """The variables are "theta" and "noise_sd". `whiten` gives σ's normal score, and then z."""

    scalars = ("noise_sd",)

    @property
    def flat_mean(self) -> Array:
        return np.append(self.basis.origin, math.sqrt(self._variance * math.exp(self._log_share)))

    @property
    def flat_sd(self) -> Array:
        return np.append(self._theta_sd, math.sqrt(-self._variance * math.expm1(self._log_share)))

    @property
    def rank(self) -> int:
        return 1 + self.basis.columns.shape[1]

    def whiten(self, flat: Array) -> Array:
        sd = flat[..., -1:].clip(0)
        with np.errstate(divide="ignore", over="ignore"):
            score = -gamma_score(self.shape, self.scale / sd**2)
        return np.concatenate([score, self._z(flat)], axis=-1)

    def unwhiten(self, white: Array) -> Array:
        sd = np.sqrt(self.scale / gamma_quantile(self.shape, -white[..., :1]))
        return np.concatenate([self.basis.point(sd * white[..., 1:]), sd], axis=-1)

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        cov = np.pad(self._theta_cov, (0, 1))
        cov[-1, -1] = self.flat_sd[-1] ** 2
        return cov[first, second]

    def flat_logpdf(self, flat: Array) -> Array:
        outside = flat[..., -1] <= 0
        sd, r = np.where(outside, 1, flat[..., -1]), self.rank - 1
        precision = self.scale / sd**2
        of_sd = self.shape * np.log(precision) - precision - math.lgamma(self.shape) - np.log(sd / 2)
        of_theta = -((self._z(flat) ** 2).sum(-1) + r * np.log(2 * np.pi * sd**2)) / 2 - self.basis.log_volume
        return np.where(outside, -np.inf, of_sd + of_theta)

    def marginal(self, names: Iterable[str]) -> Posterior:
        layout, _ = self.layout.select(names)
        if layout.names == self.layout.names:
            return self
        if layout.names == self.scalars:
            return replace(self, variables=layout, basis=Basis(np.empty(0), np.eye(0), np.eye(0), 0.0))
        return MultivariateT(layout, self.basis, self.shape, self.scale, self.evidence)

    def predict(self, X: ArrayLike) -> StudentPrediction:
        """The Student-t distribution of a reading at each new row of X, (..., d)."""
        X = as_rows(X, len(self.basis.origin))
        var = self._variance * np.square(X @ self.basis.columns).sum(-1)
        return StudentPrediction(X @ self.basis.origin, var, var + self._variance, self.df)

    @property
    def _log_share(self) -> float:
        """log(E[σ]² / E[σ²]), by its series where the gamma functions would cancel."""
        a = self.shape - 1
        return math.log(poch(a, 0.5) ** 2 / a) if a < 100 else -1 / (4 * a) + 1 / (96 * a**3)

    def _z(self, flat: Array) -> Array:
        return self.basis.coordinates(flat[..., :-1]) / np.where(flat[..., -1:] <= 0, np.inf, flat[..., -1:])


class MultivariateT(_Conjugate):
    """θ alone. Given the coordinates before it each is again Student-t, and `whiten` uses those CDFs."""

    @property
    def flat_mean(self) -> Array:
        return self.basis.origin

    @property
    def flat_sd(self) -> Array:
        return self._theta_sd

    @property
    def rank(self) -> int:
        return self.basis.columns.shape[1]

    def whiten(self, flat: Array) -> Array:
        z, df = self.basis.coordinates(flat), self.df + np.arange(self.rank, dtype=float)
        before = np.cumulative_sum(z**2, axis=-1, include_initial=True)[..., :-1]
        return t_score(df, z * np.sqrt(df / (2 * self.scale + before)))

    def unwhiten(self, white: Array) -> Array:
        df = self.df + np.arange(self.rank, dtype=float)
        ratios = t_quantile(df, white) / np.sqrt(df)
        growth = np.cumulative_prod(1 + ratios**2, axis=-1, include_initial=True)[..., :-1]
        return self.basis.point(ratios * np.sqrt(2 * self.scale * growth))

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._theta_cov[first, second]

    def flat_logpdf(self, flat: Array) -> Array:
        half, squares = self.rank / 2, (self.basis.coordinates(flat) ** 2).sum(-1)
        gammas = math.lgamma(self.shape + half) - math.lgamma(self.shape)
        norm = gammas - half * math.log(2 * math.pi * self.scale) - self.basis.log_volume
        return norm - (self.shape + half) * np.log1p(squares / (2 * self.scale))
