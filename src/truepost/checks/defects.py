"""Faults that take no statistics to see: values that cannot be, chains that stand still, and copies."""

import numpy as np

from truepost.checks.draws import Draws
from truepost.checks.run import Run
from truepost.checks.tally import LINEAR, SQUARE, Tallies
from truepost.checks.words import listed
from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.results import Finding

# How far from a singular posterior's support arithmetic may leave a draw, in sds.
_SUPPORT_TOLERANCE = 1e-4
# Beyond this many sds, sums of powers would overflow.
_ABSURD = 1e30
_COPIED_MOVES = 8


def impossible_values(draws: Draws, exact: Posterior, tallies: Tallies) -> list[Finding]:
    """Values that are not finite, outside a scalar's support, or too far away to compute with."""
    if all((tally.radius < _ABSURD**2).all() for tally in (tallies.user, tallies.white)):
        return []
    usable = tallies.user.radius < _ABSURD**2
    if usable.all():
        usable = tallies.white.radius < _ABSURD**2
    chain, draw = np.argwhere(~usable)[0]
    row = draws.rows(slice(chain, chain + 1), slice(draw, draw + 1))[0]
    outside = np.flatnonzero(~np.isfinite(tallies.scores[chain, draw]))
    if not np.isfinite(row).all():
        index, kind, why = int(np.argmin(np.isfinite(row))), "not finite", ""
    elif len(outside):
        index = exact.layout.slices[exact.scalars[outside[0]]].start
        kind, why = "support", ", where the posterior has no mass"
    else:
        index = int(np.argmax(np.abs(row - exact.flat_mean) / np.where(exact.flat_sd > 0, exact.flat_sd, 1)))
        kind, why = "outlier", ", impossibly far from the posterior"
    others = f" (one of {(~usable).sum():,} such draws)" if (~usable).sum() > 1 else ""
    label = exact.layout.label(index)
    return [Finding(f"{label} is {row[index]:g} in draw {draw} of chain {chain}{why}{others}", kind)]


def off_support(run: Run) -> list[Finding]:
    exact, distance = run.exact, run.tallies.off_support
    sd = exact.flat_sd
    # An entry that the model fixes has no scale of its own, but for its value and its variable's.
    widest = np.concatenate([np.full(part.size, part.max()) for part in map(np.asarray, exact.sd.values())])
    arithmetic = np.where(sd > 0, _SUPPORT_TOLERANCE * sd, 1e-7 * widest + 1e-9 * np.abs(exact.flat_mean))
    off = distance > arithmetic + run.rounding.off_support
    if not off.any():
        return []
    if (fixed := off & (sd == 0)).any():
        index = int(np.argmax(distance * fixed))
        what = f"the posterior fixes it at {exact.flat_mean[index]:.6g}, but draws stray"
    else:
        index = int(np.argmax(distance * off / np.where(off, sd, 1)))
        what = "the posterior ties it exactly to other entries, but draws break the tie"
    return [Finding(f"{exact.layout.label(index)}: {what} by up to {distance[index]:.3g}", "support")]


def longest_stalls(run: Run) -> np.ndarray:
    """For each chain, the most draws in a row that are all the same."""
    radius = run.user.tally.radius
    position = np.arange(radius.shape[1])
    arrived = np.maximum.accumulate(position * (np.diff(radius, prepend=np.nan) != 0), axis=1)
    return (position - arrived).max(1) + 1


def frozen_entries(run: Run) -> list[Finding]:
    """Entries that stand still through a whole chain, though rounding would let them move."""
    tally = run.user.tally
    mean, square = (tally.batches.by_chain[:, tally.section(section)] for section in (LINEAR, SQUARE))
    visible = (run.exact.flat_sd > 0) & (run.user.blur.noise < 0.3)
    frozen = np.argwhere((square - mean**2 <= 1e-12 * square) & visible)
    if not len(frozen):
        return []
    chain, index = frozen[0]
    others = f", nor do {len(frozen) - 1:,} more in their chains" if len(frozen) > 1 else ""
    return [Finding(f"{run.exact.layout.label(index)} does not move in chain {chain}{others}", "stuck")]


def copies(run: Run) -> list[Finding]:
    """Chains that share a stretch of moves, or repeat their own, as when they share a seed."""
    index = run.user.live[np.argmin(run.user.blur.noise[run.user.live])]
    quantum = max(run.rounding.step[index], 1e-6 * run.exact.flat_sd[index])
    values = np.rint((run.draws.entries(np.array([index]))[..., 0] - run.exact.flat_mean[index]) / quantum)
    stretches = [_stretches(chain) for chain in values]
    signature = np.concatenate(stretches)
    ordered = np.sort(signature)
    if not (ordered[1:] == ordered[:-1]).any():
        return []
    owner = np.repeat(np.arange(len(values)), [len(chain) for chain in stretches])
    _, first, inverse = np.unique(signature, return_index=True, return_inverse=True)
    repeated, source = first[inverse] != np.arange(len(signature)), owner[first[inverse]]
    copied: dict[int, list[int]] = {}
    for chain in np.unique(owner[repeated]):
        sources = source[repeated & (owner == chain)]
        if len(sources) > 0.2 * len(stretches[chain]):
            copied.setdefault(int(np.bincount(sources).argmax()), []).append(int(chain))
    findings = []
    for original, chains in copied.items():
        group = sorted({original, *chains})
        if len(group) == 1:
            message = f"chain {original} repeats its own draws"
        elif (values[group] == values[original]).all():
            message = f"chains {listed(group)} are identical"
        else:
            message = f"chains {listed(group)} share many of their draws"
        findings.append(Finding(message, "copies"))
    return findings


def _stretches(values: Array) -> Array:
    """A hash of every few moves in a row. Only moves well above the rounding count, which rarely coincide."""
    moved = values[1:][np.abs(np.diff(values)) > 4]
    count = max(len(moved) - _COPIED_MOVES + 1, 0)
    return np.sum([np.exp(k / _COPIED_MOVES) * moved[k : k + count] for k in range(_COPIED_MOVES)], 0)
