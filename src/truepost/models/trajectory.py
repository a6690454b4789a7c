"""The statement of a linear-Gaussian state-space model."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_matrix, as_series, as_vector, last_axis
from truepost.layout import Array, Indices, Layout, Variable
from truepost.models.labels import as_labels, as_name, require_distinct
from truepost.models.prior import Prior, as_prior


@dataclass(frozen=True, eq=False)
class ScaledCovariance:
    """The covariance sd² · `times`, where the variable `name` is the sd. A known one has no prior or name."""

    times: Array
    prior: Prior | None = None
    name: str | None = None


# A tuple is a sum.
type Covariance = Array | ScaledCovariance | tuple[ScaledCovariance, ...]
type CovarianceLike = ArrayLike | Mapping[str, Any] | ScaledCovariance | Sequence[Any]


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
        "process_sd" and "observation_sd", unless a key `"name"` says otherwise. A list of such terms, and
        of known covariances beside them, is their sum.
    initial_mean, initial_cov
        The prior of x[0], before y[0] is seen. `initial_cov=None` is a flat prior, the exact diffuse start,
        which needs no `initial_mean`.
    inputs, observation_offset
        u and d, which are zero by default.
    time, states, series
        Labels for the steps, the entries of the state and the columns of y.
    name
        What results and reports call the model.
    """

    y: Array
    transition: Array
    process_cov: Covariance
    observation: Array
    observation_cov: Covariance
    initial_mean: Array
    initial_cov: Array | None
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
        process_cov: CovarianceLike,
        observation: ArrayLike,
        observation_cov: CovarianceLike,
        initial_mean: ArrayLike | None = None,
        initial_cov: ArrayLike | EllipsisType | None = ...,
        inputs: ArrayLike | None = None,
        observation_offset: ArrayLike | None = None,
        *,
        time: Iterable[Any] | None = None,
        states: Iterable[Any] | None = None,
        series: Iterable[Any] | None = None,
        name: str = "trajectory",
    ) -> None:
        if initial_cov is ... or (initial_mean is None and initial_cov is not None):
            raise ValueError("give initial_mean and initial_cov, or initial_cov=None for a flat start")
        y, initial_mean = as_series("y", y), 0.0 if initial_mean is None else initial_mean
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
            initial_cov=None if initial_cov is None else as_covariance("initial_cov", initial_cov, n),
            inputs=as_vector("inputs", 0.0 if inputs is None else inputs, n, T - 1),
            observation_offset=as_vector("observation_offset", offset, m, T),
            time=as_labels("time", time, T),
            states=as_labels("states", states, n),
            series=as_labels("series", series, m),
            name=name,
        )
        require_distinct((term.name for term in self._terms if term.name), "term of a covariance")

    @property
    def process_terms(self) -> tuple[ScaledCovariance, ...]:
        """Q as a sum, of one term or more. Each `times` has a leading time axis, as in `stacks`."""
        return _terms(self.process_cov)

    @property
    def observation_terms(self) -> tuple[ScaledCovariance, ...]:
        """The same for R."""
        return _terms(self.observation_cov)

    @property
    def _terms(self) -> tuple[ScaledCovariance, ...]:
        """The terms of the covariances that are not plain arrays."""
        noises = self.process_cov, self.observation_cov
        return tuple(term for cov in noises if not isinstance(cov, np.ndarray) for term in _terms(cov))

    @property
    def stacks(self) -> Stacks:
        """Each unknown sd stands here at 1."""
        Q, R = _total(self.process_cov, {}), _total(self.observation_cov, {})
        A, Q, C, R = (M if M.ndim == 3 else M[None] for M in (self.transition, Q, self.observation, R))
        u, d = (v if v.ndim == 2 else v[None] for v in (self.inputs, self.observation_offset))
        return Stacks(A, u, Q, C, d, R)

    @property
    def components(self) -> tuple[int, ...]:
        """The places of the states that are worth showing: all but those that are a lag of another."""
        A, u, Q, *_ = self.stacks
        is_copy = ((A != 0).any(0).sum(1) == 1) & ~u.any(0) & ~Q.any((0, 1))
        # copies[i, j] says that x[k+1, i] = x[k, j] at every step.
        copies = (A == 1).all(0) & is_copy[:, None]
        # States that only pass their values round a ring, as a constant does, are lags of nothing else.
        reached = ~copies.any(1)
        is_lag = np.zeros_like(reached)
        while (found := copies[:, reached].any(1) & ~reached).any():
            is_lag, reached = is_lag | found, reached | found
        return tuple(np.flatnonzero(~is_lag).tolist())

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The unknown noise scales, by their variables' names."""
        return {term.name: term.prior for term in self._terms if term.name and term.prior}

    @property
    def is_proper(self) -> bool:
        """Whether no prior is flat, so that there is an evidence."""
        return self.initial_cov is not None and all(p.family != "flat" for p in self.unknowns.values())

    def given(self, /, **sds: float) -> "Trajectory":
        """The model with its unknown noise scales fixed."""
        known, sds = copy.copy(self), {name: sds[name] for name in self.unknowns}
        for argument in ("process_cov", "observation_cov"):
            if not isinstance(noise := getattr(self, argument), np.ndarray):
                # A sum of multiples of checked covariances needs no second check, and quadrature makes many.
                vars(known)[argument] = as_floats(argument, _total(noise, sds))
        return known

    def first(self, steps: int) -> "Trajectory":
        """The model of its first steps."""

        def cut(value: Any, count: int, axes: int) -> Any:
            if isinstance(value, tuple):
                return tuple(cut(term, count, axes) for term in value)
            if isinstance(value, ScaledCovariance):
                return replace(value, times=cut(value.times, count, axes))
            return value[:count] if value.ndim > axes else value

        return replace(
            self,
            y=self.y[:steps],
            transition=cut(self.transition, steps - 1, 2),
            inputs=cut(self.inputs, steps - 1, 1),
            process_cov=cut(self.process_cov, steps - 1, 2),
            observation=cut(self.observation, steps, 2),
            observation_offset=cut(self.observation_offset, steps, 1),
            observation_cov=cut(self.observation_cov, steps, 2),
            time=self.time and self.time[:steps],
        )

    @property
    def gaussian(self) -> Layout:
        """The variable that is Gaussian given the sds: "x"."""
        labels = {"time": self.time, "state": self.states}
        coords = {dim: values for dim, values in labels.items() if values is not None}
        return Layout((Variable("x", (len(self.y), len(self.initial_mean)), ("time", "state"), coords),))

    @property
    def layout(self) -> Layout:
        return Layout((*self.gaussian.variables, *(Variable(name, ()) for name in self.unknowns)))

    def __repr__(self) -> str:
        return f"Trajectory({self.name!r}: {len(self.y)} steps, state of {len(self.initial_mean)})"


def at_steps(stack: Array, steps: Indices) -> Array:
    """One of the `Stacks` at these steps, whether it is constant or not."""
    return stack[steps.clip(max=len(stack) - 1)]


def as_terms(cov: Covariance) -> tuple[ScaledCovariance, ...]:
    """As a sum, of one term or more."""
    cov = ScaledCovariance(cov) if isinstance(cov, np.ndarray) else cov
    return cov if isinstance(cov, tuple) else (cov,)


def _terms(cov: Covariance) -> tuple[ScaledCovariance, ...]:
    terms = as_terms(cov)
    return tuple(t if t.times.ndim == 3 else ScaledCovariance(t.times[None], t.prior, t.name) for t in terms)


def _total(cov: Covariance, sds: Mapping[str, float]) -> Array:
    if isinstance(cov, tuple):
        return np.asarray(sum(_total(term, sds) for term in cov))
    return cov if isinstance(cov, np.ndarray) else sds.get(cov.name or "", 1.0) ** 2 * cov.times


def _noise(argument: str, value: Any, size: int, steps: int) -> Covariance:
    if isinstance(value, np.ndarray):
        return as_covariance(argument, value, size, steps)
    sd_name, Term = argument.replace("_cov", "_sd"), Mapping | ScaledCovariance

    def term(key: str, value: Any) -> ScaledCovariance:
        if isinstance(value, ScaledCovariance):
            return replace(value, times=as_covariance(key, value.times, size, steps))
        if not isinstance(value, Mapping):
            return ScaledCovariance(as_covariance(key, value, size, steps))
        prior = as_prior(key, {name: item for name, item in value.items() if name not in ("times", "name")})
        if prior.family == "conjugate":
            raise ValueError(f"{key}: only a Regression has a conjugate prior for its noise")
        times = as_covariance(f"{key}.times", value.get("times", 1.0), size, steps)
        return ScaledCovariance(times, prior, as_name(f"{key}.name", value.get("name", sd_name)))

    if isinstance(value, list | tuple) and any(isinstance(item, Term) for item in value):
        return tuple(term(f"{argument}[{number}]", item) for number, item in enumerate(value))
    return term(argument, value) if isinstance(value, Term) else as_covariance(argument, value, size, steps)
