"""A posterior of independent entries, each with a SciPy distribution."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri_exp

from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

# SciPy rounds a smaller probability to zero, which would read as a point off the support.
LOG_UNDERFLOW = -745.0


class Independent(Posterior):
    """Independent variables with known distributions. Their moments need not exist.

    Each entry x with the CDF F is whitened as z = Φ⁻¹(F(x)).

    Parameters
    ----------
    distributions
        Frozen continuous SciPy distributions by variable name, such as `{"p": scipy.stats.beta(3, 9)}`.
        One with array parameters is an array of independent entries.
    """

    def __init__(self, distributions: Mapping[str, Any]) -> None:
        if not isinstance(distributions, Mapping) or not distributions:
            raise ValueError('give the distributions by name, as in {"p": scipy.stats.beta(3, 9)}')
        self.distributions = dict(distributions)
        self.shapes = {name: _shape(name, frozen) for name, frozen in self.distributions.items()}

    def whiten(self, flat: Array) -> Array:
        return self._each(_normal_score, flat)

    def unwhiten(self, white: Array) -> Array:
        return self._each(_quantile, white)

    def flat_logpdf(self, flat: Array) -> Array:
        return self._each(lambda frozen, x: frozen.logpdf(x), flat).sum(-1)

    @cached_property
    def flat_mean(self) -> Array:
        return self.layout.flatten({name: frozen.mean() for name, frozen in self.distributions.items()})

    @cached_property
    def flat_sd(self) -> Array:
        return self.layout.flatten({name: frozen.std() for name, frozen in self.distributions.items()})

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        unrelated = np.where(np.isfinite(self.flat_mean[first] * self.flat_mean[second]), 0.0, np.nan)
        return np.where(np.equal(first, second), self.flat_sd[first] ** 2, unrelated)

    def marginal(self, names: Iterable[str]) -> "Independent":
        layout, _ = self.layout.select(names)
        return Independent({name: self.distributions[name] for name in layout.names})

    def _each(self, function: Callable[[Any, Array], Array], flat: Array) -> Array:
        parts = self.layout.split(flat)
        with np.errstate(divide="ignore", over="ignore"):
            return self.layout.flatten({n: function(self.distributions[n], x) for n, x in parts.items()})


def _shape(name: str, frozen: Any) -> tuple[int, ...]:
    if not isinstance(name, str):
        raise ValueError(f"a variable's name must be text; got {name!r}")
    if not isinstance(getattr(frozen, "dist", None), stats.rv_continuous):
        raise ValueError(
            f"{name} must be a frozen, continuous, univariate SciPy distribution, such as "
            f"scipy.stats.beta(3, 9); got {type(frozen).__name__}"
        )
    median = np.asarray(frozen.median())
    if not np.isfinite(median).all() or not median.size:
        raise ValueError(f"{name}: these are not valid parameters of scipy.stats.{frozen.dist.name}")
    return median.shape


def _normal_score(frozen: Any, x: Array) -> Array:
    """Φ⁻¹(F(x)), from the nearer tail, where the probability keeps its digits."""
    lower, upper = frozen.support()
    # A right draw can be rounded onto an edge of the support. It stands for the nearest number inside.
    inside = np.clip(x, np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf))
    below, above = frozen.logcdf(inside), frozen.logsf(inside)
    distance = -ndtri_exp(np.maximum(np.minimum(below, above), LOG_UNDERFLOW))
    distance = np.where((x < lower) | (x > upper), np.inf, distance)
    return np.where(below < above, -distance, distance)


def _quantile(frozen: Any, z: Array) -> Array:
    """F⁻¹(Φ(z)), from the nearer tail."""
    tail = ndtr(-np.abs(z))
    return np.where(z < 0, frozen.ppf(tail), frozen.isf(tail))
