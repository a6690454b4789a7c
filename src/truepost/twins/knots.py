"""A trajectory made quick for NUTS: centred at knots, and non-centred between them.

Over a few steps the prior outweighs the data, and its white noises are nearly independent in the
posterior. Over many steps the data win, and the states themselves are nearly independent. So a knot goes
wherever the sensors have caught up with the process noise since the last one, and its state is a
coordinate. Between two knots the coordinates are the prior's bridge: rotations of the white noises that
move the midpoint, then the quarter points, and so on. The matrices have O(T log spacing) entries.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.statements.trajectory import Trajectory
from truepost.twins.factors import at, factor, gap_patterns
from truepost.twins.residuals import Block, Residuals, declare, whitened_measurements

# A knot goes where the drift since the last one, summed over a series, reaches this many noise variances.
KNOT_SIGNAL = 2.0
# With an unknown noise sd that ratio is unknown too, so the knots are this many steps apart.
UNKNOWN_SPACING = 4
# A knot's entry is a coordinate only if this share of its noise is its own, and not that of other entries.
OWN_NOISE = 1e-4


@dataclass(frozen=True)
class _Span:
    """x[stop] = transition x[start] + shift + root e, where e ~ N(0, I) sums up the noise between them."""

    start: int
    stop: int
    transition: Array
    shift: Array
    root: Array
    halves: tuple["_Span", "_Span"] | None = None
    rotation: Array | None = None  # [e; bridge] to the two halves' own e

    def carry(self, state: Array, noise: Array) -> Array:
        moved = self.transition @ state + self.root @ noise
        moved[:, 0] += self.shift
        return moved


def knotted_trajectory(model: Trajectory) -> None:
    *_, C, d, R = model.stacks
    T = len(model.y)
    prior = _Prior(model)
    start = 0
    for stop in _knots(model):
        prior.add_span(start, stop, centred=True)
        start = stop
    if start < T - 1:
        prior.add_span(start, T - 1, centred=False)

    states = prior.assemble([prior.states[k] for k in range(T)])
    sensors = sparse.bsr_array((np.broadcast_to(C, (T, *C.shape[1:])), np.arange(T), np.arange(T + 1)))
    offsets = sparse.csr_array(np.broadcast_to(d, model.y.shape).reshape(-1, 1))
    predictions = sensors.tocsr() @ states + offsets @ sparse.eye_array(1, prior.width)
    white, exact, log_det = whitened_measurements(model.y, predictions, R)

    identity = sparse.eye_array(prior.width).tocsr()
    motion = sparse.vstack([identity[prior.innovations], prior.assemble(prior.knot_noises)]).tocsr()
    blocks = (
        Block(identity[prior.initial], len(prior.initial)),
        Block(motion, motion.shape[0], "process_sd"),
        Block(white, white.shape[0], "observation_sd"),
    )
    innovations = np.array(prior.innovations, int) - 1
    declare(model, Residuals(states, blocks, exact, log_det + prior.log_det, innovations))


def _knots(model: Trajectory) -> list[int]:
    A, _, Q, C, _, R = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    observed = {int(k): entries for rows, entries in gap_patterns(model.y) for k in rows}
    if model.unknowns:
        return [k for k in sorted(observed)[::UNKNOWN_SPACING] if k > 0]
    knots, drift, signal = [], np.zeros((n, n)), np.zeros(model.y.shape[1])
    for k in range(1, T):
        drift = at(A, k - 1) @ drift @ at(A, k - 1).T + at(Q, k - 1)
        if (entries := observed.get(k)) is not None:
            seen = np.diag(at(C, k) @ drift @ at(C, k).T)[entries]
            with np.errstate(divide="ignore", invalid="ignore"):
                signal[entries] += np.where(seen > 0, seen / np.diag(at(R, k))[entries], 0)
        if signal.max() >= KNOT_SIGNAL:
            knots.append(k)
            drift, signal = np.zeros_like(drift), np.zeros_like(signal)
    return knots


class _Prior:
    """Writes each state as (columns, matrix): x = matrix @ [1, v][columns]. Column 0 comes first."""

    def __init__(self, model: Trajectory) -> None:
        self.A, self.u, Q, *_ = model.stacks
        self.roots = [factor(cov).root for cov in Q]
        self.origin = model.initial_mean
        self.width = 1
        root = factor(model.initial_cov).root
        self.initial = self._new_columns(root.shape[1])
        self.states = {0: (np.r_[0, self.initial], np.column_stack([model.initial_mean, root]))}
        self.innovations: list[int] = []
        self.knot_noises: list[tuple[Indices, Array]] = []
        self.log_det = 0.0

    def add_span(self, start: int, stop: int, centred: bool) -> None:
        span = self._span(start, stop)
        size = span.root.shape[1]
        entries, basis = _own_entries(span.root) if centred else (np.empty(0, int), np.eye(size))
        count = len(entries)
        columns, state = self.states[start]
        new = self._new_columns(size)
        self.innovations += list(new[count:])
        columns, state = np.r_[columns, new], _widen(state, size)
        noise = np.eye(len(columns))[len(columns) - size :]

        # The knot's entries are coordinates, so the noise that leads to them follows from those.
        knot = noise[:count].copy()
        knot[:, 0] = self.origin[entries]
        triangle = np.tril(span.root[entries] @ basis[:, :count])
        noise[:count] = np.linalg.solve(triangle, knot - span.carry(state, 0 * noise)[entries])
        self.knot_noises.append((columns, noise[:count]))
        self.log_det -= np.log(np.abs(np.diag(triangle))).sum()

        noise = basis @ noise
        end = span.carry(state, noise)
        end[entries] = knot
        used = end.any(0) | (columns == 0)
        self.states[stop] = columns[used], end[:, used]
        self._add_bridge(span, columns, state, noise)

    def assemble(self, parts: list[tuple[Indices, Array]]) -> sparse.csr_array:
        parts = [(np.empty(0, int), np.empty((0, 0))), *parts]
        entries = np.concatenate([matrix.ravel() for _, matrix in parts])
        indices = np.concatenate([np.tile(columns, len(matrix)) for columns, matrix in parts])
        ends = np.cumsum([0, *(len(columns) for columns, matrix in parts for _ in matrix)])
        rows = sparse.csr_array((entries, indices, ends), shape=(len(ends) - 1, self.width))
        rows.eliminate_zeros()
        return rows

    def _span(self, start: int, stop: int) -> _Span:
        if stop == start + 1:
            root = self.roots[start if len(self.roots) > 1 else 0]
            return _Span(start, stop, at(self.A, start), at(self.u, start), root)
        middle = (start + stop) // 2
        first, second = self._span(start, middle), self._span(middle, stop)
        rotation, triangle = np.linalg.qr(
            np.vstack([(second.transition @ first.root).T, second.root.T]), "complete"
        )
        root = triangle[: len(self.origin)].T
        shift = second.transition @ first.shift + second.shift
        return _Span(
            start, stop, second.transition @ first.transition, shift, root, (first, second), rotation
        )

    def _add_bridge(self, span: _Span, columns: Indices, state: Array, noise: Array) -> None:
        if span.halves is None or span.rotation is None:
            return
        first, second = span.halves
        new = self._new_columns(len(span.rotation) - len(noise))
        self.innovations += list(new)
        columns, state = np.r_[columns, new], _widen(state, len(new))
        noises = span.rotation @ np.vstack(
            [_widen(noise, len(new)), np.eye(len(new), len(columns), noise.shape[1])]
        )
        early, late = np.split(noises, [first.root.shape[1]])
        middle = first.carry(state, early)
        self.states[first.stop] = columns, middle
        self._add_bridge(first, columns, state, early)
        self._add_bridge(second, columns, middle, late)

    def _new_columns(self, count: int) -> Indices:
        self.width += count
        return np.arange(self.width - count, self.width)


def _own_entries(root: Array) -> tuple[Indices, Array]:
    """Entries with noise of their own, and a rotation of the noise after which their rows are triangular."""
    lengths = np.linalg.norm(root, axis=1, keepdims=True)
    triangle, order = scipy.linalg.qr((root / np.where(lengths > 0, lengths, 1)).T, mode="r", pivoting=True)
    entries = np.sort(order[: (np.abs(np.diag(triangle)) > OWN_NOISE).sum()])
    return entries, np.linalg.qr(root[entries].T, "complete").Q


def _widen(matrix: Array, count: int) -> Array:
    return np.hstack([matrix, np.zeros((len(matrix), count))])
