"""A regression with unknown noise, fitted once at a fixed sd. Every other sd follows by rescaling."""

from dataclasses import dataclass, replace

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.posterior import least_squares
from truepost.exact.regression.refinement import Solution
from truepost.exact.regression.triangle import data_triangle
from truepost.layout import Array
from truepost.linalg import log_determinant, root_inverse, triangle
from truepost.models.regression import Regression


@dataclass(frozen=True, eq=False)
class Basis:
    """θ = origin + columns · z. `dual` undoes `columns`, and a unit cube of z has the given log volume."""

    origin: Array
    columns: Array  # (d, r)
    dual: Array  # (d, r)
    log_volume: float

    def point(self, z: Array) -> Array:
        return self.origin + z @ self.columns.T

    def coordinates(self, theta: Array) -> Array:
        return (theta - self.origin) @ self.dual


@dataclass(frozen=True, eq=False)
class UnitFit:
    """The solution for `count` observations at the sd `unit`.

    `data` is the triangle of [X, y - X centre] / unit, and `residual` its last entry.
    """

    solution: Solution
    unit: float
    count: int
    centre: Array
    data: Array
    residual: float

    @property
    def prior_basis(self) -> Basis:
        B = self.solution.prior.B
        return Basis(self.centre, B.T, root_inverse(B), log_determinant(triangle(B.T)))

    @property
    def prior_mean(self) -> Array:
        return self.prior_basis.coordinates(self.solution.prior.centre)

    @property
    def posterior_basis(self) -> Basis:
        """Coordinates in which the posterior at the sd `unit` is N(0, I)."""
        solution, volume = self.solution, self.prior_basis.log_volume
        return Basis(solution.fit.mean, solution.fit.factor.T, solution.whitener, volume - solution.log_det)


def unit_fit(model: Regression, *, recursive: bool = False) -> UnitFit:
    fitted = _at(model, 1.0, recursive)
    size = np.sqrt(np.nansum(model.y**2))
    # A residual that is mere rounding is a perfect fit, and would otherwise pass for a tiny noise.
    if fitted.residual <= 16 * np.finfo(float).eps * size:
        return replace(fitted, residual=0.0)
    if size > 1e5 * fitted.residual:
        # At the residuals' own scale, the fit sees that it needs extra digits.
        return _at(model, fitted.residual / np.sqrt(fitted.count), recursive)
    return fitted


def _at(model: Regression, unit: float, recursive: bool) -> UnitFit:
    known = model.given(unit)
    try:
        solution = least_squares(known, recursive=recursive)
    except ValueError as error:
        if model.prior_cov is None:
            raise NotExactError(str(error)) from None
        raise
    observations, centre = Observations.of(known), solution.fit.mean
    data = data_triangle(observations.residuals(centre))[0]
    return UnitFit(solution, unit, observations.count, centre, data, data[-1, -1])
