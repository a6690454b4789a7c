"""What every exact posterior offers, to users and to the check."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_floats, read_only
from truepost.layout import Array, Indices, Layout, Seed, Variable

if TYPE_CHECKING:
    import pandas as pd

MAX_DENSE_SIZE = 20_000


def white_logpdf(white: Array) -> Array:
    """The log density of N(0, I), along the last axis."""
    return -(np.einsum("...i,...i", white, white) + white.shape[-1] * np.log(2 * np.pi)) / 2


class Posterior(ABC):
    """An exact posterior: the image of N(0, I) under `unwhiten`.

    To state your own, subclass this, set `shapes`, and define `whiten` and `unwhiten`:

        class LogNormal(truepost.Posterior):
            shapes = {"x": (2,)}

            def whiten(self, flat):
                return np.log(flat)

            def unwhiten(self, white):
                return np.exp(white)

    A flat vector holds the variables in order, each flattened in C order: D entries in all. The other
    members are optional. A moment or quantile is NaN or infinite where it is not given or does not exist.
    """

    # The variables' shapes by name, from which `layout` is made.
    shapes: Mapping[str, tuple[int, ...]]
    # Whether `unwhiten` is affine.
    is_gaussian = False
    # The variables that make a posterior a mixture of Gaussians, such as an unknown noise scale.
    hyperparameters: tuple[str, ...] = ()
    # False if the whitened coordinates are each N(0, 1), but not independent.
    jointly_white = True
    # An estimate of the largest error of a mean or an sd, in posterior sds.
    error = 0.0

    @abstractmethod
    def whiten(self, flat: Array) -> Array:
        """(..., D) to (..., rank), such that right draws become N(0, I). Not finite off the support."""

    @abstractmethod
    def unwhiten(self, white: Array) -> Array:
        """(..., rank) to (..., D). A point is on the support if `unwhiten` undoes `whiten` for it."""

    @property
    def layout(self) -> Layout:
        """The variables, and their places in a flat vector."""
        return self._layout_of_shapes

    @cached_property
    def _layout_of_shapes(self) -> Layout:
        if not getattr(self, "shapes", None):
            raise ValueError(f'{type(self).__name__} must name its variables, as in shapes = {{"x": (2,)}}')
        return Layout(tuple(Variable(name, np.broadcast_shapes(s)) for name, s in self.shapes.items()))

    @property
    def rank(self) -> int:
        """The number of whitened coordinates, which is below D where the posterior is singular."""
        return self.layout.size

    @property
    def flat_mean(self) -> Array:
        """(D,)"""
        return np.full(self.layout.size, np.nan)

    @property
    def flat_sd(self) -> Array:
        """(D,), and exactly zero for an entry that the model fixes."""
        return np.full(self.layout.size, np.nan)

    def flat_quantile(self, q: float) -> Array:
        """(D,): the value below which each entry's own distribution has the mass q, for 0 < q < 1."""
        if type(self).flat_quantiles is not Posterior.flat_quantiles:
            return self.flat_quantiles(np.array([q]), np.arange(self.layout.size))[0]
        if not self.is_gaussian:
            return np.full(self.layout.size, np.nan)
        return self.flat_mean + NormalDist().inv_cdf(q) * self.flat_sd

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        """(levels, entries): the same at several levels, for some flat entries. A subclass defines either."""
        return np.reshape(
            [self.flat_quantile(float(q))[entries] for q in levels], (len(levels), len(entries))
        )

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        """The covariance of flat entries first[i] and second[i]. The index arrays broadcast together."""
        return np.where(np.equal(first, second), np.square(self.flat_sd)[first], np.nan)

    @property
    def log_evidence(self) -> float | None:
        """log p(y); None under a flat prior, or where no data are stated."""
        return None

    def flat_logpdf(self, flat: Array) -> Array:
        """(..., D) to (...). A singular posterior's density is per unit volume of its support."""
        raise NotImplementedError(f"{type(self).__name__} defines no flat_logpdf")

    @property
    def mean(self) -> dict[str, Array]:
        return self.layout.split(read_only(self.flat_mean))

    @property
    def sd(self) -> dict[str, Array]:
        return self.layout.split(read_only(self.flat_sd))

    def quantile(self, q: ArrayLike) -> dict[str, Array]:
        """Each entry's marginal quantile, by variable name.

        `q` is a probability strictly between 0 and 1, or an array of them, whose axes then come first.
        """
        levels = as_probabilities("q", q)
        flat = self.flat_quantiles(levels.ravel(), np.arange(self.layout.size))
        return self.layout.split(flat.reshape(*levels.shape, self.layout.size))

    def summary(
        self, probability: float = 0.95, entries: Iterable[str | int] | None = None
    ) -> "pd.DataFrame":
        """A row for each entry, under its label: the mean, the sd and the ends of its central interval.

        `probability` is the interval's mass. The ends' columns are named as "2.5%" and "97.5%" are.
        `entries` chooses the rows, by variables' names and by places in the flat vector.
        """
        chosen = np.arange(self.layout.size) if entries is None else self.layout.indices(entries)
        levels = interval_levels(probability)
        columns = self.flat_mean[chosen], self.flat_sd[chosen], *self.flat_quantiles(levels, chosen)
        return summary_frame(map(self.layout.label, chosen), levels, columns)

    def marginal_density(self, entry: int) -> tuple[Array, Array]:
        """Points between one flat entry's 0.1% and 99.9% quantiles, and its density there, for a plot.

        Each density is the mass between two neighbouring quantiles over their distance.
        """
        levels = np.array([NormalDist().cdf(z) for z in np.linspace(-3.09, 3.09, 101)])
        edges = self.flat_quantiles(levels, self.layout.indices([entry]))[:, 0]
        with np.errstate(divide="ignore"):
            return (edges[1:] + edges[:-1]) / 2, np.diff(levels) / np.diff(edges)

    def cov(self) -> Array:
        """The dense covariance of the flat vector."""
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
        return self.flat_logpdf(self.layout.flatten(values))

    def sample(self, draws: int | tuple[int, ...], seed: Seed = None) -> dict[str, Array]:
        """Independent joint draws. `draws=(4, 1000)` gives the (chain, draw, ...) shape for `check`."""
        white = np.random.default_rng(seed).standard_normal((*np.atleast_1d(draws), self.rank))
        return self.layout.split(self.unwhiten(white))

    def marginal(self, names: Iterable[str]) -> "Posterior":
        """The posterior of the named variables."""
        layout, _ = self.layout.select(names)
        if layout.size < self.layout.size:
            raise ValueError(
                f"{type(self).__name__} defines no marginal of {list(layout.names)}, "
                f"so it needs all of {list(self.layout.names)}"
            )
        return self


def as_probabilities(name: str, values: ArrayLike) -> Array:
    array = as_floats(name, values)
    if not ((array > 0) & (array < 1)).all():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {values!r}")
    return array


def interval_levels(probability: float) -> Array:
    """The levels of the two quantiles between which lies the central `probability`."""
    if (mass := as_probabilities("probability", probability)).ndim:
        raise ValueError(f"probability must be one number; got {probability!r}")
    return np.array([1 - mass, 1 + mass]) / 2


def summary_header(levels: Array) -> tuple[str, ...]:
    return "mean", "sd", *(f"{100 * q:.12g}%" for q in levels)


def summary_frame(labels: Iterable[str], levels: Array, columns: Iterable[Array]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(dict(zip(summary_header(levels), columns, strict=True)), index=list(labels))
