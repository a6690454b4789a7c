"""Exact posteriors of models that are Gaussian given a few hyperparameters, such as unknown noise scales.

From first to last: `density` states the problem, `modes` finds its mass, `quadrature` integrates it,
`cdf` and `entrywise` give normal scores, and `mixture` is the posterior. `regression`, `trajectory` and
`sparse` solve the Gaussian part of each kind of model, and `conjugate` needs no quadrature.
"""

from truepost.exact.hyperparameters.regression import solve_regression
from truepost.exact.hyperparameters.trajectory import solve_trajectory
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior


def solve_unknown(model: Regression | Trajectory, method: str | None = None) -> Posterior:
    """The posterior of the coefficients or states together with the unknown noise sds."""
    return (
        solve_trajectory(model, method) if isinstance(model, Trajectory) else solve_regression(model, method)
    )
