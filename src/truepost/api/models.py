"""The kinds of model that the public functions take."""

from collections.abc import Sequence
from typing import Any, Protocol

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory


class PyMCModel(Protocol):
    """A `pm.Model`, as a type checker sees it. Naming it costs no import of PyMC."""

    @property
    def name(self) -> str: ...

    @property
    def free_RVs(self) -> Sequence[Any]: ...

    @property
    def observed_RVs(self) -> Sequence[Any]: ...


Statement = Regression | Trajectory
Model = Regression | Trajectory | PyMCModel


def require_model(model: object) -> None:
    if isinstance(model, Statement):
        return
    from pymc.model.core import BaseModel

    if not isinstance(model, BaseModel):
        hint = f"; did you mean truepost.load({model!r})?" if isinstance(model, str) else ""
        raise ValueError(
            f"expected a Regression, a Trajectory or a pm.Model; got {type(model).__name__}{hint}"
        )
