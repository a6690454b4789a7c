"""Faults that take no statistics to see: values that cannot be, and chains that stand still."""

from bisect import bisect_left

import numpy as np

from truepost.checks.batch_means import ABSURD, LINEAR, SQUARE, Averages
from truepost.checks.draws import Draws
from truepost.checks.marginals import Marginals
from truepost.checks.rounding import Rounding
from truepost.checks.words import listed
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior
from truepost.results import Finding

# How far from a singular posterior's support arithmetic may leave a draw, in sds.
_SUPPORT_TOLERANCE = 1e-4
_SHORTEST_STALL = 50


def impossible_values(
    draws: Draws, exact: Posterior, marginals: Marginals, averages: Averages
) -> list[Finding]:
    """Values that are not finite, outside the support, or too far away to compute with."""
    if averages.usable.all():
        return []
    chain, draw = divmod(int(averages.usable.argmin()), draws.length)
    row = draws.rows(slice(chain, chain + 1), slice(draw, draw + 1))[0]
    distance = np.abs(row - marginals.centre) / np.where(marginals.scale > 0, marginals.scale, 1)
    if not np.isfinite(row).all():
        index, kind, why = int(np.isfinite(row).argmin()), "not finite", ""
    elif exact.is_gaussian or distance.max() > ABSURD or np.isfinite(exact.whiten(row[None])).all():
        index, kind, why = int(distance.argmax()), "outlier", ", impossibly far from the posterior"
    else:
        index, kind, why = (
            _outside(exact, marginals.centre, row),
            "support",
            ", where the posterior has no mass",
        )
    count = draws.total - averages.usable.sum()
    others = f" (one of {count:,} such draws)" if count > 1 else ""
    label = exact.layout.label(index)
    return [Finding(f"{label} is {row[index]:g} in draw {draw} of chain {chain}{why}{others}", kind)]


def _outside(exact: Posterior, centre: Array, row: Array) -> int:
    """The entry at which a point leaves the support, as the row's entries replace the centre's one by one."""

    def is_outside(last: int) -> bool:
        return not np.isfinite(exact.whiten(np.r_[row[: last + 1], centre[last + 1 :]][None])).all()

    return bisect_left(range(len(row) - 1), True, key=is_outside)


def off_support(
    marginals: Marginals, layout: Layout, averages: Averages, rounding: Rounding
) -> list[Finding]:
    distance, centre, sd = averages.off_support, marginals.centre, marginals.scale
    # An entry that the model fixes has no scale of its own, but for its value and its variable's.
    widest = np.concatenate([np.full(part.size, part.max()) for part in layout.split(sd).values()])
    arithmetic = np.where(sd > 0, _SUPPORT_TOLERANCE * sd, 1e-7 * widest + 1e-9 * np.abs(centre))
    off = distance > arithmetic + rounding.off_support
    if not off.any():
        return []
    if (fixed := off & (sd == 0)).any():
        index = int(np.argmax(distance * fixed))
        what = f"the posterior fixes it at {centre[index]:.6g}, but draws stray"
    else:
        index = int(np.argmax(distance * off / np.where(off, sd, 1)))
        what = "the posterior ties it exactly to other entries, but draws break the tie"
    return [Finding(f"{layout.label(index)}: {what} by up to {distance[index]:.3g}", "support")]


def holding_times(averages: Averages) -> list[Indices]:
    """For each chain, the lengths of its stretches of two or more equal draws."""
    edges = (np.flatnonzero(np.diff(chain, append=False)) for chain in averages.repeated)
    return [chain[1::2] - chain[::2] + 1 for chain in edges]


def never_moving(averages: Averages) -> list[Finding]:
    if not (still := np.flatnonzero(averages.repeated[:, 1:].all(1)).tolist()):
        return []
    if len(still) == 1:
        return [Finding(f"chain {still[0]} is stuck: it never moves", "stuck")]
    return [Finding(f"chains {listed(still)} are stuck", "stuck")]


def stalled(averages: Averages) -> list[Finding]:
    """A chain that stands still for a fifth of its length."""
    stalls = np.array([times.max(initial=1) for times in holding_times(averages)])
    if stalls.max() < max(averages.repeated.shape[1] / 5, _SHORTEST_STALL):
        return []
    return [Finding(f"chain {stalls.argmax()} is stuck for {stalls.max():,} draws in a row", "stuck")]


def frozen_entries(marginals: Marginals, layout: Layout, averages: Averages) -> list[Finding]:
    """Entries that stand still through a whole chain."""
    moments = averages.entries
    mean, square = (moments.batches.by_chain[:, moments.section(section)] for section in (LINEAR, SQUARE))
    frozen = np.argwhere((square - mean**2 <= 1e-12 * square) & (marginals.scale > 0))
    if not len(frozen):
        return []
    chain, index = frozen[0]
    others = f" (one of {len(frozen):,} such cases)" if len(frozen) > 1 else ""
    return [Finding(f"{layout.label(index)} does not move in chain {chain}{others}", "stuck")]
