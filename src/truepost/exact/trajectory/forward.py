"""The filter's pass over a model statement."""

from dataclasses import dataclass

import numpy as np

from truepost.exact.beliefs import Beliefs
from truepost.exact.readings import independent_readings
from truepost.exact.trajectory.filter import System, run_filter
from truepost.jit.lanes import Size, fixed_size, open_size
from truepost.layout import Array
from truepost.posterior.roots import root
from truepost.statements.trajectory import Trajectory

# A long series of a small state gets kernels compiled for that size.
FIXED_SIZE_STEPS = 5000
FIXED_SIZE_LIMIT = 4
# How closely a noise-free reading must agree with a value that is already known.
AGREEMENT = 1e-9


@dataclass(frozen=True, eq=False)
class Forward:
    system: System
    beliefs: Array
    links: Array
    log_evidence: float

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
        return Beliefs(mean.copy(), L.mT @ L, predicted_mean, predicted_cov, self.log_evidence)


def forward(model: Trajectory, *, keep_steps: bool = True) -> Forward:
    system = _system(model)
    (steps, m), n = system.y.shape, system.initial.shape[1]
    kept = steps if keep_steps else 1
    beliefs, links, misfits = np.empty((kept, n + 1, n)), np.empty((kept, 2 * n + 1, n)), np.zeros((m, 3))
    log_evidence = run_filter(_operations(system), _size(system), system, beliefs, links, misfits)
    if not (np.isfinite(log_evidence) and np.isfinite(beliefs[-1]).all()):
        raise ValueError("the state or its variance overflows float64: check transition, and the units")
    for series, (misfit, step, scale) in enumerate(misfits):
        if misfit > AGREEMENT * scale:
            raise ValueError(
                f"y[{step:.0f}, {series}] is impossible: observation_cov gives it no noise at step {step:.0f}, "
                f"yet it lies {misfit:.3g} from the value that the model and the other readings fix"
            )
    return Forward(system, beliefs, links, float(log_evidence))


def _system(model: Trajectory) -> System:
    A, u, Q, C, d, R = model.stacks
    y, C, noise_sd = independent_readings(model.y - d, C, R)
    initial = np.vstack([model.initial_mean, root(model.initial_cov)])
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
    return fixed_size(n) if n <= FIXED_SIZE_LIMIT and len(system.y) >= FIXED_SIZE_STEPS else open_size(n)


def _operations(system: System) -> int:
    (steps, m), n = system.y.shape, system.initial.shape[1]
    return steps * 4 * (n + 2) * (n + m)
