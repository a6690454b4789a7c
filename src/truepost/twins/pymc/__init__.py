"""Each model written a second time, in PyMC. A twin reads the model and nothing of the closed form."""

import math
from typing import Literal, get_args

import pymc as pm

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.textbook import regression, trajectory
from truepost.twins.pymc.tuned.regression import compressed_regression
from truepost.twins.pymc.tuned.trajectory import knotted_trajectory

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


def to_pymc(model: Regression | Trajectory, parameterisation: Parameterisation = "auto") -> pm.Model:
    """The model's twin: a plain `pm.Model` that holds "theta" or "x", and any unknown noise sds.

    Args:
        model: A `Regression` or a `Trajectory`.
        parameterisation: "centred" and "non-centred" are the textbook forms, to read and to teach from.
            "auto" has the same posterior, in coordinates that NUTS finds easy.

    Raises:
        ValueError: If the model is too large, or has no density in this form.
    """
    require_twin(model)
    require_parameterisation(parameterisation)

    variable = model.layout.variables[0]
    axes = zip(variable.dims, variable.shape, strict=True)
    coords = {dim: variable.coords.get(dim or "", range(size)) for dim, size in axes}
    with pm.Model(coords=coords, model=None) as twin:
        match model, parameterisation:
            case Regression(), "centred":
                regression.centred(model)
            case Regression(), "non-centred":
                regression.non_centred(model)
            case Regression(), "auto":
                compressed_regression(model)
            case Trajectory(), "centred":
                trajectory.centred(model)
            case Trajectory(), "non-centred":
                trajectory.non_centred(model)
            case Trajectory(), "auto":
                knotted_trajectory(model)
    if all(0 in free.type.shape for free in twin.free_RVs):
        raise ValueError(f"{model.name} has no density for NUTS: its posterior is a single point")
    return twin


def require_twin(model: object) -> None:
    """Refuses a model that has no twin, or whose twin would be too large."""
    if not isinstance(model, Regression | Trajectory):
        raise ValueError(f"only a Regression or a Trajectory has a twin; got {type(model).__name__}")
    rows, series = len(model.y), math.prod(model.y.shape[1:])
    if isinstance(model, Trajectory):
        matrices = rows * (len(model.initial_mean) + series) ** 2
        sizes = {"steps": rows, "steps x (states + series)²": matrices}
    else:
        sizes = {"coefficients": model.X.shape[-1], "numbers in X": model.X.size}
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
