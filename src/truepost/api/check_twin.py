"""Holds a twin against its statement, so that a wrong twin is not blamed on the sampler."""

from dataclasses import replace

import numpy as np

from truepost.api.check_model import as_result, check_model
from truepost.api.check_model.programs import compare_program
from truepost.api.models import Statement
from truepost.api.sample import native_twin, pymc_twin
from truepost.exact.trajectory.identification import identify
from truepost.models.trajectory import Trajectory
from truepost.results import Result
from truepost.sampling.methods import NATIVE_METHODS, Sampler

# A NumPyro or Stan twin takes a gradient for each entry to check. Past so many entries, the same code is
# checked on the trajectory's first steps.
MAX_ENTRIES = 400


def check_twin(model: Statement, sampler: Sampler, parameterisation: str) -> Result:
    """Whether the twin that this sampler runs has the statement's density."""
    if sampler not in NATIVE_METHODS:
        return check_model(pymc_twin(model, sampler, parameterisation).model, model)
    if isinstance(model, Trajectory) and model.layout.variables[0].size > MAX_ENTRIES:
        model = _first_steps(model, max(2, MAX_ENTRIES // len(model.initial_mean)))
    return as_result(compare_program(native_twin(model, sampler, parameterisation), model, {}), model)


def _first_steps(model: Trajectory, steps: int) -> Trajectory:
    if model.initial_cov is None:
        steps = max(steps, identify(model).steps + 1)
    if steps > len(model.y):
        return model
    shorter = model.first(steps)
    y = shorter.y.copy()
    y[-1] = np.nan  # else noise-free observations might leave nothing unknown
    return replace(shorter, y=y)
