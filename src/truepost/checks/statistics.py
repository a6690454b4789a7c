"""The functions of the draws that are tested. Each has mean zero in right draws."""

import math
from dataclasses import dataclass

import numpy as np

from truepost.checks.run import Frame, Run
from truepost.checks.tally import (
    ABSOLUTE,
    LINEAR,
    PRODUCT,
    SIGNED_SQUARE,
    SQUARE,
    TAIL_LEVELS,
    Batches,
)
from truepost.layout import Array, Indices

_MEAN_ABSOLUTE = math.sqrt(2 / math.pi)


@dataclass(frozen=True, eq=False)
class Family:
    """Statistics that share one part of alpha. Statistic s is a combination of the columns of `batches`:

        constant[s] + Σₜ weights[t, s] · column[columns[t, s]]

    `floor` is the least variance that its average is credited with. `spread` is its sd in the draws over
    its sd in right draws. `slack` is the bias that rounding may give it. `subjects` says what it is about:
    an index of a coordinate or of a pair.
    """

    kind: str
    batches: Batches
    columns: Indices
    weights: Array
    constant: Array
    floor: Array
    spread: Array
    slack: Array
    subjects: Indices

    @property
    def is_odd(self) -> bool:
        return self.kind.removeprefix("pooled ") in ("mean", "skew", "scalar tail")

    @property
    def value(self) -> Array:
        return self.constant + (self.weights * self.batches.overall[self.columns]).sum(0)

    def series(self, chosen: Indices) -> Array:
        """(chain, batch, statistic), less the constant."""
        terms = zip(self.columns[:, chosen], self.weights[:, chosen], strict=True)
        return np.sum([self.batches.means.take(columns, axis=2) * weights for columns, weights in terms], 0)

    def pooled(self, shares: Array) -> "Family":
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
            Batches(means, self.batches.sizes),
            floor=shares**2 @ self.floor,
            spread=np.abs(shares) @ self.spread,
            slack=np.abs(shares) @ self.slack,
        )


def direct(kind: str, batches: Batches, floor: Array, spread: Array, slack: Array) -> Family:
    """One statistic for each column."""
    each, ones = np.arange(len(floor)), np.ones(len(floor))
    return Family(kind, batches, each[None], ones[None], 0 * ones, floor, spread, slack, each)


def _of_each(
    kind: str, frame: Frame, terms: dict[int, float], constant: float, floor: Array, spread: Array
) -> Family:
    live = frame.live
    columns = np.array([section * frame.tally.size + live for section in terms])
    weights = np.array([np.full(len(live), weight) for weight in terms.values()])
    slack = np.abs(weights).sum(0) * frame.blur.slack[live]
    constants = np.full(len(live), constant)
    return Family(
        kind, frame.tally.batches, columns, weights, constants, floor[live], spread[live], slack, live
    )


def means(frame: Frame) -> Family:
    return _of_each("mean", frame, {LINEAR: 1}, 0, frame.cautious_slowness, np.minimum(frame.tally.sd**2, 1))


def squares(frame: Frame) -> Family:
    """A Gaussian series' square mixes at most twice as fast as the series, and has twice its variance."""
    # A mean square that is low may come from a slow mode that stayed near its centre. That needs caution
    # where the mode is a small part of the series; elsewhere the series' own slowness allows for it.
    batches = frame.tally.series(LINEAR)[..., 0].size
    fast_part = (1 - frame.slowness / frame.mean.dependence * batches).clip(0, 1)
    low = 0.8 * frame.slowness * np.fmax(frame.cautious_slowness / frame.slowness, 1) ** (fast_part / 2.5)
    floor = np.maximum(np.where(frame.tally.square > 1, frame.cautious_slowness, low), 2 / frame.draws)
    return _of_each("sd", frame, {SQUARE: 1}, -1, floor, frame.tally.square)


def tails(frame: Frame) -> Family:
    """The part of -|x| that x² does not explain: a kurtosis whose own tails are light (Geary)."""
    sd = math.sqrt(1 - 3 / math.pi)
    terms = {ABSOLUTE: -1 / sd, SQUARE: _MEAN_ABSOLUTE / 2 / sd}
    floor = np.maximum(np.maximum(frame.cautious_slowness / 4, frame.square_slowness), 1 / frame.draws)
    return _of_each("tails", frame, terms, _MEAN_ABSOLUTE / 2 / sd, floor, _two_sided(frame.tally.square))


def skews(frame: Frame) -> Family:
    """The part of x|x| that x does not explain."""
    sd = math.sqrt(3 - 8 / math.pi)
    terms = {SIGNED_SQUARE: 1 / sd, LINEAR: -2 * _MEAN_ABSOLUTE / sd}
    floor = np.maximum(frame.cautious_slowness / 3, 1 / frame.draws)
    return _of_each("skew", frame, terms, 0, floor, _two_sided(frame.tally.square))


def _two_sided(square: Array) -> Array:
    """A shape statistic also moves when the scale is off in either direction, which the sds' tests judge."""
    return np.maximum(square, 1 / square.clip(1e-3))


def pairs(frame: Frame) -> Family:
    """(xy - r (x² + y²) / 2) / (1 - r²): the error of a correlation r, with variance 1 at any r."""
    tally, (first, second) = frame.tally, frame.tally.pairs
    live = np.zeros(tally.size, bool)
    live[frame.live] = True
    kept = np.flatnonzero(live[first] & live[second] & (np.abs(frame.correlation) < 1 - 1e-6))
    first, second, r = first[kept], second[kept], frame.correlation[kept]
    columns = np.array(
        [PRODUCT * tally.size + kept, SQUARE * tally.size + first, SQUARE * tally.size + second]
    )
    weights = np.array([np.ones_like(r), -r / 2, -r / 2]) / (1 - r**2)
    slow = np.maximum(frame.cautious_slowness, 1.5 * frame.square_slowness)[[first, second]]
    product = tally.batches.overall[columns[0]]
    return Family(
        "pair",
        tally.batches,
        columns,
        weights,
        np.zeros_like(r),
        floor=np.maximum(np.maximum(np.sqrt(slow.prod(0)), r**2 * slow.max(0)) / 2, 1 / frame.draws),
        spread=((tally.square[first] + tally.square[second]) / 2 - r * product) / (1 - r**2),
        slack=(frame.blur.slack[first] + frame.blur.slack[second]) / (1 - r**2),
        subjects=kept,
    )


def scalar_tails(run: Run) -> Family:
    """How often each scalar lies in its own tails."""
    shares, white, count = run.tallies.tails, run.white, len(run.exact.scalars)
    level, each = np.tile(TAIL_LEVELS, 2 * count), np.repeat(np.arange(count), 2 * len(TAIL_LEVELS))
    return direct(
        "scalar tail",
        Batches((shares.means - level) / np.sqrt(level * (1 - level)), shares.sizes),
        floor=np.maximum(white.cautious_slowness[each] / 2, 1 / white.draws),
        spread=np.sqrt(shares.overall / level),
        slack=white.blur.noise[each],
    )
