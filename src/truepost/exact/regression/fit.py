"""A regression in square-root information form, to which rows can be added.

With θ = centre + z B, prior and data are the rows of one least-squares problem in z:

    [ I           0                  ]
    [ X Bᵀ / sd   (y - X centre) / sd ]  =  Q [ U  u ]  =  Q R
                                              [ 0  r ]

Then z | y ~ N(U⁻¹ u, U⁻¹ U⁻ᵀ), and log p(y) = constant - log det U - r² / 2. At first the centre is the
prior mean and B is a Cholesky factor of the prior covariance. Under a flat prior, the first rows are absent.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from truepost.accuracy import EPS
from truepost.exact.regression.observations import SQRT_TWO_PI, Observations
from truepost.exact.regression.triangle import inverse
from truepost.kernels import compensated
from truepost.kernels.givens import add_row_and_solve, add_rows
from truepost.layout import Array
from truepost.linalg import cholesky_factor, diagonal_signs, factor_inverse
from truepost.models.regression import Regression

# Up to this many coefficients, one compiled call adds a row sooner than NumPy's many calls do.
FEW_COEFFICIENTS = 48


def homogeneous(centre: Array, B: Array) -> Array:
    """M such that θ = centre + z B reads [θ; -1] = M [z; -1]. A row [X y] of θ is then [X y] M of z."""
    M = np.zeros((len(centre) + 1, len(B) + 1))
    M[:-1, :-1], M[:-1, -1], M[-1, -1] = B.T, -centre, 1.0
    return M


@dataclass(eq=False)
class Fit:
    """M holds the centre and B. R may be a stack of triangles, with `norms` to match."""

    M: Array
    R: Array
    # The length of each column of [X y] / sd, which sets the size of its rounding errors.
    norms: Array
    log_constant: float = 0.0

    def with_all(self, observations: Observations) -> "Fit":
        """Adds all rows at once: the precision becomes P₀⁻¹ + XᵀX / σ²."""
        data, magnification = observations.triangle
        R = data.dot(self.M)
        if self.R.any() or R.shape != data.shape:
            R = lapack.dtpqrt(0, min(len(self.R), 32), self.R, R)[0]
            R = np.multiply(R, diagonal_signs(R)[:, None], order="C")
        norms = np.hypot(self.norms, magnification * np.hypot.reduce(data))
        return Fit(self.M, R, norms, self.log_constant + observations.log_constant)

    def with_each(self, observations: Observations) -> "Fit":
        """Adds one row after another: each posterior is the next prior."""
        rows = observations.rows()
        R, norms = add_rows(self.R, rows.dot(self.M)), np.hypot(self.norms, np.hypot.reduce(rows))
        return Fit(self.M, R, norms, self.log_constant + observations.log_constant)

    def with_one(self, x: Array, y: float, sd: float) -> "Fit":
        """The fast version of `with_each`, for one observed row."""
        fit = Fit(self.M, self.R.copy(), self.norms.copy(), self.log_constant - math.log(SQRT_TWO_PI * sd))
        fit.mean, operations = np.empty(len(x)), len(x) ** 2 * (len(x) + 6) / 4
        error, fit.surprise = add_row_and_solve(operations, fit.M, fit.R, fit.norms, x, y, sd, fit.mean)
        fit.error = EPS * error
        return fit

    def stages(self, observations: Observations, every: int) -> "Fit":
        """The stack of the fits that `with_each` passes through, after every so many rows."""
        rows, kept = observations.rows(), slice(every - 1, None, every)
        R = np.empty((len(rows), *self.R.shape))
        add_rows(self.R, rows.dot(self.M), R)
        return Fit(self.M, R[kept], np.hypot(self.norms, np.hypot.accumulate(np.abs(rows))[kept]))

    @property
    def centre(self) -> Array:
        return -self.M[:-1, -1]

    @property
    def B(self) -> Array:
        return self.M[:-1, :-1].T

    @cached_property
    def U_inverse(self) -> Array:
        return inverse(self.R[..., :-1, :-1])

    @cached_property
    def z(self) -> Array:
        """The posterior mean of z."""
        if self.R.ndim == 2 and len(self.R) > 1:
            return lapack.dtrtrs(self.R[:-1, :-1], self.R[:-1, -1])[0]
        return (self.U_inverse @ self.R[..., :-1, -1:])[..., 0]

    @cached_property
    def mean(self) -> Array:
        return self.centre + self.z.dot(self.B)

    @property
    def factor(self) -> Array:
        """F with FᵀF = Cov(θ | y)."""
        return self.U_inverse.mT @ self.B

    @cached_property
    def error(self) -> Array | float:
        """What rounding does to the moments, in posterior sds, if it moves each column by ε of its length.

        That is ε (κ (1 + r) + the size of the terms that cancel in y - X θ), with κ the condition number of
        the scaled columns (Higham, Accuracy and Stability of Numerical Algorithms, ch. 20).
        """
        lengths = self.norms.dot(np.abs(self.M))
        scaled = lengths[..., :-1, None] * self.U_inverse
        condition = np.sqrt((scaled * scaled).sum((-2, -1)))
        terms = np.vecdot(lengths[..., :-1], np.abs(self.z)) + lengths[..., -1]
        return EPS * (condition * (1 + self.R[..., -1, -1]) + terms)

    @cached_property
    def surprise(self) -> float:
        """The largest mean of z, in the sds that it has under the prior: √(1 - Var(z | y))."""
        variances = np.vecdot(self.U_inverse, self.U_inverse)
        return float((np.abs(self.z) / np.sqrt(np.abs(1 - variances) + 1e-300)).max(initial=0))


@dataclass(eq=False, kw_only=True)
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
        return PriorFit(homogeneous(model.prior_mean, B), R, np.zeros(d + 1), cov=model.prior_cov)

    @staticmethod
    def flat(d: int) -> "PriorFit":
        return PriorFit(np.eye(d + 1), np.zeros((d + 1, d + 1)), np.zeros(d + 1), cov=np.eye(d))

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
            return EPS
        return EPS * float(np.diag(self.cov) @ np.square(self.B_inverse).sum(1))

    @cached_property
    def B_correction(self) -> Array:
        """What B lacks of an exact factor, by one Newton step on BᵀB = cov."""
        high, low = compensated.matmul(self.B.T, self.B)
        step = self.B_inverse.T @ ((self.cov - high) - low)
        return step - step @ self.B_inverse @ self.B / 2
