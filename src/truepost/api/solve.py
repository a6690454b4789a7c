"""From any kind of model to its exact posterior."""

from typing import Any

from truepost.api.models import Statement, require_model
from truepost.models.regression import Regression


def solve(model: Any, method: str | None = None) -> Any:
    """The exact posterior of a `Regression`, a `Trajectory` or a `pm.Model`.

    It is a `Posterior`, with further members that depend on the kind of model and on its noise.

    `method` picks a textbook route: "covariance", "information", "map" or "kalman" for a trajectory,
    "batch" or "recursive" for a regression. Raises `NotExactError` where no exact answer can be had.
    """
    require_model(model)
    # Each kind loads only its own libraries.
    if not isinstance(model, Statement):
        if method is not None:
            raise ValueError("method chooses among the routes of a Regression or a Trajectory only")
        from truepost.api.solve_pymc import solve_pymc

        return solve_pymc(model)
    if isinstance(model, Regression) and not model.prior_is_stated:
        from truepost.exact.regression.default_prior import require_compatible
        from truepost.exact.regression.observations import Observations

        require_compatible(model, Observations.of(model))
    if model.unknowns:
        from truepost.exact.hyperparameters import solve_unknown

        return solve_unknown(model, method)
    from truepost.exact.routes import solve_known

    return solve_known(model, method)
