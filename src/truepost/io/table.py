"""The named columns of a CSV file, as people really save it."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.csv_parser import SPREADSHEET_ERROR, Header, find_header, normalised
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
    # Each row's level of a factor, or None.
    factors: dict[str, list[Any]]

    def place(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.rows[index]}, column {column!r}"


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    time: str | None = None,
    factors: Sequence[str] = (),
    advice: Mapping[str, str] | None = None,
    ordered: bool = False,
    period: int | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
) -> DataTable:
    """The header is the first row that holds all the columns.

    Unless `ordered`, the times must rise, and evenly if the rows have a `period`.
    `advice` says, for some of the columns, what to do about text in them.
    """
    remedy = "name its encoding in the model file's `encoding` key"
    text = normalised(read_text(path, MAX_TABLE_BYTES, encoding, remedy))
    textual = [*factors] if time is None else [*factors, time]
    header = _header(path, text, [*columns, *textual])
    numeric, labels = ([_position(header, column) for column in names] for names in (columns, textual))
    body = text[header.end(text) :]
    # A single column has no delimiter, so a comma is part of a number, unless it follows R's row names.
    if len(header.names) == 1 and '",' not in body:
        header = replace(header, delimiter="|")
    rows = read_rows(
        header,
        body,
        numeric,
        labels,
        decimal=decimal,
        advice=[(advice or {}).get(column, "") for column in columns],
        empty_rows_are_steps=empty_rows_are_steps,
    )
    if (infinite := np.isinf(rows.numbers)).any():
        column, index = np.argwhere(infinite)[0]
        raise ValueError(f"{header.place(rows.lines[index], numeric[column])}: the number is not finite")
    times = None if time is None else _times(header, rows, labels[-1], decimal, ordered, period)
    levels = {name: _levels(header, rows, p, decimal) for name, p in zip(factors, labels, strict=False)}
    return DataTable(path, rows.lines, dict(zip(columns, rows.numbers, strict=True)), times, levels)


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
    # R's write.table gives its row names no heading.
    first = header.first
    if (
        header.first_is_quoted
        and len(first) == len(header.names) + 1
        and first[0] == "1"
        and first[-1].strip()
    ):
        header = replace(header, names=["", *header.names])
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


def _times(
    header: Header, rows: DataRows, position: int, decimal: str | None, ordered: bool, period: int | None
) -> list[Any]:
    """Labels of the steps: numbers, or else text."""

    def place(index: int) -> str:
        return header.place(rows.lines[index], position)

    labels: list[Any] = [cell.strip() for cell in rows.texts[position]]
    for index, label in enumerate(labels):
        if label.lower() in MISSING:
            raise ValueError(f"{place(index)}: {label!r} is not a time")
    if 2 * sum(map(is_number, labels[:99])) > len(labels[:99]):
        labels = _whole_if_all(parse_numbers(labels, header.delimiter, decimal, place))
    if not ordered:
        require_rising(labels, place, period)
    return labels


def _levels(header: Header, rows: DataRows, position: int, decimal: str | None) -> list[Any]:
    """Numbers if all are, or else text. Two spellings that may be one level are refused."""
    cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in rows.texts[position]]
    texts = [text for text in dict.fromkeys(cells) if text.lower() not in MISSING]

    def place(index: int) -> str:
        return header.place(rows.lines[cells.index(texts[index])], position)

    levels: list[Any] = texts
    # A longer number is an identifier, whose last digits a float would lose.
    if texts and all(is_number(text) and len(text) < 16 for text in texts):
        levels = _whole_if_all(parse_numbers(texts, header.delimiter, decimal, place))
    first: dict[Any, str] = {}
    for index, (text, level) in enumerate(zip(texts, levels, strict=True)):
        if SPREADSHEET_ERROR.fullmatch(text):
            raise ValueError(f"{place(index)}: {text!r} is a spreadsheet's error, and no level")
        plain = unicodedata.normalize("NFKC", text).rstrip(".\0")
        # Single letters often are codes that differ by case.
        key = level if levels is not texts else plain.casefold() if len(plain) > 1 else plain
        if first.setdefault(key, text) != text:
            raise ValueError(
                f"{place(index)}: {text!r} and {first[key]!r} may be one level or two; "
                "spell them alike, or relabel one"
            )
    return list(map(dict(zip(texts, levels, strict=True)).get, cells))


def _whole_if_all(numbers: Array) -> list[Any]:
    whole = ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all()
    return list((numbers.astype(int) if whole else numbers).tolist())
