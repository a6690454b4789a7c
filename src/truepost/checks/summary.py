"""The draws beside their exact posterior, reduced to what the tests and the findings read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truepost.checks import calibration
from truepost.checks.batch_means import (
    LINEAR,
    SQUARE,
    Averages,
    SampleMoments,
    against_reference,
    sample_moments,
)
from truepost.checks.draws import Draws, spaced
from truepost.checks.marginals import Marginals, NormalScores
from truepost.checks.mcse import SpectrumPrior, Variance
from truepost.checks.pairs import screen_against_reference
from truepost.checks.rounding import Rounding, RoundingError
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_LEARNED_FROM = 256


@dataclass(frozen=True, eq=False)
class Frame:
    """The draws in one set of coordinates.

    1 / ESS is the variance of the average of a series of unit variance.
    """

    moments: SampleMoments
    rounding: RoundingError
    live: Indices  # the coordinates that are tested
    correlation: Array  # the exact one, for each of the pairs
    draws: float  # in all the chains; half of that where a reference sample adds its own error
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
    draws: Draws
    exact: Posterior
    marginals: Marginals
    averages: Averages
    rounding: Rounding
    spectra: SpectrumPriors
    entries: Frame  # standardised; only the regular ones are live
    scores: Frame  # the entries' normal scores, which for a Gaussian are `entries` itself
    white: Frame


def summarise(
    draws: Draws, exact: Posterior, marginals: Marginals, averages: Averages, rounding: Rounding
) -> Summary:
    entries, white, live = averages.entries, averages.white, marginals.live
    if isinstance(marginals, NormalScores):
        scores, correlation = _normal_scores(draws, exact, marginals, entries)
    else:
        scores, (first, second) = entries, entries.pairs.indices
        scale = marginals.inverse_scale
        correlation = (
            exact.pair_cov(first, second) * scale[first] * scale[second] if len(first) else np.zeros(0)
        )

    def learn(section: int) -> SpectrumPrior:
        whitened = white.series(section)
        examples = [whitened[..., spaced(exact.rank, _LEARNED_FROM)]]
        if len(live) > 1:  # or the same series would count twice
            examples.append(scores.series(section)[..., live[spaced(len(live), _LEARNED_FROM)]])
        return SpectrumPrior.learn(np.concatenate(examples, axis=2), whitened)

    odd, even = learn(LINEAR), learn(SQUARE)
    spectra = SpectrumPriors(odd, replace(even, excess=max(odd.excess, even.excess)))
    total, regular = draws.total, live[marginals.regular[live]]
    entry_frame = score_frame = _frame(spectra, entries, rounding.entries, regular, correlation, total)
    if scores is not entries:
        score_frame = _frame(spectra, scores, rounding.scores, live, correlation, total / 2)
    uncorrelated = np.zeros(white.pairs.fixed)
    white_frame = _frame(spectra, white, rounding.white, np.arange(exact.rank), uncorrelated, total)
    return Summary(
        draws, exact, marginals, averages, rounding, spectra, entry_frame, score_frame, white_frame
    )


def _normal_scores(
    draws: Draws, exact: Posterior, marginals: NormalScores, entries: SampleMoments
) -> tuple[SampleMoments, Array]:
    """The scores' moments against those of a reference sample, and the pilot's correlations."""
    scores, reference = marginals.of_draws(draws), marginals.of_exact_draws(exact, like=draws)
    pairs = screen_against_reference(entries.pairs, scores, reference)
    pilot = Draws.of_rows(marginals.of_rows(marginals.pilot), 1, exact.layout)
    correlation = sample_moments(pilot, pairs).correlation
    sampled, expected = sample_moments(scores, pairs), sample_moments(reference, pairs)
    return against_reference(sampled, expected, correlation), correlation


def _frame(
    spectra: SpectrumPriors,
    moments: SampleMoments,
    rounding: RoundingError,
    live: Indices,
    correlation: Array,
    draws: float,
) -> Frame:
    mean, square = spectra.odd.variance(moments.series(LINEAR)), spectra.even.variance(moments.series(SQUARE))
    # However slow they are, independent chains are worth one draw each. So is one that never moves.
    most, moves = 1 / len(moments.batches.means), moments.sd > 1e-6 * np.abs(moments.mean)
    inverse_ess = np.where(moves, np.minimum(mean.value / moments.sd**2, most), most)
    square_inverse_ess = np.fmin(square.value / 2 / moments.square**2, most)
    # On average the draws' variance falls short by the variance of their mean. That counts where the
    # shortfall is beyond chance, and only so far as the batches are seen to depend on each other.
    shortfall = 1 - moments.sd**2 - np.sqrt(np.maximum(inverse_ess, 2 / draws))
    cautious = np.clip(
        np.fmin(shortfall, inverse_ess * mean.dependence**calibration.SHORTFALL_CAP), inverse_ess, most
    )
    return Frame(
        moments, rounding, live, correlation, draws, mean, square, inverse_ess, cautious, square_inverse_ess
    )
