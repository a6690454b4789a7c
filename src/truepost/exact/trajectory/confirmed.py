"""Posteriors that hold another method's moments and evidence, once the default method has confirmed them.

Draws and whitening stay the default method's. A covariance whose entries are each right can still have lost
a narrow direction, which they depend on.
"""

import numpy as np

from truepost.exact import textbook
from truepost.exact.confirmed import confirm, confirm_evidence, evaluated
from truepost.exact.filtered import FilteredMoments
from truepost.exact.trajectory.diffuse import DiffusePosterior
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory


class TextbookTrajectory(TrajectoryPosterior):
    def __init__(self, model: Trajectory) -> None:
        super().__init__(model)
        steps = len(model.y)
        A, u, Q, C, d, R = (stack.repeat(steps if len(stack) == 1 else 1, axis=0) for stack in model.stacks)
        start = model.initial_mean, model.initial_cov
        filtered = evaluated(textbook.kalman_filter, model.y - d, A, u, Q, C, R, *start)
        m, P, self._gains = evaluated(textbook.rts_smoother, A, *filtered[:4])
        m, P, error = confirm(m, P, self._mean, self.step_cov)
        confirm(*filtered[:2], self.filtered.mean, self.filtered.cov)
        confirm_evidence(filtered[4], self.log_integral)
        self.flat_mean, self.step_cov, self.lag_cov = m.ravel(), P, self._gains @ P[1:]
        self.filtered, self.log_integral = FilteredMoments(*filtered), float(filtered[4])
        self.error += error

    def _dense_cov(self) -> Array:
        steps, n = self._mean.shape
        cov = np.zeros((steps * n, steps * n))
        for k in reversed(range(steps)):
            now, later = slice(k * n, k * n + n), slice(k * n + n, None)
            cov[now, now] = self.step_cov[k]
            if k < steps - 1:
                cov[now, later] = self._gains[k] @ cov[later, later][:n]
                cov[later, now] = cov[now, later].T
        return cov


class DenseTrajectory(TrajectoryPosterior):
    def __init__(self, model: Trajectory, mean: Array, cov: Array, log_integral: float | Array) -> None:
        super().__init__(model)
        self.flat_mean, self._cov, error = confirm(mean, cov, self.flat_mean, super()._dense_cov())
        confirm_evidence(float(log_integral), self.log_integral)
        entries = np.arange(len(mean)).reshape(len(model.y), -1, 1)
        self.step_cov, self.lag_cov = self._cov[entries, entries.mT], self._cov[entries[:-1], entries[1:].mT]
        self.log_integral = float(log_integral)
        self.error += error

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._cov[first, second]

    def _dense_cov(self) -> Array:
        return self._cov.copy()


class DenseDiffuse(DenseTrajectory, DiffusePosterior):
    """The same after a flat start."""


def confirmed(model: Trajectory, mean: Array, cov: Array, log_integral: float | Array) -> DenseTrajectory:
    return (DenseDiffuse if model.initial_cov is None else DenseTrajectory)(model, mean, cov, log_integral)
