"""From a statement with known noise to its posterior, by the method that the user names."""

from typing import Literal, get_args

from truepost.errors import NotExactError
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior

# The first of each is the default.
TrajectoryMethod = Literal["kalman", "textbook", "covariance", "information", "map"]
RegressionMethod = Literal["batch", "textbook", "recursive"]


def solve_known(model: Regression | Trajectory, method: str | None = None) -> Posterior:
    methods = get_args(TrajectoryMethod if isinstance(model, Trajectory) else RegressionMethod)
    if method is not None and method not in methods:
        raise ValueError(
            f"method must be one of {list(methods)} for a {type(model).__name__}; got {method!r}"
        )
    # Regressions and the dense methods need SciPy, which loads more slowly than most models solve.
    if isinstance(model, Regression):
        if model.groups:
            from truepost.exact.regression.groups import (
                require_default_method,
                require_identified,
                solve_grouped,
            )

            require_default_method(method)
            require_identified(model)
            return solve_grouped(model)
        from truepost.exact.regression.posterior import TextbookRegression, batch, recursive

        return {"textbook": TextbookRegression, "recursive": recursive}.get(method or "", batch)(model)
    if model.initial_cov is None and method in ("textbook", "covariance"):
        raise NotExactError(
            f"the {method} method works with the covariance of x[0], and a flat start has none; "
            'use "kalman" (the default), "information" or "map"'
        )
    if method in (None, "kalman", "textbook"):
        from truepost.exact.trajectory.confirmed import TextbookTrajectory
        from truepost.exact.trajectory.diffuse import DiffusePosterior
        from truepost.exact.trajectory.posterior import TrajectoryPosterior

        if model.initial_cov is None:
            return DiffusePosterior(model)
        return TextbookTrajectory(model) if method == "textbook" else TrajectoryPosterior(model)
    from truepost.exact.trajectory.dense import covariance_form, information_form, map_form

    return {"covariance": covariance_form, "information": information_form, "map": map_form}[method](model)
