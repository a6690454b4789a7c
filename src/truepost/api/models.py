"""The kinds of model that the public functions take."""

from typing import Any

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

Statement = Regression | Trajectory


def require_model(model: Any) -> None:
    if isinstance(model, Statement):
        return
    from pymc.model.core import BaseModel

    if not isinstance(model, BaseModel):
        hint = f"; did you mean truepost.load({model!r})?" if isinstance(model, str) else ""
        raise ValueError(
            f"expected a Regression, a Trajectory or a pm.Model; got {type(model).__name__}{hint}"
        )
