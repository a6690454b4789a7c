"""What all Gaussian posteriors share, and the one that is held as dense matrices."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats
from truepost.layout import Array, Indices, Layout, Variable
from truepost.linalg import cholesky_factor, factor_inverse, log_determinant, triangle
from truepost.posterior.base import Posterior, white_logpdf


class GaussianPosterior(Posterior):
    """A posterior whose `unwhiten` is affine, however it is stored."""

    is_gaussian = True

    def logpdf(self, values: Mapping[str, ArrayLike] | ArrayLike) -> Array:
        flat = self.layout.flatten(values)
        density = self.flat_logpdf(flat)
        if self.rank == self.layout.size:
            return density
        rounding = 1e-6 * self.flat_sd + 1e-9 * np.abs(flat) + 1e-15 * np.abs(flat).max(-1, keepdims=True)
        is_off = (np.abs(self.unwhiten(self.whiten(flat)) - flat) > rounding).any(-1)
        return np.where(is_off, -np.inf, density)[()]

    def marginal(self, names: Iterable[str]) -> Posterior:
        layout, indices = self.layout.select(names)
        if layout.size == self.layout.size:
            return self
        mean, cov = self.flat_mean[indices], self.cov_block(indices)
        return Gaussian(mean, cov, layout=layout, log_evidence=self.log_evidence)


class Gaussian(GaussianPosterior):
    """N(mean, cov): the distribution of mean + z @ `factor`, for z ~ N(0, I).

    Parameters
    ----------
    mean
        An array of any shape, which becomes the shape of the variable "x".
    cov
        The covariance of its entries in C order, which may be singular. A scalar is that multiple of I,
        and a 1-D array is the diagonal.
    layout
        Other names and shapes for the entries.
    log_evidence
        log p(y), if it is known.
    """

    def __init__(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        *,
        layout: Layout | None = None,
        log_evidence: float | None = None,
    ) -> None:
        mean = as_floats("mean", mean)
        if mean.size == 0:
            raise ValueError("mean is empty")
        self._layout = layout or Layout((Variable("x", mean.shape),))
        self._mean, self._log_evidence = mean.ravel(), log_evidence
        self._cov = as_covariance("cov", cov, mean.size)

    @staticmethod
    def from_factor(
        mean: Array,
        factor: Array,
        whitener: Array | None = None,
        *,
        layout: Layout | None = None,
        log_evidence: float | None = None,
    ) -> "Gaussian":
        """From a factor with independent rows, which keeps digits that its covariance would lose."""
        self = object.__new__(Gaussian)
        self._layout = layout or Layout((Variable("x", mean.shape),))
        self._mean, self._log_evidence, self.factor = mean, log_evidence, factor
        if whitener is not None:
            self.whitener = whitener
        return self

    @cached_property
    def factor(self) -> Array:
        """(rank, D), with factorᵀ factor = cov."""
        factor = cholesky_factor(self._cov)
        return factor[factor.any(1)]

    @cached_property
    def whitener(self) -> Array:
        """(D, rank), with factor @ whitener = I."""
        return factor_inverse(self.factor)

    @cached_property
    def log_volume(self) -> float:
        """Of the image of a unit cube of z: half the log determinant of a covariance of full rank."""
        return log_determinant(triangle(self.factor.T))

    @cached_property
    def _cov(self) -> Array:
        return self.factor.T @ self.factor

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def rank(self) -> int:
        return len(self.factor)

    @property
    def flat_mean(self) -> Array:
        return self._mean

    @cached_property
    def flat_sd(self) -> Array:
        return np.linalg.norm(self.factor, axis=0)

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence

    def whiten(self, flat: Array) -> Array:
        return (flat - self.flat_mean) @ self.whitener

    def unwhiten(self, white: Array) -> Array:
        return self.flat_mean + white @ self.factor

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._cov[first, second]

    def flat_logpdf(self, flat: Array) -> Array:
        return white_logpdf(self.whiten(flat)) - self.log_volume
