"""The kernel audit's verdict, in words that lead to the bug."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from truepost.auditing.cells import Arena, KernelCell
from truepost.auditing.features import COMMON
from truepost.auditing.movement import frozen
from truepost.auditing.search import SEARCH_SHARE, Search
from truepost.results import AuditCell, Coverage, Finding, Result, rounded_up

# A drift of this many standard errors is found and proved nine times in ten, or more often. Stakes are
# bounded, so a proof also takes a total drift of so many sds, and so many moves.
DETECTABLE_Z, DETECTABLE_TOTAL, MIN_MOVES = 8, 150, 100
# Below this z, a cell is said to show no drift.
QUIET_Z = 3
# A suspicion this strong stands in the way of a pass. Chance gives one in about a million cells.
UNSETTLED_Z = 5
# Past this rounding error, in sds, a pass would say little.
MAX_ALLOWANCE = 0.01

TESTED = "whether one step leaves each invariant"


def judge(search: Search) -> Result:
    cells = [cell for cell in search.cells if cell.calls]
    rows = tuple(_row(cell, search.sweeps) for cell in cells)
    spent = f"{sum(cell.transitions for cell in cells):,} transitions"
    if search.guilty or search.is_common_proof:
        finding = search.impossible or (
            _drift(search.guilty, cells) if search.guilty else _common_drift(search)
        )
        summary = f"The kernel does not leave its target invariant, as {spent} proved."
        coverage = Coverage(tuple(dict.fromkeys(row.target for row in rows)), tested=(TESTED,))
        return Result("fail", (finding,), summary=summary, cells=rows, coverage=coverage)
    if search.most_suspect.bettor.suspicion.z >= UNSETTLED_Z:
        summary = f"A drift showed, but {spent} were too few to prove it."
        finding = replace(_drift(search.most_suspect, cells), kind="unproved")
        return Result("inconclusive", (finding,), summary=summary, cells=rows)

    arenas = list(dict.fromkeys(cell.arena for cell in search.cells))
    drifts = {
        cell: row.detectable_drift for cell, row in zip(cells, rows, strict=True) if row.detectable_drift
    }
    covered = [a for a in arenas if a.movement.is_enough and any(cell.arena is a for cell in drifts)]
    rest = [arena for arena in arenas if arena not in covered]
    doubts = _hidden_by_rounding(cells) or list(_standing_still(arenas))
    if not doubts and len(rest) > len(covered):
        advice = "give it more transitions, or step sizes at which it moves further"
        doubts = [Finding(f"on {_names(rest)}, the kernel moved too little to tell; {advice}", "too few")]
    if doubts:
        summary = f"No drift showed in {spent}, but that does not earn a pass."
        return Result("inconclusive", tuple(doubts), summary=summary, cells=rows)

    seen = np.quantile([drift for cell, drift in drifts.items() if cell.arena in covered], [0, 0.5, 1])
    least, median, most = (f"{rounded_up(float(drift)):f}" for drift in seen)
    summary = f"No drift in {spent}. It would have seen a mean or a variance drift by {median} sd a step"
    summary += "." if least == most else f" (the median over targets and step sizes; from {least} to {most})."
    untested = ["warm-up, and whether a chain reaches all of the posterior"]
    if rest:
        untested.append(f"small faults on {_names(rest)}, where the kernel moved too little")
    names = tuple(arena.target.name for arena in covered)
    coverage = Coverage(names, tested=(TESTED,), untested=tuple(untested))
    return Result("pass", (), summary=summary, cells=rows, coverage=coverage)


def _detectable_drift(cell: KernelCell, sweeps: int) -> float | None:
    """In sds a step, for the mean or the square of any whitened coordinate, and for the squared radius."""
    if cell.moves < MIN_MOVES or not cell.bettor.pairs:
        return None
    error = cell.bettor.standard_errors[cell.arena.features.columns("radius", "mean", "variance")].max()
    # Calls beyond a cell's share came by luck, and a drift that the search missed would not have had them.
    share = min(1, sweeps / SEARCH_SHARE / cell.calls)
    drift = max(DETECTABLE_Z * error / share**0.5, DETECTABLE_TOTAL / (share * cell.transitions))
    return float(drift + 10 * cell.allowance)


def _leading(cell: KernelCell) -> tuple[int, str, float]:
    """The plainest of the features that drift the most: its column, its words and its |z|."""
    z = cell.bettor.z_scores
    column = int(np.argmax(np.abs(z) >= 0.8 * np.abs(z).max()))
    feature = cell.arena.features.described[column]
    return column, feature.rises if z[column] > 0 else feature.falls, float(abs(z[column]))


def _row(cell: KernelCell, sweeps: int) -> AuditCell:
    target, (_, words, z) = cell.arena.target, _leading(cell)
    return AuditCell(
        target.name,
        target.dim,
        cell.step_size,
        cell.transitions,
        cell.moves / cell.transitions,
        words if z and cell.moves else "",
        z if cell.moves else 0.0,
        _detectable_drift(cell, sweeps),
    )


def _drift(guilty: KernelCell, cells: Sequence[KernelCell]) -> Finding:
    column, words, z = _leading(guilty)
    message = f"{guilty}: each step {words} (z = {z:.0f})"

    # Another step size is a contrast only if it has run long enough to show a drift as large.
    drift = abs(guilty.bettor.sum[column]) / guilty.bettor.pairs
    quiet = [
        cell.step_size
        for cell in cells
        if cell.arena is guilty.arena
        and cell.moves >= MIN_MOVES
        and abs(cell.bettor.z_scores[column]) < QUIET_Z
        and abs(cell.bettor.sum[column]) / cell.bettor.pairs + 2 * cell.bettor.standard_errors[column] < drift
    ]
    if quiet:
        message += f"; at {' or '.join(f'{step:g}' for step in quiet)} no such drift shows"
    if quiet and max(quiet) < guilty.step_size:
        message += (
            ". A fault of large steps often lies in how the proposal's errors are corrected: "
            "the acceptance test, the weights of a trajectory's points, or its stopping rule"
        )
    return Finding(f"{message}.", "drift")


def _common_drift(search: Search) -> Finding:
    z = search.common.z_scores
    column = int(np.abs(z).argmax())
    words = COMMON[column].rises if z[column] > 0 else COMMON[column].falls
    where = f"{search.most_suspect}, and others"
    return Finding(
        f"{where}: each step {words} (z = {abs(z[column]):.0f} over all of them together).", "drift"
    )


def _hidden_by_rounding(cells: Sequence[KernelCell]) -> list[Finding]:
    worst = max(cells, key=lambda cell: cell.allowance)
    message = (
        f"{worst.arena.target.name}: single precision rounds the positions by {worst.allowance:.2g} sd, "
        "which would hide a fault; run the kernel in double precision"
    )
    return [Finding(message, "rounding")] if worst.allowance > MAX_ALLOWANCE else []


def _standing_still(arenas: Sequence[Arena]) -> Iterator[Finding]:
    """A right kernel may find a costly target too hard to move on, but not an easy one."""
    still = [arena for arena in arenas if arena.movement.calls and not arena.movement.has_moved]
    if len(still) == len(arenas):
        yield Finding("the kernel never moves: it returns the positions that it was given", "stuck")
    elif any(arena.target.cost == 1 for arena in still):
        yield Finding(f"the kernel never moves on {_names(still)}", "stuck")

    partial = [words for arena in arenas if (words := _partial(arena))]
    if partial:
        others = f"; so too on {len(partial) - 1} more targets" if len(partial) > 1 else ""
        yield Finding(partial[0] + others, "stuck")

    for batch in sorted({arena.batch for arena in arenas}, reverse=True):
        rows = frozen(np.sum([a.movement.row_calls for a in arenas if a.batch == batch], axis=0))
        if len(rows):
            yield Finding(f"{len(rows):,} of {batch:,} rows never move, such as row {rows[0]}", "stuck")
            break


def _partial(arena: Arena) -> str | None:
    target, movement = arena.target, arena.movement
    if len(entries := movement.frozen_entries):
        others = f", nor do {len(entries) - 1} more entries" if len(entries) > 1 else ""
        return f"{target.name}: {target.exact.layout.label(int(entries[0]))} never changes{others}"
    if movement.confined_to is not None:
        return f"{target.name}: the kernel moves in only {movement.confined_to} of {target.dim} directions"
    return None


def _names(arenas: Sequence[Arena]) -> str:
    return ", ".join(arena.target.name for arena in arenas)
