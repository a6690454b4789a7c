"""The posterior of a regression, from all rows at once or from one row after another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from truepost.arrays import as_floats
from truepost.exact.regression.compress import Rows, conditions, inverse, rows_of
from truepost.exact.regression.fit import Fit, prior_fit
from truepost.layout import Array, Layout
from truepost.linalg import log_determinant, root_inverse
from truepost.models.regression import Regression, as_noise_sd
from truepost.posterior.gaussian import Gaussian

# Past this condition number, a column differs from a combination of the others by rounding alone.
MAX_CONDITION = 1e13
# Fitted terms of this many noise sds cost digits, so the fit is repeated on its own residuals.
LARGE_SIGNAL = 1e5


@dataclass(frozen=True, eq=False)
class Prediction:
    """At new inputs: the mean, the variance of X θ, and the variance of a reading, noise included."""

    mean: Array
    var: Array
    observation_var: Array


@dataclass(frozen=True, eq=False)
class History:
    """The moments after each row, (N, d) and (N, d, d). NaN until the rows identify a flat prior's θ."""

    mean: Array
    cov: Array


class RegressionPosterior(Gaussian):
    def __init__(self, fit: Fit, layout: Layout, noise_sd: Array | None) -> None:
        self._fit, self._layout, self._noise_sd = fit, layout, noise_sd

    @property
    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def flat_mean(self) -> Array:
        return self._fit.centre + self._fit.spread(_least_squares(self._fit.R))

    @property
    def log_evidence(self) -> float | None:
        R = self._fit.R
        if self._fit.G is None:
            return None
        return float(self._fit.log_scale - log_determinant(R[:-1, :-1]) - R[-1, -1] ** 2 / 2)

    @property
    def map(self) -> Array:
        """The posterior's mode, which is its mean."""
        return self.flat_mean

    @cached_property
    def mle(self) -> Array:
        """The maximum-likelihood estimate, which ignores the prior."""
        _require_identified(self._fit.data, self._layout, "there is no single maximum-likelihood estimate")
        return self._fit.centre + _least_squares(self._fit.data)

    @cached_property
    def factor(self) -> Array:
        return self._fit.spread(inverse(self._fit.R[:-1, :-1]).T)

    @cached_property
    def whitener(self) -> Array:
        R, G = self._fit.R[:-1, :-1], self._fit.G
        return R.T if G is None else root_inverse(G) @ R.T

    def predict(self, X: ArrayLike, noise_sd: ArrayLike | None = None) -> Prediction:
        """At rows X, (..., d). `noise_sd` may be left out if the model has one sd for all rows."""
        X = as_rows(X, len(self._fit.centre))
        mean, var = X @ self.flat_mean, np.square(X @ self.factor.T).sum(-1)
        return Prediction(mean, var, var + self._noise(noise_sd, mean) ** 2)

    def update(self, X: ArrayLike, y: ArrayLike, noise_sd: ArrayLike | None = None) -> "RegressionPosterior":
        """The posterior after more rows, with this one as their prior. Its evidence covers all rows."""
        X, y = as_rows(X, len(self._fit.centre)), as_floats("y", y, gaps=True)
        if X.shape[:-1] != y.shape:
            raise ValueError(f"y has shape {y.shape}, but X has {X.shape} and so needs {X.shape[:-1]}")
        fit = self._fit.with_each(Rows.of(X, y, self._noise(noise_sd, y)))
        return RegressionPosterior(fit, self._layout, self._noise_sd)

    def _noise(self, noise_sd: ArrayLike | None, y: Array) -> Array:
        if noise_sd is not None:
            return as_noise_sd(noise_sd, y)
        if self._noise_sd is None:
            raise ValueError("give noise_sd for the new rows: the model has no single sd for all rows")
        return self._noise_sd


class RecursivePosterior(RegressionPosterior):
    def __init__(self, model: Regression) -> None:
        self._start, self._rows, fit = solve_fit(model, Fit.with_each)
        self._readings_per_row = int(np.prod(model.y.shape[1:]))
        super().__init__(fit, model.layout, _common_sd(model))

    @cached_property
    def history(self) -> History:
        fit, step = self._start, self._readings_per_row
        stages = fit.stages(self._rows)[step - 1 :: step]
        R, unknown = stages[:, :-1, :-1], np.zeros(len(stages), dtype=bool)
        if fit.G is None:
            unknown |= (conditions(R) > MAX_CONDITION).any(1)
            R[unknown] = np.eye(R.shape[1])
        mean = fit.centre + fit.spread(np.linalg.solve(R, stages[:, :-1, -1:])[..., 0])
        factor = fit.spread(inverse(R).mT)
        mean[unknown] = factor[unknown] = np.nan
        return History(mean, factor.mT @ factor)


def batch(model: Regression) -> RegressionPosterior:
    return RegressionPosterior(solve_fit(model, Fit.with_all)[2], model.layout, _common_sd(model))


def solve_fit(model: Regression, add: Callable[[Fit, Rows], Fit]) -> tuple[Fit, Rows, Fit]:
    """The fit without rows, the rows, and the fit with them."""
    start, rows = prior_fit(model), rows_of(model)
    fit = add(start, rows)
    if not np.isfinite(fit.R).all():
        raise ValueError("X or y, divided by the noise's sd, overflows float64: check the units")
    if fit.G is None:
        _require_identified(fit.R, model.layout, "with prior_cov=None, a flat prior, there is no posterior")
    z = _least_squares(fit.R)
    terms = np.abs(fit.data[:, :-1]).max(0) @ (np.abs(fit.centre) + np.abs(fit.spread(z)))
    if terms > LARGE_SIGNAL * len(rows.y) ** 0.5:
        start = start.centred_at(z)
        rows = rows.residuals(start.centre)
        fit = add(start, rows)
    return start, rows, fit


def as_rows(X: ArrayLike, d: int) -> Array:
    """New inputs, (..., d)."""
    X = as_floats("X", X)
    if d == 1 and X.ndim < 2:
        return X[..., None]
    if X.shape[-1:] != (d,):
        raise ValueError(f"X has shape {X.shape}, but its rows must have {d} entries")
    return X


def _common_sd(model: Regression) -> Array | None:
    return model.noise_sd if isinstance(model.noise_sd, np.ndarray) and model.noise_sd.ndim == 0 else None


def _least_squares(R: Array) -> Array:
    return lapack.dtrtrs(R[:-1, :-1], R[:-1, -1])[0] if len(R) > 1 else np.empty(0)


def _require_identified(R: Array, layout: Layout, consequence: str) -> None:
    dependent = np.flatnonzero(conditions(R[:-1, :-1]) > MAX_CONDITION)
    if len(dependent):
        raise ValueError(
            f"X does not identify {layout.label(dependent[0])}: in the observed rows its column is zero or "
            f"a combination of earlier ones, so {consequence}"
        )
