"""The kinds of model that the public functions take."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

if TYPE_CHECKING:
    from typing_extensions import TypeIs


class PyMCModel(Protocol):
    """A `pm.Model`, as a type checker sees it. Naming it costs no import of PyMC."""

    @property
    def name(self) -> str: ...

    @property
    def free_RVs(self) -> Sequence[Any]: ...

    @property
    def observed_RVs(self) -> Sequence[Any]: ...


class BambiModel(Protocol):
    """A `bambi.Model`, likewise."""

    @property
    def formula(self) -> Any: ...

    def build(self) -> None: ...


Statement = Regression | Trajectory
Model = Regression | Trajectory | PyMCModel | BambiModel


def is_bambi(model: object) -> "TypeIs[BambiModel]":
    # Whoever holds one has imported Bambi, and nobody else need have it.
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def require_model(model: object) -> None:
    if isinstance(model, Statement) or is_bambi(model):
        return
    from pymc.model.core import BaseModel

    if not isinstance(model, BaseModel):
        hint = f"; did you mean truepost.load({model!r})?" if isinstance(model, str) else ""
        raise ValueError(
            "expected a Regression, a Trajectory, a pm.Model or a bambi.Model; "
            f"got {type(model).__name__}{hint}"
        )


def name_of(model: Model) -> str:
    """What a result calls the model."""
    return str(model.formula.main) if is_bambi(model) else model.name or "PyMC model"


def as_sampled(model: PyMCModel | BambiModel) -> PyMCModel:
    """The `pm.Model` whose draws are those of `model`."""
    if not is_bambi(model):
        return model
    from truepost.from_pymc import bambi

    return bambi.as_sampled(model)
