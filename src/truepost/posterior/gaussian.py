"""A Gaussian posterior that the user already knows, as a mean and a dense covariance."""

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats
from truepost.layout import Array, Indices, Layout, Variable
from truepost.posterior.base import Posterior


class Gaussian(Posterior):
    """N(mean, cov) for the variable "x", which has the shape of `mean`. The covariance may be singular."""

    def __init__(self, mean: ArrayLike, cov: ArrayLike, *, layout: Layout | None = None) -> None:
        mean = as_floats("mean", mean)
        self._layout = layout or Layout((Variable("x", mean.shape),))
        self._mean = mean.ravel()
        self._cov = as_covariance("cov", cov, mean.size)

        # The correlation matrix is factored, so that the rank does not depend on units.
        sd = self.flat_sd
        scale = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
        values, vectors = np.linalg.eigh(self._cov * np.outer(scale, scale))
        kept = values > 4 * len(sd) * np.finfo(float).eps * values[-1]
        self._factor = sd[:, None] * vectors[:, kept] * np.sqrt(values[kept])
        self._whitener = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def flat_mean(self) -> Array:
        return self._mean

    @property
    def flat_sd(self) -> Array:
        return np.sqrt(np.diag(self._cov).clip(0))

    @property
    def rank(self) -> int:
        return self._factor.shape[1]

    @property
    def log_evidence(self) -> float | None:
        return None

    def whiten(self, flat: Array) -> Array:
        return (flat - self._mean) @ self._whitener

    def unwhiten(self, white: Array) -> Array:
        return self._mean + white @ self._factor.T

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._cov[first, second]

    def flat_logpdf(self, flat: Array) -> Array:
        log_volume = np.log(np.abs(np.diag(np.linalg.qr(self._factor, mode="r")))).sum()
        return -0.5 * ((self.whiten(flat) ** 2).sum(-1) + self.rank * np.log(2 * np.pi)) - log_volume
