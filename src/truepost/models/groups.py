"""The group effects of a regression: an intercept or a slope that varies with the level of a factor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.arrays import as_floats
from truepost.layout import Array, Indices, Variable
from truepost.models.labels import as_labels, as_name
from truepost.models.prior import Prior, as_sd

KEYS = ("by", "X", "sd", "name")


@dataclass(frozen=True, eq=False)
class Group:
    """Adds X[i] effect[index[i]] to row i. The effects, one for each level, are independent N(0, sd²)."""

    name: str
    levels: tuple[Any, ...]
    index: Indices
    X: Array
    sd: float | Prior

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


def default_name(by: Any, X: Any) -> str | None:
    """From the names of a group's columns: "subject", or with a slope "subject_days"."""
    if not all(isinstance(name, str) for name in (by, X)):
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
    levels, index = _factor(f"{key}.by", value["by"], y)
    X = as_floats(f"{key}.X", value.get("X", np.ones(len(y))))
    if X.shape != y.shape:
        raise ValueError(f"{key}.X has shape {X.shape}, but must be one column like y, {y.shape}")
    columns = getattr(value["by"], "name", None), getattr(value["X"], "name", None) if "X" in value else ""
    name = as_name(f"{key}.name", value.get("name", default_name(*columns) or f"group{number}"))
    return Group(name, levels, index, X, as_sd(f"{key}.sd", value["sd"]))


def _factor(key: str, by: Any, y: Array) -> tuple[tuple[Any, ...], Indices]:
    """The levels in rising order, and each row's. A row with a gap in y needs none."""
    labels = np.array(by, dtype=object)
    if labels.shape != y.shape:
        raise ValueError(f"{key} has shape {labels.shape}, but must hold a label for each of {len(y)} rows")
    is_missing = np.array(by.isna() if hasattr(by, "isna") else [v is None or v != v for v in labels], bool)
    if (lacking := np.flatnonzero((is_missing := is_missing | np.ma.getmask(by)) & ~np.isnan(y))).size:
        raise ValueError(f"{key}[{lacking[0]}] is missing, but y is observed there")
    distinct = list(dict.fromkeys(labels[~is_missing]))
    if not (names := as_labels(key, distinct, len(distinct))):
        raise ValueError(f"{key} has no levels")
    order = sorted(range(len(names)), key=names.__getitem__)
    places = {distinct[old]: new for new, old in enumerate(order)}
    index = np.zeros(len(y), np.intp)
    index[~is_missing] = [places[label] for label in labels[~is_missing]]
    index.setflags(write=False)
    return tuple(names[old] for old in order), index
