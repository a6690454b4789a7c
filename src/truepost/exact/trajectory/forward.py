"""The filter's pass over a model statement."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from truepost.arrays import read_only
from truepost.exact.beliefs import Beliefs
from truepost.exact.readings import independent_readings
from truepost.exact.trajectory.balance import balanced
from truepost.exact.trajectory.filter import CANCELLED, System, run_filter
from truepost.kernels.lanes import Size, fixed_size, open_size
from truepost.layout import Array
from truepost.linalg import root
from truepost.models.trajectory import Trajectory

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
    # Kept for all steps only where some readings are noise-free. NaN for a gap.
    innovation_sds: Array
    log_evidence: float
    signal: float
    sharpness: float
    centre: Array | float = 0.0

    @cached_property
    def widest_sd(self) -> Array:
        """(n,): about the largest sd that each state has had, and so the scale of its rounding errors."""
        system, L = self.system, self.beliefs[:, 1:]
        filtered = np.sqrt(np.einsum("kji,kji->ik", L, L, order="C").max(1))
        moved = (np.abs(system.A) @ filtered).max(0, initial=0) + np.abs(system.G).max((0, 1), initial=0)
        return np.maximum(moved, np.abs(system.initial[1:]).max(0))

    def filtered(self) -> Beliefs:
        system, mean, L = self.system, self.beliefs[:, 0] + self.centre, self.beliefs[:, 1:]
        moved = np.concatenate([system.initial[None], self.beliefs[:-1] @ system.A.mT])
        predicted_mean, predicted_cov = moved[:, 0], moved[:, 1:].mT @ moved[:, 1:]
        predicted_mean[1:] += system.u
        predicted_cov[1:] += system.G.mT @ system.G
        return Beliefs(mean, L.mT @ L, predicted_mean + self.centre, predicted_cov, self.log_evidence)


def forward(model: Trajectory, *, keep_steps: bool = True, dtype: DTypeLike = float) -> Forward:
    system = system_of(model, dtype)
    first = _without_repeats(model, run(system)) if system.has_exact_readings else run(system, keep_steps)
    if first.signal < LARGE_SIGNAL:
        return first
    if len(first.beliefs) < len(model.y):
        return forward(model, dtype=dtype)

    centre, gaps = first.beliefs[:, 0].copy(), np.isnan(first.system.y)
    del first
    # Extended precision, where the machine has it, keeps the digits that cancel here.
    x, stacks = centre.astype(np.longdouble), model.stacks
    y = model.y - (np.einsum("...ij,...j->...i", stacks.C, x) + stacks.d)
    inputs = np.einsum("...ij,...j->...i", stacks.A, x[:-1]) - x[1:] + stacks.u
    system = as_system(model, y.astype(dtype), model.initial_mean - centre[0], inputs.astype(dtype))
    return replace(run(_with_gaps(system, gaps)), centre=centre)


def run(system: System, keep_steps: bool = True) -> Forward:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    kept, dtype = steps if keep_steps else 1, system.y.dtype
    innovation_sds = np.full((kept if system.has_exact_readings else 1, m), np.nan, dtype)
    out = np.empty((kept, n + 1, n), dtype), np.empty((kept, 2 * n + 1, n), dtype), innovation_sds
    log_evidence, signal, sharpness = run_filter(operations(system), kernel_size(system), system, *out)
    if not math.isfinite(log_evidence + np.vdot(out[0][-1], out[0][-1])):
        raise ValueError("the state or its variance overflows float64: check transition, and the units")
    return Forward(system, *out, float(log_evidence), signal, sharpness)


def kernel_size(system: System) -> Size:
    n = system.initial.shape[1]
    is_long = len(system.y) * max(n, 2) >= FIXED_SIZE_ENTRIES and system.y.dtype == float
    return fixed_size(n) if is_long and n <= FIXED_SIZE_LIMIT else open_size(n, system.y.dtype)


def operations(system: System) -> int:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    return steps * 4 * (n + 2) * (n + m)


def system_of(model: Trajectory, dtype: DTypeLike = float) -> System:
    y = model.y.astype(dtype, copy=False)
    y = y - model.observation_offset if model.observation_offset.any() else y
    return as_system(model, y, model.initial_mean, model.inputs)


def as_system(model: Trajectory, y: Array, initial_mean: Array, inputs: Array) -> System:
    A, _, Q, C, _, R = model.stacks
    initial = np.concatenate([initial_mean[None], root(model.initial_cov)])
    y, C, noise_sd = independent_readings(y, C, R)
    arrays = A, np.atleast_2d(inputs), root(Q), y, C, noise_sd.astype(y.dtype, copy=False)
    # Every model's arrays get one type, since a kernel is compiled anew for each.
    return System(initial, not Q.diagonal(0, 1, 2).all(), *map(read_only, arrays))


def _without_repeats(model: Trajectory, found: Forward) -> Forward:
    """Leaves out the noise-free readings of what is known already, having checked that they agree with it."""
    system, sds = found.system, found.innovation_sds
    repeats = sds <= CANCELLED * np.abs(system.C) @ found.widest_sd
    if sds[repeats].any():
        repeats &= run(balanced(system)).innovation_sds == 0
    if sds[repeats].any():
        found = run(_with_gaps(system, repeats))
    repeats |= found.innovation_sds == 0
    if not repeats.any():
        return found

    # A misfit may be a rounding error of the reading, or of any mean or sd that the states have had.
    beliefs = found.filtered()
    means = np.maximum(np.abs(beliefs.mean), np.abs(beliefs.predicted_mean)).max(0)
    slack = np.abs(system.C) @ (AGREEMENT * means + CANCELLED * found.widest_sd) + AGREEMENT * np.abs(model.y)
    misfits = np.abs(system.y - np.einsum("...ij,...j->...i", system.C, beliefs.mean))
    for step, series in np.argwhere(repeats & (misfits > slack)):
        raise ValueError(
            f"y[{step}, {series}] is impossible: observation_cov gives it no noise at step {step}, yet it "
            f"lies {misfits[step, series]:.3g} from the value that the model and the other readings fix"
        )
    return replace(found, system=_with_gaps(system, repeats))


def _with_gaps(system: System, gaps: NDArray[np.bool_]) -> System:
    return system._replace(y=read_only(np.where(gaps, np.nan, system.y)))
