"""Each model written in NumPyro. A twin reads the model, and nothing of PyMC or of the closed form."""

from collections.abc import Callable

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.forms import Parameterisation, require_parameterisation, require_twin


def to_numpyro(
    model: Regression | Trajectory, parameterisation: Parameterisation = "auto"
) -> Callable[[], None]:
    """The model's twin in NumPyro: a function of no arguments, with a site for each of its variables.

    It switches JAX to 64 bits, as 32 would lose the posterior of many models.

    Args:
        model: A `Regression` or a `Trajectory`.
        parameterisation: "centred" and "non-centred" are the textbook forms, to read and to teach from.
            "auto" has the same posterior, in coordinates that NUTS finds easy.

    Raises:
        ValueError: If the model is too large, has no density in this form, or NumPyro is not installed.
    """
    require_twin(model)
    require_parameterisation(parameterisation)
    try:
        import numpyro
    except ImportError as error:
        raise ValueError("a NumPyro twin needs truepost's optional extra [numpyro]") from error
    from truepost.twins.numpyro import textbook, tuned

    numpyro.enable_x64()
    if parameterisation == "auto":
        return tuned.tuned(model)
    if isinstance(model, Regression):
        return textbook.regression(model, parameterisation)
    return textbook.trajectory(model, parameterisation)
