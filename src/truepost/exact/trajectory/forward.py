"""The filter's pass over a model statement."""

import math
from dataclasses import dataclass, replace

import numpy as np

from truepost.arrays import read_only
from truepost.exact.beliefs import Beliefs
from truepost.exact.readings import independent_readings
from truepost.exact.trajectory.filter import CANCELLED, System, run_filter
from truepost.jit.lanes import Size, fixed_size, open_size
from truepost.layout import Array
from truepost.posterior.roots import root
from truepost.statements.trajectory import Trajectory

# A series with this many states in all gets kernels compiled for the state's size, up to a limit.
FIXED_SIZE_ENTRIES = 10_000
FIXED_SIZE_LIMIT = 32
# Terms of this many sds cost digits, so the filter runs again on the deviations from its means.
LARGE_SIGNAL = 1e6
# How closely a noise-free reading must agree with a value that is already known.
AGREEMENT = 1e-9


@dataclass(frozen=True, eq=False)
class Forward:
    """What `run_filter` found for `system`, whose states are the model's less `centre`."""

    system: System
    beliefs: Array
    links: Array
    misfits: Array
    log_evidence: float
    signal: float
    centre: Array | float = 0.0

    def filtered(self) -> Beliefs:
        system, mean, L = self.system, self.beliefs[:, 0] + self.centre, self.beliefs[:, 1:]
        moved = np.concatenate([system.initial[None], self.beliefs[:-1] @ system.A.mT])
        predicted_mean, predicted_cov = moved[:, 0], moved[:, 1:].mT @ moved[:, 1:]
        predicted_mean[1:] += system.u
        predicted_cov[1:] += system.G.mT @ system.G
        return Beliefs(mean, L.mT @ L, predicted_mean + self.centre, predicted_cov, self.log_evidence)


def forward(model: Trajectory, *, keep_steps: bool = True) -> Forward:
    y = model.y - model.observation_offset if model.observation_offset.any() else model.y
    first = run(as_system(model, y, model.initial_mean, model.inputs), keep_steps)
    if first.signal < LARGE_SIGNAL and not first.misfits.any():
        return first
    if not keep_steps:
        return forward(model)
    if first.misfits.any():
        _require_agreement(model, first)
    if first.signal < LARGE_SIGNAL:
        return first

    centre = first.beliefs[:, 0].copy()
    del first
    # Extended precision, where the machine has it, keeps the digits that cancel here.
    x, stacks = centre.astype(np.longdouble), model.stacks
    y = model.y - (np.einsum("...ij,...j->...i", stacks.C, x) + stacks.d)
    inputs = np.einsum("...ij,...j->...i", stacks.A, x[:-1]) - x[1:] + stacks.u
    system = as_system(model, y.astype(float), model.initial_mean - centre[0], inputs.astype(float))
    return replace(run(system), centre=centre)


def run(system: System, keep_steps: bool = True) -> Forward:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    kept = steps if keep_steps else 1
    out = np.empty((kept, n + 1, n)), np.empty((kept, 2 * n + 1, n)), np.zeros((m, 2))
    log_evidence, signal = run_filter(operations(system), kernel_size(system), system, *out)
    if not math.isfinite(log_evidence + np.vdot(out[0][-1], out[0][-1])):
        raise ValueError("the state or its variance overflows float64: check transition, and the units")
    return Forward(system, *out, float(log_evidence), signal)


def kernel_size(system: System) -> Size:
    n = system.initial.shape[1]
    is_long = len(system.y) * max(n, 2) >= FIXED_SIZE_ENTRIES
    return fixed_size(n) if is_long and n <= FIXED_SIZE_LIMIT else open_size(n)


def operations(system: System) -> int:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    return steps * 4 * (n + 2) * (n + m)


def as_system(model: Trajectory, y: Array, initial_mean: Array, inputs: Array) -> System:
    A, _, Q, C, _, R = model.stacks
    initial = np.concatenate([initial_mean[None], root(model.initial_cov)])
    arrays = A, np.atleast_2d(inputs), root(Q), *independent_readings(y, C, R)
    # Every model's arrays get one type, since a kernel is compiled anew for each.
    return System(initial, not Q.diagonal(0, 1, 2).all(), *map(read_only, arrays))


def _require_agreement(model: Trajectory, found: Forward) -> None:
    """A misfit may be a rounding error of the reading, or of any mean or sd that the states have had."""
    beliefs, C = found.filtered(), found.system.C
    means = np.maximum(np.abs(beliefs.mean), np.abs(beliefs.predicted_mean)).max(0)
    slack = AGREEMENT * means + CANCELLED * np.sqrt(beliefs.predicted_cov.diagonal(0, 1, 2).max(0))
    for series in np.flatnonzero(found.misfits[:, 0]):
        misfit, step = found.misfits[series, 0], int(found.misfits[series, 1])
        if misfit > np.abs(C[min(step, len(C) - 1), series]) @ slack + AGREEMENT * abs(model.y[step, series]):
            raise ValueError(
                f"y[{step}, {series}] is impossible: observation_cov gives it no noise at step {step}, "
                f"yet it lies {misfit:.3g} from the value that the model and the other readings fix"
            )
