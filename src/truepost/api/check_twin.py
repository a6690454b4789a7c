"""Holds a twin against its statement, so that a wrong twin is not blamed on the sampler."""

from truepost.api.check_model import check_model
from truepost.api.models import Statement
from truepost.api.sample import twin_target
from truepost.results import Result
from truepost.sampling.methods import Sampler


def check_twin(model: Statement, sampler: Sampler, parameterisation: str) -> Result:
    """Whether the twin that this sampler runs has the statement's density."""
    return check_model(twin_target(model, parameterisation).model, model)
