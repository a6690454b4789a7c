"""The filter's pass over a model statement."""

import math
from dataclasses import dataclass, replace

import numpy as np

from truepost.exact.beliefs import Beliefs
from truepost.exact.readings import independent_readings
from truepost.exact.trajectory.filter import System, run_filter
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
    """The filter's output for `system`, whose states are the model's less `centre`."""

    system: System
    beliefs: Array
    links: Array
    log_evidence: float
    centre: Array | float = 0.0

    @property
    def size(self) -> Size:
        return _size(self.system)

    @property
    def operations(self) -> int:
        return _operations(self.system)

    def filtered(self) -> Beliefs:
        system, mean, L = self.system, self.beliefs[:, 0], self.beliefs[:, 1:]
        moved = np.concatenate([system.initial[None], self.beliefs[:-1] @ system.A.mT])
        predicted_mean, predicted_cov = moved[:, 0], moved[:, 1:].mT @ moved[:, 1:]
        predicted_mean[1:] += system.u
        predicted_cov[1:] += system.G.mT @ system.G
        return Beliefs(
            mean + self.centre, L.mT @ L, predicted_mean + self.centre, predicted_cov, self.log_evidence
        )


def forward(model: Trajectory, *, keep_steps: bool = True) -> Forward:
    has_offset = model.observation_offset.any()
    y = model.y - model.observation_offset if has_offset else model.y
    first, signal, misfits = _run(_system(model, y, model.initial_mean, model.inputs), keep_steps)
    for series, (misfit, step, term) in enumerate(misfits.tolist()):
        if misfit > AGREEMENT * term:
            raise ValueError(
                f"y[{step:.0f}, {series}] is impossible: observation_cov gives it no noise at step {step:.0f}, "
                f"yet it lies {misfit:.3g} from the value that the model and the other readings fix"
            )
    if signal < LARGE_SIGNAL:
        return first
    if not keep_steps:
        return forward(model)

    centre = first.beliefs[:, 0].copy()
    del first
    # Extended precision, where the machine has it, keeps the digits that cancel here.
    x, stacks = centre.astype(np.longdouble), model.stacks
    y = model.y - (np.einsum("...ij,...j->...i", stacks.C, x) + stacks.d)
    inputs = np.einsum("...ij,...j->...i", stacks.A, x[:-1]) - x[1:] + stacks.u
    system = _system(model, y.astype(float), model.initial_mean - centre[0], inputs.astype(float))
    return replace(_run(system, keep_steps)[0], centre=centre)


def _run(system: System, keep_steps: bool) -> tuple[Forward, float, Array]:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    kept = steps if keep_steps else 1
    beliefs, links, misfits = np.empty((kept, n + 1, n)), np.empty((kept, 2 * n + 1, n)), np.zeros((m, 3))
    log_evidence, signal = run_filter(_operations(system), _size(system), system, beliefs, links, misfits)
    if not math.isfinite(log_evidence + np.vdot(beliefs[-1], beliefs[-1])):
        raise ValueError("the state or its variance overflows float64: check transition, and the units")
    return Forward(system, beliefs, links, float(log_evidence)), signal, misfits


def _system(model: Trajectory, y: Array, initial_mean: Array, inputs: Array) -> System:
    A, _, Q, C, _, R = model.stacks
    y, C, noise_sd = independent_readings(y, C, R)
    initial, u = np.concatenate([initial_mean[None], root(model.initial_cov)]), np.atleast_2d(inputs)
    has_noiseless_state = not np.diagonal(Q, axis1=1, axis2=2).all()
    # One array type for every model, since each would be compiled anew.
    A, u, G, y, C, noise_sd = (_read_only(array) for array in (A, u, root(Q), y, C, noise_sd))
    return System(initial, A, u, G, y, C, noise_sd, has_noiseless_state)


def _read_only(array: Array) -> Array:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _size(system: System) -> Size:
    n = system.initial.shape[1]
    is_long = len(system.y) * max(n, 2) >= FIXED_SIZE_ENTRIES
    return fixed_size(n) if is_long and n <= FIXED_SIZE_LIMIT else open_size(n)


def _operations(system: System) -> int:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    return steps * 4 * (n + 2) * (n + m)
