"""Sets a program's noise sds, each of which may be a parameter or a function of one, such as a variance."""

from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Layout
from truepost.sampling.program import Program

# The sds and their parameters are looked for among variables of at most this size, or of the sds' number.
MAX_SIZE = 2
NUDGE = 1e-7
# Newton's steps are at most this long, and are halved so many times in search of a better point.
LONGEST_STEP = 4.0
HALVINGS = 6
MAX_STEPS = 200


@dataclass(frozen=True)
class Sds:
    """The variables at `entries` are functions of as many parameters, those at `drivers`."""

    program: Program
    entries: list[int]
    drivers: list[int]
    one_signed: list[bool]  # such a driver moves on the log scale, where any power of it is linear

    def at(self, point: Array) -> Array:
        """The sds; NaN where the program has no density."""
        found = self.program.evaluate(point[None])
        return found.values[0, self.entries] if found else np.full(len(self.entries), np.nan)

    def reach(self, point: Array, sds: Array) -> Array | None:
        """The point with its drivers moved to give these sds, by Newton's method on their logarithms.

        None if they cannot be reached, or the program has no density there.
        """
        miss = np.log(sds / self.at(point))
        for _ in range(MAX_STEPS):
            if not abs(miss).max(initial=0) > 1e-12 or not (better := self._step(point, sds, miss)):
                break
            point, miss = better
        return point if abs(miss).max(initial=0) < 1e-9 else None

    def log_jacobian(self, pairs: list[tuple[Array, Array]]) -> float:
        """log |∂ sds / ∂ the drivers' unconstrained coordinates|, from pairs of points on either side."""
        if not pairs:
            return 0.0
        at = self.program.evaluate(np.vstack(pairs))
        assert at is not None  # they have been reached
        rises, runs = (
            part[::2] - part[1::2] for part in (at.values[:, self.entries], at.position[:, self.drivers])
        )
        return float(np.linalg.slogdet(rises)[1] - np.linalg.slogdet(runs)[1])

    def _step(self, point: Array, sds: Array, miss: Array) -> tuple[Array, Array] | None:
        slopes = []
        for unit in np.eye(len(sds)):
            # Beside a bound, only one side has a density.
            sides = (
                (miss - np.log(sds / self.at(self._moved(point, h * unit)))) / h for h in (NUDGE, -NUDGE)
            )
            slopes.append(next((side for side in sides if np.isfinite(side).all()), 0 * unit))
        step = np.linalg.lstsq(np.transpose(slopes), miss)[0]
        step /= max(1, abs(step).max() / LONGEST_STEP)
        for halving in range(HALVINGS):
            moved = self._moved(point, step / 2**halving)
            if np.linalg.norm(left := np.log(sds / self.at(moved))) < np.linalg.norm(miss):
                return moved, left
        return None

    def _moved(self, point: Array, step: Array) -> Array:
        moved, drivers = point.copy(), point[self.drivers]
        moved[self.drivers] = np.where(self.one_signed, drivers * np.exp(step), drivers + step)
        return moved


class Scales:
    """Finds which of a program's variables could be sds, by nudging and negating each small parameter."""

    def __init__(self, program: Program, count: int) -> None:
        def values(index: int, factor: float) -> Array | None:
            point = program.start.copy()
            point[index] *= factor
            at = program.evaluate(point[None])
            return at.values[0] if at else None

        self.program, start, small = program, values(0, 1), _small_entries(program.parameters, count)
        self.moves = {index: np.asarray(values(index, 1 + NUDGE) != start) for index in small}
        self.negated = {index: values(index, -1) for index in small}
        lowest = np.min([row for row in (start, *self.negated.values()) if row is not None], axis=0)
        self.positive = [entry for entry in _small_entries(program.variables, count) if lowest[entry] > 0]

    def as_sds(self, entries: list[int]) -> Sds | None:
        """None unless these entries are positive, and depend on as many small parameters."""
        drivers = [index for index, moves in self.moves.items() if moves[entries].any()]
        if not set(entries) <= set(self.positive) or not len(drivers) == len(entries) == len(set(entries)):
            return None
        return Sds(self.program, entries, drivers, [self.negated[index] is None for index in drivers])


def _small_entries(layout: Layout, count: int) -> list[int]:
    small = [layout.slices[v.name] for v in layout.variables if v.size <= max(MAX_SIZE, count)]
    return [index for part in small for index in range(part.start, part.stop)]
