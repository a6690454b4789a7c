"""A trajectory's next steps: the filter, run on over a gap."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.arrays import as_covariance, as_matrix, as_vector
from truepost.exact.trajectory.answer import Answer, Projection, Query
from truepost.layout import Array
from truepost.models.trajectory import Trajectory

# What a forecast needs, and how many axes each has when it is constant.
_MOTION = {"transition": 2, "process_cov": 2, "inputs": 1}
_SENSOR = {"observation": 2, "observation_cov": 2, "observation_offset": 1}


@dataclass(frozen=True, eq=False)
class Forecast:
    """The moments of the states and observations at the steps T, T + 1, and so on."""

    mean: Array
    cov: Array
    observation_mean: Array
    observation_cov: Array


def forecast(
    model: Trajectory, steps: int, future: dict[str, Any], answer: Callable[[Trajectory, Query], Answer]
) -> Forecast:
    if operator.index(steps) < 1:
        raise ValueError(f"steps must be at least 1; got {steps}")
    if unknown := future.keys() - _MOTION.keys() - _SENSOR.keys():
        raise ValueError(f"a forecast takes {[*_MOTION, *_SENSOR]}; got {sorted(unknown)}")
    for name, axes in (_MOTION | _SENSOR).items():
        if name not in future and getattr(model, name).ndim > axes:
            raise ValueError(f"{name} varies by step, so the forecast needs its next {steps} values")
        future.setdefault(name, getattr(model, name))
    (known, m), n = model.y.shape, len(model.initial_mean)
    C = as_matrix("observation", future["observation"], (m, n), steps)
    R = as_covariance("observation_cov", future["observation_cov"], m, steps)
    d = as_vector("observation_offset", future["observation_offset"], m, steps)
    ahead = {
        "transition": as_matrix("transition", future["transition"], (n, n), steps),
        "process_cov": as_covariance("process_cov", future["process_cov"], n, steps),
        "inputs": as_vector("inputs", future["inputs"], n, steps),
        "observation": C,
        "observation_cov": R,
        "observation_offset": d,
    }
    # The filter runs on from the start, since the last covariance may have lost digits that matter later.
    joined = {
        name: _joined(getattr(model, name), known - (name in _MOTION), ahead[name], steps, axes)
        for name, axes in (_MOTION | _SENSOR).items()
    }
    y = np.vstack([model.y, np.full((steps, m), np.nan)])
    longer = Trajectory(y, initial_mean=model.initial_mean, initial_cov=model.initial_cov, **joined)
    both = Projection(np.zeros((steps, n + m, n)), np.zeros((steps, n + m)))
    both.C[:, :n], both.C[:, n:], both.d[:, n:] = np.eye(n), C, d
    mean, cov, *_ = answer(longer, both)
    return Forecast(mean[:, :n], cov[:, :n, :n], mean[:, n:], cov[:, n:, n:] + R)


def _joined(past: Array, past_steps: int, future: Array, future_steps: int, axes: int) -> Any:
    if past.ndim == axes and np.array_equal(past, future):
        return past
    shape = past.shape[-axes:]
    return np.concatenate(
        [np.broadcast_to(past, (past_steps, *shape)), np.broadcast_to(future, (future_steps, *shape))]
    )
