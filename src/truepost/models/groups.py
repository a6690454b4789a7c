"""The group effects of a regression: an intercept or a slope that varies with the level of a factor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.arrays import as_floats
from truepost.layout import Array, Indices, Variable
from truepost.models.factors import as_factor
from truepost.models.labels import as_name
from truepost.models.prior import Prior, as_sd

KEYS = ("by", "X", "sd", "name")


@dataclass(frozen=True)
class NamedColumn:
    """A column with a name, as a pandas Series is, for those who would not wait for pandas to load."""

    name: str
    values: Any

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)


@dataclass(frozen=True, eq=False)
class Group:
    """Adds X[i] effect[index[i]] to row i. The effects, one for each level, are independent N(0, sd²)."""

    name: str
    levels: tuple[Any, ...]
    index: Indices
    X: Array
    sd: float | Prior
    # The names of the columns that the levels and X came from, where they have any.
    by_column: str | None = None
    X_column: str | None = None

    @property
    def sd_name(self) -> str:
        return f"{self.name}_sd"

    @property
    def variable(self) -> Variable:
        dim = f"{self.name}_levels"
        return Variable(self.name, (len(self.levels),), (dim,), {dim: self.levels})

    def columns(self, rows: Any) -> Array:
        """What multiplies the effects in some rows, (rows, levels)."""
        return self.X[rows, None] * (self.index[rows, None] == np.arange(len(self.levels)))


def as_groups(values: Sequence[Mapping[str, Any] | Group], y: Array) -> tuple[Group, ...]:
    if not isinstance(values, list | tuple) or not all(isinstance(v, Mapping | Group) for v in values):
        raise ValueError('groups must be a list of dicts, as in [{"by": labels, "sd": 1}]')
    return tuple(_group(number, value, y) for number, value in enumerate(values))


def _column_name(column: Any) -> str | None:
    return name if isinstance(name := getattr(column, "name", None), str) else None


def _default_name(by: str | None, X: str | None) -> str | None:
    """From the names of a group's columns: "subject", or with a slope "subject_days"."""
    if by is None or X is None:
        return None
    return re.sub(r"[\W_]+", "_", f"{by} {X}").strip("_") or None


def _group(number: int, value: Mapping[str, Any] | Group, y: Array) -> Group:
    key = f"groups[{number}]"
    if isinstance(value, Group):
        if value.index.shape != y.shape:
            raise ValueError(f"{key} has {len(value.index)} rows, but y has shape {y.shape}")
        return value
    if not {"by", "sd"} <= value.keys() <= set(KEYS):
        raise ValueError(f"{key} needs by and sd, and may have X and name; got {list(value)}")
    levels, index = as_factor(f"{key}.by", value["by"], ~np.isnan(y))
    X = as_floats(f"{key}.X", value.get("X", np.ones(len(y))))
    if X.shape != y.shape:
        raise ValueError(f"{key}.X has shape {X.shape}, but must be one column like y, {y.shape}")
    by_column, X_column = _column_name(value["by"]), _column_name(value.get("X"))
    default = _default_name(by_column, X_column if "X" in value else "") or f"group{number}"
    name = as_name(f"{key}.name", value.get("name", default))
    return Group(name, levels, index, X, as_sd(f"{key}.sd", value["sd"]), by_column, X_column)
