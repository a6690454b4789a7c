"""How far a kernel moves. One that stands still leaves every target invariant, and samples none."""

import numpy as np
from numpy.typing import NDArray

from truepost.auditing.features import SMALL
from truepost.layout import Array, Indices

# Standing still is no accident once the rest has moved in this many calls.
CONVINCING_CALLS = 20
# A step with mean square d² undoes about d² / 2 of a bias in each transition, so n transitions show a
# bias of about 2 / √(n d²) at one standard error. Below this n d², in whitened units, they show nothing.
MIN_TRAVEL = 50


class Movement:
    """What has moved on one target, over all its step sizes."""

    def __init__(self, dim: int, batch: int) -> None:
        # In how many calls each entry has changed, and each row of the batch.
        self.entry_calls, self.row_calls = np.zeros(dim, dtype=int), np.zeros(batch, dtype=int)
        self.calls, self.travel = 0, np.zeros(dim)
        self.jump_products = np.zeros((dim, dim)) if dim <= SMALL else None

    def record(self, changed: NDArray[np.bool_], white_jumps: Array) -> None:
        """`changed` is (batch, dim). `white_jumps` has a row for each row that moved, and may add zeros."""
        self.calls += 1
        self.entry_calls += changed.any(0)
        self.row_calls += changed.any(1)
        self.travel += np.minimum(white_jumps**2, 4).sum(0)
        if self.jump_products is not None:
            self.jump_products += white_jumps.T @ white_jumps

    @property
    def has_moved(self) -> bool:
        return bool(self.entry_calls.any())

    @property
    def is_enough(self) -> bool:
        return bool(self.travel.min() >= MIN_TRAVEL and not self.is_partial)

    @property
    def is_partial(self) -> bool:
        """Whether the moves so far miss an entry or a direction."""
        return self.has_moved and (not self.entry_calls.all() or self._directions < len(self.travel))

    @property
    def frozen_entries(self) -> Indices:
        return frozen(self.entry_calls)

    @property
    def confined_to(self) -> int | None:
        """The number of directions in which the kernel moves, if it is convincingly too small."""
        is_convincing = self.entry_calls.min() >= CONVINCING_CALLS
        return self._directions if is_convincing and self._directions < len(self.travel) else None

    @property
    def _directions(self) -> int:
        if self.jump_products is None:
            return len(self.travel)
        return int(np.linalg.matrix_rank(self.jump_products, rtol=1e-9, hermitian=True))


def frozen(calls: Indices) -> Indices:
    """The places that never moved, if the others typically moved in convincingly many calls."""
    is_convincing = calls.any() and np.median(calls[calls > 0]) >= CONVINCING_CALLS
    return np.flatnonzero((calls == 0) & is_convincing)
