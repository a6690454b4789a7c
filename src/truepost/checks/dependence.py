"""Dependence that the order of the draws hides, and the order that shows it.

Monte Carlo errors are estimated on the premise that chains are independent, and that a draw depends only on
its neighbours in its chain. Ensemble samplers and resampling break it. No average depends on the order of the
draws, so they are put in an order for which the premise holds.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from truepost.checks import calibration
from truepost.checks.defects import holding_times
from truepost.checks.draws import Draws, spaced
from truepost.checks.marginals import Marginals
from truepost.checks.mcse import cosine_basis
from truepost.checks.rounding import Rounding
from truepost.checks.summary import Summary
from truepost.layout import Array, Indices
from truepost.results import Finding

_ENTRIES = 4
_SEARCHED_DRAWS = 2**14
_FREQUENCIES = 128
# How often independent chains are taken for one. That costs power, and raises no false alarm.
_POOLING_LEVEL = 1e-3
# Repeats are gathered once they raise the variance of an average by this share.
_REPEATED_SHARE = 0.05


class Reordered(NamedTuple):
    draws: Draws
    findings: tuple[Finding, ...] = ()  # why the order was changed, if it was
    shuffled: bool = False  # whether the order in which the draws were made is lost
    walkers: int = 0  # the chains that were made one


def swapped_axes(chain_means: Array) -> bool:
    """Whether each chain follows on from the one before, which independent chains do once in 3 million."""
    means = chain_means[:, spaced(chain_means.shape[1], _ENTRIES)]
    means = means - means.mean(0)
    z = (means[1:] * means[:-1]).sum(0) / (means**2).sum(0) * np.sqrt(len(means))
    return bool((z > 5).any())


def reorder(draws: Draws, marginals: Marginals, rounding: Rounding) -> Reordered:
    """The draws in an order that shows their dependence."""
    entries = marginals.live[spaced(len(marginals.live), _ENTRIES)]

    scale = marginals.scale[entries]
    searched = draws.entries(entries, slice(-max(_SEARCHED_DRAWS // draws.chains, 4 * _FREQUENCIES), None))
    centre = np.median(searched[:, ::8], axis=(0, 1))
    if (
        draws.chains > 1
        and _common_motion_p_value(((searched - centre) / scale).clip(-3, 3)) < _POOLING_LEVEL
    ):
        order = np.arange(draws.total).reshape(draws.chains, -1).T.reshape(1, -1)
        message = "the chains move together, as the walkers of an ensemble do, so they count as one chain"
        return Reordered(draws.reordered(order), (Finding(message, "dependent draws"),), walkers=draws.chains)

    # Whole draws repeat after resampling, and single entries where particles share an ancestor.
    keys = np.column_stack([np.exp(np.arange(len(entries)) / 7), np.eye(len(entries))]) / scale[:, None]
    # Rounded values also repeat by chance, at most this often for a pair of draws.
    each = np.minimum(rounding.scores.noise[entries], 1)
    chance = np.r_[min(np.prod(np.sort(rounding.white.noise.clip(max=1))[-len(entries) :]), each.min()), each]
    shares = np.array([_distant_repeats(_combined(searched, key)) for key in keys.T])
    excess = (shares - 3 * chance) * draws.total
    if not excess.max() > _REPEATED_SHARE:
        return Reordered(draws)
    order = _gathering_order(_combined(draws.entries(entries), keys[:, excess.argmax()]))
    message = "draws repeat far apart, as after resampling, so each is counted with its copies"
    shuffled = bool(np.abs(order - np.arange(draws.total)).mean() > draws.total / 200)
    if shuffled:
        message += "; if they are a Markov chain's, give them in the order drawn"
    gathered = draws.reordered(order.reshape(draws.chains, -1))
    return Reordered(gathered, (Finding(message, "dependent draws"),), shuffled)


def widening(summary: Summary, reordered: Reordered) -> tuple[float, tuple[Finding, ...]]:
    """By how much the standard errors may fall short, for reasons that the draws show, and those reasons.

    An error that is significant only without this factor makes the verdict inconclusive.
    """
    white = summary.white
    if reordered.walkers and np.median(white.mean.dependence) > calibration.SHORT_ENSEMBLE:
        # However slowly they move, the walkers are worth one draw each.
        factor = max(1 / np.sqrt(reordered.walkers * np.median(white.inverse_ess)), 1)
        return factor, (Finding("the ensemble has run for too few autocorrelation times", "dependent draws"),)
    if reordered.shuffled:
        # Repeats show only part of the dependence of a Markov chain that was shuffled.
        return calibration.MOST_WIDENING, ()
    # A constant chance of moving gives geometric holding times, with E m² = (2 E m - 1) E m. Times that vary
    # more come from sticky regions, whose stickiest parts a run has mostly not seen.
    times, draws = np.concatenate(holding_times(summary.averages)), summary.draws.total
    moves = draws - (times - 1).sum()
    excess = (1 + times @ (times - 1) / draws) / (2 * draws / moves - 1)
    factor = float(np.clip(excess**calibration.STICKY_POWER, 1, calibration.MOST_WIDENING))
    message = "some draws repeat far more often than others, so the standard errors are themselves unsure"
    return factor, (Finding(message, "dependent draws"),) * (factor > 1.2)


def _common_motion_p_value(values: Array) -> float:
    """Whether the chains' average has another spectrum than that of independent chains.

    For C independent chains, the average's share of the energy at a frequency is Beta(1/2, (C - 1)/2).
    Walkers that swap labels have more than that at low frequencies, and less at high ones. Fisher's method
    combines the frequencies of each test.
    """
    chains, length, entries = values.shape

    def chance_of_more(series: Array) -> Array:
        coefficients = cosine_basis(series.shape[1])[1:] @ series
        shares = chains * coefficients.mean(0) ** 2 / (coefficients**2).sum(0)
        return np.nan_to_num(special.betainc((chains - 1) / 2, 0.5, 1 - shares.clip(0, 1)), nan=0.5)

    batches = min(length // 4, _FREQUENCIES)
    sums = values[:, : length // batches * batches].reshape(chains, batches, -1, entries).sum(2)
    tests = chance_of_more(sums), 1 - chance_of_more(values[:, -_FREQUENCIES // 2 :])
    return 2 * entries * min(special.chdtrc(2 * len(p), -2 * np.log(p).sum(0).min()) for p in tests)


def _combined(values: Array, weights: Array) -> Array:
    """One number a draw, chain after chain. A matrix product may round equal rows differently."""
    return np.sum([weight * values[..., i].ravel() for i, weight in enumerate(weights) if weight], axis=0)


def _distant_repeats(keys: Array) -> float:
    """The share of all pairs of draws that are equal, and not in one unbroken stretch."""

    def equal_neighbours(values: Array) -> float:
        lengths = np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))
        return float(lengths @ (lengths - 1))

    return (equal_neighbours(np.sort(keys)) - equal_neighbours(keys)) / len(keys) ** 2


def _gathering_order(keys: Array) -> Indices:
    """Equal draws go to the place of one of them. The first would not do: it is early if they are many."""
    shuffled = np.random.default_rng(0).permutation(len(keys))
    _, chosen, group = np.unique(keys[shuffled], return_index=True, return_inverse=True)
    return shuffled[np.argsort(shuffled[chosen][group], kind="stable")]
