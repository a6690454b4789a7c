"""From any kind of model to its exact posterior."""

from typing import TYPE_CHECKING, Literal, overload

from truepost.api.models import BambiModel, Model, PyMCModel, Statement, require_model
from truepost.exact.methods import RegressionMethod, TrajectoryMethod, solve_known
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior

if TYPE_CHECKING:
    from truepost.exact.regression.posterior import RecursivePosterior, RegressionPosterior
    from truepost.exact.trajectory.posterior import TrajectoryPosterior

Method = TrajectoryMethod | RegressionMethod | Literal["quadrature"]


@overload
def solve(model: Trajectory, method: TrajectoryMethod | None = None) -> "TrajectoryPosterior": ...
@overload
def solve(model: Statement, method: Literal["recursive"]) -> "RecursivePosterior": ...
@overload
def solve(model: Regression, method: RegressionMethod | None = None) -> "RegressionPosterior": ...
@overload
def solve(model: Statement, method: Method) -> Posterior: ...
@overload
def solve(model: PyMCModel | BambiModel, method: None = None) -> Posterior: ...
def solve(model: Model, method: str | None = None) -> Posterior:
    """The exact posterior of a model.

    Parameters
    ----------
    model
        A `Regression`, a `Trajectory`, or a `pm.Model` or `bambi.Model` that is Gaussian given a few
        hyperparameters or is made of conjugate pairs.
    method
        Other equations for the same posterior. "textbook" is the Kalman filter and RTS smoother, or the
        conjugate regression, as the books print them. A trajectory also takes "kalman" (the default),
        "covariance", "information" and "map", and a regression "batch" (the default) and "recursive".
        "quadrature" integrates an unknown noise even where it is conjugate.

    Returns
    -------
    A `Posterior`. Those of trajectories and regressions have further members, some only with known noise.

    Raises
    ------
    NotExactError
        Where no answer can be had within the stated accuracy.
    """
    require_model(model)
    # Each kind loads only its own libraries.
    if not isinstance(model, Statement):
        if method is not None:
            raise ValueError("only a Regression or a Trajectory takes a method")
        from truepost.api.solve_graph import solve_graph

        return solve_graph(model)
    if isinstance(model, Regression) and not model.prior_is_stated:
        from truepost.exact.regression.default_prior import require_compatible
        from truepost.exact.regression.observations import Observations

        require_compatible(model, Observations.of(model))
    if not model.unknowns:
        return solve_known(model, method)
    if isinstance(model, Trajectory):
        from truepost.exact.hyperparameters.trajectory import solve_trajectory

        return solve_trajectory(model, method)
    if model.groups:
        from truepost.exact.hyperparameters.groups import solve_groups

        return solve_groups(model, method)
    from truepost.exact.hyperparameters.regression import solve_regression

    return solve_regression(model, method)
