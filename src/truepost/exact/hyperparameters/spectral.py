"""A regression at every noise sd at once, from one decomposition."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgejsv

from truepost.exact.hyperparameters.family import GaussianFamily, PerDraw
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.exact.hyperparameters.support import Support
from truepost.exact.hyperparameters.unit_fit import Basis, unit_fit
from truepost.exact.regression.posterior import Prediction, as_rows
from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.posterior.base import MAX_DENSE_SIZE, white_logpdf

LOG_2PI = np.log(2 * np.pi)


class SpectralFamily(GaussianFamily):
    """Where the prior is N(m, I) and X = U diag(s) Vᵀ, the coefficients along V stay independent:

        z | σ, y ~ N((s b + q m) / (s² + q), σ² / (s² + q)),   b = Uᵀ y.

    q is σ² for a fixed prior, 1 for a conjugate one and 0 for a flat one. σ is in the fit's unit.
    Every method is a formula in σ, so no posterior is ever solved for and there is no `at`.
    """

    dense_size = MAX_DENSE_SIZE

    def __init__(self, model: Regression) -> None:
        fitted = unit_fit(model)
        self._unit, self._count, self._rss = fitted.unit, fitted.count, fitted.residual**2
        self._flat = model.prior_cov is None
        self._conjugate = model.unknowns["noise_sd"].family == "conjugate"
        X, y = fitted.data[:-1, :-1], fitted.data[:-1, -1]
        if self._flat:
            self.basis, self._s = fitted.posterior_basis, np.ones(len(y))
            self._b = self._m = np.zeros(len(y))
        else:
            prior = fitted.prior_basis
            U, self._s, V = _svd(X @ prior.columns)
            self.basis = Basis(prior.origin, prior.columns @ V, prior.dual @ V, prior.log_volume)
            (self._b, unexplained), self._m = np.split(y @ U, [len(V)]), fitted.prior_mean @ V
            self._rss += float(unexplained @ unexplained)
        self.data_scale = self._unit * float((self._rss or y @ y) / max(self._count, 1)) ** 0.5

    def log_integrals(self, values: Array) -> Array:
        sd = values / self._unit
        q = self._prior_weight(sd)
        misfit = self._rss + ((self._b - self._s * self._m) ** 2 * (q / (self._s**2 + q))).sum(1)
        if self._flat:
            shrinkage = len(self._s) * (np.log(sd[:, 0]) + LOG_2PI / 2) + self.basis.log_volume
        else:
            shrinkage = -np.log1p(self._s**2 / q).sum(1) / 2
        return shrinkage - self._count * (LOG_2PI / 2 + np.log(values[:, 0])) - misfit / sd[:, 0] ** 2 / 2

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        means, sds = self._given(values)
        theta_sds = np.sqrt(sds**2 @ self.basis.columns.T**2)
        return self.log_integrals(values), self.basis.point(means), theta_sds

    def means_and_cov(self, values: Array, weights: Array) -> tuple[Array, Array]:
        means, sds = self._given(values)
        factor = self.basis.columns * np.sqrt(weights @ sds**2)
        return self.basis.point(means), factor @ factor.T

    def mixture_root(self, values: Array, weights: Array) -> Array:
        """F with F Fᵀ = Cov(θ). Variances from it keep the digits that collinear columns cost X Cov Xᵀ."""
        means, sds = self._given(values)
        shifts = (means - weights @ means) * np.sqrt(weights)[:, None]
        return self.basis.columns @ np.vstack([shifts, np.diag(np.sqrt(weights @ sds**2))]).T

    def rank(self, typical: Array) -> int:
        return len(self._s)

    def per_draw(self, supports: tuple[Support, ...], typical: Array) -> PerDraw:
        return self

    def whiten(self, values: Array, flat: Array) -> Array:
        means, sds = self._given(values)
        return (self.basis.coordinates(flat) - means) / sds

    def unwhiten(self, values: Array, white: Array) -> Array:
        means, sds = self._given(values)
        return self.basis.point(means + sds * white)

    def logpdf(self, values: Array, flat: Array) -> Array:
        log_volume = np.log(self._given(values)[1]).sum(1) + self.basis.log_volume
        return white_logpdf(self.whiten(values, flat)) - log_volume

    def _prior_weight(self, sd: Array) -> Array:
        return np.full_like(sd, not self._flat) if self._flat or self._conjugate else sd**2

    def _given(self, values: Array) -> tuple[Array, Array]:
        sd = values / self._unit
        q = self._prior_weight(sd)
        precision = self._s**2 + q
        return (self._s * self._b + q * self._m) / precision, sd / np.sqrt(precision)


class RegressionMixture(Mixture):
    """The posterior of "theta" and "noise_sd"."""

    def predict(self, X: ArrayLike) -> Prediction:
        """The moments at new rows X, (..., d)."""
        family, theta = self.density.family, self.mean["theta"]
        assert isinstance(family, SpectralFamily)
        X = as_rows(X, len(theta))
        var = np.square(X @ family.mixture_root(self.node_values, self.rule.weights)).sum(-1)
        return Prediction(X @ theta, var, var + self.mean["noise_sd"] ** 2 + self.sd["noise_sd"] ** 2)


def _svd(X: Array) -> tuple[Array, Array, Array]:
    """Jacobi's method, whose small singular values stay accurate when the columns differ in scale."""
    if not X.any():
        return np.eye(len(X)), np.zeros(X.shape[1]), np.eye(X.shape[1])
    s, U, V, work, _, failed = dgejsv(X, joba=2, jobu=1, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the singular values of X did not converge")
    return U, s * work[0] / work[1], V
