"""The draws beside their exact posterior, reduced to what the tests and the findings read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truepost.checks import calibration
from truepost.checks.batch_means import LINEAR, SQUARE, Averages, SampleMoments
from truepost.checks.draws import spaced
from truepost.checks.marginals import Marginals
from truepost.checks.mcse import SpectrumPrior, Variance
from truepost.checks.rounding import Rounding, RoundingError
from truepost.checks.tally import Tally
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_LEARNED_FROM = 256


@dataclass(frozen=True, eq=False)
class Frame:
    """The draws in one set of coordinates.

    1 / ESS is the variance of the average of a series of unit variance.
    """

    moments: SampleMoments
    noise: Array  # of rounding
    bias: Array  # that right draws may show in a mean or a mean square
    live: Indices  # the coordinates that are tested
    correlation: Array  # the exact one, for each of the pairs
    draws: float  # in all the chains; fewer with weights, or where a reference sample adds its own error
    shared_variance: float  # of an error that all the mean squares may have in common
    mean: Variance  # of each coordinate's mean
    square: Variance  # of its mean square
    inverse_ess: Array  # of each coordinate
    cautious_inverse_ess: Array  # the same, should the variance that the draws lack lie in a slow mode
    square_inverse_ess: Array


class SpectrumPriors(NamedTuple):
    """For odd functions of the draws and for even ones. NUTS is often antithetic in x and slow in x²."""

    odd: SpectrumPrior
    even: SpectrumPrior


@dataclass(frozen=True, eq=False)
class Summary:
    tally: Tally
    exact: Posterior
    marginals: Marginals
    averages: Averages
    rounding: Rounding
    spectra: SpectrumPriors
    entries: Frame  # standardised; only the regular ones are live
    scores: Frame  # the entries' normal scores, which for a Gaussian are `entries` itself
    white: Frame

    @property
    def chains(self) -> int:
        return self.tally.first.chains


def summarise(tally: Tally, rounding: Rounding, independent: bool) -> Summary:
    exact, marginals, averages = tally.exact, tally.marginals, tally.averages
    scores, white, live, weights = tally.scores, averages.white, marginals.live, tally.first.weights

    def learn(section: int) -> SpectrumPrior:
        whitened = white.series(section)
        if independent:
            return SpectrumPrior.white(whitened)
        examples = [whitened[..., spaced(exact.rank, _LEARNED_FROM)]]
        if len(live) > 1:  # or the same series would count twice
            examples.append(scores.series(section)[..., live[spaced(len(live), _LEARNED_FROM)]])
        return SpectrumPrior.learn(np.concatenate(examples, axis=2), whitened)

    odd, even = learn(LINEAR), learn(SQUARE)
    spectra = SpectrumPriors(odd, replace(even, excess=max(odd.excess, even.excess)))
    # An error of the exact sd counts twice in a mean square.
    bias = 2 * exact.error + (weights.bias if weights else 0)
    shared_variance = calibration.SHARED_VARIANCE / tally.effective if weights else 0.0

    def frame(moments: SampleMoments, error: RoundingError, live: Indices, r: Array, draws: float) -> Frame:
        mean, square = (
            prior.variance(moments.series(section))
            for prior, section in zip(spectra, (LINEAR, SQUARE), strict=True)
        )
        mixing = _inverse_ess(moments, mean, square, draws, least=1 / draws if weights else 0)
        return Frame(
            moments, error.noise, error.bias + bias, live, r, draws, shared_variance, mean, square, *mixing
        )

    draws, regular = tally.effective, live[marginals.regular[live]]
    white_frame = frame(white, rounding.white, np.arange(exact.rank), np.zeros(white.pairs.fixed), draws)
    if exact.is_gaussian:
        entry_frame = score_frame = frame(scores, rounding.entries, regular, tally.correlation, draws)
    else:
        entry_frame = frame(averages.entries, rounding.entries, regular, tally.correlation, draws)
        score_frame = frame(
            scores, rounding.scores, live, tally.correlation, 1 / (1 / draws + 1 / tally.total)
        )
    return Summary(
        tally, exact, marginals, averages, rounding, spectra, entry_frame, score_frame, white_frame
    )


def _inverse_ess(
    moments: SampleMoments, mean: Variance, square: Variance, draws: float, least: float
) -> tuple[Array, Array, Array]:
    """Of each coordinate, plain and cautious, and of its square."""
    # However slow they are, independent chains are worth one draw each. So is one that never moves.
    most, moves = 1 / len(moments.batches.means), moments.sd > 1e-6 * np.abs(moments.mean)
    plain = np.where(moves, np.clip(mean.value / moments.sd**2, least, most), most)
    # On average the draws' variance falls short by the variance of their mean. That counts where the
    # shortfall is beyond chance, and only so far as the batches are seen to depend on each other.
    shortfall = 1 - moments.sd**2 - np.sqrt(np.maximum(plain, 2 / draws))
    cautious = np.clip(np.fmin(shortfall, plain * mean.dependence**calibration.SHORTFALL_CAP), plain, most)
    return plain, cautious, np.fmin(square.value / 2 / moments.square**2, most)
