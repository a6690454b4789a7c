"""The former names of `parse`."""

from typing import Any

from truepost.from_pymc.parse import ParsedModel, parse_model

Reading = Any


def read(graphs: Any) -> Any:
    return parse_model(graphs.model)


ParsedModel.scalars = property(lambda self: self.hyperparameters)  # type: ignore[attr-defined]
