"""Each model written a second time, in PyMC. A twin reads the model and nothing of the closed form."""

import pymc as pm

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.forms import Parameterisation, require_parameterisation, require_twin, single_point
from truepost.twins.pymc.textbook import regression, trajectory
from truepost.twins.pymc.tuned import tuned


def to_pymc(model: Regression | Trajectory, parameterisation: Parameterisation = "auto") -> pm.Model:
    """The model's twin: a plain `pm.Model` that holds "theta" or "x", any groups' effects and unknown sds.

    Args:
        model: A `Regression` or a `Trajectory`.
        parameterisation: "centred" and "non-centred" are the textbook forms, to read and to teach from.
            "auto" has the same posterior, in coordinates that NUTS finds easy.

    Raises:
        ValueError: If the model is too large, or has no density in this form.
    """
    require_twin(model)
    require_parameterisation(parameterisation)

    coords = {
        dim: variable.coords.get(dim or "", range(size))
        for variable in model.gaussian.variables
        for dim, size in zip(variable.dims, variable.shape, strict=True)
    }
    with pm.Model(coords=coords, model=None) as twin:
        match model, parameterisation:
            case Regression(), "centred":
                regression.centred(model)
            case Regression(), "non-centred":
                regression.non_centred(model)
            case Trajectory(), "centred":
                trajectory.centred(model)
            case Trajectory(), "non-centred":
                trajectory.non_centred(model)
            case _:
                tuned(model)
    if all(0 in free.type.shape for free in twin.free_RVs):
        raise single_point(model)
    return twin
