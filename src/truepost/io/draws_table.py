"""From a table of draws to variables. It has a row for each draw, and a column for each entry."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from truepost.io.text import few

_CHAIN = (".chain", "chain", "chain__")
_DRAW = (".iteration", "iteration", "iter__", "iter", "draw", ".draw", "draw__")
COUNTERS = _CHAIN + _DRAW
_ROW_NAMES = ("", "unnamed: 0")
# theta[1,2] from R and ArviZ, theta.1.2 from CmdStan, and theta.1.2. from R's data.frame.
_BRACKETED = re.compile(r"(.+?)\s*\[(.+)\]")
_DOTTED = re.compile(r"(.+?)\.(\d+(?:\.\d+)*)\.?")


def from_columns(
    source: object, columns: dict[str, np.ndarray], lines: np.ndarray | None = None
) -> xr.Dataset:
    """Columns may say which chain and draw a row is. Messages name `source`, and a row by its line."""
    columns = {name: values for name, values in columns.items() if name.lower() not in _ROW_NAMES}
    if lines is None:
        lines = 1 + np.arange(max(map(len, columns.values()), default=0))
    if not len(lines):
        raise ValueError(f"{source} holds no draws")
    rows = _rows_by_chain(source, columns, lines)
    return _dataset({name: v for name, v in columns.items() if name.lower() not in COUNTERS}, rows)


def from_entries(entries: Mapping[str, np.ndarray]) -> xr.Dataset:
    """From a (chain, draw) array under each heading."""
    if len(shapes := {array.shape for array in entries.values()}) > 1:
        raise ValueError(f"the entries differ in their numbers of chains and draws: {few(sorted(shapes))}")
    rows = np.arange(math.prod(shape := shapes.pop())).reshape(shape)
    return _dataset({heading: array.ravel() for heading, array in entries.items()}, rows)


def _rows_by_chain(source: object, columns: dict[str, np.ndarray], lines: np.ndarray) -> np.ndarray:
    """(chain, draw): the row that holds each draw."""
    by_case = {name.lower(): name for name in columns}
    keys = []
    for words, default in ((_CHAIN, np.zeros(len(lines))), (_DRAW, np.arange(len(lines)))):
        name = next((by_case[word] for word in words if word in by_case), None)
        key = default if name is None else columns[name]
        if key.dtype.kind == "f" and np.isnan(key).any():
            raise ValueError(f"{source}, row {lines[np.isnan(key).argmax()]}, column {name!r} is empty")
        keys.append(key)
    chain, draw = keys
    labels, chain, lengths = np.unique(chain, return_inverse=True, return_counts=True)
    if len(set(lengths)) > 1:
        raise ValueError(
            f"{source}: its {len(labels)} chains differ in length: {few(lengths.tolist())} draws"
        )
    rows = np.lexsort((np.arange(len(lines)) if draw.dtype == object else draw, chain)).reshape(
        len(labels), -1
    )
    for c, d in np.argwhere(draw[rows[:, 1:]] == draw[rows[:, :-1]])[:1]:
        raise ValueError(
            f"{source}: rows {lines[rows[c, d]]} and {lines[rows[c, d + 1]]} hold the same draw of one "
            "chain; a draw is one row, with a column for each entry and a `chain` column for several chains"
        )
    return rows


def _dataset(columns: dict[str, np.ndarray], rows: np.ndarray) -> xr.Dataset:
    entries: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for heading in columns:
        name, index = entry_of(heading)
        entries[name][index] = heading

    variables = {}
    for name, headings in entries.items():
        axes = [list(dict.fromkeys(labels)) for labels in zip(*headings, strict=False)]
        if len(set(map(len, headings))) > 1 or math.prod(map(len, axes)) != len(headings):
            # Entries that fill no array stay apart, and matter only if the model names their variable.
            for index, heading in headings.items():
                apart = f"{name}[{', '.join(index)}]" if index else name
                variables[apart] = xr.DataArray(columns[heading][rows], dims=("chain", "draw"))
        else:
            variables[name] = _array(name, axes, headings, columns, rows)
    return xr.Dataset(variables)


def entry_of(heading: str) -> tuple[str, tuple[str, ...]]:
    """The variable's name, and the entry's index as written."""
    if bracketed := _BRACKETED.fullmatch(heading):
        return bracketed[1], tuple(part.strip() for part in re.split(r",|\]\[", bracketed[2]))
    if dotted := _DOTTED.fullmatch(heading):
        return dotted[1], tuple(dotted[2].split("."))
    return heading, ()


def _axis(texts: list[str]) -> dict[str, Any]:
    """Each index as written, with its label, in order. A count from 1 becomes one from 0."""
    with suppress(ValueError):
        numbers = sorted(map(int, texts))
        if numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(texts))):
            return {text: position for position, text in enumerate(sorted(texts, key=int))}
        return {text: int(text) for text in texts}
    with suppress(ValueError):
        return {text: float(text) for text in texts}
    return {text: text for text in texts}


def _array(
    name: str,
    indices: list[list[str]],
    headings: dict[tuple[str, ...], str],
    columns: dict[str, np.ndarray],
    rows: np.ndarray,
) -> xr.DataArray:
    axes = [_axis(texts) for texts in indices]
    stacked = np.stack([columns[headings[index]] for index in product(*axes)], axis=-1)
    in_order = (np.diff(rows.ravel()) > 0).all()
    values = (stacked if in_order else stacked[rows]).reshape(*rows.shape, *map(len, axes))

    # Stan has no labels. In other files a count may be the model's labels, so align needs it as written.
    heading = next(iter(headings.values()))
    is_stans = "lp__" in columns or heading[-1].isdigit()
    coords = {}
    for number, (axis, texts) in enumerate(zip(axes, indices, strict=True)):
        dim, labels = f"{name}_dim_{number}", list(axis.values())
        may_be_labels = all(map(str.isdecimal, texts)) and not (is_stans and texts == list(axis))
        coords[dim] = (dim, labels, {"headings": list(map(int, texts))} if may_be_labels else {})
    return xr.DataArray(values, coords, ("chain", "draw", *coords))
