"""A regression solved to a measured accuracy.

A fit whose rounding errors may show is repeated in the coordinates that it found, where the posterior is
nearly N(0, I) and nothing is left to cancel. Only the change of coordinates needs more than float64.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from truepost.accuracy import EPS, LIMIT
from truepost.errors import NotExactError
from truepost.exact.regression.fit import Fit, PriorFit, homogeneous
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.triangle import conditions, inverse
from truepost.kernels import compensated
from truepost.layout import Array, Layout
from truepost.linalg import log_determinant

# In posterior sds. The estimate of the error is rough, so refinement starts well below the limit.
REFINE_FROM = LIMIT / 100
MAX_REFINEMENTS = 3
# Past this condition number, a column differs from a combination of the others by rounding alone.
MAX_CONDITION = 1e13
# The error of a compensated product, as a share of a plain one's.
COMPENSATED_ERROR = 1e-29 / EPS


@dataclass(eq=False)
class Solution:
    """`fit` is in coordinates w of its own, where the prior's z is given by [z; -1] = W [w; -1]."""

    prior: PriorFit
    fit: Fit
    error: float
    W: Array | None = None

    @property
    def misfit(self) -> float:
        """r: its square is the least sum of squared standardised residuals, the prior's included."""
        return float(self.fit.R[-1, -1])

    @property
    def log_det(self) -> float:
        """Half the log determinant of the posterior precision of z."""
        change = 0.0 if self.W is None else log_determinant(self.W)
        return log_determinant(self.fit.R[:-1, :-1]) - change

    @property
    def log_evidence(self) -> float:
        return self.fit.log_constant - self.log_det - self.misfit**2 / 2

    @property
    def whitener(self) -> Array:
        U = self.fit.R[:-1, :-1]
        return self.prior.B_inverse @ (U if self.W is None else U @ inverse(self.W[:-1, :-1])).T

    def require_accuracy(self) -> None:
        """Raises `NotExactError` unless the error is within the limit, or a few ulps of every mean."""
        if self.error <= LIMIT:
            return
        ulps = 8 * np.spacing(np.abs(self.fit.mean))
        if not (self.error * np.linalg.norm(self.fit.factor, axis=0) <= ulps).all():
            raise NotExactError(
                "the regression is too ill-conditioned for an exact answer: rounding may move it by "
                f"{self.error:.0e} sd. Is the noise far too small, or the prior far too wide?"
            )


def refined(prior: PriorFit, fit: Fit, observations: Callable[[], Observations]) -> Solution:
    """`fit` is the prior with the observations added. They are asked for only if it needs refining."""
    solution = Solution(prior, fit, float(fit.error) + prior.factor_error * (1 + fit.R.item(-1)))
    for _ in range(MAX_REFINEMENTS):
        if not REFINE_FROM < solution.error < np.inf:
            break
        W = homogeneous(solution.fit.z, solution.fit.U_inverse.T)
        W = W if solution.W is None else solution.W @ W
        start, moved, M = in_coordinates(prior, observations(), W, fit.norms)
        again = start.with_all(moved)
        solution = Solution(prior, replace(again, M=M), float(again.error), W)
    return solution


def in_coordinates(
    prior: PriorFit, observations: Observations, W: Array, norms: Array
) -> tuple[Fit, Observations, Array]:
    """The prior and the observations of w, where [z; -1] = W [w; -1]; then the M from w to θ."""
    high, low = compensated.matmul(prior.M, W)
    if prior.is_correlated:
        high, low = compensated.two_sum(high, low + np.pad(prior.B_correction.T, (0, 1)) @ W)
    R = prior.R @ W
    norms = np.hypot.reduce(R) + COMPENSATED_ERROR * norms @ np.abs(high)
    return Fit(np.eye(len(W)), R, norms), observations.transformed(high, low), high


def require_identified(fit: Fit, layout: Layout, consequence: str) -> None:
    dependent = np.flatnonzero(conditions(fit.R[:-1, :-1]) > MAX_CONDITION)
    if len(dependent):
        raise ValueError(
            f"X does not identify {layout.label(dependent[0])}: in the observed rows its column is zero or "
            f"a combination of earlier ones, so {consequence}"
        )
