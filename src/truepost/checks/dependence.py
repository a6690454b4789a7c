"""Dependence that the order of the draws hides, and the order that shows it.

Monte Carlo errors are estimated on the premise that chains are independent, and that a draw depends only on
its neighbours in its chain. Ensemble samplers, resampling and sorted draws break it. No average depends on
the order of the draws, so they are put in an order for which the premise holds.
"""

from collections.abc import Callable
from functools import partial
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


class Reordering(NamedTuple):
    """What is done to each piece of a run."""

    steps: tuple[Callable[[Draws], Draws], ...] = ()
    findings: tuple[Finding, ...] = ()  # why
    shuffled: bool = False  # whether the order in which dependent draws were made is lost
    walkers: int = 0  # the chains that were made one
    independent: bool = False  # whether distinct draws are independent, so that no slow mode can hide

    def apply(self, draws: Draws) -> Draws:
        for step in self.steps:
            draws = step(draws)
        return draws


def swapped_axes(chain_means: Array) -> bool:
    """Whether each chain follows on from the one before, which independent chains do once in 3 million."""
    means = chain_means[:, spaced(chain_means.shape[1], _ENTRIES)]
    means = means - means.mean(0)
    z = (means[1:] * means[:-1]).sum(0) / (means**2).sum(0) * np.sqrt(len(means))
    return bool((z > 5).any())


def choose_order(draws: Draws, marginals: Marginals, rounding: Rounding) -> Reordering:
    """An order that shows the draws' dependence."""
    entries = marginals.live[spaced(len(marginals.live), _ENTRIES)]
    scale = marginals.scale[entries]
    searched = draws.entries(entries, slice(-max(_SEARCHED_DRAWS // draws.chains, 4 * _FREQUENCIES), None))
    standardised = ((searched - np.median(searched[:, ::8], axis=(0, 1))) / scale).clip(-3, 3)
    independent = draws.independent or _is_sorted_by_likelihood(draws, entries)
    if not independent and draws.chains > 1 and _common_motion_p_value(standardised) < _POOLING_LEVEL:
        message = "the chains move together, as the walkers of an ensemble do, so they count as one chain"
        return Reordering((_as_one_chain,), (Finding(message, "dependent draws"),), walkers=draws.chains)
    steps: tuple[Callable[[Draws], Draws], ...] = (_in_random_order,) * independent

    # Whole draws repeat after resampling, and single entries where particles share an ancestor.
    keys = np.column_stack([np.exp(np.arange(len(entries)) / 7), np.eye(len(entries))]) / scale[:, None]
    # Rounded values also repeat by chance, at most this often for a pair of draws.
    each = np.minimum(rounding.scores.noise[entries], 1)
    chance = np.r_[min(np.prod(np.sort(rounding.white.noise.clip(max=1))[-len(entries) :]), each.min()), each]
    shares = np.array([_repeats(_combined(searched, key), in_a_row=independent) for key in keys.T])
    excess = (shares - 3 * chance) * draws.total
    if not excess.max() > _REPEATED_SHARE:
        return Reordering(steps, independent=independent)
    gathering = partial(_gathering_order, entries=entries, key=keys[:, excess.argmax()])
    message = "draws repeat far apart, as after resampling, so each is counted with its copies"
    moved = np.abs(gathering(draws).ravel() - np.arange(draws.total)).mean()
    if shuffled := bool(not independent and moved > draws.total / 200):
        message += "; if they are a Markov chain's, give them in the order drawn"
    steps += (lambda piece: piece.reordered(gathering(piece)),)
    return Reordering(steps, (Finding(message, "dependent draws"),), shuffled, independent=independent)


def widening(summary: Summary, reordering: Reordering) -> tuple[float, tuple[Finding, ...]]:
    """By how much the standard errors may fall short, for reasons that the draws show, and those reasons.

    An error that is significant only without this factor makes the verdict inconclusive.
    """
    white = summary.white
    if reordering.walkers and np.median(white.mean.dependence) > calibration.SHORT_ENSEMBLE:
        # However slowly they move, the walkers are worth one draw each.
        factor = max(1 / np.sqrt(reordering.walkers * np.median(white.inverse_ess)), 1)
        return factor, (Finding("the ensemble has run for too few autocorrelation times", "dependent draws"),)
    if reordering.shuffled:
        # Repeats show only part of the dependence of a Markov chain that was shuffled.
        return calibration.MOST_WIDENING, ()
    # A constant chance of moving gives geometric holding times, with E m² = (2 E m - 1) E m. Times that vary
    # more come from sticky regions, whose stickiest parts a run has mostly not seen.
    times, draws = np.concatenate(holding_times(summary.averages)), summary.averages.repeated.size
    moves = draws - (times - 1).sum()
    excess = (1 + times @ (times - 1) / draws) / (2 * draws / moves - 1)
    factor = float(np.clip(excess**calibration.STICKY_POWER, 1, calibration.MOST_WIDENING))
    message = "some draws repeat far more often than others, so the standard errors are themselves unsure"
    first = summary.tally.first
    least = calibration.WEIGHTED_WIDENING if first.weights and not first.independent else 1
    return max(factor, least), (Finding(message, "dependent draws"),) * (factor > 1.2)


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


def _repeats(keys: Array, in_a_row: bool) -> float:
    """The share of all pairs of draws that are equal. Those in one unbroken stretch count if `in_a_row`."""

    def equal_neighbours(values: Array) -> float:
        lengths = np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))
        return float(lengths @ (lengths - 1))

    return (equal_neighbours(np.sort(keys)) - (0 if in_a_row else equal_neighbours(keys))) / len(keys) ** 2


def _is_sorted_by_likelihood(draws: Draws, entries: Indices) -> bool:
    """Nested sampling's weights rise and fall once, smoothly, while each draw is far from the one before."""
    if draws.weights is None:
        return False
    weights, x = draws.weights.values, draws.entries(entries)
    coarse = np.array([part.mean(1) for part in np.array_split(weights, min(32, draws.length), axis=1)])
    once = np.abs(np.diff(coarse, axis=0)).sum(0) <= 3 * np.ptp(coarse, axis=0)
    smooth = np.median(np.abs(np.diff(weights))) < 0.05 * weights.std()
    spread = draws.spaced(256)[:, entries].var(0)
    jumps = np.einsum("cd,cde->e", weights[:, 1:], np.diff(x, axis=1) ** 2) / draws.total
    return bool(once.all() and smooth and (jumps > spread / 2).all())


def _as_one_chain(draws: Draws) -> Draws:
    return draws.reordered(np.arange(draws.total).reshape(draws.chains, -1).T.reshape(1, -1))


def _in_random_order(draws: Draws) -> Draws:
    return draws.reordered(np.random.default_rng(1).permutation(draws.total).reshape(draws.chains, -1))


def _gathering_order(draws: Draws, entries: Indices, key: Array) -> Indices:
    """Equal draws go to the place of one of them. The first would not do: it is early if they are many."""
    shuffled = np.random.default_rng(0).permutation(draws.total)
    keys = _combined(draws.entries(entries), key)[shuffled]
    _, chosen, group = np.unique(keys, return_index=True, return_inverse=True)
    return shuffled[np.argsort(shuffled[chosen][group], kind="stable")].reshape(draws.chains, -1)
