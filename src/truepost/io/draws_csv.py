"""Draws in a CSV file, as CmdStan, R or pandas writes it: a row for each draw, a column for each entry."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import xarray as xr

from truepost.io.csv_parser import COMMENT, DELIMITERS, Header, find_header, normalised
from truepost.io.draws_table import COUNTERS, from_columns
from truepost.io.numbers import MISSING, has_value, is_number, parse_numbers
from truepost.io.rows import read_rows
from truepost.io.sampler_output import INDEPENDENT
from truepost.io.text import read_text

MAX_CSV_BYTES = 2**30

_FLAGS = {"true": 1.0, "false": 0.0}
# CmdStan's methods that draw independently from a fitted distribution.
_APPROXIMATIONS = ("pathfinder", "variational", "laplace")


def read_csv(path: Path, formats: str) -> xr.Dataset:
    """`formats` ends the message for a file that is no table."""
    text = normalised(read_text(path, MAX_CSV_BYTES, advice=formats))
    if (header := find_header(path, text, _fit, DELIMITERS + " ")) is None:
        raise ValueError(
            f"{path} holds no draws: a table needs a row of names, then rows of numbers; {formats}"
        )
    header = replace(header, names=_headings(header))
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
    draws = from_columns(
        path, {name: values[p] for p, name in enumerate(header.names)}, np.asarray(rows.lines)
    )
    return draws.assign_attrs({INDEPENDENT: 1}) if settings.get("method") in _APPROXIMATIONS else draws


def _fit(header: Header, above: Sequence[list[str]]) -> float:
    """The header is the row of words above the numbers. The right delimiter splits both into equal parts."""
    if COMMENT.match(header.names[0]) or not _is_numbers(header.first) or _is_numbers(header.names):
        return 0
    # One row of numbers may belong to a title, but two in a row are draws.
    if any(_is_numbers(upper) and _is_numbers(lower) for upper, lower in pairwise(above)):
        return 0
    width = len(_headings(header))
    is_as_wide = len(header.first) >= width and not any(map(str.strip, header.first[width:]))
    others = "[;\t|]" if width > 1 and header.delimiter != " " else "[,;\t|]"
    is_split = not re.search(rf"\d{others}|{others}-?\d", " ".join(header.first))
    if header.delimiter == " " and not (is_as_wide and is_split):  # or any sentence could be a header
        return 0
    return (1 + 2 * is_as_wide + 2 * is_split + (width > 1)) / 6


def _is_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:50] if cell.strip().lower() not in MISSING]
    return bool(filled) and not COMMENT.match(cells[0]) and 2 * sum(map(has_value, filled)) >= len(filled)


def _headings(header: Header) -> list[str]:
    """Unquoted, x[1,2] comes in two cells. R's write.table gives its row names no heading."""
    names: list[str] = []
    for cell in header.names:
        if names and names[-1].count("[") > names[-1].count("]"):
            names[-1] += header.delimiter + cell.strip()
        else:
            names.append(cell.strip())
    return ["", *names] if _has_row_names(header, names) else names


def _has_row_names(header: Header, names: list[str]) -> bool:
    """A header that lacks its last name must not shift the others, so the row must start as R's do."""
    cells = [cell.strip() for cell in header.first]
    if not cells or not (cells[0].isdecimal() or not is_number(cells[0])):
        return False
    is_counter = names[0].lower() in COUNTERS
    if _filled_width(cells) == _filled_width(names) + 1:
        return header.first_is_quoted or (cells[0] == "1" and not is_counter)
    return len(cells) == len(names) + 1 and header.first_is_quoted and not is_counter


def _filled_width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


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
