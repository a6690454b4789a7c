"""What the posterior of a trajectory offers, by whichever route it was found."""

import operator
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from truepost.arrays import as_covariance, as_matrix, as_vector
from truepost.exact.beliefs import Beliefs
from truepost.exact.trajectory.forward import Forward, as_system, forward, run
from truepost.exact.trajectory.lifted import Lifted, lift
from truepost.layout import Array, Layout
from truepost.models.trajectory import Trajectory
from truepost.posterior.gaussian import GaussianPosterior

# What a forecast needs, and how many axes each has when it is constant.
_MOTION = {"transition": 2, "process_cov": 2, "inputs": 1}
_SENSOR = {"observation": 2, "observation_cov": 2, "observation_offset": 1}


@dataclass(frozen=True, eq=False)
class Forecast:
    """The moments of the states and readings at the steps T, T + 1, and so on."""

    mean: Array
    cov: Array
    observation_mean: Array
    observation_cov: Array


class TrajectoryPosterior(GaussianPosterior):
    model: Trajectory

    @property
    @abstractmethod
    def step_cov(self) -> Array:
        """(T, n, n): the covariance of each x[k]."""

    @property
    @abstractmethod
    def lag_cov(self) -> Array:
        """(T-1, n, n): Cov(x[k], x[k+1])."""

    @cached_property
    def layout(self) -> Layout:
        return self.model.layout

    @cached_property
    def filtered(self) -> Beliefs:
        """What the Kalman filter knows at each step."""
        return self._forward.filtered()

    @cached_property
    def lifted_prior(self) -> Lifted:
        """The prior of the stacked states as dense matrices: `A`, `mean` and `cov`."""
        return lift(self.model)

    @cached_property
    def _forward(self) -> Forward:
        return forward(self.model)

    def cov_between(self, first: int, second: int) -> Array:
        """(n, n): Cov(x[first], x[second]). Negative steps count from the end."""
        steps, n = self.step_cov.shape[:2]
        for step in (first, second):
            if not -steps <= operator.index(step) < steps:
                raise ValueError(f"step {step} is outside the trajectory's {steps} steps")
        return self.pair_cov(first % steps * n + np.arange(n)[:, None], second % steps * n + np.arange(n))

    def forecast(self, steps: int, **future: Any) -> Forecast:
        """The next steps. `future` gives matrices and vectors for them, in the words of `Trajectory`.

        One that varies has `steps` entries. Those left out stay as in the model, where they must be constant.
        """
        if operator.index(steps) < 1:
            raise ValueError(f"steps must be at least 1; got {steps}")
        if unknown := future.keys() - _MOTION.keys() - _SENSOR.keys():
            raise ValueError(f"a forecast takes {[*_MOTION, *_SENSOR]}; got {sorted(unknown)}")
        for name, axes in (_MOTION | _SENSOR).items():
            if name not in future and getattr(self.model, name).ndim > axes:
                raise ValueError(f"{name} varies by step, so the forecast needs its next {steps} values")
            future.setdefault(name, getattr(self.model, name))
        m, n = self.model.y.shape[1], len(self.model.initial_mean)
        C = as_matrix("observation", future["observation"], (m, n), steps)
        R = as_covariance("observation_cov", future["observation_cov"], m, steps)
        d = as_vector("observation_offset", future["observation_offset"], m, steps)
        motion = {name: future[name] for name in _MOTION}
        start = self.mean["x"][-1]
        unread = Trajectory(
            np.full(steps + 1, np.nan),
            observation=np.zeros(n),
            observation_cov=1.0,
            initial_mean=start,
            initial_cov=0.0,
            **motion,
        )
        # It starts from the last root, which may hold digits that the last covariance has lost.
        system = as_system(unread, unread.y, start, unread.inputs)
        system.initial[1:] = self._forward.beliefs[-1, 1:]
        beliefs = run(system).beliefs[1:]
        mean, L, read = beliefs[:, 0], beliefs[:, 1:], beliefs @ C.mT
        return Forecast(mean, L.mT @ L, read[:, 0] + d, read[:, 1:].mT @ read[:, 1:] + R)
