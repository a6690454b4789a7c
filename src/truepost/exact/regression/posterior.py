"""The posterior of a regression, from all rows at once or from one row after another."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from truepost.accuracy import LIMIT
from truepost.arrays import as_floats
from truepost.exact import textbook
from truepost.exact.confirmed import confirm, confirm_evidence, evaluated
from truepost.exact.regression.default_prior import PRIOR_SDS, require_compatible
from truepost.exact.regression.fit import FEW_COEFFICIENTS, Fit, PriorFit, homogeneous
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.prediction import NewRows, Predictions, as_rows, new_noise_sd
from truepost.exact.regression.refinement import (
    MAX_CONDITION,
    Solution,
    in_coordinates,
    refined,
    require_identified,
)
from truepost.exact.regression.triangle import conditions
from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.posterior.gaussian import Gaussian
from truepost.posterior.prediction import Marginals


@dataclass(frozen=True, eq=False)
class History:
    """The moments after each row, (N, d) and (N, d, d). NaN until the rows identify a flat prior's θ."""

    mean: Array
    cov: Array


class RegressionPosterior(Gaussian, Predictions):
    """N(m, P), with P⁻¹ = P₀⁻¹ + XᵀX / σ² and P⁻¹ m = P₀⁻¹ m₀ + Xᵀ y / σ²."""

    def __init__(self, model: Regression, prior: PriorFit, fit: Fit, batches: list[Observations]) -> None:
        # Refinement needs every row. A chain of updates shares one list, and each link knows its own length.
        self.model, self._layout, self._prior, self._fit = model, model.layout, prior, fit
        self._batches, self._count = batches, len(batches)
        self._solution = refined(prior, fit, lambda: self._observations)
        self._solution.require_accuracy()
        self._mean, self.error = self._solution.fit.mean, self._solution.error

    @cached_property
    def _observations(self) -> Observations:
        return Observations.joined(self._batches[: self._count])

    @cached_property
    def factor(self) -> Array:
        return self._solution.fit.factor

    @cached_property
    def whitener(self) -> Array:
        return self._solution.whitener

    @cached_property
    def log_evidence(self) -> float | None:
        return None if self.model.prior_cov is None else self._solution.log_evidence

    @property
    def map(self) -> Array:
        """The posterior's mode, which is its mean."""
        return self.flat_mean

    @cached_property
    def mle(self) -> Array:
        """The maximum-likelihood estimate, which ignores the prior."""
        flat = PriorFit.flat(self.layout.size)
        fit = flat.with_all(self._observations)
        require_identified(fit, self.layout, "there is no single maximum-likelihood estimate")
        return _accurate(flat, fit, self._observations).mean

    def _marginals(self, rows: NewRows) -> Marginals:
        return rows.gaussian(rows.X @ self.flat_mean, np.square(rows.X @ self.factor.T).sum(-1), self.error)

    def update(self, X: ArrayLike, y: ArrayLike, noise_sd: ArrayLike | None = None) -> "RegressionPosterior":
        """The posterior after more rows, with this one as their prior. Its evidence covers all rows."""
        X = as_rows(self.model.design(X), len(self._mean))
        y = np.array(y) if isinstance(y, float) and math.isfinite(y) else as_floats("y", y, gaps=True)
        if y.ndim == 0 and X.shape == (1, 1):  # A row of one entry reads as a column of one row.
            X = X[0]
        if X.shape[:-1] != y.shape:
            raise ValueError(f"y has shape {y.shape}, but X has {X.shape} and so needs {X.shape[:-1]}")
        new = Observations.flattened(X, y, new_noise_sd(self.model, noise_sd, y))
        if y.size == 1 and X.size <= FEW_COEFFICIENTS and not math.isnan(value := y.item()):
            fit = self._fit.with_one(X.ravel(), value, new.noise.item())
        else:
            fit = self._fit.with_each(new)
        batches = self._batches if len(self._batches) == self._count else self._batches[: self._count]
        batches.append(new)
        updated = RegressionPosterior(self.model, self._prior, fit, batches)
        # The surprise is a quick screen, which spares most updates a pass over all the rows.
        if not self.model.prior_is_stated and fit.surprise > PRIOR_SDS:
            require_compatible(self.model, updated._observations)
        return updated

    @property
    def is_updated(self) -> bool:
        """Whether it has seen more rows than `model` holds."""
        return self._count > 1


class RecursivePosterior(RegressionPosterior):
    @cached_property
    def history(self) -> History:
        """The posterior after each row."""
        prior, data, step = self._prior, self._observations, int(np.prod(self.model.y.shape[1:]))
        start: Fit
        start, moved, M = prior, data, prior.M
        if self._solution.W is not None:
            # About the final mean, a large y costs no digits.
            shift = homogeneous(-self._solution.W[:-1, -1], np.eye(len(prior.B)))
            start, moved, M = in_coordinates(prior, data, shift, self._fit.norms)
        stages = start.stages(moved, step)
        unknown = np.zeros(len(stages.R), dtype=bool)
        if self.model.prior_cov is None:
            unknown = (conditions(stages.R[:, :-1, :-1]) > MAX_CONDITION).any(1)
            stages.R[unknown] = np.eye(len(M))
        is_rough = ~unknown & ~(np.asarray(stages.error) <= LIMIT / 10)
        stages.M = M
        mean, factor = stages.mean, stages.factor
        for k in np.flatnonzero(is_rough):
            so_far = data.first((int(k) + 1) * step)
            fit = _accurate(prior, prior.with_all(so_far), so_far)
            mean[k], factor[k] = fit.mean, fit.factor
        mean[unknown] = factor[unknown] = np.nan
        return History(mean, factor.mT @ factor)


class TextbookRegression(RegressionPosterior):
    """The textbook's moments and evidence, once confirmed. Draws and whitening stay the default method's."""

    def __init__(self, model: Regression) -> None:
        super().__init__(model, *fitted(model))
        rows = self._observations.rows()[~np.isnan(self._observations.y)]
        arguments = rows[:, :-1], rows[:, -1], model.prior_mean, model.prior_cov
        mean, cov, misfit, log_det = evaluated(textbook.regression, *arguments)
        self._mean, self._cov, error = confirm(mean, cov, self._mean, self.cov())
        self.flat_sd, self.error = np.sqrt(np.diag(self._cov)), self.error + error
        if model.prior_cov is not None:
            # Dividing the rows by their sds has a Jacobian.
            jacobian = self._observations.log_constant + len(rows) * np.log(2 * np.pi) / 2
            confirm_evidence(log_evidence := jacobian - (misfit + log_det) / 2, self.log_evidence)
            self.log_evidence = log_evidence


def batch(model: Regression) -> RegressionPosterior:
    return RegressionPosterior(model, *fitted(model))


def recursive(model: Regression) -> RecursivePosterior:
    return RecursivePosterior(model, *fitted(model, recursive=True))


def least_squares(model: Regression, *, recursive: bool = False) -> Solution:
    """The refined solution, whatever its error."""
    prior, fit, batches = fitted(model, recursive=recursive)
    return refined(prior, fit, lambda: batches[0])


def fitted(model: Regression, *, recursive: bool = False) -> tuple[PriorFit, Fit, list[Observations]]:
    prior, observations = PriorFit.of(model), Observations.of(model)
    fit = prior.with_each(observations) if recursive else prior.with_all(observations)
    if not np.isfinite(fit.R).all():
        raise ValueError("X or y, divided by the noise's sd, overflows float64: check the units")
    if model.prior_cov is None:
        require_identified(fit, model.layout, "with prior_cov=None, a flat prior, there is no posterior")
    return prior, fit, [observations]


def _accurate(prior: PriorFit, fit: Fit, observations: Observations) -> Fit:
    solution = refined(prior, fit, lambda: observations)
    solution.require_accuracy()
    return solution.fit
