"""Holds a model in PyMC, NumPyro or Stan against a `Regression` or `Trajectory`, with no sampling."""

import sys
from collections.abc import Callable
from importlib.util import find_spec

from truepost.api.check_model.comparison import Agreement, Names
from truepost.api.check_model.programs import compare_program, require_small
from truepost.api.models import PyMCModel, Statement
from truepost.exact.methods import solve_known
from truepost.exact.regression.groups import require_identified
from truepost.exact.trajectory.identification import identify
from truepost.models.hyperparameter import MAX_HYPERPARAMETERS
from truepost.models.regression import Regression
from truepost.results import Result
from truepost.sampling.stan import StanTarget
from truepost.twins.stan.program import StanProgram


def check_model(
    pm_model: PyMCModel | Callable[[], object] | StanProgram, model: Statement, names: Names | None = None
) -> Result:
    """Whether a model that you wrote has the posterior of `model`, and if not, where the two differ.

    It compares densities, and draws nothing.

    Parameters
    ----------
    pm_model
        A `pm.Model`; a NumPyro model as a function of no arguments; or a `StanProgram`. Any parameterisation
        will do, and variables that `model` lacks are integrated out.
    model
        The same model, stated as a `Regression` or a `Trajectory`.
    names
        Maps "theta", "x", a group's effects or an unknown sd to your name for it, or to a list of variables
        to join on their last axis: {"theta": ["intercept", "slopes"]}. By default they are matched by name,
        and else by shape.

    Returns
    -------
    Result
        "fail", with the entry that differs most; "pass", with what was compared in `coverage`; or
        "inconclusive", where rounding is too large for a comparison.

    Raises
    ------
    ValueError
        If `model` has no posterior, the variables cannot be matched, or a NumPyro model or a Stan program
        does not run or is too large.
    """
    # Whoever holds a pm.Model has imported PyMC, and nobody else need wait for it.
    is_pymc = "pymc" in sys.modules and isinstance(pm_model, sys.modules["pymc"].model.core.BaseModel)
    if not isinstance(model, Statement) or not (
        is_pymc or callable(pm_model) or isinstance(pm_model, StanProgram)
    ):
        raise ValueError(
            "check_model takes a pm.Model, a NumPyro model or a truepost.StanProgram, and then a Regression "
            f"or a Trajectory; got {type(pm_model).__name__} and {type(model).__name__}"
        )
    # A statement with no posterior is bad input, and no fault of the user's model.
    if not model.unknowns:
        solve_known(model)
    elif isinstance(model, Regression):
        require_identified(model)
    elif model.initial_cov is None:
        identify(model)
    if len(model.unknowns) > MAX_HYPERPARAMETERS:
        raise ValueError(
            f"{model.name} has {len(model.unknowns)} unknown sds, past the limit of {MAX_HYPERPARAMETERS}"
        )
    if is_pymc:
        from truepost.api.check_model.pymc import compare_pymc

        return as_result(compare_pymc(pm_model, model, names or {}), model)
    require_small(model.name, model.gaussian.size)
    if isinstance(pm_model, StanProgram):
        program = StanTarget(pm_model.code, pm_model.data, pm_model.parts)
        return as_result(compare_program(program, model, names or {}), model)
    assert callable(pm_model)
    return as_result(_compare_numpyro(pm_model, model, names or {}), model)


def as_result(found: Agreement, model: Statement) -> Result:
    return Result(
        found.verdict, found.findings, name=model.name, model=model, coverage=found.coverage, subject="model"
    )


def _compare_numpyro(function: Callable[[], object], model: Statement, names: Names) -> Agreement:
    if not find_spec("numpyro"):
        raise ValueError(
            "a function is taken for a NumPyro model, which needs truepost's optional extra [numpyro]"
        )
    import jax

    from truepost.sampling.numpyro_target import NumpyroTarget

    with jax.enable_x64():
        try:
            program = NumpyroTarget(function)
            program.logp(program.initial_point)
        except Exception as error:
            raise ValueError(
                "the NumPyro model must run under jax.jit with no arguments (bind them with "
                f"functools.partial), but raised {type(error).__name__}: {error}"
            ) from error
        return compare_program(program, model, names)
