"""A cell is a target at a step size. Here the kernel is called, and each of its transitions is examined."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.auditing.betting import Bettor
from truepost.auditing.features import CLIP, Features
from truepost.auditing.movement import Movement
from truepost.auditing.target import AuditTarget
from truepost.layout import Array
from truepost.results import Finding
from truepost.sampling.user import crashes_of

# kernel(target, positions, step_size, rng) -> positions, both (n, dim): one transition of each row.
Kernel = Callable[[AuditTarget, Array, float, np.random.Generator], ArrayLike]

PILOT_DRAWS = 500
# The least drift that is put down to rounding, in sds a step.
MIN_ALLOWANCE = 1e-6

# Transitions that no right kernel makes, by the kind of their finding: where they end, and what to look for.
IMPOSSIBLE = {
    "not finite": (
        "at NaN or infinity",
        "A NaN fails every comparison: does the acceptance test then reject?",
    ),
    "support": (
        "where the log density is NaN or -inf",
        "Is such a proposal rejected, even with a NaN ratio?",
    ),
    "outlier": ("further out than any exact draw would", "Is a divergent or rejected proposal kept?"),
}


class Arena:
    """What the cells of one target share. Every call on it has `batch` rows, so JAX compiles once."""

    def __init__(self, target: AuditTarget, batch: int, rng: np.random.Generator) -> None:
        self.target, self.batch = target, batch
        white = rng.standard_normal((PILOT_DRAWS, target.dim))
        pilot = target.exact.unwhiten(white)
        self.features = Features(target, white, target.logp(pilot))
        self.movement = Movement(target.dim, batch)
        self.sd = pilot.std(0)
        # The error that single precision makes in a whitened coordinate.
        self.single_error = float((self.whiten(pilot.astype(np.float32).astype(float)) - white).std())

    def whiten(self, positions: Array) -> Array:
        """A point on a boundary has an infinite coordinate, and is put as far out as the features reach."""
        white = self.target.exact.whiten(positions)
        return white if np.isfinite(white).all() else np.nan_to_num(white, posinf=CLIP, neginf=-CLIP)


class KernelCell:
    def __init__(self, arena: Arena, step_size: float, common: Bettor) -> None:
        """The cell has a bet of its own, and shares `common` with all the others."""
        self.arena, self.step_size, self.common = arena, step_size, common
        self.bettor = Bettor(arena.features.pilot, arena.features.groups)
        self.calls, self.moves = 0, 0
        # Single precision is assumed until the kernel has been called.
        self.allowance = max(MIN_ALLOWANCE, arena.single_error)

    def __str__(self) -> str:
        return f"{self.arena.target.name}, step size {self.step_size:g}"

    @property
    def transitions(self) -> int:
        return self.calls * self.arena.batch

    def run(self, kernel: Kernel, rng: np.random.Generator, tail: float) -> Finding | None:
        """One call of the kernel, at fresh exact draws. The outermost `tail` of the target is impossible."""
        arena, target = self.arena, self.arena.target
        white = rng.standard_normal((arena.batch, target.dim))
        start = target.exact.unwhiten(white)
        end = self._call(kernel, start.copy(), rng.spawn(1)[0])  # a kernel may write into its input
        self.calls += 1
        # Rows are short, and NumPy is many times as fast down a contiguous column.
        white, start, end = map(np.asfortranarray, (white, start, end))

        is_single = np.array_equal(end, end.astype(np.float32))
        rounding = max(MIN_ALLOWANCE, arena.single_error * is_single)
        changed = ~(np.abs(end - start) <= (1e-6 if is_single else 1e-14) * np.abs(start) + 1e-6 * arena.sd)
        moved = changed.any(1)
        self.moves += int(moved.sum())

        # A row that came back as it went changes no feature. One stays in any case, so no array is empty.
        differs = (end != start).any(1)
        differs[0] = True
        white, start, end = (rows.T.compress(differs, axis=1).T for rows in (white, start, end))
        # A row that has only been rounded has not moved. One that has left the support has no features.
        moved = moved[differs]
        logp_end, logp_start = target.logp(end), target.logp(start)
        is_inside = np.isfinite(logp_end)
        white_end = np.asfortranarray(arena.whiten(np.where(is_inside[:, None], end, start)))
        radius = np.sqrt(special.chdtri(target.dim, tail)) + 10 * rounding * np.sqrt(target.dim)
        for kind, rows in {
            "not finite": ~np.isfinite(end).all(1),
            "support": moved & ~is_inside,
            "outlier": moved & (_interior_radius(white_end) > radius),
        }.items():
            if rows.any():
                (where, hint), row = IMPOSSIBLE[kind], rows.argmax()
                counted = f"{rows.sum():,} of {arena.batch:,} transitions end {where}"
                return Finding(
                    f"{self}: {counted}, as from {_point(start[row])} to {_point(end[row])}. {hint}", kind
                )

        white_end[~is_inside], logp_end[~is_inside] = white[~is_inside], logp_start[~is_inside]
        arena.movement.record(changed, (white_end - white) * moved[:, None])
        for bettor, features in (self.bettor, arena.features), (self.common, arena.features.common):
            bettor.play(
                features(white, logp_start), features(white_end, logp_end), arena.batch, self.allowance
            )
        self.allowance = rounding
        return None

    def _call(self, kernel: Kernel, positions: Array, rng: np.random.Generator) -> Array:
        shape = positions.shape
        with crashes_of(f"on {self}, the kernel"):
            returned = kernel(self.arena.target, positions, self.step_size, rng)
        wanted = f"the kernel must return only its new positions, real numbers of shape (n, dim) = {shape}"
        try:
            end = np.asarray(returned).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise ValueError(f"{wanted}; on {self} it returned a {type(returned).__name__}") from None
        if end.shape != shape:
            raise ValueError(f"{wanted}; on {self} it returned the shape {end.shape}")
        return end


def _interior_radius(white: Array) -> Array:
    """Rounding can put a right draw on a boundary, so such a coordinate does not count."""
    return np.linalg.norm(np.where(np.abs(white) == CLIP, 0, white), axis=1)


def _point(position: Array) -> str:
    return f"({', '.join(f'{value:.3g}' for value in position[:3])}{', ...' * (len(position) > 3)})"
