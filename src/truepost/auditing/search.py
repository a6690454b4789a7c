"""Which cell gets the next call: search them all, then confirm the most suspect.

The choice depends on earlier calls only, so it has no effect on the false-alarm rate.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from truepost.auditing.betting import Bettor
from truepost.auditing.cells import PILOT_DRAWS, Arena, Kernel, KernelCell
from truepost.auditing.features import COMMON
from truepost.auditing.movement import CONVINCING_CALLS
from truepost.auditing.target import AuditTarget
from truepost.results import Finding

# The default step sizes, in units of a target's scale. On a Gaussian, the leapfrog is unstable past 2.
STEP_MULTIPLES = (0.2, 0.8, 1.6, 3.0)
SEARCH_SHARE = 0.4
MIN_BATCH, MAX_BATCH, MAX_BATCH_NUMBERS = 4, 4096, 2**20
# A cell this suspect is followed up at once.
URGENT_Z = 3.5
# How alpha is split: among the cells' bets, the common bet, and single points far out in the tails.
CELLS_SHARE, COMMON_SHARE, OUTLIER_SHARE = 0.74, 0.25, 0.01


@dataclass(frozen=True)
class Search:
    """How a search ended. `guilty` is the cell that gave proof: by its wealth, or by an impossible point."""

    cells: Sequence[KernelCell]
    sweeps: int
    common: Bettor
    is_common_proof: bool
    guilty: KernelCell | None
    impossible: Finding | None

    @property
    def most_suspect(self) -> KernelCell:
        return max(self.cells, key=lambda cell: cell.bettor.suspicion.z)


def default_step_sizes(target: AuditTarget) -> tuple[float, ...]:
    return tuple(float(f"{multiple * target.scale:.2g}") for multiple in STEP_MULTIPLES)


def search(
    kernel: Kernel,
    step_sizes: Mapping[AuditTarget, Sequence[float]],
    transitions: int,
    alpha: float,
    rng: np.random.Generator,
    show: Callable[[int, KernelCell], None],
) -> Search:
    """Spends at most so many transitions, and stops at the first proof."""
    # Once a large block has been freed, glibc keeps that much memory between batches (mallopt(3), on the
    # dynamic mmap threshold). Faulting it in anew for each would be a quarter of the audit's time.
    np.empty(3 * MAX_BATCH_NUMBERS)
    # The search sweeps the cells twice or more, with batches in inverse proportion to the targets' costs.
    sweep = sum(len(steps) / target.cost for target, steps in step_sizes.items())
    unit = min(
        MAX_BATCH * min(target.cost for target in step_sizes), SEARCH_SHARE * transitions / (2 * sweep)
    )
    cells, common = [], Bettor(pilot=rng.standard_normal((PILOT_DRAWS, len(COMMON))))
    for target, steps in step_sizes.items():
        batch = max(MIN_BATCH, min(int(unit / target.cost), MAX_BATCH_NUMBERS // target.dim))
        arena = Arena(target, min(batch, transitions), rng)
        cells += [KernelCell(arena, step, common) for step in steps]
    batches = [cell.arena.batch for cell in cells]
    sweeps = max(2, round(SEARCH_SHARE * transitions / sum(batches)))

    cell_goal, common_goal = -math.log(CELLS_SHARE * alpha / len(cells)), -math.log(COMMON_SHARE * alpha)
    spent, guilty, impossible = 0, None, None
    for cell in _schedule(cells, sweeps, (1 - SEARCH_SHARE) * transitions / max(batches)):
        if spent + cell.arena.batch > transitions:
            break
        show(spent, cell)
        with np.errstate(all="ignore"):  # reckless steps overflow, and a right kernel rejects them
            impossible = cell.run(kernel, rng, OUTLIER_SHARE * alpha / transitions)
        spent += cell.arena.batch
        if impossible or cell.bettor.log_wealth >= cell_goal:
            guilty = cell
            break
        # A cell that is about to give its own proof says more about the bug.
        if common.log_wealth >= common_goal and cell.bettor.suspicion.z < URGENT_Z:
            break
    return Search(cells, sweeps, common, common.log_wealth >= common_goal, guilty, impossible)


def _schedule(cells: Sequence[KernelCell], sweeps: int, confirming_calls: float) -> Iterator[KernelCell]:
    for _ in range(sweeps):
        for cell in cells:
            yield cell
            while cell.bettor.suspicion.z >= URGENT_Z and cell.calls < confirming_calls / 4:
                yield cell

    # Where something has not moved yet, find out whether it ever does.
    for arena in dict.fromkeys(cell.arena for cell in cells):
        liveliest = max((cell for cell in cells if cell.arena is arena), key=lambda cell: cell.moves)
        while arena.movement.is_partial and liveliest.calls < 1.25 * CONVINCING_CALLS:
            yield liveliest

    def promise(cell: KernelCell) -> float:
        """About the log likelihood ratio for a drift that a third of the calls could prove, at z = 6."""
        # A batch of a few rows is slow for its size, and shows little.
        calls = cell.calls * max(1, cell.arena.target.cost / 8)
        z, expected = cell.bettor.suspicion.z, 6 * math.sqrt(3 * calls / confirming_calls)
        return (z**2 - max(0, expected - z) ** 2) / 2

    while moving := [cell for cell in cells if cell.moves]:
        yield max(moving, key=promise)
