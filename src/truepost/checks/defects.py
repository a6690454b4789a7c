"""Faults that take no statistics to see: values that cannot be, and chains that stand still."""

import numpy as np

from truepost.checks.draws import Draws
from truepost.checks.rounding import Rounding
from truepost.checks.run import Run
from truepost.checks.tally import LINEAR, SQUARE, Tallies
from truepost.layout import Indices
from truepost.posterior.base import Posterior
from truepost.results import Finding

# How far from a singular posterior's support arithmetic may leave a draw, in sds.
_SUPPORT_TOLERANCE = 1e-4


def impossible_values(draws: Draws, exact: Posterior, tallies: Tallies) -> list[Finding]:
    """Values that are not finite, outside a scalar's support, or too far away to compute with."""
    if tallies.usable.all():
        return []
    chain, draw = divmod(int(tallies.usable.argmin()), draws.length)
    row = draws.rows(slice(chain, chain + 1), slice(draw, draw + 1))[0]
    if not np.isfinite(row).all():
        index, kind, why = int(np.isfinite(row).argmin()), "not finite", ""
    elif (outside := np.isinf(exact.whiten(row[None])[0, : len(exact.scalars)])).any():
        index = exact.layout.slices[exact.scalars[outside.argmax()]].start
        kind, why = "support", ", where the posterior has no mass"
    else:
        index = int(np.argmax(np.abs(row - exact.flat_mean) / np.where(exact.flat_sd > 0, exact.flat_sd, 1)))
        kind, why = "outlier", ", impossibly far from the posterior"
    count = draws.total - tallies.usable.sum()
    others = f" (one of {count:,} such draws)" if count > 1 else ""
    label = exact.layout.label(index)
    return [Finding(f"{label} is {row[index]:g} in draw {draw} of chain {chain}{why}{others}", kind)]


def off_support(exact: Posterior, tallies: Tallies, rounding: Rounding) -> list[Finding]:
    distance, sd = tallies.off_support, exact.flat_sd
    # An entry that the model fixes has no scale of its own, but for its value and its variable's.
    widest = np.concatenate([np.full(part.size, part.max()) for part in exact.sd.values()])
    arithmetic = np.where(sd > 0, _SUPPORT_TOLERANCE * sd, 1e-7 * widest + 1e-9 * np.abs(exact.flat_mean))
    off = distance > arithmetic + rounding.off_support
    if not off.any():
        return []
    if (fixed := off & (sd == 0)).any():
        index = int(np.argmax(distance * fixed))
        what = f"the posterior fixes it at {exact.flat_mean[index]:.6g}, but draws stray"
    else:
        index = int(np.argmax(distance * off / np.where(off, sd, 1)))
        what = "the posterior ties it exactly to other entries, but draws break the tie"
    return [Finding(f"{exact.layout.label(index)}: {what} by up to {distance[index]:.3g}", "support")]


def longest_stalls(tallies: Tallies) -> Indices:
    """For each chain, the most draws in a row that are all the same."""
    edges = (np.flatnonzero(np.diff(chain, append=False)) for chain in tallies.repeated)
    return np.array([(chain[1::2] - chain[::2]).max(initial=0) + 1 for chain in edges])


def frozen_entries(run: Run) -> list[Finding]:
    """Entries that stand still through a whole chain."""
    tally = run.user.tally
    mean, square = (tally.batches.by_chain[:, tally.section(section)] for section in (LINEAR, SQUARE))
    frozen = np.argwhere((square - mean**2 <= 1e-12 * square) & (run.exact.flat_sd > 0))
    if not len(frozen):
        return []
    chain, index = frozen[0]
    others = f" (one of {len(frozen):,} such cases)" if len(frozen) > 1 else ""
    return [Finding(f"{run.exact.layout.label(index)} does not move in chain {chain}{others}", "stuck")]
