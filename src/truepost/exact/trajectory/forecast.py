"""A trajectory's next steps, which are a gap at its end, and its fitted values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from truepost.arrays import as_covariance, as_matrix, as_vector, require_counts
from truepost.exact.trajectory.answer import Answer, Projection, Query
from truepost.layout import Array, Indices, Layout, Variable
from truepost.models.later_times import later_times
from truepost.models.trajectory import Covariance, ScaledCovariance, Trajectory, as_terms, at_steps
from truepost.posterior.prediction import SIGNAL, Forecast, Marginals

# What a forecast needs, and how many axes each has when it is constant.
_MOTION = {"transition": 2, "process_cov": 2, "inputs": 1}
_SENSOR = {"observation": 2, "observation_cov": 2, "observation_offset": 1}
MAX_FORECAST_ENTRIES = 100_000_000
# A combination whose sd is less than this share of its terms' sds is one that the model fixes.
CANCELLED = 1e-13


class Outputs(NamedTuple):
    """M[k] x[k] + offsets[k] at some steps: first C x + d, and then either that again or the state.

    With the observation's noise added to the first, they are the two variables of `layout`.
    """

    steps: Indices
    M: Array
    offsets: Array
    layout: Layout

    @classmethod
    def fitted(cls, model: Trajectory, steps: Indices) -> "Outputs":
        C, d = at_steps(model.stacks.C, steps), at_steps(model.stacks.d, steps)
        y = _variable("y", model.time and [model.time[k] for k in steps], "series", model.series, d.shape)
        return cls(steps, np.tile(C, (2, 1)), np.tile(d, 2), Layout((y, replace(y, name=SIGNAL))))

    @classmethod
    def ahead(cls, model: Trajectory, longer: Trajectory) -> "Outputs":
        steps, n = np.arange(len(model.y), len(longer.y)), len(model.initial_mean)
        C, d = at_steps(longer.stacks.C, steps), at_steps(longer.stacks.d, steps)
        time = later_times(model.time, len(steps))
        y = _variable("y", time, "series", model.series, d.shape)
        x = _variable("x", time, "state", model.states, (len(steps), n))
        M = np.concatenate([C, np.broadcast_to(np.eye(n), (len(steps), n, n))], axis=1)
        return cls(steps, M, np.pad(d, ((0, 0), (0, n))), Layout((y, x)))

    @property
    def m(self) -> int:
        return self.layout.variables[0].shape[1]

    def flat(self, by_step: Array) -> Array:
        """(..., steps, outputs) to flat vectors of the layout."""
        parts = np.split(by_step, [self.m], axis=-1)
        return self.layout.flatten(dict(zip(self.layout.names, parts, strict=True)))

    def of_factors(self, mean: Array, factors: Array) -> tuple[Array, Array]:
        """Means and covariances, from the states' at the steps. Factors keep digits that M P Mᵀ loses."""
        factors, terms = factors @ self.M.mT, np.abs(factors) @ np.abs(self.M.mT)
        factors *= (np.linalg.norm(factors, axis=1) > CANCELLED * np.linalg.norm(terms, axis=1))[:, None]
        return np.vecdot(self.M, mean[:, None]) + self.offsets, factors.mT @ factors

    def with_noise(self, covs: Array, R: Array) -> Array:
        """Adds the observations' covariances, (..., steps, m, m), in place."""
        covs[..., : self.m, : self.m] += R
        return covs

    def blocks(self, covs: Array) -> tuple[Array, Array]:
        """The covariances of each variable."""
        return covs[:, : self.m, : self.m], covs[:, self.m :, self.m :]

    def marginals(self, model: Trajectory, means: Array, covs: Array, error: float) -> Marginals:
        """Where all noise is known. It adds the observations' to `covs`."""
        sds = np.sqrt(np.linalg.diagonal(self.with_noise(covs, at_steps(model.stacks.R, self.steps))))
        return Marginals.scaled(self.layout, self.flat(means), self.flat(sds), error)


def forecast(
    model: Trajectory, steps: int, future: dict[str, Any], answer: Callable[[Trajectory, Query], Answer]
) -> Forecast:
    """The filter runs on from the start, since the last covariance may have lost digits that matter later."""
    longer = extended(model, steps, future)
    outputs = Outputs.ahead(model, longer)
    mean, cov, _, error, _ = answer(longer, Projection(outputs.M, outputs.offsets))
    return Forecast(outputs.marginals(longer, mean, cov, error), partial(outputs.blocks, cov))


def extended(model: Trajectory, steps: int, future: dict[str, Any]) -> Trajectory:
    """The model with more steps, which are unobserved. `future` has what differs in them."""
    require_counts(steps=steps)
    (known, m), n = model.y.shape, len(model.initial_mean)
    if steps > (most := max(MAX_FORECAST_ENTRIES // (n + m) ** 2, 100)):
        raise ValueError(f"a forecast of this model has at most {most:,} steps; got {steps:,}")
    if unknown := future.keys() - _MOTION.keys() - _SENSOR.keys():
        raise ValueError(f"a forecast takes {[*_MOTION, *_SENSOR]}; got {sorted(unknown)}")
    joined: dict[str, Any] = {}
    for name, axes in (_MOTION | _SENSOR).items():
        past, rows, past_steps = getattr(model, name), n if name in _MOTION else m, known - (name in _MOTION)
        if name not in future:
            if any(term.times.ndim > axes for term in as_terms(past)):
                raise ValueError(f"{name} varies by step, so the forecast needs its next {steps} values")
        elif name.endswith("_cov"):
            joined[name] = _joined_cov(name, past, past_steps, future[name], steps, rows)
        else:
            value = future[name]
            ahead = (
                as_vector(name, value, rows, steps) if axes == 1 else as_matrix(name, value, (rows, n), steps)
            )
            joined[name] = _joined(past, past_steps, ahead, steps, axes)
    return replace(model, y=np.vstack([model.y, np.full((steps, m), np.nan)]), time=None, **joined)


def _joined_cov(key: str, past: Covariance, past_steps: int, future: Any, steps: int, size: int) -> Any:
    """Term by term. The future is a covariance, or {"name": an unknown sd, "times": ...}, or their sum."""
    terms = as_terms(past)
    priors, zero = {None: None} | {term.name: term.prior for term in terms}, np.zeros((size, size))
    is_sum = isinstance(future, list | tuple) and any(isinstance(item, Mapping) for item in future)
    ahead: dict[str | None, Array] = {}
    for item in future if is_sum else [future]:
        name, times = (
            (item.get("name"), item.get("times", 1.0)) if isinstance(item, Mapping) else (None, item)
        )
        if isinstance(item, Mapping) and (
            item.keys() - {"name", "times"} or not name or name not in list(priors)
        ):
            raise ValueError(
                f"a term of a future {key} has times and the name of one of its unknown sds, "
                f"{list(filter(None, priors))}; got {dict(item)}"
            )
        ahead[name] = ahead.get(name, zero) + as_covariance(key, times, size, steps)
    if len(priors) > 1 and ahead.keys() == {None}:
        raise ValueError(
            f"{key} has unknown sds, so its future must say what they multiply, "
            f'as in {{"name": {list(priors)[1]!r}, "times": ...}}'
        )
    found = []
    for name, prior in priors.items():
        before = sum((term.times for term in terms if term.name == name), zero)
        if (times := _joined(before, past_steps, ahead.get(name, zero), steps, 2)).any() or name:
            found.append(ScaledCovariance(times, prior, name))
    return tuple(found) if len(priors) > 1 else times


def _joined(past: Array, past_steps: int, future: Array, future_steps: int, axes: int) -> Array:
    if past.ndim == axes and np.array_equal(past, future):
        return past
    shape = past.shape[-axes:]
    return np.concatenate(
        [np.broadcast_to(past, (past_steps, *shape)), np.broadcast_to(future, (future_steps, *shape))]
    )


def _variable(
    name: str, time: Sequence[Any] | None, dim: str, labels: Sequence[Any] | None, shape: tuple[int, ...]
) -> Variable:
    coords = {key: tuple(values) for key, values in (("time", time), (dim, labels)) if values is not None}
    return Variable(name, shape, ("time", dim), coords)
