"""Which statistics contradict the posterior, with alpha divided among all that are tested (Bonferroni)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.mixing import Variance
from truepost.checks.pooled import pooled
from truepost.checks.run import Frame, Run
from truepost.checks.statistics import Family
from truepost.checks.tally import LINEAR, SQUARE
from truepost.layout import Array

# The parts of alpha. Those of the families that a problem lacks go to the others.
_USER_SHARES = {"mean": 18, "sd": 34, "pair": 10, "tails": 2, "skew": 2}
_WHITE_SHARES = {"mean": 6, "sd": 6, "pair": 2, "tails": 0.5, "skew": 0.5}
_POOLED_SHARE = 24
_SCALAR_SHARE = 24
# The part that is kept for the bounds that hold under any dependence.
BOUNDS_SHARE = 0.05
_CHAINS_SHARE = 0.02
_MOST_EXAMINED = 512
_MOST_STRAYS = 16


@dataclass(frozen=True)
class Signal:
    """A statistic that contradicts the posterior. `p_value` is adjusted for all that were tested."""

    kind: str
    whitened: bool
    subject: int
    value: float
    p_value: float


def standard_error(variance: Variance, spread: Array, floor: Array) -> Array:
    """Of statistics with these variances, and with the spreads and floors that their `Family` gives them.

    A slow series that has stayed near its centre looks both narrower and faster than it is, so a spread
    below 1 inflates the variance. One above 1 raises the floor, which offsets the skew of a mean square.
    """
    # Where the batches are independent, the lower power is that of a χ² variable's lower tail.
    inflated = variance.value / spread.clip(0.3, 1) ** (2 - 0.6 / np.maximum(variance.dependence, 1) ** 2)
    return np.sqrt(np.maximum(inflated, floor * np.maximum(spread, 1) ** 2))


def signals(run: Run, alpha: float) -> list[Signal]:
    families = list(_families(run))
    total = sum(share for _, _, share in families) / (1 - BOUNDS_SHARE - _CHAINS_SHARE)
    found = _stray_chains(run, alpha) if run.exact.is_gaussian and run.draws.chains > 1 else []
    for family, whitened, share in families:
        factor, value = len(family.subjects) * total / share, family.value
        excess = np.maximum(np.abs(value) - family.slack, 0)
        # No statistic's z exceeds the one from its floor, so few need their own error.
        highest = excess / np.sqrt(family.floor + np.finfo(float).tiny) / np.maximum(family.spread, 1)
        chosen = np.flatnonzero(highest > -special.ndtri(alpha / factor / 2))
        chosen = chosen[np.argsort(-highest[chosen])[:_MOST_EXAMINED]]
        if len(chosen):
            variance = (run.mixing.odd if family.is_odd else run.mixing.even).variance(family.series(chosen))
            se = standard_error(variance, family.spread[chosen], family.floor[chosen])
            p_values = 2 * special.stdtr(variance.freedom, -excess[chosen] / se) * factor
            found += [
                Signal(family.kind, whitened, int(family.subjects[i]), float(value[i]), float(p))
                for i, p in zip(chosen, p_values, strict=True)
                if p <= alpha
            ]
    return found


def _stray_chains(run: Run, alpha: float) -> list[Signal]:
    """Chains that disagree pass for a slow mode, but such a mode takes its variance from within the chains.

    So the variance of a chain's mean is at most what the chains lack, give or take its error.
    """
    tally, live = run.user.tally, run.user.live
    means = tally.batches.by_chain[:, live]
    worst = np.take_along_axis(means, np.abs(means).argmax(0)[None], 0)[0]
    chosen = np.argsort(-np.abs(worst))[: min((np.abs(worst) > 0.1).sum(), _MOST_STRAYS)]
    entries, centre = live[chosen], means[:, None, chosen]
    linear, square = (tally.batches.means[..., part * tally.size + entries] for part in (LINEAR, SQUARE))
    variance, freedom, _ = run.mixing.even.variance(square - 2 * centre * linear + centre**2)
    factor, slack = 2 * means.size / _CHAINS_SHARE, run.user.blur.slack[entries]
    doubt = -special.stdtrit(freedom, min(alpha * _CHAINS_SHARE, 0.01) / 2) * np.sqrt(variance)
    lacking = (1 - tally.square[entries] + (centre**2).mean((0, 1))).clip(0) + doubt + slack
    p_values = 2 * special.ndtr(-(np.abs(worst[chosen]) - slack) / np.sqrt(lacking)) * factor
    found = zip(entries, worst[chosen], p_values, strict=True)
    return [
        Signal("chain mean", False, int(i), float(value), float(p)) for i, value, p in found if p <= alpha
    ]


def _families(run: Run) -> Iterator[tuple[Family, bool, float]]:
    """Each family, whether it is in whitened coordinates, and its share of alpha."""
    exact = run.exact
    # A posterior that is not Gaussian may have no fourth moments in the user's coordinates.
    user = _of_frame(run.user) if exact.is_gaussian else {"mean": statistics.means(run.user)}
    white = _of_frame(run.white)
    yield from ((family, False, _USER_SHARES[kind]) for kind, family in user.items())
    if exact.layout.size > 1 or not exact.is_gaussian:
        yield from ((family, True, _WHITE_SHARES[kind]) for kind, family in white.items())
    if exact.scalars:
        yield statistics.scalar_tails(run), True, _SCALAR_SHARE
    if exact.rank > 1:
        pools = [family for family in pooled(run, user, white) if len(family.subjects)]
        # Pooling gains little over few coordinates.
        share = _POOLED_SHARE * exact.rank / (exact.rank + 10)
        yield from ((family, True, share / len(pools)) for family in pools)


def _of_frame(frame: Frame) -> dict[str, Family]:
    makers = statistics.means, statistics.squares, statistics.pairs, statistics.tails, statistics.skews
    return {family.kind: family for family in (make(frame) for make in makers) if len(family.subjects)}
