"""The forms that a twin may take, and the models that have one."""

import math
from typing import Literal, get_args

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

Parameterisation = Literal["auto", "centred", "non-centred"]
PARAMETERISATIONS: tuple[Parameterisation, ...] = get_args(Parameterisation)

# Set for a machine with 6 GB.
LIMITS = {
    "coefficients": 3000,
    "numbers in X": 50_000_000,
    "rows with noise_cov": 200_000,
    "numbers in X and noise_cov": 10_000_000,
    "steps": 200_000,
    "steps x (states + series)²": 10_000_000,
}


def require_twin(model: object) -> None:
    """Refuses a model that has no twin, or whose twin would be too large."""
    if not isinstance(model, Regression | Trajectory):
        raise ValueError(f"only a Regression or a Trajectory has a twin; got {type(model).__name__}")
    rows, series = len(model.y), math.prod(model.y.shape[1:])
    if isinstance(model, Trajectory):
        matrices = rows * (len(model.initial_mean) + series) ** 2
        sizes = {"steps": rows, "steps x (states + series)²": matrices}
    else:
        # A group's effect counts as a coefficient.
        sizes = {"coefficients": model.gaussian.size, "numbers in X": model.y.size * model.gaussian.size}
        if model.noise_cov is not None:  # it is whitened row by row, like a trajectory
            sizes |= {
                "rows with noise_cov": rows,
                "numbers in X and noise_cov": model.X.size + rows * series**2,
            }
    for what, size in sizes.items():
        if size > LIMITS[what]:
            raise ValueError(
                f"{model.name} is too large for a twin: {what} = {size:,}, past {LIMITS[what]:,}"
            )


def require_parameterisation(parameterisation: str) -> None:
    if parameterisation not in PARAMETERISATIONS:
        raise ValueError(f"parameterisation must be one of {PARAMETERISATIONS}; got {parameterisation!r}")


def single_point(model: Regression | Trajectory) -> ValueError:
    return ValueError(f"{model.name} has no density for NUTS: its posterior is a single point")
