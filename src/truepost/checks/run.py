"""A run of draws beside its exact posterior, reduced to what the tests and the findings read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truepost.checks.draws import Draws, spaced
from truepost.checks.mixing import Mixing, Variance
from truepost.checks.rounding import Blur, Rounding
from truepost.checks.tally import LINEAR, SQUARE, Tallies, Tally
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_LEARNED_FROM = 256


@dataclass(frozen=True, eq=False)
class Frame:
    """The draws in one set of coordinates: the user's, or whitened.

    A slowness is 1 / ESS: the variance of the average of a series of unit variance.
    """

    tally: Tally
    blur: Blur
    live: Indices  # the coordinates that the posterior does not fix
    correlation: Array  # the exact one, for each of the tally's pairs
    draws: int  # in all the chains
    mean: Variance  # of each coordinate's mean
    square: Variance  # of its mean square
    slowness: Array  # of each coordinate
    cautious_slowness: Array  # the same, should the variance that the draws lack lie in a slow mode
    square_slowness: Array


class Mixings(NamedTuple):
    """For odd functions of the draws and for even ones. NUTS is often antithetic in x and slow in x²."""

    odd: Mixing
    even: Mixing


@dataclass(frozen=True, eq=False)
class Run:
    draws: Draws
    exact: Posterior
    tallies: Tallies
    rounding: Rounding
    mixing: Mixings
    user: Frame
    white: Frame


def reduce_run(draws: Draws, exact: Posterior, tallies: Tallies, rounding: Rounding) -> Run:
    user, white, sd = tallies.user, tallies.white, exact.flat_sd
    live, everything = np.flatnonzero(sd > 0), np.arange(exact.rank)

    def learn(section: int) -> Mixing:
        whitened = white.series(section)
        examples = [whitened[..., spaced(exact.rank, _LEARNED_FROM)]]
        if exact.is_gaussian:
            examples.append(user.series(section)[..., live[spaced(len(live), _LEARNED_FROM)]])
        return Mixing.learn(np.concatenate(examples, axis=2), whitened)

    odd, even = learn(LINEAR), learn(SQUARE)
    mixing = Mixings(odd, replace(even, rise=max(odd.rise, even.rise)))

    (first, second), scale = user.pairs, np.where(sd > 0, sd, 1)
    correlation = exact.pair_cov(first, second) / scale[first] / scale[second] if len(first) else np.zeros(0)
    user_frame = _frame(draws, mixing, user, rounding.user, live, correlation)
    white_frame = _frame(draws, mixing, white, rounding.white, everything, np.zeros(len(white.pairs[0])))
    return Run(draws, exact, tallies, rounding, mixing, user_frame, white_frame)


def _frame(
    draws: Draws, mixing: Mixings, tally: Tally, blur: Blur, live: Indices, correlation: Array
) -> Frame:
    mean, square = mixing.odd.variance(tally.series(LINEAR)), mixing.even.variance(tally.series(SQUARE))
    # However slow they are, independent chains are worth one draw each. So is one that never moves.
    most, moves = 1 / draws.chains, tally.sd > 1e-6 * np.abs(tally.mean)
    slowness = np.where(moves, np.minimum(mean.value / tally.sd**2, most), most)
    square_slowness = np.fmin(square.value / 2 / tally.square**2, most)
    # On average the draws' variance falls short by the variance of their mean. That counts where the
    # shortfall is beyond chance, and only so far as the batches are seen to depend on each other.
    shortfall = 1 - tally.sd**2 - np.sqrt(np.maximum(slowness, 2 / draws.total))
    cautious = np.clip(np.fmin(shortfall, slowness * mean.dependence**2), slowness, most)
    return Frame(
        tally, blur, live, correlation, draws.total, mean, square, slowness, cautious, square_slowness
    )
