"""A nonlinear state-space model with additive Gaussian noise, from the filters' checked arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_series, as_vector, last_axis
from truepost.filters.angles import Angles, as_angles, continued, jump_between
from truepost.layout import Array, Indices

type Function = Callable[..., ArrayLike]


@dataclass(frozen=True, eq=False)
class NoisyFunction:
    """The transition or the observation: a user's function of the state, plus noise N(0, cov)."""

    name: str
    function: Function
    cov: Array
    angles: Angles
    inputs: Array | None = None
    jacobian: Function | None = None

    def values(self, k: int, points: Array) -> Array:
        """At step k, from (..., n) to (..., size)."""
        return self._call(self.name, self.function, k, points, (*points.shape[:-1], self.cov.shape[-1]))

    def average(self, k: int, mean: Array, offsets: Array, weights: Array) -> tuple[Array, Array]:
        """The weighted mean of the values at mean + offsets, and their deviations from it.

        Angles are first brought onto one branch, so their mean is the one along the circle.
        """
        if self.angles.entries.size:
            values = continued(partial(self.values, k), mean, offsets, self.angles)
        else:
            values = self.values(k, mean + offsets)
        centre = weights.dot(values)
        deviations = values - centre
        # One product clears most steps.
        if not self.angles.is_stated and (flat := deviations.ravel()).dot(flat) > np.pi**2:
            self.refuse_jump(k, mean + offsets, values, values.argmin(0), values.argmax(0))
        return centre, deviations

    def refuse_jump(self, k: int, points: Array, values: Array, starts: Indices, ends: Indices) -> None:
        """Each entry must not jump by a turn between the points numbered by its start and its end."""
        for entry, pair in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            if abs(values[pair[0], entry] - values[pair[1], entry]) > np.pi and (
                turn := jump_between(partial(self.values, k), points[[*pair]], values[[*pair]], entry)
            ):
                jump = (
                    f"entry {entry} of {self.name} jumps by a whole turn among the likely states at step {k}"
                )
                raise self.angles.undeclared(entry, jump, turn)

    def jacobian_at(self, k: int, point: Array) -> Array:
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
class NonlinearModel:
    y: Array
    transition: NoisyFunction
    observation: NoisyFunction
    initial_mean: Array
    initial_cov: Array


def nonlinear_model(
    y: ArrayLike,
    transition: Function,
    observation: Function,
    process_cov: ArrayLike,
    observation_cov: ArrayLike,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    inputs: ArrayLike | None,
    angles: tuple[Sequence[int] | None, Sequence[int] | None, float | None],
    transition_jacobian: Function | None = None,
    observation_jacobian: Function | None = None,
) -> NonlinearModel:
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
    angular_series, angular_states, turn = angles
    states = as_angles("angular_states", angular_states, n, turn)
    series = as_angles("angular_series", angular_series, m, turn)
    if turn is None and (np.abs(y[:, series.entries]) > 1.1 * series.turn).any():
        raise ValueError("y has angles beyond ±2π; pass turn=360 for degrees, or turn=2 * np.pi for radians")
    return NonlinearModel(
        y,
        NoisyFunction("transition", transition, Q, states, inputs, transition_jacobian),
        NoisyFunction("observation", observation, R, series, None, observation_jacobian),
        as_vector("initial_mean", initial_mean, n),
        as_covariance("initial_cov", initial_cov, n),
    )
