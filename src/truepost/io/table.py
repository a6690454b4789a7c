"""The named columns of a CSV file, as people really save it."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.cells import DELIMITERS, MAX_TITLE_ROWS, Cells, Header, end_of_line, read_cells, split_rows
from truepost.io.numbers import MISSING, is_number, parse_numbers
from truepost.io.text import read_text, suggestion
from truepost.layout import Array

MAX_TABLE_BYTES = 256 * 2**20

_DATE_FORMS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%b %d, %Y", "%Y-%m", "%b %Y")


@dataclass(frozen=True)
class Table:
    """`rows` holds each row's line in the file. NaN stands for an empty cell."""

    path: Path
    rows: Sequence[int]
    numbers: dict[str, Array]
    times: list[Any] | None

    def place(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.rows[index]}, column {column!r}"


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    time: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
) -> Table:
    """The header is the first row that holds all the columns, and that settles the delimiter too."""
    text = read_text(path, MAX_TABLE_BYTES, encoding, "name its encoding in the model file's `encoding` key")
    textual = [] if time is None else [time]
    header = _find_header(path, text, [*columns, *textual])
    numeric, labels = ([_position(header, column) for column in names] for names in (columns, textual))
    body = text[end_of_line(text, header.row) :]
    # A single column has no delimiter, so a comma is part of a number, unless it follows R's row names.
    if len(header.names) == 1 and '",' not in body:
        header = replace(header, delimiter="|")
    cells = read_cells(
        header, body, numeric, labels, decimal=decimal, empty_rows_are_steps=empty_rows_are_steps
    )
    if (infinite := np.isinf(cells.numbers)).any():
        column, index = np.argwhere(infinite)[0]
        raise ValueError(f"{header.place(cells.rows[index], numeric[column])}: the number is not finite")
    times = _times(header, cells, labels[0], decimal) if labels else None
    return Table(path, cells.rows, dict(zip(columns, cells.numbers, strict=True)), times)


def _key(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", heading).casefold().replace("_", " ").lstrip("# ").split())


def _first_rows(path: Path, text: str) -> Iterator[Header]:
    for delimiter in DELIMITERS:
        # Under the wrong delimiter, a long line is one cell that is too large.
        with suppress(ValueError):
            for row, cells in islice(split_rows(path, text, delimiter), MAX_TITLE_ROWS):
                yield Header(path, delimiter, cells, row)


def _find_header(path: Path, text: str, columns: Sequence[str]) -> Header:
    wanted = set(map(_key, columns))
    best, most = None, -1
    for header in _first_rows(path, text[: 2**22]):
        found = len(wanted.intersection(map(_key, header.names)))
        if found == len(wanted):
            return header
        if found > most or (best is not None and found == most == 0 and len(header.names) > len(best.names)):
            best, most = header, found
    if best is None or not any(best.names):
        raise ValueError(f"{path} holds no table")
    missing = next(column for column in columns if _key(column) not in map(_key, best.names))
    raise ValueError(f"{path} has no column {missing!r}; {suggestion(missing, best.names)}")


def _position(header: Header, column: str) -> int:
    alike = [index for index, name in enumerate(header.names) if _key(name) == _key(column)]
    same = [index for index in alike if header.names[index].strip() == column]
    if len(same or alike) > 1:
        raise ValueError(f"{header.path}, row {header.row}: more than one column is headed {column!r}")
    return (same or alike)[0]


def _times(header: Header, cells: Cells, position: int, decimal: str | None) -> list[Any]:
    """Labels of the steps: numbers, or else text. Numbers and dates must rise."""

    def place(index: int) -> str:
        return header.place(cells.rows[index], position)

    labels: list[Any] = [cell.strip() for cell in cells.texts[0]]
    for index, label in enumerate(labels):
        if label.lower() in MISSING:
            raise ValueError(f"{place(index)}: {label!r} is not a time")
    if 2 * sum(map(is_number, labels[:99])) > len(labels[:99]):
        numbers = parse_numbers(labels, header.delimiter, decimal, place)
        whole = ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all()
        labels, readings = (numbers.astype(int) if whole else numbers).tolist(), [numbers]
    else:
        readings = list(_as_dates(labels))
    falls = [np.flatnonzero(np.diff(reading) <= 0) for reading in readings]
    if falls and all(map(len, falls)):
        index = min(falls, key=len)[0] + 1
        raise ValueError(
            f"{place(index)}: {labels[index]!r} follows {labels[index - 1]!r}, "
            "but the rows must be in order of time, one for each step"
        )
    return labels


def _as_dates(labels: list[str]) -> Iterator[Array]:
    """Each way to read all the labels as dates, in seconds."""
    for form in (None, *_DATE_FORMS):
        with suppress(ValueError):
            dates = [datetime.strptime(x, form) if form else datetime.fromisoformat(x) for x in labels]
            yield np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
