"""A model file's vectors and matrices, whose entries are numbers or the names of columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepost.io.table import DataTable
from truepost.layout import Array

MAX_ENTRIES = 100_000_000


def column_names(value: Any) -> Iterator[str]:
    """Of a prior, only the covariance that it multiplies can name columns."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from column_names(value.get("times"))
    elif isinstance(value, list):
        for item in value:
            yield from column_names(item)


def varies(value: Any) -> bool:
    return next(column_names(value), None) is not None


def is_sum(value: Any) -> bool:
    """Whether a covariance is a list of terms, which it is if any has a prior."""
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def shape_of(key: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list):
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise ValueError(f"{key}: {value!r} is neither a number nor the name of a column")
        return ()
    shapes = {shape_of(key, item) for item in value}
    if len(shapes) > 1:
        raise ValueError(f"{key}: its rows differ in length")
    return (len(value), *next(iter(shapes), ()))


def require_room(key: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ENTRIES:
        raise ValueError(f"{key} would have shape {shape}, past the limit of {MAX_ENTRIES:,} entries")


@dataclass(frozen=True)
class Columns:
    """Turns entries into arrays with a leading axis over the rows. What names no column stays as it is.

    `needed` says where a cell must be filled: (rows,), or (rows, m) for each observed series. Its length
    is the number of rows used.
    """

    table: DataTable

    def vector(self, key: str, value: Any, size: int, needed: np.ndarray) -> Any:
        if not varies(value):
            return value
        return self.stack(key, value if isinstance(value, list) else [value] * size, needed)

    def matrix(self, key: str, value: Any, shape: tuple[int, int], needed: np.ndarray) -> Any:
        if not varies(value):
            return value
        if isinstance(value, str):
            require_room(key, (len(needed), *shape))
            value = _diagonal([value] * shape[0])
        return self.stack(key, value if len(shape_of(key, value)) > 1 else [value], needed)

    def covariance(self, key: str, value: Any, size: int, needed: np.ndarray) -> Any:
        if not varies(value):
            return value
        if is_sum(value):
            return [self.covariance(key, term, size, needed) for term in value]
        if isinstance(value, dict):
            return value | {"times": self.covariance(key, value["times"], size, needed)}
        require_room(key, (len(needed), size, size))
        if len(shape := shape_of(key, value)) < 2:
            value = _diagonal(value if shape else [value] * size)
        if shape_of(key, value) != (size, size):
            raise ValueError(f"{key} has shape {shape}, but must have {(size, size)} or {(size,)}")
        if needed.ndim == 1:
            return self.stack(key, value, needed)
        # A series with a gap is made independent of the rest, so that filling its cells harms no other.
        both = needed[:, :, None] & needed[:, None, :]
        return self.stack(key, value, both) * (both | np.eye(size, dtype=bool))

    def stack(self, key: str, value: Any, needed: np.ndarray | None = None) -> Array:
        """(rows, *shape). With no `needed`, an empty cell is a gap."""
        shape = shape_of(key, value)
        rows = len(self.table.rows if needed is None else needed)
        require_room(key, (rows, *shape))
        if needed is not None and needed.shape[1:] != shape[: needed.ndim - 1]:
            raise ValueError(f"{key} has shape {shape}, but y has {needed.shape[1]} columns")
        stacked = np.empty((*shape, rows))
        for position, entry in np.ndenumerate(np.array(value, dtype=object)):
            if isinstance(entry, str):
                where = None if needed is None else needed[:, *position[: needed.ndim - 1]]
                entry = self.table.numbers[entry] if where is None else self._filled(key, entry, where)
            stacked[position] = entry
        return np.moveaxis(stacked, -1, 0)

    def factor(self, key: str, column: str, needed: np.ndarray) -> list[Any]:
        levels = self.table.factors[column]
        for index in np.flatnonzero(needed & np.array([level is None for level in levels]))[:1]:
            raise ValueError(
                f"{self.table.place(int(index), column)} is empty or marks a missing value, "
                f"but {key} needs a level there"
            )
        return levels

    def _filled(self, key: str, column: str, needed: np.ndarray) -> Array:
        numbers = self.table.numbers[column][: len(needed)]
        empty = np.isnan(numbers)
        if not empty.any():
            return numbers
        if (lacking := np.flatnonzero(empty & needed)).size:
            is_move = len(needed) < len(self.table.rows)
            why = " for the move from this row to the next" if is_move else ""
            raise ValueError(f"{self.table.place(int(lacking[0]), column)} is empty, but {key} needs it{why}")
        # What stands beside a gap has no effect, so any valid value will do.
        return np.where(empty, 1.0 if empty.all() else np.nanmax(numbers), numbers)


def _diagonal(entries: list[Any]) -> list[list[Any]]:
    return [[entry if i == j else 0 for j in range(len(entries))] for i, entry in enumerate(entries)]
