"""The exact diffuse start: a flat prior on x[0].

The model is solved under a stand-in prior x[0] ~ N(c, diag(w²)), which is then divided out again:

    p(x | y) ∝ p'(x | y) / N(x[0]; c, diag(w²)).

That is exact for any c and w, and takes no limit. Under p', let (x[0] - c) / w = a + t diag(s) Vᵀ with
t ~ N(0, I). The rest of x is independent of x[0] given t, so only t changes. The division makes it

    t ~ N(s b / (1 - s²), 1 / (1 - s²)),    b = a V.

Nothing cancels while each s is well below 1, so w is widened until it is. Singular noises need no care of
their own, and the accuracy is that of the proper model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from truepost.accuracy import LIMIT
from truepost.arrays import read_only
from truepost.errors import NotExactError
from truepost.exact.filtered import FilteredMoments
from truepost.exact.trajectory.answer import Answer, Projection, Query
from truepost.exact.trajectory.forecast import forecast
from truepost.exact.trajectory.identification import RoughStart, identify, unidentified
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.exact.trajectory.refinement import refined
from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory
from truepost.posterior.prediction import Forecast

# The stand-in aims to be this many times as wide as the posterior, in every direction. MAX_S will do.
WIDER, MAX_S = 10, 0.5
# A try widens it by a factor of up to a million times that.
MAX_TRIES, LEAST_SHRINKAGE = 12, 1e-12


class DiffusePosterior(TrajectoryPosterior):
    """The white numbers are the stand-in's, shifted and stretched along the n directions that are t."""

    def __init__(self, model: Trajectory) -> None:
        self.model, self._rough = model, identify(model)
        self._proper, self._t = proper, t = _stand_in(model, self._rough)
        steps, n = proper.step_cov.shape[:2]
        along = proper.deviations(t.directions.T)
        self._mean = (proper.flat_mean + t.mean @ along).reshape(steps, n)
        # The covariance gains GᵀG.
        self._G = along * (t.s * t.sd)[:, None]
        self._by_step = self._G.reshape(-1, steps, n).swapaxes(0, 1)
        self.step_cov = read_only(proper.step_cov + self._by_step.mT @ self._by_step)
        self.error = _error(proper.error, t.mean)

    @cached_property
    def log_integral(self) -> float:
        t, variances = self._t, np.diagonal(_initial_cov(self._proper.model))
        squares = t.a @ t.a + np.sum((t.mean / t.sd) ** 2)
        constant = np.log(2 * np.pi * variances).sum() / 2
        return float(self._proper.log_integral + constant + squares / 2 + np.log(t.sd).sum())

    @cached_property
    def lag_cov(self) -> Array:
        return self._proper.lag_cov + self._by_step[:-1].mT @ self._by_step[1:]

    @cached_property
    def filtered(self) -> FilteredMoments:
        """Of each x[k] given the data up to k, and given those before it. NaN until they identify x[0]."""
        steps = self._rough.steps
        # What is wide enough for the first proper step is so for all.
        early = _stand_in(self.model.first(steps), self._rough)[0].model
        stand_in = replace(self.model, initial_mean=early.initial_mean, initial_cov=early.initial_cov)
        is_proper = np.arange(len(self.model.y)) >= np.array([[steps - 1], [steps]])
        mean, cov, *_ = _filtered(stand_in, "filtered", is_proper)
        return FilteredMoments(mean[0], cov[0], mean[1], cov[1], None)

    def forecast(self, steps: int, **future: Any) -> Forecast:
        return forecast(self._proper.model, steps, future, _filtered)

    def step_factors(self, steps: Indices) -> Array:
        return np.concatenate([self._proper.step_factors(steps), self._by_step[steps]], axis=1)

    @property
    def rank(self) -> int:
        return self._proper.rank

    def whiten(self, flat: Array) -> Array:
        white, t = self._proper.whiten(flat), self._t
        along = white @ t.directions
        return white + ((along - t.mean) / t.sd - along) @ t.directions.T

    def unwhiten(self, white: Array) -> Array:
        t = self._t
        return self._proper.unwhiten(white + (t.mean + white @ t.directions * (t.sd - 1)) @ t.directions.T)

    @cached_property
    def log_volume(self) -> float:
        return self._proper.log_volume + float(np.log(self._t.sd).sum())

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._proper.pair_cov(first, second) + sum(row[first] * row[second] for row in self._G)

    def _dense_cov(self) -> Array:
        return self._proper.cov() + self._G.T @ self._G


@dataclass(frozen=True)
class _Division:
    """a and s; and t = white @ `directions`, with its `mean` and `sd` after the division."""

    a: Array
    s: Array
    directions: Array
    mean: Array
    sd: Array


def _stand_in(model: Trajectory, rough: RoughStart) -> tuple[TrajectoryPosterior, _Division]:
    n, centre = len(rough.mean), rough.mean
    width = WIDER * np.sqrt(n) * np.where(rough.sd > 0, rough.sd, np.abs(centre) + (centre == 0))
    for _ in range(MAX_TRIES):
        if not np.isfinite(width @ width + centre.sum()):
            raise NotExactError(
                "the start or its variance overflows float64: check transition, and the units"
            )
        proper = TrajectoryPosterior(replace(model, initial_mean=centre, initial_cov=width**2))
        start = proper.flat_mean[:n]
        directions, s, Vt = np.linalg.svd(proper.start_loadings() / width, full_matrices=False)
        a, sd = (start - centre) / width, np.maximum(1 - s**2, LEAST_SHRINKAGE) ** -0.5
        mean = s * (Vt @ a) * sd**2
        if s.max(initial=0) <= MAX_S and a @ a <= 1:
            return proper, _Division(a, s, directions, mean, sd)
        wider = WIDER * np.sqrt(n * (s * sd) ** 2 @ Vt**2)
        centre, width = start, width * np.max([wider, 2 * np.sqrt(n) * np.abs(a), np.ones(n)], axis=0)
    raise unidentified(model, Vt[0])


def _filtered(stand_in: Trajectory, query: Query, is_proper: Any = True) -> Answer:
    """The filter's answer after the division, or NaN where not `is_proper`.

    The state carries x[0] along. With K = Cov(x[k], x[0] / w), S = Cov(x[0] / w) and J = K (I - S)⁻¹, the
    division adds J a to the mean and J Kᵀ to the covariance.
    """
    n, width = len(stand_in.initial_mean), np.sqrt(np.diagonal(_initial_cov(stand_in)))
    if isinstance(query, Projection):
        C = np.pad(query.C, ((0, 0), (0, n), (0, n)))
        C[:, -n:, -n:] = np.eye(n)
        query = Projection(C, np.pad(query.d, ((0, 0), (0, n))))
    joint = refined(_carrying_start(stand_in), query)
    is_proper = np.broadcast_to(is_proper, joint.mean.shape[:-1])
    own, start = slice(-n), slice(-n, None)
    means, covs = joint.mean[is_proper], joint.cov[is_proper]
    a = (means[:, start] - stand_in.initial_mean) / width
    K, S = covs[:, own, start] / width, covs[:, start, start] / width / width[:, None]
    J = np.linalg.solve(np.eye(n) - S, K.mT).mT
    mean, cov = np.full_like(joint.mean[..., own], np.nan), np.full_like(joint.cov[..., own, own], np.nan)
    mean[is_proper] = means[:, own] + (J @ a[..., None])[..., 0]
    cov[is_proper] = covs[:, own, own] + (J @ K.mT + K @ J.mT) / 2
    return Answer(mean, cov, np.nan, _error(joint.error, a * np.sqrt(S.diagonal(0, 1, 2))))


def _carrying_start(model: Trajectory) -> Trajectory:
    """The model of [x[k], x[0]]."""
    n = len(model.initial_mean)

    def padded(array: Any, axes: int) -> Array:
        return np.pad(array, [(0, 0)] * (array.ndim - axes) + [(0, n)] * axes)

    return replace(
        model,
        transition=padded(model.transition, 2) + np.diag(np.arange(2 * n) >= n),
        inputs=padded(model.inputs, 1),
        process_cov=padded(model.process_cov, 2),
        observation=padded(model.observation, 1),
        initial_mean=np.tile(model.initial_mean, 2),
        initial_cov=np.tile(_initial_cov(model), (2, 2)),
        states=None,
    )


def _initial_cov(stand_in: Trajectory) -> Array:
    assert stand_in.initial_cov is not None
    return stand_in.initial_cov


def _error(of_stand_in: float, shifts: Array) -> float:
    """The division moves the means by `shifts` sds, with the relative error of a covariance."""
    error = of_stand_in * (1 + np.linalg.norm(shifts, axis=-1).max(initial=0)) / (1 - MAX_S**2) ** 2
    if not error <= LIMIT:
        raise NotExactError(
            f"rounding moves the answer by {error:.0e} sd, as later data put the flat start very far from "
            "where the first ones do: check the noises' sizes"
        )
    return float(error)
