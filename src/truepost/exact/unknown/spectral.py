"""A regression at every noise sd at once, from one decomposition."""

import numpy as np
from scipy.linalg.lapack import dgejsv

from truepost.exact.unknown.rows import compress, in_basis, observed_rows, prior_basis
from truepost.layout import Array
from truepost.posterior.basis import Basis
from truepost.posterior.family import GaussianFamily, PerDraw
from truepost.posterior.mixture import Mixture
from truepost.posterior.support import Support
from truepost.statements.regression import Regression

LOG_2PI = np.log(2 * np.pi)


class SpectralFamily(GaussianFamily):
    """In the prior's coordinates X = U diag(s) Vᵀ, and along V the coefficients are independent:

        z | σ, y ~ N(s b / (s² + q), σ² / (s² + q)),   b = Uᵀ y,

    where q is σ² for a fixed prior, 1 for a conjugate one and 0 for a flat one.
    """

    dense_size = 20_000

    def __init__(self, model: Regression) -> None:
        rows = observed_rows(model)
        R = compress(rows)
        prior = prior_basis(model, R)
        reduced = in_basis(R, prior)
        U, self._s, V = _svd(reduced[:-1, :-1])
        projected, r = U.T @ reduced[:-1, -1], len(V)
        self._b, self._count = projected[:r], len(rows)
        self._rss = projected[r:] @ projected[r:] + R[-1, -1] ** 2
        self._basis = Basis(prior.origin, prior.columns @ V, prior.dual @ V, prior.log_volume)
        self._flat = model.prior_cov is None
        self._conjugate = model.unknowns["noise_sd"].family == "conjugate"
        self.data_scale = float(abs(R[-1, -1]) or np.linalg.norm(R[:, -1])) / max(len(rows), 1) ** 0.5

    def log_integrals(self, values: Array) -> Array:
        q, variance = self._prior_weight(values), values[:, 0] ** 2
        misfit = self._rss + (self._b**2 * (q / (self._s**2 + q))).sum(1)
        if self._flat:
            shrinkage = (np.log(values / self._s) + LOG_2PI / 2).sum(1) + self._basis.log_volume
        else:
            shrinkage = -np.log1p(self._s**2 / q).sum(1) / 2
        return shrinkage - (self._count * (LOG_2PI + np.log(variance)) + misfit / variance) / 2

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        means, sds = self._given(values)
        theta_sds = np.sqrt(sds**2 @ self._basis.columns.T**2)
        return self.log_integrals(values), self._basis.point(means), theta_sds

    def means_and_cov(self, values: Array, weights: Array) -> tuple[Array, Array]:
        means, sds = self._given(values)
        factor = self._basis.columns * np.sqrt(weights @ sds**2)
        return self._basis.point(means), factor @ factor.T

    def linear_sd(self, X: Array, values: Array, weights: Array) -> Array:
        """The posterior sd of X θ, from factors, as X Cov(θ) Xᵀ loses digits where columns are collinear."""
        means, sds = self._given(values)
        shifts = (means - weights @ means) * np.sqrt(weights)[:, None]
        factor = np.linalg.qr(np.vstack([shifts, np.diag(np.sqrt(weights @ sds**2))]), mode="r")
        return np.linalg.norm(X @ self._basis.columns @ factor.T, axis=-1)

    def rank(self, typical: Array) -> int:
        return len(self._s)

    def per_draw(self, supports: tuple[Support, ...], typical: Array) -> PerDraw:
        return self

    def whiten(self, values: Array, flat: Array) -> Array:
        means, sds = self._given(values)
        return (self._basis.coordinates(flat) - means) / sds

    def unwhiten(self, values: Array, white: Array) -> Array:
        means, sds = self._given(values)
        return self._basis.point(means + sds * white)

    def logpdf(self, values: Array, flat: Array) -> Array:
        terms = (self.whiten(values, flat) ** 2 + LOG_2PI) / 2 + np.log(self._given(values)[1])
        return -terms.sum(1) - self._basis.log_volume

    def _prior_weight(self, values: Array) -> Array:
        return np.full_like(values, not self._flat) if self._flat or self._conjugate else values**2

    def _given(self, values: Array) -> tuple[Array, Array]:
        precision = self._s**2 + self._prior_weight(values)
        return self._s * self._b / precision, values / np.sqrt(precision)


class RegressionMixture(Mixture):
    pass


def _svd(X: Array) -> tuple[Array, Array, Array]:
    """Jacobi's method, whose small singular values stay accurate when the columns differ in scale."""
    if not X.any():
        return np.eye(len(X)), np.zeros(X.shape[1]), np.eye(X.shape[1])
    s, U, V, work, _, failed = dgejsv(X, joba=2, jobu=1, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the singular values of X did not converge")
    return U, s * work[0] / work[1], V
