"""How a table's named columns become those of a regression's X."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.arrays import as_floats
from truepost.layout import Array
from truepost.models.factors import as_factor, places

MAX_COEFFICIENTS = 5_000
MAX_CODED_ENTRIES = 100_000_000


@dataclass(frozen=True)
class Predictor:
    """A column of numbers, or a factor with a column of indicators for each level from `first` on."""

    name: Any
    levels: tuple[Any, ...] | None = None
    first: int = 0

    @property
    def labels(self) -> list[Any]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[self.first :]]


@dataclass(frozen=True)
class Coding:
    """R's treatment contrasts, under which each factor's first level is its reference and has no coefficient.

    With no intercept, the first factor keeps all its levels.
    """

    predictors: tuple[Predictor, ...]
    intercept: bool

    @property
    def labels(self) -> list[Any]:
        return ["intercept"] * self.intercept + [label for p in self.predictors for label in p.labels]

    def design(self, table: Any) -> Array:
        """X for new rows. A single value stands for a whole column."""
        names = dict.fromkeys(column_names(table))
        if missing := [p.name for p in self.predictors if p.name not in names]:
            raise ValueError(f"X has no column {missing[0]!r}; it needs {[p.name for p in self.predictors]}")
        columns = [
            _numbers(p.name, table) if p.levels is None else places(_key(p.name), table[p.name], p.levels)
            for p in self.predictors
        ]
        if len(shapes := {column.shape for column in columns} - {()}) > 1:
            raise ValueError(f"the columns of X differ in shape: {sorted(shapes)}")
        # With only an intercept, any column tells the number of rows.
        others = (np.shape(table[name]) for name in names if not columns)
        return self._matrix(columns, next(iter(shapes), next(others, ())))

    def _matrix(self, columns: Sequence[np.ndarray], rows: tuple[int, ...]) -> Array:
        """From each predictor's numbers, or its places among the levels."""
        blocks = [np.ones(int(self.intercept))]
        for p, column in zip(self.predictors, columns, strict=True):
            column = column[..., None]
            blocks.append(column if p.levels is None else column == np.arange(p.first, len(p.levels)))
        return np.concatenate([np.broadcast_to(block, (*rows, block.shape[-1])) for block in blocks], -1)


def column_names(table: Any) -> list[Any]:
    """Of a DataFrame or a dict of columns. An array has none."""
    return list(table if isinstance(table, Mapping) else getattr(table, "columns", ()))


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def code(table: Any, seen: np.ndarray, categorical: Sequence[Any], intercept: bool) -> tuple[Coding, Array]:
    """A table's coding and its X. `seen` says in which rows y is observed."""
    names = column_names(table)
    if isinstance(categorical, str) or any(name not in names for name in categorical):
        raise ValueError(f"categorical must be a list of X's columns, which are {names}; got {categorical!r}")
    columns: dict[Any, np.ndarray] = {
        name: _numbers(name, table) for name in names if name not in categorical
    }
    for name, column in columns.items():
        if column.shape != seen.shape or seen.ndim != 1:
            raise ValueError(
                f"{_key(name)} has shape {column.shape} and y has {seen.shape}, but both must be (N,)"
            )
    has_constant = intercept or (bool(categorical) and any(_is_constant(x[seen]) for x in columns.values()))
    predictors = []
    for name in names:
        if name in columns:
            predictors.append(Predictor(name))
            continue
        levels, columns[name] = _levels(name, table[name], seen)
        if has_constant and len(levels) == 1:
            raise ValueError(
                f"{_key(name)} has only the level {levels[0]!r}, so it has no effect to estimate"
            )
        predictors.append(Predictor(name, levels, int(has_constant)))
        has_constant = True
    coding = Coding(tuple(predictors), intercept)
    d = len(coding.labels)
    if categorical and (d > MAX_COEFFICIENTS or d * len(seen) > MAX_CODED_ENTRIES):
        raise ValueError(
            f"categorical makes {d:,} columns of {len(seen):,} rows, past the limit of {MAX_COEFFICIENTS:,} "
            f"coefficients or {MAX_CODED_ENTRIES:,} entries; state a factor with many levels in groups"
        )
    return coding, coding._matrix([columns[name] for name in names], seen.shape)


def _levels(name: Any, column: Any, seen: np.ndarray) -> tuple[tuple[Any, ...], np.ndarray]:
    """Those beside an observed y, as in R's lm, and each row's place. A pandas category keeps its order."""
    levels, index = as_factor(_key(name), column, seen)
    used = np.unique(index[seen] if seen.any() else index)
    if hasattr(getattr(column, "dtype", None), "categories"):
        ranks = np.zeros(len(levels), int)
        np.maximum.at(ranks, index, np.asarray(getattr(column, "cat", column).codes))
        used = used[np.argsort(ranks[used])]
    elif isinstance(levels[0], str):
        used = np.array(sorted(used, key=lambda place: _alphabetical(levels[place])))
    new = np.zeros(len(levels), np.intp)
    new[used] = np.arange(len(used))
    return tuple(levels[old] for old in used), new[index]


def _alphabetical(text: str) -> tuple[str, str]:
    """As R sorts in most locales: case and accents only break ties, and small letters come first."""
    letters = unicodedata.normalize("NFD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)), text.swapcase()


def _numbers(name: Any, table: Any) -> Array:
    column = table[name]
    values = np.asarray(column)
    has_text = values.dtype.kind in "OSU" and any(isinstance(value, str | bytes) for value in values.flat)
    if has_text or hasattr(getattr(column, "dtype", None), "categories"):
        raise ValueError(f"{_key(name)} holds text or categories; make it numbers, or list it in categorical")
    return as_floats(_key(name), column)


def _is_constant(column: Array) -> bool:
    return bool(column.any() and (column == column[0]).all())


def _key(name: Any) -> str:
    return f"X[{name!r}]"
