"""Each model written in Stan. A twin reads the model, and nothing of PyMC or of the closed form.

Every number and size is data, and no name or label of the user's enters the code. So there are few
distinct programs to compile.
"""

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.forms import Parameterisation, require_parameterisation, require_twin
from truepost.twins.stan import textbook, tuned
from truepost.twins.stan.program import StanProgram


def to_stan(model: Regression | Trajectory, parameterisation: Parameterisation = "auto") -> StanProgram:
    """The model's twin in Stan: `.code` and `.data`, with the variable "theta" or "x" and any sds.

    The variables that you named are in the vectors "effects" and "named_sds", as `.parts` lists them.
    Writing it needs no Stan.

    Args:
        model: A `Regression` or a `Trajectory`.
        parameterisation: "centred" and "non-centred" are the textbook forms, to read and to teach from.
            "auto" has the same posterior, in coordinates that NUTS finds easy; it is one program for all
            models.

    Raises:
        ValueError: If the model is too large, or has no density in this form.
    """
    require_twin(model)
    require_parameterisation(parameterisation)
    if parameterisation == "auto":
        return tuned.tuned(model)
    if isinstance(model, Regression):
        return textbook.regression(model, parameterisation)
    return textbook.trajectory(model, parameterisation)
