"""Coordinates for a trajectory's prior: the states at knots, and the bridges between them.

A bridge's coordinates are rotations of the white process noises. They move its midpoint, then its quarter
points, and so on, and leave both its ends where they are.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory
from truepost.twins.factors import at, factorise

# A knot's entry is a coordinate only if this share of its noise is its own, and not that of other entries.
OWN_NOISE = 1e-4
# Past this ratio of drift to sensor noise, the rounding of one error could pass for another's own noise.
MAX_WEIGHT = 1e6
# A part of the state with no noise of its own depends on all earlier coordinates: O(T²) weights in all.
MAX_STATE_WEIGHTS = 10_000_000

# (columns, matrix) stands for matrix @ [1, v][columns]. Column 0 comes first.
Affine = tuple[Indices, Array]


@dataclass(frozen=True)
class _Span:
    """x[stop] = transition x[start] + shift + factor e, where e ~ N(0, I) sums up the noise between them."""

    stop: int
    transition: Array
    shift: Array
    factor: Array
    halves: tuple["_Span", "_Span"] | None = None
    rotation: Array | None = None  # from [e; bridge] to the two halves' own e

    def carry(self, state: Array, noise: Array) -> Array:
        moved = self.transition @ state + self.factor @ noise
        moved[:, 0] += self.shift
        return moved


class PriorCoordinates:
    """Grows the coordinates v knot by knot, and writes each state and each white noise in terms of them.

    `errors` are rows over [1, x] that give a step's observation errors in noise sds. One that is sharper
    than the drift is a coordinate itself, as the posterior is thin along it.
    """

    def __init__(self, model: Trajectory, errors: Array) -> None:
        self.A, self.u, Q, *_ = model.stacks
        self.factors = [factorise(cov).factor for cov in Q]
        n = len(model.initial_mean)
        self.entries = np.column_stack([-model.initial_mean, np.eye(n)])
        self.width, self.last, self.log_det, self.stored = 1, -1, 0.0, 0
        self.states: dict[int, Affine] = {-1: (np.zeros(1, int), np.zeros((n, 1)))}
        self.noises: list[Affine] = []  # N(0, I) under the prior; the first is that of x[0]
        self.innovations: list[int] = []  # the coordinates that are process noises themselves
        if model.initial_cov is None:
            # Any factor will do, as this noise gets no prior. Every observation is sharper than it.
            factor, lengths = np.eye(n), np.linalg.norm(errors[:, 1:], axis=1, keepdims=True)
            errors = MAX_WEIGHT * errors / np.where(lengths > 0, lengths, 1)
        else:
            factor = factorise(model.initial_cov).factor
        first = _Span(0, np.zeros((n, n)), model.initial_mean, factor)
        self._add(first, _choose(first.factor, errors, self.entries[:0], least=1))
        self.innovations.clear()

    def add_knot(self, step: int, errors: Array) -> None:
        span = self._span(self.last, step)
        self._add(span, _choose(span.factor, errors, self.entries, least=OWN_NOISE))

    def finish(self, step: int) -> None:
        """The steps after the last knot are non-centred."""
        if step > self.last:
            self._add(self._span(self.last, step), self.entries[:0])

    def assemble(self, parts: list[Affine]) -> sparse.csr_array:
        parts = [(np.empty(0, int), np.empty((0, 0))), *parts]
        values = np.concatenate([matrix.ravel() for _, matrix in parts])
        indices = np.concatenate([np.tile(columns, len(matrix)) for columns, matrix in parts])
        ends = np.cumsum([0, *(len(columns) for columns, matrix in parts for _ in matrix)])
        rows = sparse.csr_array((values, indices, ends), shape=(len(ends) - 1, self.width))
        rows.eliminate_zeros()
        return rows

    def _add(self, span: _Span, rows: Array) -> None:
        """`rows` @ [1, x[stop]] become coordinates, and so does the noise that leaves them unmoved."""
        count, size, sensor = len(rows), span.factor.shape[1], rows[:, 1:]
        columns, state = self.states[self.last]
        new = self._new_columns(size)
        self.innovations += list(new[count:])
        columns, state = np.r_[columns, new], _widen(state, size)
        noise = np.eye(size, len(columns), len(columns) - size)
        wanted = noise[:count].copy()
        wanted[:, 0] = -rows[:, 0]

        basis, triangle = np.linalg.qr((sensor @ span.factor).T, "complete")
        noise[:count] = np.linalg.solve(triangle[:count].T, wanted - sensor @ span.carry(state, 0 * noise))
        self.noises.append((columns, noise))
        self.log_det -= np.log(np.abs(np.diag(triangle))).sum()

        # Read off the coordinates, these entries hold no rounded remainder of earlier ones, and stay sparse.
        end = span.carry(state, basis @ noise)
        if count:
            _, order = scipy.linalg.qr(sensor * np.linalg.norm(span.factor, axis=1), mode="r", pivoting=True)
            read = order[:count]
            end[read] = 0
            end[read] = np.linalg.solve(sensor[:, read], wanted - sensor @ end)
        used = end.any(0) | (columns == 0)
        self._keep_state(span.stop, columns[used], end[:, used])
        self.last = span.stop
        self._add_bridge(span, columns, state, basis @ noise)

    def _span(self, start: int, stop: int) -> _Span:
        if stop == start + 1:
            factor = self.factors[start if len(self.factors) > 1 else 0]
            return _Span(stop, at(self.A, start), at(self.u, start), factor)
        middle = (start + stop) // 2
        first, second = self._span(start, middle), self._span(middle, stop)
        factors = np.hstack([second.transition @ first.factor, second.factor])
        rotation, triangle = np.linalg.qr(factors.T, "complete")
        transition, shift = (
            second.transition @ first.transition,
            second.transition @ first.shift + second.shift,
        )
        return _Span(stop, transition, shift, triangle[: len(factors)].T, (first, second), rotation)

    def _add_bridge(self, span: _Span, columns: Indices, state: Array, noise: Array) -> None:
        if span.halves is None or span.rotation is None:
            return
        first, second = span.halves
        new = self._new_columns(len(span.rotation) - len(noise))
        self.innovations += list(new)
        self.noises.append((new, np.eye(len(new))))
        own = np.eye(len(new), len(columns) + len(new), len(columns))
        columns, state = np.r_[columns, new], _widen(state, len(new))
        early, late = np.split(
            span.rotation @ np.vstack([_widen(noise, len(new)), own]), [first.factor.shape[1]]
        )
        middle = first.carry(state, early)
        self._keep_state(first.stop, columns, middle)
        self._add_bridge(first, columns, state, early)
        self._add_bridge(second, columns, middle, late)

    def _keep_state(self, step: int, columns: Indices, state: Array) -> None:
        self.states[step] = columns, state
        self.stored += state.size
        if self.stored > MAX_STATE_WEIGHTS:
            raise ValueError(
                f'by step {step:,} the "auto" twin is past its limit of {MAX_STATE_WEIGHTS:,} weights from '
                'coordinates to states; parameterisation="non-centred" needs none'
            )

    def _new_columns(self, count: int) -> Indices:
        self.width += count
        return np.arange(self.width - count, self.width)


def _choose(factor: Array, errors: Array, entries: Array, least: float) -> Array:
    """Rows with noise of their own, each scaled to a drift of 1: sharp observations, and then entries."""
    rows = np.vstack([errors, entries])
    drift = np.linalg.norm(rows[:, 1:] @ factor, axis=1)
    weights = np.r_[drift[: len(errors)].clip(max=MAX_WEIGHT), np.ones(len(entries))][drift > 0]
    rows = rows[drift > 0] / drift[drift > 0, None]
    triangle, order = scipy.linalg.qr(weights * (rows[:, 1:] @ factor).T, mode="r", pivoting=True)
    chosen = rows[order[: (np.abs(np.diag(triangle)) > least).sum()]]
    # In the order of the state's entries, rotations keep its independent parts apart.
    return chosen[np.argsort(np.abs(chosen[:, 1:]).argmax(1))]


def _widen(matrix: Array, count: int) -> Array:
    return np.hstack([matrix, np.zeros((len(matrix), count))])
