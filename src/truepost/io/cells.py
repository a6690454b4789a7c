"""The rows below a CSV header, as numbers and text."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, islice
from pathlib import Path

import numpy as np

from truepost.io.numbers import USUAL_MARK, decimal_mark, has_value, is_number, parse_numbers
from truepost.layout import Array

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 200
# Below this many characters, Python has read the table before Arrow is imported.
ARROW_FROM = 2**18

# Python's csv writer doubles the carriage return on Windows, which adds no row.
_LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")
# Not a spreadsheet's #N/A or #VALUE!, nor a row's number.
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]|\d)")
_SWALLOWED = re.compile(r"[\r\n][^\r\n]{0,999}?(\d[,;\t|]|[,;\t|]-?\d)")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    path: Path
    delimiter: str
    names: list[str]
    row: int

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, row {row}: {cause}")

    def place(self, row: int, column: int) -> str:
        return f"{self.path}, row {row}, column {self.names[column].strip()!r}"


@dataclass(frozen=True)
class Cells:
    """`rows` holds each row's line in the file. `numbers` is (column, row), with NaN for an empty cell."""

    rows: Sequence[int]
    numbers: Array
    texts: list[list[str]]


def split_rows(path: Path, text: str, delimiter: str, after: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number, where `after` lines came before the text."""
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)), delimiter=delimiter, skipinitialspace=True
    )
    row = after
    try:
        for cells in reader:
            first, row = row + 1, after + reader.line_num
            # A cell may hold a line break, but a stray quote would swallow whole rows in silence.
            if row > first and any(map(_SWALLOWED.search, cells)):
                raise ValueError(f"{path}, row {first}: a quote is left open")
            yield row, cells
    except csv.Error as error:
        raise ValueError(f"{path}, row {after + reader.line_num}: {error}") from None


def end_of_line(text: str, row: int) -> int:
    """The offset at which the rows after `row` begin."""
    ends = (line.end() for number, line in enumerate(_LINE.finditer(text), 1) if number == row)
    return next(ends, len(text))


def read_cells(
    header: Header,
    body: str,
    numeric: Sequence[int],
    textual: Sequence[int],
    *,
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
    full_rows: bool = False,
) -> Cells:
    """The columns at the given positions of `body`, the text that follows line `header.row`."""
    if len(body) >= ARROW_FROM and (cells := _read_regular(header, body, numeric, textual, decimal)):
        return cells
    data_rows = partial(_data_rows, header, body, numeric, textual, empty_rows_are_steps, full_rows)

    def place(first_row: int, index: int) -> str:
        row, _ = next(islice(data_rows(), first_row + index // len(numeric), None))
        return header.place(row, numeric[index % len(numeric)])

    def numeric_cells(batch: Iterable[tuple[int, list[str]]]) -> Iterator[str]:
        return (found[position] for _, found in batch for position in numeric)

    mark = decimal or decimal_mark(numeric_cells(data_rows()), header.delimiter, partial(place, 0))
    rows: list[int] = []
    texts: list[list[str]] = [[] for _ in textual]
    numbers = []
    # In batches, since a cell takes ten times the memory as text that it takes as a number.
    for batch in batched(data_rows(), 1 + 2**16 // len(header.names)):
        numbers.append(
            parse_numbers([*numeric_cells(batch)], header.delimiter, mark, partial(place, len(rows)))
        )
        rows += (row for row, _ in batch)
        for column, position in zip(texts, textual, strict=True):
            column += (found[position] for _, found in batch)
    if not rows:
        raise ValueError(f"{header.path} has no rows below its header")
    return Cells(rows, np.concatenate(numbers).reshape(len(rows), len(numeric)).T, texts)


def _data_rows(
    header: Header,
    body: str,
    numeric: Sequence[int],
    textual: Sequence[int],
    empty_rows_are_steps: bool,
    full_rows: bool,
) -> Iterator[tuple[int, list[str]]]:
    """Rows with one cell under each heading."""
    width, note = len(header.names), None
    empty: list[int] = []
    last: tuple[int, list[str]] | None = None
    for row, cells in split_rows(header.path, body, header.delimiter, header.row):
        padded = cells + [""] * (width - len(cells))
        if not any(map(str.strip, cells)):
            if empty_rows_are_steps and last is None and len(cells) == width:
                raise header.error(row, "an empty first row may be a missing step; write NA or delete it")
            empty.append(row)
        elif _COMMENT.match(cells[0]) and not any(has_value(padded[p]) for p in (*numeric, *textual)):
            continue
        elif last is not None and 0 not in numeric and _is_note(padded, above=last[1]):
            note = note or header.error(row, f"{cells[0][:40]!r} stands alone among the rows of data")
        elif note is not None:
            raise note
        elif cells == header.names:
            raise header.error(row, "the header is repeated; keep one table in a file")
        elif any(map(str.strip, cells[width:])) or (full_rows and len(cells) < width):
            raise header.error(row, f"{len(cells)} cells under {width} headings")
        else:
            if empty_rows_are_steps and last is not None:
                yield from ((step, [""] * width) for step in empty)
            empty.clear()
            last = row, cells
            yield row, padded
    if last is not None:
        _refuse_footer(header, body, *last)


def _is_note(cells: list[str], above: list[str]) -> bool:
    """Words alone on their row, below numbers or dates."""
    alone = len(cells) > 1 and not any(cells[1:]) and not any(map(str.isdigit, cells[0][:4]))
    return alone and above[0][:1].isdigit() and not is_number(cells[0])


def _refuse_footer(header: Header, body: str, row: int, cells: list[str]) -> None:
    first = cells[0].strip()
    # A word that other rows have too is a category.
    if _SUMMARY.fullmatch(first) and body.count(first) == 1:
        raise header.error(row, f"{first!r} looks like a summary of the rows above; delete that row")
    if len(cells) == 1 < len(header.names) and not first[0].isdigit() and not is_number(first):
        raise header.error(row, f"{first[:40]!r} may be a note or a gap; delete it, or fill its row with NA")


def _read_regular(
    header: Header, body: str, numeric: Sequence[int], textual: Sequence[int], decimal: str | None
) -> Cells | None:
    """Arrow's reader, for a table of plain numbers with a full row on every line. None for any other."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    blank_end = len(body[-99:]) - len(body[-99:].rstrip("\r\n"))
    encoded = body.encode()
    data = np.frombuffer(encoded, np.uint8, len(encoded) - blank_end)
    types = {str(p): pa.float64() for p in numeric} | {str(p): pa.string() for p in textual}
    try:
        table = arrow.read_csv(
            pa.py_buffer(data),
            # Each block costs a little for every column.
            arrow.ReadOptions(
                column_names=[str(p) for p in range(len(header.names))],
                block_size=min(max(2**20, 2**13 * len(header.names)), 2**28),
            ),
            arrow.ParseOptions(delimiter=header.delimiter, ignore_empty_lines=False),
            arrow.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", "NA"],
                decimal_point=decimal or USUAL_MARK[header.delimiter],
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(data == ord("\n")) + 1
    if table.num_rows != lines or table.num_columns != len(numeric) + len(textual):
        return None
    numbers = np.empty((len(numeric), table.num_rows))
    for index, column in enumerate(table.columns[: len(numeric)]):
        numbers[index] = column.to_numpy()
    if np.isnan(numbers).all(axis=0).any():
        return None
    rows = range(header.row + 1, header.row + 1 + table.num_rows)
    last_line = body[body.rfind("\n", 0, len(body) - blank_end) + 1 :]
    _refuse_footer(header, body, *next(split_rows(header.path, last_line, header.delimiter, rows[-1] - 1)))
    return Cells(rows, numbers, [column.to_pylist() for column in table.columns[len(numeric) :]])
