"""Draws in a CSV file, as CmdStan, R or pandas writes it: a row for each draw, a column for each entry."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from truepost.io.csv_parser import COMMENT, Header, find_header, normalised
from truepost.io.numbers import MISSING, has_value, is_number, parse_numbers
from truepost.io.rows import read_rows
from truepost.io.text import few, read_text

MAX_CSV_BYTES = 2**30

_CHAIN = (".chain", "chain", "chain__")
_DRAW = (".iteration", "iteration", "iter__", "iter", "draw", ".draw", "draw__")
_ROW_NAMES = ("", "unnamed: 0")
_FLAGS = {"true": 1.0, "false": 0.0}
# theta[1,2] from R and ArviZ, theta.1.2 from CmdStan, and theta.1.2. from R's data.frame.
_BRACKETED = re.compile(r"(.+?)\s*\[(.+)\]")
_DOTTED = re.compile(r"(.+?)\.(\d+(?:\.\d+)*)\.?")


def read_csv(path: Path) -> xr.Dataset:
    text = normalised(read_text(path, MAX_CSV_BYTES, advice="draws must be netCDF, Zarr, .npz or CSV"))
    if (header := find_header(path, text, _fit)) is None:
        raise ValueError(f"{path} holds no draws: it needs a row of names, then rows of numbers")
    header = replace(header, names=_names(header.names, header.delimiter))
    if repeated := [name for name, count in Counter(header.names).items() if count > 1 and name]:
        raise header.error(header.row, f"more than one column is headed {repeated[0]!r}")
    start, end = header.end(text), len(text)
    if settings := dict(re.findall(r"^#\s*(\w+)\s*=\s*(\S+)", text[:start], re.MULTILINE)):
        first_draw, end = _stan_draws(path, text, start, settings)
        header, start = replace(header, row=header.row + text.count("\n", start, first_draw)), first_draw

    numeric = [p for p, cell in enumerate(header.first[: len(header.names)]) if has_value(cell)]
    textual = sorted({*range(len(header.names))} - {*numeric})
    rows = read_rows(header, text[start:end], numeric, textual, full_rows=True)
    values = dict(zip(numeric, rows.numbers, strict=True))
    values |= {p: _from_text(header, rows.lines, p, rows.texts[p]) for p in textual}
    columns = {name: values[p] for p, name in enumerate(header.names) if name.lower() not in _ROW_NAMES}

    order = _rows_by_chain(path, columns, np.asarray(rows.lines))
    return _dataset({name: v for name, v in columns.items() if name.lower() not in _CHAIN + _DRAW}, order)


def _fit(header: Header, above: Sequence[list[str]]) -> float:
    """The header is the row of words above the numbers. The right delimiter splits both into equal parts."""
    if COMMENT.match(header.names[0]) or not _is_numbers(header.first) or _is_numbers(header.names):
        return 0
    # One row of numbers may belong to a title, but two in a row are draws.
    if any(_is_numbers(upper) and _is_numbers(lower) for upper, lower in pairwise(above)):
        return 0
    width = len(_names(header.names, header.delimiter))
    is_as_wide = len(header.first) >= width and not any(map(str.strip, header.first[width:]))
    others = "[;\t|]" if width > 1 else "[,;\t|]"
    is_split = not re.search(rf"\d{others}|{others}-?\d", " ".join(header.first))
    return (1 + 2 * is_as_wide + 2 * is_split + (width > 1)) / 6


def _is_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:50] if cell.strip().lower() not in MISSING]
    return bool(filled) and not COMMENT.match(cells[0]) and 2 * sum(map(has_value, filled)) >= len(filled)


def _names(cells: list[str], delimiter: str) -> list[str]:
    """Unquoted, x[1,2] comes in two cells."""
    names: list[str] = []
    for cell in cells:
        if names and names[-1].count("[") > names[-1].count("]"):
            names[-1] += delimiter + cell.strip()
        else:
            names.append(cell.strip())
    return names


def _stan_draws(path: Path, text: str, start: int, settings: dict[str, str]) -> tuple[int, int]:
    """The span of text that holds draws: not the warm-up, ADVI's first row (its mean) or the timings."""
    method, skipped = settings.get("method"), 0
    if method == "optimize":
        raise ValueError(f"{path} holds the result of an optimisation, not draws")
    if "stan_version_major" in settings and not text.endswith("\n") and "\n#" not in text[text.rfind("\n") :]:
        raise ValueError(f"{path} is cut short: its last row does not end")
    if (adapted := text.find("\n# Adaptation terminated", start - 1)) >= 0:
        start = adapted + 1
    elif method == "variational":
        skipped = 1
    elif settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        try:
            skipped = math.ceil(int(settings.get("num_warmup") or settings["warmup"]) / int(settings["thin"]))
        except (KeyError, ValueError, ZeroDivisionError):
            raise ValueError(f"{path} holds warm-up rows, but does not say how many") from None
    while start < len(text) and (skipped or text[start] in "#\n"):
        skipped -= text[start] not in "#\n"
        start = text.find("\n", start) + 1 or len(text)
    end = len(text)
    while end > start and text[last := text.rfind("\n", 0, end - 1) + 1] in "#\n":
        end = last
    return start, end


def _from_text(header: Header, rows: Sequence[int], position: int, column: Sequence[str]) -> np.ndarray:
    """Flags and numbers as numbers. Anything else stays text, which matters only if the model names it."""
    with suppress(KeyError):
        return np.array([_FLAGS[cell.strip().lower()] for cell in column])
    filled = [cell for cell in column[:999] if cell.strip()]
    if 2 * sum(map(is_number, filled)) >= len(filled):
        return parse_numbers(column, header.delimiter, None, lambda i: header.place(rows[i], position))
    return np.array(column, dtype=object)


def _rows_by_chain(path: Path, columns: dict[str, np.ndarray], lines: np.ndarray) -> np.ndarray:
    """(chain, draw): the row that holds each draw."""
    by_case = {name.lower(): name for name in columns}
    keys = []
    for words, default in ((_CHAIN, np.zeros(len(lines))), (_DRAW, np.arange(len(lines)))):
        name = next((by_case[word] for word in words if word in by_case), None)
        key = default if name is None else columns[name]
        if key.dtype.kind == "f" and np.isnan(key).any():
            raise ValueError(f"{path}, row {lines[np.isnan(key).argmax()]}, column {name!r} is empty")
        keys.append(key)
    chain, draw = keys
    labels, chain, lengths = np.unique(chain, return_inverse=True, return_counts=True)
    if len(set(lengths)) > 1:
        raise ValueError(f"{path}: its {len(labels)} chains differ in length: {few(lengths.tolist())} draws")
    rows = np.lexsort((np.arange(len(lines)) if draw.dtype == object else draw, chain)).reshape(
        len(labels), -1
    )
    for c, d in np.argwhere(draw[rows[:, 1:]] == draw[rows[:, :-1]])[:1]:
        raise ValueError(
            f"{path}: rows {lines[rows[c, d]]} and {lines[rows[c, d + 1]]} hold the same draw of one chain; "
            "a draw is one row, with a column for each entry and a `chain` column for several chains"
        )
    return rows


def _dataset(columns: dict[str, np.ndarray], rows: np.ndarray) -> xr.Dataset:
    entries: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for heading in columns:
        name, index = _entry(heading)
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


def _entry(heading: str) -> tuple[str, tuple[str, ...]]:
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
