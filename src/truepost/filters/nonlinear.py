"""The checked arguments that the nonlinear filters share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_series, as_vector, last_axis
from truepost.layout import Array

type Function = Callable[..., ArrayLike]


@dataclass(frozen=True, eq=False)
class Stage:
    """The motion or the sensor: a user's function of the state, plus Gaussian noise of covariance `cov`."""

    name: str
    function: Function
    cov: Array
    inputs: Array | None = None
    jacobian: Function | None = None

    def values(self, k: int, points: Array) -> Array:
        """At step k, from (..., n) to (..., size)."""
        return self._call(self.name, self.function, k, points, (*points.shape[:-1], self.cov.shape[-1]))

    def slopes(self, k: int, point: Array) -> Array:
        assert self.jacobian is not None
        return self._call(f"{self.name}_jacobian", self.jacobian, k, point, (self.cov.shape[-1], len(point)))

    def _call(self, name: str, function: Function, k: int, points: Array, shape: tuple[int, ...]) -> Array:
        # The function gets a copy, since it may work in place.
        result = function(points.copy()) if self.inputs is None else function(points.copy(), self.inputs[k])
        out = np.asarray(result, dtype=float)
        if out.shape == shape:
            return out
        if out.squeeze().shape != tuple(length for length in shape if length != 1):
            raise ValueError(
                f"{name} returned the shape {out.shape} at step {k}, but must return {shape} "
                f"for states of shape {points.shape}"
            )
        return out.reshape(shape)

    def not_finite(self, k: int) -> ValueError:
        return ValueError(f"{self.name} gave a NaN, an infinity or an overflow at step {k}")


@dataclass(frozen=True, eq=False)
class Nonlinear:
    y: Array
    motion: Stage
    sensor: Stage
    initial_mean: Array
    initial_cov: Array


def nonlinear(
    y: ArrayLike,
    transition: Function,
    observation: Function,
    process_cov: ArrayLike,
    observation_cov: ArrayLike,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    inputs: ArrayLike | None,
    transition_jacobian: Function | None = None,
    observation_jacobian: Function | None = None,
) -> Nonlinear:
    y = as_series("y", y)
    steps, m = y.shape
    n = last_axis(initial_mean=initial_mean, initial_cov=initial_cov, process_cov=process_cov) or 1
    for name, function in {"transition": transition, "observation": observation}.items():
        if not callable(function):
            raise ValueError(f"{name} must be a function of the state; for a matrix, use Trajectory")
    if inputs is not None:
        inputs = as_floats("inputs", inputs)
        if inputs.shape[:1] != (steps - 1,):
            raise ValueError(
                f"inputs has shape {inputs.shape}, but needs {steps - 1} entries, one for each move"
            )
    Q = as_covariance("process_cov", process_cov, n, steps - 1)
    R = as_covariance("observation_cov", observation_cov, m, steps)
    return Nonlinear(
        y,
        Stage("transition", transition, Q, inputs, transition_jacobian),
        Stage("observation", observation, R, None, observation_jacobian),
        as_vector("initial_mean", initial_mean, n),
        as_covariance("initial_cov", initial_cov, n),
    )
