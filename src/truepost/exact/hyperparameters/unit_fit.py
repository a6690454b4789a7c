"""A regression with unknown noise, fitted once at a fixed sd. Every other sd follows by rescaling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from truepost.errors import NotExactError
from truepost.exact.regression.compress import Rows
from truepost.exact.regression.fit import Fit
from truepost.exact.regression.posterior import LARGE_SIGNAL, solve_fit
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
    """The fit of `count` readings at the sd `unit`.

    `residual` is the root of the least-squares sum of squares, in that unit, and `prior_mean` is in the
    fit's coordinates z.
    """

    fit: Fit
    unit: float
    count: int
    residual: float
    prior_mean: Array

    @property
    def prior_basis(self) -> Basis:
        centre, G = self.fit.centre, self.fit.G
        if G is None:
            return Basis(centre, np.eye(len(centre)), np.eye(len(centre)), 0.0)
        return Basis(centre, G.T, root_inverse(G), log_determinant(triangle(G.T)))

    @property
    def posterior_basis(self) -> Basis:
        """Coordinates in which the posterior at the sd `unit` is N(0, I)."""
        prior, root = self.prior_basis, self.fit.R[:-1, :-1]
        return Basis(
            origin=prior.point(solve_triangular(root, self.fit.R[:-1, -1])),
            columns=solve_triangular(root, prior.columns.T, trans="T").T,
            dual=prior.dual @ root.T,
            log_volume=prior.log_volume - log_determinant(root),
        )


def unit_fit(model: Regression, add: Callable[[Fit, Rows], Fit]) -> UnitFit:
    unit = 1.0
    try:
        start, rows, fit = solve_fit(model.given(unit), add)
    except ValueError as error:
        if model.prior_cov is None:
            raise NotExactError(str(error)) from None
        raise
    size = np.sqrt(np.nansum(model.y**2))
    # A residual that is mere rounding is a perfect fit, and would otherwise pass for a tiny noise.
    perfect = fit.data[-1, -1] <= 16 * np.finfo(float).eps * size
    if not perfect and size > LARGE_SIGNAL * fit.data[-1, -1]:
        # At the residuals' own scale, the fit sees that it needs extra digits.
        unit = fit.data[-1, -1] / np.sqrt(rows.count)
        start, rows, fit = solve_fit(model.given(unit), add)
    return UnitFit(fit, unit, rows.count, 0.0 if perfect else fit.data[-1, -1], start.R[:-1, -1])
