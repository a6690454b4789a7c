"""From a statement with known noise to its posterior, by the method that the user names."""

from typing import Literal, get_args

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
    # All but the Kalman method need SciPy, which takes longer to load than most models take to solve.
    if method == "textbook":
        from truepost.exact.confirmed import TextbookRegression, TextbookTrajectory

        return TextbookTrajectory(model) if isinstance(model, Trajectory) else TextbookRegression(model)
    if isinstance(model, Regression):
        from truepost.exact.regression.posterior import batch, recursive

        return recursive(model) if method == "recursive" else batch(model)
    if method is None or method == "kalman":
        from truepost.exact.trajectory.kalman import KalmanPosterior

        return KalmanPosterior(model)
    from truepost.exact.trajectory.dense import covariance_form, information_form, map_form

    return {"covariance": covariance_form, "information": information_form, "map": map_form}[method](model)
