"""The functions of the draws that are tested. Each has mean zero in right draws."""

import math
from dataclasses import dataclass

import numpy as np

from truepost.checks import calibration
from truepost.checks.batch_means import (
    ABSOLUTE,
    LINEAR,
    MEAN_ABSOLUTE,
    PRODUCT,
    SIGNED_SQUARE,
    SQUARE,
    TAIL_LEVELS,
    BatchMeans,
)
from truepost.checks.summary import Frame, Summary
from truepost.layout import Array, Indices


@dataclass(frozen=True, eq=False)
class Statistics:
    """Statistics that share one part of alpha. Statistic s is a combination of the columns of `batches`:

        constant[s] + Σₜ weights[t, s] · column[columns[t, s]]

    `floor` is the least variance that its average is credited with. `spread` is its sd in the draws over
    its sd in right draws. `bias` is the bias that rounding may give it. `subjects` says what it is about:
    an index of a coordinate or of a pair.
    """

    kind: str
    batches: BatchMeans
    columns: Indices
    weights: Array
    constant: Array
    floor: Array
    spread: Array
    bias: Array
    subjects: Indices
    chosen_from: int = 0  # how many there were, if these were picked for their errors

    @property
    def is_odd(self) -> bool:
        return self.kind.removeprefix("pooled ") in ("mean", "skew", "hyperparameter tail")

    @property
    def value(self) -> Array:
        return self.constant + (self.weights * self.batches.overall[self.columns]).sum(0)

    def series(self, chosen: Indices) -> Array:
        """(chain, batch, statistic), less the constant."""
        terms = zip(self.columns[:, chosen], self.weights[:, chosen], strict=True)
        return np.sum([self.batches.means.take(columns, axis=2) * weights for columns, weights in terms], 0)

    def pooled(self, shares: Array, shared_variance: float = 0) -> "Statistics":
        """Weighted averages of the statistics, one for each row of `shares` that is not all zero."""
        shares = shares[shares.any(1)]
        shares = shares / np.abs(shares).sum(1, keepdims=True)
        used = slice(self.columns.min(), self.columns.max() + 1)
        mixture = np.zeros((len(shares), used.stop - used.start))
        for row, share in zip(mixture, shares, strict=True):
            row[:] = np.bincount(self.columns.ravel() - used.start, (self.weights * share).ravel())
        means = self.batches.means[..., used] @ mixture.T + shares @ self.constant
        return direct(
            f"pooled {self.kind}",
            BatchMeans(means, self.batches.sizes),
            floor=shares**2 @ self.floor + shared_variance,
            spread=np.abs(shares) @ self.spread,
            bias=np.abs(shares) @ self.bias,
        )


def direct(kind: str, batches: BatchMeans, floor: Array, spread: Array, bias: Array) -> Statistics:
    """One statistic for each column."""
    each, ones = np.arange(len(floor)), np.ones(len(floor))
    return Statistics(kind, batches, each[None], ones[None], 0 * ones, floor, spread, bias, each)


def _of_each(
    kind: str, frame: Frame, terms: dict[int, float], constant: float, floor: Array, spread: Array
) -> Statistics:
    live = frame.live
    columns = np.array([section * frame.moments.size + live for section in terms])
    weights = np.array([np.full(len(live), weight) for weight in terms.values()])
    bias = np.abs(weights).sum(0) * frame.bias[live]
    constants = np.full(len(live), constant)
    return Statistics(
        kind, frame.moments.batches, columns, weights, constants, floor[live], spread[live], bias, live
    )


def means(frame: Frame) -> Statistics:
    return _of_each(
        "mean", frame, {LINEAR: 1}, 0, frame.cautious_inverse_ess, np.minimum(frame.moments.sd**2, 1)
    )


def squares(frame: Frame) -> Statistics:
    return _of_each("sd", frame, {SQUARE: 1}, -1, square_floor(frame), frame.moments.square)


def square_floor(frame: Frame) -> Array:
    """A Gaussian series' square mixes at most twice as fast as the series, and has twice its variance."""
    # A mean square that is low may come from a slow mode that stayed near its centre. That needs caution
    # where the mode is a small part of the series; elsewhere the series' own 1/ESS allows for it.
    batches = frame.moments.series(LINEAR)[..., 0].size
    fast_part = (1 - frame.inverse_ess / frame.mean.dependence * batches).clip(0, 1)
    caution = np.fmax(frame.cautious_inverse_ess / frame.inverse_ess, 1)
    power = fast_part * calibration.LOW_SQUARE_POWER
    low = calibration.LOW_SQUARE_FLOOR * frame.inverse_ess * caution**power
    return np.maximum(np.where(frame.moments.square > 1, frame.cautious_inverse_ess, low), 2 / frame.draws)


def tails(frame: Frame) -> Statistics:
    """The part of -|x| that x² does not explain: a kurtosis whose own tails are light (Geary)."""
    sd = math.sqrt(1 - 3 / math.pi)
    terms = {ABSOLUTE: -1 / sd, SQUARE: MEAN_ABSOLUTE / 2 / sd}
    floor = np.maximum(frame.square_inverse_ess, 1 / frame.draws)
    return _of_each("tails", frame, terms, MEAN_ABSOLUTE / 2 / sd, floor, np.maximum(frame.moments.square, 1))


def skews(frame: Frame) -> Statistics:
    """The part of x|x| that x does not explain."""
    sd = math.sqrt(3 - 8 / math.pi)
    terms = {SIGNED_SQUARE: 1 / sd, LINEAR: -2 * MEAN_ABSOLUTE / sd}
    floor = np.maximum(frame.cautious_inverse_ess * calibration.SKEW_FLOOR, 1 / frame.draws)
    return _of_each("skew", frame, terms, 0, floor, np.maximum(frame.moments.square, 1))


def pairs(frame: Frame, screened: bool = False) -> Statistics:
    """(xy - r (x² + y²) / 2) / (1 - r²): the error of a correlation r, with variance 1 at any r.

    For the pairs at fixed distances, or else for the screen's suspects.
    """
    moments, (first, second) = frame.moments, frame.moments.pairs.indices
    live = np.zeros(moments.size, bool)
    live[frame.live] = True
    kept = np.flatnonzero(live[first] & live[second] & (np.abs(frame.correlation) < 1 - 1e-6))
    kept = kept[(kept >= moments.pairs.fixed) == screened]
    first, second, r = first[kept], second[kept], frame.correlation[kept]
    columns = np.array(
        [PRODUCT * moments.size + kept, SQUARE * moments.size + first, SQUARE * moments.size + second]
    )
    weights = np.array([np.ones_like(r), -r / 2, -r / 2]) / (1 - r**2)
    slow = frame.cautious_inverse_ess[[first, second]]
    product = moments.batches.overall[columns[0]]
    return Statistics(
        "pair",
        moments.batches,
        columns,
        weights,
        np.zeros_like(r),
        floor=np.maximum(
            np.maximum(np.sqrt(slow.prod(0)), r**2 * slow.max(0)) * calibration.PAIR_FLOOR, 1 / frame.draws
        ),
        spread=((moments.square[first] + moments.square[second]) / 2 - r * product) / (1 - r**2),
        bias=(frame.bias[first] + frame.bias[second]) / (1 - r**2),
        subjects=kept,
        chosen_from=moments.pairs.possible * screened,
    )


def hyperparameter_tails(summary: Summary) -> Statistics:
    """How often each hyperparameter lies in its own tails."""
    shares, white, count = summary.averages.tails, summary.white, len(summary.exact.hyperparameters)
    level, each = np.tile(TAIL_LEVELS, 2 * count), np.repeat(np.arange(count), 2 * len(TAIL_LEVELS))
    return direct(
        "hyperparameter tail",
        BatchMeans((shares.means - level) / np.sqrt(level * (1 - level)), shares.sizes),
        floor=np.maximum(white.cautious_inverse_ess[each] * calibration.TAIL_SHARE_FLOOR, 1 / white.draws),
        spread=np.sqrt(shares.overall / level),
        bias=white.noise[each],
    )
