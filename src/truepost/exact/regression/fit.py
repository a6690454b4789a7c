"""A regression in square-root information form, to which rows can be added.

With θ = centre + z B, prior and data are the rows of one least-squares problem in z:

    [ I           0                  ]
    [ X Bᵀ / sd   (y - X centre) / sd ]  =  Q [ U  u ]  =  Q R
                                              [ 0  r ]

Then z | y ~ N(U⁻¹ u, U⁻¹ U⁻ᵀ), and log p(y) = constant - log det U - r² / 2. At first the centre is the
prior mean and B is a Cholesky factor of the prior covariance. Under a flat prior, the first rows are absent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from truepost import compensated
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.triangle import data_triangle, inverse
from truepost.kernels.givens import add_rows
from truepost.layout import Array
from truepost.linalg import cholesky_factor, diagonal_signs, factor_inverse
from truepost.models.regression import Regression

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Fit:
    """R may be a stack of triangles, with `norms` to match: the fit after each row."""

    centre: Array
    B: Array
    R: Array
    log_constant: float
    # The length of each column of [X y] / sd, which sets the size of its rounding errors.
    norms: Array

    def with_all(self, observations: Observations) -> "Fit":
        """Adds all rows at once: the precision becomes P₀⁻¹ + XᵀX / σ²."""
        data, magnification = data_triangle(observations)
        R = self._in_z(data)
        if self.R.any() or R.shape != data.shape:
            R = lapack.dtpqrt(0, min(len(self.R), 32), self.R, R)[0]
            R = np.multiply(R, diagonal_signs(R)[:, None], order="C")
        norms = np.hypot(self.norms, magnification * np.hypot.reduce(data))
        return Fit(self.centre, self.B, R, self.log_constant + observations.log_constant, norms)

    def with_each(self, observations: Observations) -> "Fit":
        """Adds one row after another: each posterior is the next prior."""
        rows = observations.rows()
        R, norms = add_rows(self.R, self._in_z(rows)), np.hypot(self.norms, np.hypot.reduce(rows))
        return Fit(self.centre, self.B, R, self.log_constant + observations.log_constant, norms)

    def stages(self, observations: Observations) -> tuple[Array, Array]:
        """R and `norms` after each row of `with_each`."""
        rows = observations.rows()
        R = np.empty((len(rows), *self.R.shape))
        add_rows(self.R, self._in_z(rows), R)
        return R, np.hypot(self.norms, np.hypot.accumulate(np.abs(rows)))

    def _in_z(self, rows: Array) -> Array:
        X = rows[:, :-1]
        return np.concatenate([X.dot(self.B.T), (rows[:, -1] - X.dot(self.centre))[:, None]], axis=1)

    @cached_property
    def U_inverse(self) -> Array:
        return inverse(self.R[..., :-1, :-1])

    @cached_property
    def z(self) -> Array:
        """The posterior mean of z."""
        if self.R.ndim == 2 and len(self.R) > 1:
            return lapack.dtrtrs(self.R[:-1, :-1], self.R[:-1, -1])[0]
        return (self.U_inverse @ self.R[..., :-1, -1:])[..., 0]

    @property
    def mean(self) -> Array:
        return self.centre + self.z.dot(self.B)

    @property
    def factor(self) -> Array:
        """F with FᵀF = Cov(θ | y)."""
        return self.U_inverse.mT @ self.B

    @cached_property
    def error(self) -> Array:
        """What rounding does to the moments, in posterior sds, if it moves each column by ε of its length.

        That is ε (κ (1 + r) + the size of the terms that cancel in y - X θ), with κ the condition number of
        the scaled columns (Higham, Accuracy and Stability of Numerical Algorithms, ch. 20).
        """
        X_norms = self.norms[..., :-1]
        z_norms = X_norms.dot(np.abs(self.B.T))
        scaled = z_norms[..., None] * self.U_inverse
        condition = np.sqrt((scaled * scaled).sum((-2, -1)))
        terms = np.vecdot(z_norms, np.abs(self.z)) + X_norms.dot(np.abs(self.centre)) + self.norms[..., -1]
        return EPSILON * (condition * (1 + self.R[..., -1, -1]) + terms)


@dataclass(frozen=True, eq=False)
class PriorFit(Fit):
    """The fit before any row. `cov` is the prior covariance, of which B is a rounded factor."""

    cov: Array

    @staticmethod
    def of(model: Regression) -> "PriorFit":
        d = len(model.prior_mean)
        if model.prior_cov is None:
            return PriorFit.flat(d)
        B = cholesky_factor(model.prior_cov)
        B = B[B.any(1)]
        R = np.diag(np.append(np.ones(len(B)), 0.0))
        return PriorFit(model.prior_mean, B, R, 0.0, np.zeros(d + 1), model.prior_cov)

    @staticmethod
    def flat(d: int) -> "PriorFit":
        return PriorFit(np.zeros(d), np.eye(d), np.zeros((d + 1, d + 1)), 0.0, np.zeros(d + 1), np.eye(d))

    @cached_property
    def is_correlated(self) -> bool:
        return bool(np.count_nonzero(self.B) > len(self.B))

    @cached_property
    def B_inverse(self) -> Array:
        return factor_inverse(self.B)

    @cached_property
    def factor_error(self) -> float:
        """The relative error of BᵀB in its narrowest direction: ε times the correlations' condition."""
        if not self.is_correlated:
            return EPSILON
        return EPSILON * float(np.diag(self.cov) @ np.square(self.B_inverse).sum(1))

    @cached_property
    def B_correction(self) -> Array:
        """What B lacks of an exact factor, by one Newton step on BᵀB = cov."""
        high, low = compensated.matmul(self.B.T, self.B)
        step = self.B_inverse.T @ ((self.cov - high) - low)
        return step - step @ self.B_inverse @ self.B / 2
