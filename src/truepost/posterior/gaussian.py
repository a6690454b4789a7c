"""Gaussian posteriors that are held as dense matrices."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats
from truepost.layout import Array, Indices, Layout, Variable
from truepost.linalg import log_determinant, root, root_inverse, triangle
from truepost.posterior.base import Posterior, white_logpdf


class DenseGaussian(Posterior):
    """The distribution of mean + z @ `_factor`, for z ~ N(0, I)."""

    @property
    @abstractmethod
    def _factor(self) -> Array:
        """(rank, D)"""

    @property
    @abstractmethod
    def _whitener(self) -> Array:
        """(D, rank), a right inverse of the factor."""

    @cached_property
    def _cov(self) -> Array:
        return self._factor.T @ self._factor

    @cached_property
    def _log_volume(self) -> float:
        return log_determinant(triangle(self._factor.T))

    @cached_property
    def flat_sd(self) -> Array:
        return np.linalg.norm(self._factor, axis=0)

    @property
    def rank(self) -> int:
        return len(self._factor)

    def whiten(self, flat: Array) -> Array:
        return (flat - self.flat_mean) @ self._whitener

    def unwhiten(self, white: Array) -> Array:
        return self.flat_mean + white @ self._factor

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._cov[first, second]

    def flat_logpdf(self, flat: Array) -> Array:
        return white_logpdf(self.whiten(flat)) - self._log_volume


class Gaussian(DenseGaussian):
    """N(mean, cov) for the variable "x", which has the shape of `mean`. The covariance may be singular."""

    def __init__(self, mean: ArrayLike, cov: ArrayLike, *, layout: Layout | None = None) -> None:
        mean = as_floats("mean", mean)
        if mean.size == 0:
            raise ValueError("mean is empty")
        self._layout = layout or Layout((Variable("x", mean.shape),))
        self._mean = mean.ravel()
        self._cov = as_covariance("cov", cov, mean.size)

    @cached_property
    def _root(self) -> Array:
        return root(self._cov)

    @cached_property
    def _factor(self) -> Array:
        return self._root[self._root.any(1)]

    @cached_property
    def _whitener(self) -> Array:
        return root_inverse(self._root)[:, self._root.any(1)]

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def flat_mean(self) -> Array:
        return self._mean

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(np.diag(self._cov))

    @property
    def log_evidence(self) -> float | None:
        return None
