"""The named columns of a CSV file, as people really save it."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    cells = read_cells(header, body, numeric, labels, decimal=decimal, empty_rows_are_steps=empty_rows_are_steps)
    for column, index in np.argwhere(np.isinf(cells.numbers))[:1]:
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
    """Labels of the steps: numbers if they all are, or else text. Numbers and ISO dates must rise."""

    def place(index: int) -> str:
        return header.place(cells.rows[index], position)

    labels: list[Any] = [cell.strip() for cell in cells.texts[0]]
    for index, label in enumerate(labels):
        if label.lower() in MISSING or (labels[0][0] in "-0123456789" and label[0].isalpha()):
            raise ValueError(f"{place(index)}: {label[:40]!r} is not a time")
    if all(map(is_number, labels)):
        order = parse_numbers(labels, header.delimiter, decimal, place)
        whole = ((order == order.round()) & (np.abs(order) < 2**53)).all()
        labels = (order.astype(int) if whole else order).tolist()
    else:
        try:
            moments = [datetime.fromisoformat(label) for label in labels]
        except ValueError:
            return labels
        order = np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments])
    for index in np.flatnonzero(np.diff(order) <= 0)[:1]:
        raise ValueError(
            f"{place(index + 1)}: {labels[index + 1]!r} follows {labels[index]!r}, "
            "but the rows must be in order of time, one for each step"
        )
    return labels
