"""The statement of a linear-Gaussian state-space model."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_matrix, as_series, as_vector, last_axis
from truepost.layout import Array, Layout, Variable
from truepost.models.labels import as_labels
from truepost.models.prior import Prior, as_prior


@dataclass(frozen=True, eq=False)
class ScaledCovariance:
    """The covariance sd² · `times`, with a prior on the sd."""

    prior: Prior
    times: Array


class Stacks(NamedTuple):
    """A trajectory's arrays, each with a leading time axis that has length 1 where it is constant."""

    A: Array
    u: Array
    Q: Array
    C: Array
    d: Array
    R: Array


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Trajectory:
    """A state observed through time. The variable is "x", of shape (T, n).

        x[0]   ~ N(initial_mean, initial_cov)
        x[k+1] = A[k] x[k] + u[k] + N(0, Q[k])      transition, inputs, process_cov: T-1 entries
        y[k]   = C[k] x[k] + d[k] + N(0, R[k])      observation, observation_offset, observation_cov: T

    A matrix that varies with time is 3-D, and such a vector 2-D. A scalar for a square matrix is that
    multiple of I, and a 1-D covariance is the diagonal. Any covariance may be singular.

    Parameters
    ----------
    y
        (T, m), or (T,) for one series. NaN is a gap.
    transition, observation
        A, (n, n), and C, (m, n).
    process_cov, observation_cov
        Q and R. Either may be a prior on an sd, such as `{"prior": "half-normal", "scale": 1}`, with an
        optional covariance `"times"` that the variance multiplies. The sds are then the variables
        "process_sd" and "observation_sd".
    initial_mean, initial_cov
        The prior of x[0], before y[0] is seen.
    inputs, observation_offset
        u and d, which are zero by default.
    time, states, series
        Labels for the steps, the entries of the state and the columns of y.
    name
        What results and reports call the model.
    """

    y: Array
    transition: Array
    process_cov: Array | ScaledCovariance
    observation: Array
    observation_cov: Array | ScaledCovariance
    initial_mean: Array
    initial_cov: Array
    inputs: Array
    observation_offset: Array
    time: tuple[Any, ...] | None
    states: tuple[Any, ...] | None
    series: tuple[Any, ...] | None
    name: str

    def __init__(
        self,
        y: ArrayLike,
        transition: ArrayLike,
        process_cov: ArrayLike | Mapping[str, Any] | ScaledCovariance,
        observation: ArrayLike,
        observation_cov: ArrayLike | Mapping[str, Any] | ScaledCovariance,
        initial_mean: ArrayLike,
        initial_cov: ArrayLike,
        inputs: ArrayLike | None = None,
        observation_offset: ArrayLike | None = None,
        *,
        time: Iterable[Any] | None = None,
        states: Iterable[Any] | None = None,
        series: Iterable[Any] | None = None,
        name: str = "trajectory",
    ) -> None:
        y = as_series("y", y)
        T, m = y.shape
        n = last_axis(transition=transition, observation=observation, initial_mean=initial_mean) or m
        offset = 0.0 if observation_offset is None else observation_offset
        vars(self).update(
            y=y,
            transition=as_matrix("transition", transition, (n, n), T - 1),
            process_cov=_noise("process_cov", process_cov, n, T - 1),
            observation=as_matrix("observation", observation, (m, n), T),
            observation_cov=_noise("observation_cov", observation_cov, m, T),
            initial_mean=as_vector("initial_mean", initial_mean, n),
            initial_cov=as_covariance("initial_cov", initial_cov, n),
            inputs=as_vector("inputs", 0.0 if inputs is None else inputs, n, T - 1),
            observation_offset=as_vector("observation_offset", offset, m, T),
            time=as_labels("time", time, T),
            states=as_labels("states", states, n),
            series=as_labels("series", series, m),
            name=name,
        )

    @property
    def stacks(self) -> Stacks:
        """A noise of unknown scale stands here at sd 1."""
        Q, R = (c.times if isinstance(c, ScaledCovariance) else c for c in self._noises.values())
        A, Q, C, R = (M if M.ndim == 3 else M[None] for M in (self.transition, Q, self.observation, R))
        return Stacks(A, np.atleast_2d(self.inputs), Q, C, np.atleast_2d(self.observation_offset), R)

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The unknown noise scales, by their variables' names."""
        return {name: c.prior for name, c in self._noises.items() if isinstance(c, ScaledCovariance)}

    def given(self, **sds: float) -> "Trajectory":
        """The model with its unknown noise scales fixed."""
        known = copy.copy(self)
        for name, argument in zip(self._noises, ("process_cov", "observation_cov"), strict=True):
            if isinstance(noise := self._noises[name], ScaledCovariance):
                # A multiple of a checked covariance needs no second check, and quadrature makes many.
                vars(known)[argument] = as_floats(argument, sds[name] ** 2 * noise.times)
        return known

    @property
    def layout(self) -> Layout:
        labels = {"time": self.time, "state": self.states}
        coords = {dim: values for dim, values in labels.items() if values is not None}
        x = Variable("x", (len(self.y), len(self.initial_mean)), ("time", "state"), coords)
        return Layout((x, *(Variable(name, ()) for name in self.unknowns)))

    @property
    def _noises(self) -> dict[str, Array | ScaledCovariance]:
        return {"process_sd": self.process_cov, "observation_sd": self.observation_cov}

    def __repr__(self) -> str:
        return f"Trajectory({self.name!r}: {len(self.y)} steps, state of {len(self.initial_mean)})"


def _noise(name: str, value: Any, size: int, steps: int) -> Array | ScaledCovariance:
    if isinstance(value, ScaledCovariance):
        return ScaledCovariance(value.prior, as_covariance(name, value.times, size, steps))
    if not isinstance(value, Mapping):
        return as_covariance(name, value, size, steps)
    prior = as_prior(name, {key: item for key, item in value.items() if key != "times"})
    if prior.family == "conjugate":
        raise ValueError(f"{name}: only a Regression has a conjugate prior for its noise")
    return ScaledCovariance(prior, as_covariance(f"{name}.times", value.get("times", 1.0), size, steps))
