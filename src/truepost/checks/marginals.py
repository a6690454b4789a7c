"""Each entry's own distribution: where it lies, how wide it is, and the map that makes it N(0, 1).

A Gaussian's entries need only be standardised. Any other's may be skewed or lack moments, so they are tested
through their normal scores Φ⁻¹(F(x)), which are interpolated between a few quantiles and held constant beyond
them. The quantiles come from a pilot sample of exact draws. Its errors do no harm, since the draws' scores
are only ever compared with the scores of other exact draws.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from truepost.checks import calibration
from truepost.checks.draws import Draws
from truepost.kernels.batch_sums import interpolate_columns
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_PILOT_DRAWS = 1024
_SCORE_LEVELS = np.linspace(-2.5, 2.5, 11)
_VALUES_AT_A_TIME = 2**20


@dataclass(frozen=True, eq=False)
class Marginals:
    """(D,) each.

    An entry is `regular` if its mean and sd are known and its tails are light enough for a sample to estimate
    them. They are then its centre and scale. The others have their median, and the sd of a Gaussian with
    their interquartile range.
    """

    centre: Array
    scale: Array
    regular: NDArray[np.bool_]

    @cached_property
    def live(self) -> Indices:
        """The entries that the posterior does not fix."""
        return np.flatnonzero(self.scale > 0)

    @cached_property
    def inverse_scale(self) -> Array:
        return np.divide(1, self.scale, out=np.zeros(len(self.scale)), where=self.scale > 0)


@dataclass(frozen=True, eq=False)
class NormalScores(Marginals):
    """The marginals of a posterior that is not Gaussian."""

    quantiles: Array  # (level, D)
    pilot: Array  # (draw, D)

    def of_rows(self, rows: Array) -> Array:
        scores = interpolate_columns(np.array(rows), self.quantiles, _SCORE_LEVELS)
        return scores * (self.scale > 0)

    def of_draws(self, draws: Draws) -> Draws:
        scores = np.empty((draws.total, draws.layout.size), np.float32)
        for place, block in draws.blocks(_VALUES_AT_A_TIME // draws.layout.size + 1):
            scores[place] = self.of_rows(block)
        return replace(Draws.of_rows(scores, draws.chains, draws.layout), weights=draws.weights)

    def of_exact_draws(self, exact: Posterior, like: Draws) -> Draws:
        """The reference sample: the scores of as many independent exact draws.

        The seed is the pattern of rises and falls in `like`. So a check can be repeated, in any units, and
        no two runs share the errors of one reference.
        """
        rises = np.diff(like.spaced(256)[:, self.live[0]]) > 0
        rng = np.random.default_rng(np.packbits(rises))
        scores = np.empty((like.total, like.layout.size), np.float32)
        for part in np.array_split(scores, min(scores.size // _VALUES_AT_A_TIME + 1, len(scores))):
            part[:] = self.of_rows(_exact_rows(exact, len(part), rng))
        return Draws.of_rows(scores, like.chains, like.layout)

    @cached_property
    def sensitivity(self) -> Array:
        """(2, D): how far a shift moves the scores' mean, and a scaling their sd. A Gaussian has 1."""
        step, deviation = 0.15, self.pilot - self.centre
        low, high = (self.of_rows(self.pilot + h * self.scale).mean(0) for h in (-step, step))
        narrow, wide = (self.of_rows(self.centre + np.exp(h) * deviation).std(0) for h in (-step, step))
        return np.fmin(np.array([high - low, np.log(wide / narrow)]) / (2 * step), 1)


def marginals_of(exact: Posterior) -> Marginals:
    mean, sd = np.array(exact.flat_mean, float), np.array(exact.flat_sd, float)
    if exact.is_gaussian or exact.rank == 0:
        return Marginals(mean, sd, np.ones(len(sd), bool))
    pilot = _exact_rows(exact, _PILOT_DRAWS, np.random.default_rng(0))
    levels = np.r_[0.25, 0.5, 0.75, special.ndtr(_SCORE_LEVELS)]
    lower, median, upper, *quantiles = np.sort(pilot, axis=0)[(levels * _PILOT_DRAWS).astype(int)]
    squares = ((pilot - mean) / sd) ** 2
    variance = squares.mean(0)
    # A variance that the pilot falls far short of lies in tails that it has not reached.
    light = ((squares**2).mean(0) < calibration.MOST_KURTOSIS * variance**2) & (variance > 0.7)
    regular = light | (sd == 0)
    centre = np.where(regular, mean, median)
    scale = np.where(regular, sd, (upper - lower) / (2 * special.ndtri(0.75)))
    return NormalScores(centre, scale, regular, np.array(quantiles), pilot)


def _exact_rows(exact: Posterior, count: int, rng: np.random.Generator) -> Array:
    rows = exact.layout.flatten(exact.sample(count, rng))
    if np.isnan(rows).any():
        label = exact.layout.label(int(np.isnan(rows).any(0).argmax()))
        raise ValueError(f"{type(exact).__name__}.unwhiten gives NaN for {label}, so it is no posterior")
    return rows
