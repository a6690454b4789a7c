"""Each model written a second time, in PyMC. A twin reads the statement and nothing of the closed form."""

import pymc as pm

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc import regression, trajectory
from truepost.twins.pymc.knots import knotted_trajectory
from truepost.twins.pymc.scaled_columns import compressed_regression

PARAMETERISATIONS = ("auto", "centred", "non-centred")


def to_pymc(model: Regression | Trajectory, parameterisation: str = "auto") -> pm.Model:
    """The model as a plain `pm.Model`, which holds "theta" or "x" and any unknown noise sds.

    "centred" and "non-centred" are the textbook forms, to read and to teach from. "auto" has the same
    posterior, in coordinates that NUTS finds easy.
    """
    if not isinstance(model, Regression | Trajectory):
        raise ValueError(f"only a Regression or a Trajectory has a twin; got {type(model).__name__}")
    require_parameterisation(parameterisation)

    variable = model.layout.variables[0]
    axes = zip(variable.dims, variable.shape, strict=True)
    with pm.Model(
        coords={dim: variable.coords.get(dim or "", range(size)) for dim, size in axes}, model=None
    ) as twin:
        match model, parameterisation:
            case Regression(), "centred":
                regression.centred(model)
            case Regression(), "non-centred":
                regression.non_centred(model)
            case Regression(), _:
                compressed_regression(model)
            case Trajectory(), "centred":
                trajectory.centred(model)
            case Trajectory(), "non-centred":
                trajectory.non_centred(model)
            case Trajectory(), _:
                knotted_trajectory(model)
    if all(0 in free.type.shape for free in twin.free_RVs):
        raise ValueError(f"{model.name} has no density for NUTS: its posterior is a single point")
    return twin


def require_parameterisation(parameterisation: str) -> None:
    if parameterisation not in PARAMETERISATIONS:
        raise ValueError(f"parameterisation must be one of {PARAMETERISATIONS}; got {parameterisation!r}")
