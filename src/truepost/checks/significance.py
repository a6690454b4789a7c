"""Which statistics contradict the posterior, with alpha divided among all that are tested (Bonferroni)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.run import Frame, Run
from truepost.checks.statistics import Family
from truepost.layout import Array, Indices

# The parts of alpha. Those of the families that a problem lacks go to the others.
_USER_SHARES = {"mean": 16, "sd": 22, "pair": 8, "tails": 2, "skew": 2}
_WHITE_SHARES = {"mean": 8, "sd": 8, "pair": 3, "tails": 1, "skew": 1}
_POOLED_SHARE = 24
_SCALAR_SHARE = 24
# The part that is kept for the bounds that hold under any dependence.
BOUNDS_SHARE = 0.05
_MOST_EXAMINED = 512


@dataclass(frozen=True)
class Signal:
    """A statistic that contradicts the posterior. `p_value` is adjusted for all that were tested."""

    kind: str
    whitened: bool
    subject: int
    value: float
    p_value: float


def error(run: Run, family: Family, chosen: Indices | slice) -> tuple[Array, Array]:
    """The standard errors of some statistics, and their degrees of freedom.

    A slow series that has stayed near its centre looks both narrower and faster than it is, so a spread
    below 1 inflates the variance. One above 1 raises the floor, which offsets the skew of a mean square.
    """
    variance, freedom = run.mixing.variance(family.series(chosen))
    spread = family.spread[chosen]
    floor = family.floor[chosen] * np.maximum(spread, 1) ** 2
    return np.sqrt(np.maximum(variance / spread.clip(0.3, 1) ** 2, floor)), freedom


def signals(run: Run, alpha: float) -> list[Signal]:
    families = list(_families(run))
    total = sum(share for _, _, share in families) / (1 - BOUNDS_SHARE)
    found = []
    for family, whitened, share in families:
        factor, value = len(family.subjects) * total / share, family.value
        excess = np.maximum(np.abs(value) - family.slack, 0)
        # No statistic's z exceeds the one from its floor, so few need their own error.
        highest = excess / np.sqrt(family.floor + np.finfo(float).tiny) / np.maximum(family.spread, 1)
        chosen = np.flatnonzero(highest > -special.ndtri(alpha / factor / 2))
        chosen = chosen[np.argsort(-highest[chosen])[:_MOST_EXAMINED]]
        if len(chosen):
            se, freedom = error(run, family, chosen)
            p_values = 2 * special.stdtr(freedom, -excess[chosen] / se) * factor
            found += [
                Signal(family.kind, whitened, int(family.subjects[i]), float(value[i]), float(p))
                for i, p in zip(chosen, p_values, strict=True)
                if p <= alpha
            ]
    return found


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
        pools = [family for family in statistics.pooled(run, user, white) if len(family.subjects)]
        yield from ((family, True, _POOLED_SHARE / len(pools)) for family in pools)


def _of_frame(frame: Frame) -> dict[str, Family]:
    makers = statistics.means, statistics.squares, statistics.pairs, statistics.tails, statistics.skews
    return {family.kind: family for family in (make(frame) for make in makers) if len(family.subjects)}
