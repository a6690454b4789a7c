"""Each model written a second time, in PyMC. A twin reads the model and nothing of the closed form."""

from typing import Literal, get_args

import pymc as pm

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.textbook import regression, trajectory
from truepost.twins.pymc.tuned.regression import compressed_regression
from truepost.twins.pymc.tuned.trajectory import knotted_trajectory

Parameterisation = Literal["auto", "centred", "non-centred"]
PARAMETERISATIONS: tuple[Parameterisation, ...] = get_args(Parameterisation)

# Within these limits a twin fits in 6 GB.
MAX_COEFFICIENTS = 3000
MAX_DESIGN_SIZE = 50_000_000
MAX_STEPS = 200_000
MAX_TRAJECTORY_SIZE = 10_000_000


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
    if isinstance(model, Regression):
        m = 1 if model.noise_cov is None else model.noise_cov.shape[-1]
        sizes = [
            ("coefficients", model.X.shape[-1], MAX_COEFFICIENTS),
            ("numbers in X", model.X.size, MAX_DESIGN_SIZE),
        ]
        if model.noise_cov is not None:
            sizes += _stepwise_sizes(
                "rows", len(model.y), "m x (m + coefficients)", m * (m + model.X.shape[-1])
            )
    elif isinstance(model, Trajectory):
        (T, m), n = model.y.shape, len(model.initial_mean)
        sizes = _stepwise_sizes("steps", T, "(states + series)²", (n + m) ** 2)
    else:
        raise ValueError(f"only a Regression or a Trajectory has a twin; got {type(model).__name__}")
    for what, size, limit in sizes:
        if size > limit:
            raise ValueError(f"{model.name} is too large for a twin: {what} = {size:,}, past {limit:,}")


def _stepwise_sizes(unit: str, count: int, formula: str, each: int) -> list[tuple[str, int, int]]:
    return [(unit, count, MAX_STEPS), (f"{unit} x {formula}", count * each, MAX_TRAJECTORY_SIZE)]


def require_parameterisation(parameterisation: str) -> None:
    if parameterisation not in PARAMETERISATIONS:
        raise ValueError(f"parameterisation must be one of {PARAMETERISATIONS}; got {parameterisation!r}")
