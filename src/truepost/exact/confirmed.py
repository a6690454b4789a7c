"""The textbook's answers as posteriors, each confirmed by the default method or else refused.

Means, covariances and the evidence are the textbook's own numbers. The books give no map to N(0, I), so
draws, whitening and `pair_cov` are the default method's.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from truepost.errors import NotExactError
from truepost.exact import textbook
from truepost.exact.filtered import FilteredMoments
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.posterior import RegressionPosterior, fitted
from truepost.exact.trajectory.kalman import KalmanPosterior
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.layout import Array, Indices
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

# In posterior sds, and for the log evidence relative to its size.
LIMIT = 1e-6


class TextbookTrajectory(TrajectoryPosterior):
    def __init__(self, model: Trajectory) -> None:
        self.model, self._default = model, KalmanPosterior(model)
        steps = len(model.y)
        A, u, Q, C, d, R = (_for_each_step(stack, steps) for stack in model.stacks)
        start = model.initial_mean, model.initial_cov
        filtered = evaluated(textbook.kalman_filter, model.y - d, A, u, Q, C, R, *start)
        self.filtered = FilteredMoments(*filtered)
        self._mean, self._cov, self._gains = evaluated(textbook.rts_smoother, A, *filtered[:4])
        confirm(self._mean, self._cov, self._default.mean["x"], self._default.step_cov)
        confirm(*filtered[:2], self._default.filtered.mean, self._default.filtered.cov)
        confirm_evidence(self.log_evidence, self._default.log_evidence)

    @property
    def flat_mean(self) -> Array:
        return self._mean.ravel()

    @cached_property
    def flat_sd(self) -> Array:
        variances = np.diagonal(self._cov, axis1=1, axis2=2).ravel()
        return np.sqrt(np.where(self._default.flat_sd > 0, variances, 0.0))

    @property
    def step_cov(self) -> Array:
        return self._cov

    @cached_property
    def lag_cov(self) -> Array:
        return self._gains @ self._cov[1:]

    @property
    def log_evidence(self) -> float:
        return float(self.filtered.log_evidence)

    def _dense_cov(self) -> Array:
        steps, n = self._mean.shape
        cov = np.zeros((steps * n, steps * n))
        for k in reversed(range(steps)):
            now, later = slice(k * n, k * n + n), slice(k * n + n, None)
            cov[now, now] = self._cov[k]
            if k < steps - 1:
                cov[now, later] = self._gains[k] @ cov[later, later][:n]
                cov[later, now] = cov[now, later].T
        return cov

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self._default.pair_cov(first, second)

    @property
    def rank(self) -> int:
        return self._default.rank

    def whiten(self, flat: Array) -> Array:
        return self._default.whiten(flat)

    def unwhiten(self, white: Array) -> Array:
        return self._default.unwhiten(white)

    def flat_logpdf(self, flat: Array) -> Array:
        return self._default.flat_logpdf(flat)


class TextbookRegression(RegressionPosterior):
    def __init__(self, model: Regression) -> None:
        super().__init__(model, *fitted(model))
        observations = Observations.of(model)
        rows = observations.rows()[~np.isnan(observations.y)]
        arguments = rows[:, :-1], rows[:, -1], model.prior_mean, model.prior_cov
        mean, cov, misfit, log_det = evaluated(textbook.regression, *arguments)
        confirm(mean, cov, self.flat_mean, self.cov())
        self.flat_mean, self._cov, self.flat_sd = mean, cov, np.sqrt(np.diag(cov))
        # Dividing the rows by their sds has a Jacobian.
        jacobian = observations.log_constant + len(rows) * np.log(2 * np.pi) / 2
        self._log_evidence = None if model.prior_cov is None else jacobian - (misfit + log_det) / 2
        confirm_evidence(self._log_evidence, super().log_evidence)

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence


def _for_each_step(stack: Array, steps: int) -> Array:
    return np.broadcast_to(stack, (steps, *stack.shape[1:])) if len(stack) == 1 else stack


def evaluated[T](equations: Callable[..., T], *arguments: object) -> T:
    try:
        with np.errstate(all="ignore"):
            return equations(*arguments)
    except np.linalg.LinAlgError:
        raise _refusal("they invert a covariance that is singular") from None


def confirm(mean: Array, cov: Array, default_mean: Array, default_cov: Array) -> None:
    """Of one Gaussian, or of a stack of them. An entry that the model fixes is held to the others' scale."""
    sd = np.sqrt(np.diagonal(default_cov, axis1=-2, axis2=-1))
    sd = np.where(sd > 0, sd, max(sd.max(), np.abs(default_mean).max()))
    is_near = np.abs(mean - default_mean) <= np.maximum(LIMIT * sd, 8 * np.spacing(np.abs(default_mean)))
    if not (is_near.all() and (np.abs(cov - default_cov) <= LIMIT * sd[..., None] * sd[..., None, :]).all()):
        raise _refusal(f"rounding moves their moments by more than {LIMIT:g} sd")


def confirm_evidence(log_evidence: float | None, default: float | None) -> None:
    if log_evidence is None or default is None:
        return
    if not abs(log_evidence - default) <= LIMIT * max(abs(default), 1):
        raise _refusal("rounding leaves their log evidence under six digits")


def _refusal(reason: str) -> NotExactError:
    return NotExactError(f"the textbook's equations cannot solve this model: {reason}; leave out `method`")
