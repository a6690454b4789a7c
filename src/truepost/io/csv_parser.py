"""CSV text as cells, by Arrow's parser, and the search for the header below any titles and comments."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from truepost.layout import Array

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 200
MAX_TITLE_CHARACTERS = 2**16

SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z]+(/0)?[!?])")
COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR.pattern})#")
_ROW_END = "\x1e"  # ASCII's record separator
_TWO_MORE_ROWS = re.compile(r".*\n?(?:(?:#.*\n|\n)*.*\n?){2}")
_ROW_OF_NUMBERS = re.compile(r"\n[^\n]{0,999}?(\d[,;\t|]|[,;\t|]-?\d)")


@dataclass(frozen=True)
class Header:
    """`row` is the line on which the header ends. `first` is the next row that is no comment, if any."""

    path: Path
    delimiter: str
    row: int
    names: list[str]
    first: list[str]
    first_is_quoted: bool = False  # whether that row starts with a quote

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, row {row}: {cause}")

    def place(self, row: int, column: int) -> str:
        return f"{self.path}, row {row}, column {self.names[column].strip()!r}"

    def end(self, text: str) -> int:
        """The offset at which the next line begins."""
        offset = 0
        for _ in range(self.row):
            offset = text.find("\n", offset) + 1 or len(text)
        return offset


def normalised(text: str) -> str:
    """With plain line ends, and no space before an opening quote, where Arrow would take it for text."""
    if "\r" in text:
        # Python's csv writer doubles the carriage return on Windows, which adds no row.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(r'(^|[,;\t|\n]) +"', r'\1"', text) if '"' in text and ' "' in text else text


def find_header(
    path: Path, text: str, fit: Callable[[Header, Sequence[list[str]]], float], delimiters: str = DELIMITERS
) -> Header | None:
    """The first row that fits perfectly, under any delimiter; or else the best one, unless none fits at all.

    `fit` rates a candidate from 0 to 1, given the rows above it.
    """
    top = text[: next(_TWO_MORE_ROWS.finditer(text, MAX_TITLE_CHARACTERS)).end()]
    best, best_fit, lines = None, 0.0, top.split("\n")
    for delimiter in delimiters:
        rows: list[tuple[int, list[str]]] = []
        # Under the wrong delimiter, a quote may seem to be left open.
        with suppress(ValueError):
            rows.extend(row for row in split_rows(path, top, delimiter) if any(map(str.strip, row[1])))
        for index, (line, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
            below, first = next(
                (row for row in rows[index + 1 :] if not COMMENT.match(row[1][0])), (line, [])
            )
            header = Header(path, delimiter, line, cells, first, lines[below - 1].startswith('"'))
            if (rating := fit(header, [above for _, above in rows[:index]])) > best_fit:
                best, best_fit = header, rating
            if best_fit == 1:
                return best
    return best


def split_rows(path: Path, text: str, delimiter: str, line: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line and its cells, where `line` lines came before the text."""
    # Arrow takes only rows of one length. So it gets one column: a line for each cell and each row's end.
    end = f"\n{_ROW_END}\n"
    one_a_line = text.removesuffix("\n").replace("\n", end).replace(delimiter, "\n") + end
    column = _parse(one_a_line, delimiter, width=1)
    # In batches, since a cell takes ten times the memory in Python that it takes in Arrow.
    cells = chain.from_iterable(batch.column(0).to_pylist() for batch in column.to_batches(2**16))
    for row in (list(run) for is_end, run in groupby(cells, _ROW_END.__eq__) if not is_end):
        # Inside quotes, the delimiters and line breaks were text, and are put back.
        if "\n" in "".join(row):
            row = ["\n".join(part.replace("\n", delimiter) for part in cell.split(end)) for cell in row]
            # A stray quote would swallow whole rows in silence.
            if any(map(_ROW_OF_NUMBERS.search, row)):
                raise ValueError(f"{path}, row {line + 1}: a quote is left open")
            line += "".join(row).count("\n")
        line += 1
        yield line, row


def split_columns(
    text: str, delimiter: str, width: int, numeric: Collection[int], mark: str
) -> tuple[Array, dict[int, list[str]]]:
    """The `numeric` columns as one (column, row) array, and the others as text by their positions.

    A ValueError unless each row has `width` cells, and each numeric one is plain, with this decimal mark.
    """
    table = _parse(text, delimiter, width, numeric, mark)
    numbers, start = np.empty((len(numeric), table.num_rows)), 0
    # By way of tensors, since Arrow's to_numpy imports pandas.
    for batch in table.select(list(numeric)).to_batches():
        numbers[:, start : start + len(batch)] = np.asarray(batch.to_tensor(True, row_major=False)).T
        start += len(batch)
    return numbers, {p: table.column(p).to_pylist() for p in sorted({*range(width)} - {*numeric})}


def _parse(text: str, delimiter: str, width: int, numeric: Collection[int] = (), mark: str = ".") -> Any:
    import pyarrow as pa
    from pyarrow import csv

    data = text.encode() if text.endswith("\n") else f"{text}\n".encode()
    types = dict.fromkeys(map(str, range(width)), pa.string())
    types |= dict.fromkeys(map(str, numeric), pa.float64())
    # Threads share out blocks, each of which costs a little for every column.
    block = min(max(2**20, 2**13 * width), 2**28) if numeric else len(data) + 1
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=list(types), use_threads=bool(numeric), block_size=block),
        csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, null_values=["", "NA"], decimal_point=mark),
    )
