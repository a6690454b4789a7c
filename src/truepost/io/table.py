"""The named columns of a CSV file, as people really save it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.csv_parser import Header, find_header, normalised
from truepost.io.numbers import MISSING, is_number, parse_numbers
from truepost.io.rows import DataRows, read_rows
from truepost.io.text import read_text, suggestion
from truepost.io.times import require_rising
from truepost.layout import Array

MAX_TABLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class DataTable:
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
    ordered: bool = False,
    encoding: str = "utf-8",
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
) -> DataTable:
    """The header is the first row that holds all the columns. The times must rise, unless `ordered`."""
    advice = "name its encoding in the model file's `encoding` key"
    text = normalised(read_text(path, MAX_TABLE_BYTES, encoding, advice))
    textual = [] if time is None else [time]
    header = _header(path, text, [*columns, *textual])
    numeric, labels = ([_position(header, column) for column in names] for names in (columns, textual))
    body = text[header.end(text) :]
    # A single column has no delimiter, so a comma is part of a number, unless it follows R's row names.
    if len(header.names) == 1 and '",' not in body:
        header = replace(header, delimiter="|")
    rows = read_rows(
        header, body, numeric, labels, decimal=decimal, empty_rows_are_steps=empty_rows_are_steps
    )
    if (infinite := np.isinf(rows.numbers)).any():
        column, index = np.argwhere(infinite)[0]
        raise ValueError(f"{header.place(rows.lines[index], numeric[column])}: the number is not finite")
    times = _times(header, rows, labels[0], decimal, ordered) if labels else None
    return DataTable(path, rows.lines, dict(zip(columns, rows.numbers, strict=True)), times)


def _key(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", heading).casefold().replace("_", " ").lstrip("# ").split())


def _header(path: Path, text: str, columns: Sequence[str]) -> Header:
    wanted = set(map(_key, columns))

    def fit(header: Header, _: object) -> float:
        # With none of the columns, the widest row is the one to suggest names from.
        found = len(wanted.intersection(map(_key, header.names)))
        return (found or 1 - 1 / (1 + len(header.names))) / len(wanted)

    if (header := find_header(path, text, fit)) is None:
        raise ValueError(f"{path} holds no table")
    present = set(map(_key, header.names))
    if missing := [column for column in columns if _key(column) not in present]:
        raise ValueError(f"{path} has no column {missing[0]!r}; {suggestion(missing[0], header.names)}")
    return header


def _position(header: Header, column: str) -> int:
    alike = [index for index, name in enumerate(header.names) if _key(name) == _key(column)]
    same = [index for index in alike if header.names[index].strip() == column]
    if len(same or alike) > 1:
        raise header.error(header.row, f"more than one column is headed {column!r}")
    return (same or alike)[0]


def _times(header: Header, rows: DataRows, position: int, decimal: str | None, ordered: bool) -> list[Any]:
    """Labels of the steps: numbers, or else text."""

    def place(index: int) -> str:
        return header.place(rows.lines[index], position)

    labels: list[Any] = [cell.strip() for cell in rows.texts[position]]
    for index, label in enumerate(labels):
        if label.lower() in MISSING:
            raise ValueError(f"{place(index)}: {label!r} is not a time")
    if 2 * sum(map(is_number, labels[:99])) > len(labels[:99]):
        numbers = parse_numbers(labels, header.delimiter, decimal, place)
        whole = ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all()
        labels = (numbers.astype(int) if whole else numbers).tolist()
    if not ordered:
        require_rising(labels, place)
    return labels
