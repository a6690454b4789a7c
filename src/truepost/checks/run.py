"""A run of draws beside its exact posterior, reduced to what the tests and the findings read."""

from dataclasses import dataclass

import numpy as np

from truepost.checks.draws import Draws, spaced
from truepost.checks.mixing import Mixing
from truepost.checks.rounding import Blur, Rounding, infer_rounding
from truepost.checks.tally import LINEAR, SQUARE, Tallies, Tally
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

_LEARNED_FROM = 256


@dataclass(frozen=True, eq=False)
class Frame:
    """The draws in one set of coordinates: the user's, or whitened."""

    tally: Tally
    blur: Blur
    live: Indices  # the coordinates that the posterior does not fix
    correlation: Array  # the exact one, for each of the tally's pairs
    slowness: Array  # 1 / ESS of each coordinate's mean
    freedom: Array  # the degrees of freedom of that estimate

    @property
    def draws(self) -> int:
        return self.tally.radius.size


@dataclass(frozen=True, eq=False)
class Run:
    draws: Draws
    exact: Posterior
    tallies: Tallies
    rounding: Rounding
    mixing: Mixing
    user: Frame
    white: Frame


def reduce_run(draws: Draws, exact: Posterior, tallies: Tallies) -> Run:
    user, white, sd = tallies.user, tallies.white, exact.flat_sd
    live, everything = np.flatnonzero(sd > 0), np.arange(exact.rank)
    examples = [
        tally.batches.means[..., section * tally.size + among[spaced(len(among), _LEARNED_FROM)]]
        for tally, among, section in (
            (user, live, LINEAR),
            (white, everything, LINEAR),
            (white, everything, SQUARE),
        )
    ]
    mixing, rounding = Mixing.learn(np.concatenate(examples, axis=2)), infer_rounding(draws, exact)

    def frame(tally: Tally, blur: Blur, live: Indices, correlation: Array) -> Frame:
        variance, freedom = mixing.variance(tally.batches.means[..., tally.section(LINEAR)])
        # However slow they are, independent chains are worth one draw each. So is one that never moves.
        moves = tally.sd > 1e-6 * np.abs(tally.mean)
        slowness = np.divide(variance, tally.sd**2, out=np.ones(tally.size), where=moves)
        return Frame(tally, blur, live, correlation, np.minimum(slowness, 1 / draws.chains), freedom)

    first, second = user.pairs
    scale = np.where(sd > 0, sd, 1)
    correlation = exact.pair_cov(first, second) / scale[first] / scale[second] if len(first) else np.zeros(0)
    user_frame = frame(user, rounding.user, live, correlation)
    white_frame = frame(white, rounding.white, everything, np.zeros(len(white.pairs[0])))
    return Run(draws, exact, tallies, rounding, mixing, user_frame, white_frame)
