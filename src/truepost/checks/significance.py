"""Which statistics contradict the posterior, with alpha divided among all that are tested (Bonferroni)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.checks import calibration, statistics
from truepost.checks.batch_means import LINEAR, SQUARE
from truepost.checks.mcse import Variance
from truepost.checks.pooled import pooled
from truepost.checks.statistics import Statistics
from truepost.checks.summary import Frame, Summary
from truepost.layout import Array

_MOST_EXAMINED = 512
_MOST_STRAYS = 16


@dataclass(frozen=True)
class Rejection:
    """A statistic that contradicts the posterior. `p_value` is adjusted for all that were tested."""

    kind: str
    whitened: bool
    subject: int
    value: float
    p_value: float
    sure: bool = True  # whether it stands with the standard error widened


def standard_error(variance: Variance, spread: Array, floor: Array) -> Array:
    """Of statistics with these variances, and with the spreads and floors that their `Statistics` gives them.

    A slow series that has stayed near its centre looks both narrower and faster than it is, so a spread
    below 1 inflates the variance. One above 1 raises the floor, which offsets the skew of a mean square.
    """
    # Where the batches are independent, the lower power is that of a χ² variable's lower tail.
    inflated = variance.value / spread.clip(calibration.LEAST_SPREAD, 1) ** (
        2 - calibration.INDEPENDENT_RELIEF / np.maximum(variance.dependence, 1) ** 2
    )
    return np.sqrt(np.maximum(inflated, floor * np.maximum(spread, 1) ** 2))


def t_tests(summary: Summary, alpha: float, widening: float) -> list[Rejection]:
    families = list(_families(summary))
    total = sum(weight for _, _, weight in families) / (
        1 - calibration.CHERNOFF_SHARE - calibration.CHAIN_MEANS_SHARE
    )
    found = _stray_chains(summary, alpha) if summary.chains > 1 else []
    for family, whitened, weight in families:
        factor, value = (family.chosen_from or len(family.subjects)) * total / weight, family.value
        excess = np.maximum(np.abs(value) - family.bias, 0)
        # No statistic's z exceeds the one from its floor, so few need their own error.
        highest = excess / np.sqrt(family.floor + np.finfo(float).tiny) / np.maximum(family.spread, 1)
        chosen = np.flatnonzero(highest > -special.ndtri(alpha / factor / 2))
        chosen = chosen[np.argsort(-highest[chosen])[:_MOST_EXAMINED]]
        if not len(chosen):
            continue
        variance = (summary.spectra.odd if family.is_odd else summary.spectra.even).variance(
            family.series(chosen)
        )
        t = excess[chosen] / standard_error(variance, family.spread[chosen], family.floor[chosen])
        # A sampler that sticks at the edge of a tail, and never enters it, is what that test is for.
        widened = t if family.kind == "hyperparameter tail" else t / widening
        p_values, widened_p = 2 * special.stdtr(variance.df, [-t, -widened]) * factor
        found += [
            Rejection(
                family.kind, whitened, int(family.subjects[i]), float(value[i]), float(p), wide <= alpha
            )
            for i, p, wide in zip(chosen, p_values, widened_p, strict=True)
            if p <= alpha
        ]
    return found


def _stray_chains(summary: Summary, alpha: float) -> list[Rejection]:
    """Chains that disagree pass for a slow mode, but such a mode takes its variance from within the chains.

    So the variance of a chain's mean is at most what the chains lack, give or take its error.
    """
    moments, live = summary.scores.moments, summary.scores.live
    means = moments.batches.by_chain[:, live]
    worst = np.take_along_axis(means, np.abs(means).argmax(0)[None], 0)[0]
    chosen = np.argsort(-np.abs(worst))[: min((np.abs(worst) > 0.1).sum(), _MOST_STRAYS)]
    entries, centre = live[chosen], means[:, None, chosen]
    linear, square = (moments.batches.means[..., part * moments.size + entries] for part in (LINEAR, SQUARE))
    variance, df, *_ = summary.spectra.even.variance(square - 2 * centre * linear + centre**2)
    factor, bias = 2 * means.size / calibration.CHAIN_MEANS_SHARE, summary.scores.bias[entries]
    margin = -special.stdtrit(df, min(alpha * calibration.CHAIN_MEANS_SHARE, 0.01) / 2) * np.sqrt(variance)
    lacking = (1 - moments.square[entries] + (centre**2).mean((0, 1))).clip(0) + margin + bias
    p_values = 2 * special.ndtr(-(np.abs(worst[chosen]) - bias) / np.sqrt(lacking)) * factor
    found = zip(entries, worst[chosen], p_values, strict=True)
    return [
        Rejection("chain mean", False, int(i), float(value), float(p)) for i, value, p in found if p <= alpha
    ]


def _families(summary: Summary) -> Iterator[tuple[Statistics, bool, float]]:
    """Each family, whether it is in whitened coordinates, and its share of alpha."""
    exact = summary.exact
    scores, white = _of_frame(summary.scores), _of_frame(summary.white)
    factor = 1 if exact.is_gaussian else calibration.NORMAL_SCORE_FACTOR
    for kind, family in scores.items():
        yield family, False, factor * calibration.ENTRY_WEIGHTS[kind]
    if not exact.is_gaussian and len(summary.entries.live):
        yield statistics.means(summary.entries), False, calibration.ENTRY_WEIGHTS["mean"]
    if exact.layout.size > 1 or not exact.is_gaussian:
        yield from ((family, True, calibration.WHITENED_WEIGHTS[kind]) for kind, family in white.items())
    if exact.hyperparameters:
        yield statistics.hyperparameter_tails(summary), True, calibration.HYPERPARAMETER_WEIGHT
    if exact.rank > 1:
        pools = [family for family in pooled(summary, scores, white) if len(family.subjects)]
        weight = calibration.POOLED_WEIGHT * exact.rank / (exact.rank + calibration.POOLED_HALF_RANK)
        yield from ((family, True, weight / len(pools)) for family in pools)


def _of_frame(frame: Frame) -> dict[str, Statistics]:
    makers = statistics.means, statistics.squares, statistics.pairs, statistics.tails, statistics.skews
    families = {family.kind: family for family in (make(frame) for make in makers)}
    if frame.moments.pairs.screen:
        families["screened pair"] = statistics.pairs(frame, screened=True)
    return {kind: family for kind, family in families.items() if len(family.subjects)}
