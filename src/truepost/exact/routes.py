"""The routes from a statement with known noise to its posterior."""

from importlib import import_module

from truepost.exact.trajectory.forward import forward
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior

# The first of each is the default. A route's module loads on first use, since some need SciPy.
ROUTES = {
    Trajectory: {
        "kalman": ("trajectory.kalman", "KalmanPosterior"),
        "covariance": ("trajectory.dense", "covariance_form"),
        "information": ("trajectory.dense", "information_form"),
        "map": ("trajectory.dense", "map_form"),
    },
    Regression: {
        "batch": ("regression.posterior", "batch"),
        "recursive": ("regression.posterior", "recursive"),
    },
}


def solve_known(model: Regression | Trajectory, method: str | None = None) -> Posterior:
    routes = ROUTES[Trajectory if isinstance(model, Trajectory) else Regression]
    if method is not None and method not in routes:
        raise ValueError(f"method must be one of {list(routes)} for a {type(model).__name__}; got {method!r}")
    module, name = routes[method or next(iter(routes))]
    return getattr(import_module(f"truepost.exact.{module}"), name)(model)


def log_evidence(model: Regression | Trajectory) -> float | None:
    """log p(y) alone, with no smoothing and nothing kept; None under a flat prior."""
    if isinstance(model, Trajectory):
        return forward(model, keep_steps=False).log_evidence
    return solve_known(model).log_evidence
