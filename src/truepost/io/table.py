"""The named columns of a CSV file, as people really save it."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.numbers import MISSING, is_number, parse_numbers
from truepost.io.text import read_text, suggestion
from truepost.layout import Array

MAX_TABLE_BYTES = 200 * 2**20
MAX_TITLE_ROWS = 200
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """The cells of the wanted columns. `rows` holds each row's line in the file."""

    path: Path
    rows: list[int]
    cells: dict[str, Sequence[str]]
    delimiter: str
    decimal: str | None

    def place(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.rows[index]}, column {column!r}"

    def numbers(self, columns: Sequence[str]) -> dict[str, Array]:
        """NaN stands for an empty cell."""
        count = len(self.rows)
        cells = [cell for column in columns for cell in self.cells[column]]

        def place(index: int) -> str:
            return self.place(index % count, columns[index // count])

        numbers = parse_numbers(cells, self.delimiter, self.decimal, place)
        if (infinite := np.flatnonzero(np.isinf(numbers))).size:
            raise ValueError(f"{place(infinite[0])}: {cells[infinite[0]]!r} is not finite")
        return dict(zip(columns, numbers.reshape(len(columns), count), strict=True))

    def times(self, column: str) -> list[Any]:
        """Labels of the steps: numbers if they all are, or else text. Numbers and ISO dates must rise."""
        labels = [cell.strip() for cell in self.cells[column]]
        for index, label in enumerate(labels):
            if label.lower() in MISSING or (labels[0][0].isdigit() and label[0].isalpha()):
                raise ValueError(f"{self.place(index, column)}: {label[:40]!r} is not a time")
        if all(map(is_number, labels)):
            numbers = self.numbers([column])[column]
            self._require_rising(column, numbers)
            return (numbers.astype(int) if (numbers == numbers.round()).all() else numbers).tolist()
        try:
            seconds = np.array([datetime.fromisoformat(label).timestamp() for label in labels])
        except ValueError:
            return labels
        self._require_rising(column, seconds)
        return labels

    def _require_rising(self, column: str, times: Array) -> None:
        if (late := np.flatnonzero(np.diff(times) <= 0)).size:
            before, after = self.cells[column][late[0] : late[0] + 2]
            raise ValueError(
                f"{self.place(late[0] + 1, column)}: {after!r} follows {before!r}, "
                "but the rows must be in order of time, one for each step"
            )


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
) -> Table:
    """The header is the first row that holds all the `columns`, and that settles the delimiter too."""
    text = read_text(path, MAX_TABLE_BYTES, encoding, "name its encoding in the model file's `encoding` key")
    delimiter, header_row, header = _find_header(path, text, columns)
    positions = [_position(path, header_row, header, column) for column in columns]

    rows: list[int] = []
    kept: list[list[str]] = []
    empty: list[int] = []
    for row, cells in split_rows(path, text, delimiter):
        if row <= header_row:
            continue
        if not any(map(str.strip, cells)):
            if empty_rows_are_steps and not rows and cells and delimiter in text[: 2**16]:
                raise ValueError(
                    f"{path}, row {row}: an empty first row may be a missing step or no step at all; "
                    "write NA in it or delete it"
                )
            empty.append(row)
            continue
        if empty_rows_are_steps and rows:
            rows += empty
            kept += [[""] * len(columns)] * len(empty)
        empty.clear()
        cells = fit_row(path, row, cells, header)
        rows.append(row)
        kept.append([cells[position] for position in positions])
    if not rows:
        raise ValueError(f"{path} has no rows below its header")
    return Table(path, rows, dict(zip(columns, zip(*kept, strict=True), strict=True)), delimiter, decimal)


def split_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number. Comment lines are left out."""
    # Python's csv writer doubles the carriage return on Windows, which adds no row.
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{path}, row {reader.line_num}: {error}") from None


def fit_row(path: Path, row: int, cells: list[str], header: list[str]) -> list[str]:
    """The row with one cell under each heading."""
    if any(map(str.strip, cells[len(header) :])):
        raise ValueError(f"{path}, row {row}: {len(cells)} cells, but the header has {len(header)}")
    return cells[: len(header)] + [""] * (len(header) - len(cells))


def _key(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", heading).casefold().replace("_", " ").split())


def _find_header(path: Path, text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    wanted = {_key(column) for column in columns}
    candidates = [
        (delimiter, row, cells)
        for delimiter in DELIMITERS
        for row, cells in islice(split_rows(path, text[: 2**17], delimiter), MAX_TITLE_ROWS)
    ]
    if not candidates:
        raise ValueError(f"{path} is empty")
    delimiter, row, header = max(candidates, key=lambda c: (len(wanted & set(map(_key, c[2]))), len(c[2])))
    for column in columns:
        if _key(column) not in map(_key, header):
            raise ValueError(f"{path} has no column {column!r}; {suggestion(column, header)}")
    return delimiter, row, header


def _position(path: Path, row: int, header: list[str], column: str) -> int:
    alike = [index for index, heading in enumerate(header) if _key(heading) == _key(column)]
    same = [index for index in alike if header[index].strip() == column]
    if len(same or alike) > 1:
        raise ValueError(f"{path}, row {row}: more than one column is headed {column!r}")
    return (same or alike)[0]
