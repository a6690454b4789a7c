"""Holds a twin against its statement, so that a wrong twin is not blamed on the sampler."""

from dataclasses import replace
from typing import Any

import numpy as np

from truepost.api.check_model import as_result, check_model
from truepost.api.check_model.programs import compare_program
from truepost.api.models import Statement
from truepost.api.sample import native_twin, pymc_twin
from truepost.layout import Array
from truepost.models.trajectory import ScaledCovariance, Trajectory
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
        model = _first_steps(model, min(len(model.y), max(2, MAX_ENTRIES // len(model.initial_mean))))
    return as_result(compare_program(native_twin(model, sampler, parameterisation), model, {}), model)


def _first_steps(model: Trajectory, steps: int) -> Trajectory:
    def first(stack: Array, count: int, stated: Any = None) -> Any:
        kept = stack[0] if len(stack) == 1 else stack[:count]
        return replace(stated, times=kept) if isinstance(stated, ScaledCovariance) else kept

    A, u, Q, C, d, R = model.stacks
    y = model.y[:steps].copy()
    y[-1] = np.nan  # else noise-free observations might leave nothing unknown
    return replace(
        model,
        y=y,
        transition=first(A, steps - 1),
        inputs=first(u, steps - 1),
        process_cov=first(Q, steps - 1, model.process_cov),
        observation=first(C, steps),
        observation_offset=first(d, steps),
        observation_cov=first(R, steps, model.observation_cov),
        time=model.time and model.time[:steps],
    )
