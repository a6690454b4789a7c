"""A posterior of independent entries, each with a SciPy distribution."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri_exp

from truepost.errors import NotExactError
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

# SciPy rounds a smaller probability to zero, which would read as a point off the support.
LOG_UNDERFLOW = -745.0
# The largest share of right draws that may be rounded onto an edge of the support.
MOST_ON_AN_EDGE = 0.1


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
        for name, frozen in self.distributions.items():
            require_resolved(name, frozen)
        return self._each(normal_score, flat)

    def unwhiten(self, white: Array) -> Array:
        return self._each(from_normal_score, white)

    def flat_logpdf(self, flat: Array) -> Array:
        return self._each(lambda frozen, x: frozen.logpdf(x), flat).sum(-1)

    @cached_property
    def flat_mean(self) -> Array:
        return self.layout.flatten({name: frozen.mean() for name, frozen in self.distributions.items()})

    @cached_property
    def flat_sd(self) -> Array:
        return self.layout.flatten({name: frozen.std() for name, frozen in self.distributions.items()})

    def flat_quantiles(self, levels: Array, entries: Indices) -> Array:
        found = np.empty((len(levels), len(entries)))
        for name, place in self.layout.slices.items():
            if (is_own := (place.start <= entries) & (entries < place.stop)).any():
                ppf = _ppf_of(self.distributions[name], self.shapes[name], entries[is_own] - place.start)
                found[:, is_own] = ppf(levels[:, None])
        return found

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


def _ppf_of(frozen: Any, shape: tuple[int, ...], offsets: Indices) -> Callable[[Array], Array]:
    """The quantile function of some of a distribution's entries."""

    def chosen(parameter: Any) -> Array:
        return np.broadcast_to(parameter, shape).flat[offsets]

    keywords = {key: chosen(value) for key, value in frozen.kwds.items()}
    return lambda q: frozen.dist.ppf(q, *map(chosen, frozen.args), **keywords)


def require_resolved(name: str, frozen: Any) -> None:
    """Refuses a distribution such as Gamma(0.001, 1), half of whose draws are zero in float64."""
    lower, upper = frozen.support()
    with np.errstate(all="ignore"):
        share = np.max([frozen.cdf(np.nextafter(lower, np.inf)), frozen.sf(np.nextafter(upper, -np.inf))])
    if share > MOST_ON_AN_EDGE:
        raise NotExactError(
            f"the draws of {name} cannot be judged: in one entry, float64 rounds {share:.0%} of right draws "
            f"onto an edge of the support. Leave {name} out of the draws, or give its prior larger shapes"
        )


def normal_score(frozen: Any, x: Array) -> Array:
    """Φ⁻¹(F(x)), from the nearer tail, where the probability keeps its digits."""
    lower, upper = frozen.support()
    inside = np.clip(x, np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf))
    # SciPy skips a NaN. Its logcdf and logsf would find the median again for every value.
    is_low = inside < frozen.median()
    tail = np.fmin(frozen.cdf(np.where(is_low, inside, np.nan)), frozen.sf(np.where(is_low, np.nan, inside)))
    with np.errstate(divide="ignore"):
        log_tail = np.maximum(np.log(tail), LOG_UNDERFLOW)
    distance = -ndtri_exp(log_tail)
    if (rounded := inside != x).any():
        # A right draw can be rounded onto an edge. It gets the root mean square of the scores of all such.
        hazard = np.exp(-(distance**2) / 2 - log_tail) / np.sqrt(2 * np.pi)
        distance = np.where(rounded, np.sqrt(1 + distance * hazard), distance)
    distance = np.where((x < lower) | (x > upper), np.inf, distance)
    return np.where(is_low, -distance, distance)


def from_normal_score(frozen: Any, z: Array) -> Array:
    """F⁻¹(Φ(z)), from the nearer tail."""
    tail = ndtr(-np.abs(z))
    return np.fmin(frozen.ppf(np.where(z < 0, tail, np.nan)), frozen.isf(np.where(z < 0, np.nan, tail)))
