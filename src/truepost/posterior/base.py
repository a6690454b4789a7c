"""What every exact posterior offers, to users and to the check."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import read_only
from truepost.layout import Array, Indices, Layout, Seed

MAX_DENSE_SIZE = 20_000


def white_logpdf(white: Array) -> Array:
    """The log density of N(0, I), along the last axis."""
    return -(np.einsum("...i,...i", white, white) + white.shape[-1] * np.log(2 * np.pi)) / 2


class Posterior(ABC):
    """An exact posterior over the variables of `layout`, D numbers in all.

    It is the image of N(0, I) in `rank` dimensions under `unwhiten`. The rank is below D where the
    posterior is singular. `unwhiten` is affine if and only if `is_gaussian`.
    """

    is_gaussian = True
    # The variables that make a posterior a mixture of Gaussians, such as an unknown noise scale.
    scalars: tuple[str, ...] = ()
    # False if the whitened coordinates are each N(0, 1), but not independent.
    jointly_white = True

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def flat_mean(self) -> Array:
        """(D,)"""

    @property
    @abstractmethod
    def flat_sd(self) -> Array:
        """(D,), and exactly zero for an entry that the model fixes."""

    @property
    @abstractmethod
    def rank(self) -> int: ...

    @property
    @abstractmethod
    def log_evidence(self) -> float | None:
        """log p(y); None under a flat prior."""

    @abstractmethod
    def whiten(self, flat: Array) -> Array:
        """(..., D) to (..., rank), such that right draws become N(0, I)."""

    @abstractmethod
    def unwhiten(self, white: Array) -> Array:
        """(..., rank) to (..., D). A point is on the support if `unwhiten` undoes `whiten` for it."""

    @abstractmethod
    def pair_cov(self, first: Indices, second: Indices) -> Array:
        """The covariance of flat entries first[i] and second[i]. The index arrays broadcast together."""

    @abstractmethod
    def flat_logpdf(self, flat: Array) -> Array:
        """(..., D) to (...). A singular posterior's density is per unit volume of its support."""

    @property
    def mean(self) -> dict[str, Array]:
        return self.layout.split(read_only(self.flat_mean))

    @property
    def sd(self) -> dict[str, Array]:
        return self.layout.split(read_only(self.flat_sd))

    def cov(self) -> Array:
        """The dense covariance: variables in order, each flattened in C order."""
        size = self.layout.size
        if size > MAX_DENSE_SIZE:
            raise ValueError(
                f"a dense covariance of {size:,} entries a side is past the limit of {MAX_DENSE_SIZE:,}; "
                "use pair_cov for the entries that you need"
            )
        return self._dense_cov()

    def _dense_cov(self) -> Array:
        return self.cov_block(np.arange(self.layout.size))

    def cov_block(self, indices: Indices) -> Array:
        """The dense covariance of some flat entries."""
        return self.pair_cov(indices[:, None], indices[None, :])

    def logpdf(self, values: Mapping[str, ArrayLike] | ArrayLike) -> Array:
        """The log density at values given by variable name, with any leading axes. -inf off the support."""
        flat = self.layout.flatten(values)
        density = self.flat_logpdf(flat)
        if not self.is_gaussian or self.rank == self.layout.size:
            return density
        rounding = 1e-6 * self.flat_sd + 1e-9 * np.abs(flat) + 1e-15 * np.abs(flat).max(-1, keepdims=True)
        is_off = (np.abs(self.unwhiten(self.whiten(flat)) - flat) > rounding).any(-1)
        return np.where(is_off, -np.inf, density)[()]

    def sample(self, draws: int | tuple[int, ...], seed: Seed = None) -> dict[str, Array]:
        """Independent joint draws. `draws=(4, 1000)` gives the (chain, draw, ...) shape for `check`."""
        white = np.random.default_rng(seed).standard_normal((*np.atleast_1d(draws), self.rank))
        return self.layout.split(self.unwhiten(white))

    def marginal(self, names: Iterable[str]) -> "Posterior":
        """The posterior of some of the variables."""
        from truepost.posterior.gaussian import Gaussian

        layout, indices = self.layout.select(names)
        if layout.size == self.layout.size:
            return self
        if not self.is_gaussian:
            raise NotImplementedError("a posterior that is not Gaussian defines its own marginals")
        return Gaussian(self.flat_mean[indices], self.cov_block(indices), layout=layout)
