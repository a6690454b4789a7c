"""CSV text as cells, by Arrow's parser.

Importing Arrow takes a third of a small command's time, so that waits for a quote or a large table.
"""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from truepost.layout import Array

_ROW_OF_NUMBERS = re.compile(r"\n[^\n]{0,999}?(\d[,;\t|]|[,;\t|]-?\d)")


def normalised(text: str) -> str:
    """With plain line ends, and no space before an opening quote, where Arrow would take it for text."""
    if "\r" in text:
        # Python's csv writer doubles the carriage return on Windows, which adds no row.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(r'(^|[,;\t|\n]) +"', r'\1"', text) if '"' in text and ' "' in text else text


def split_rows(
    path: Path, text: str, delimiter: str, width: int = 1, line: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line and its cells, where `line` lines came before the text.

    Rows may have any length. Those with `width` cells are the quickest, and an empty line may have that many.
    """
    if '"' in text:
        rows = _quoted_rows(text, delimiter, width)
    else:
        rows = (found[0].removesuffix("\n").split(delimiter) for found in re.finditer(".*\n|.+", text))
    for cells in rows:
        # A cell may hold a line break, but a stray quote would swallow whole rows in silence.
        if (breaks := "".join(cells).count("\n")) and any(map(_ROW_OF_NUMBERS.search, cells)):
            raise ValueError(f"{path}, row {line + 1}: a quote is left open")
        line += 1 + breaks
        yield line, cells


def split_columns(
    text: str, delimiter: str, width: int, numeric: Collection[int], mark: str
) -> tuple[Array, dict[int, list[str]]] | None:
    """The `numeric` columns as one (column, row) array, and the others as text by their positions.

    None unless each row has `width` cells, and each numeric cell is a plain number with this decimal mark.
    """
    try:
        table = _parse(text, delimiter, width, numeric, mark)
    except ValueError:
        return None
    numbers, start = np.empty((len(numeric), table.num_rows)), 0
    for batch in table.select(list(numeric)).to_batches():
        numbers[:, start : start + len(batch)] = np.asarray(batch.to_tensor(True, row_major=False)).T
        start += len(batch)
    return numbers, {p: table.column(p).to_pylist() for p in sorted({*range(width)} - {*numeric})}


def _quoted_rows(text: str, delimiter: str, width: int) -> Iterator[list[str]]:
    """Arrow takes rows of one length. It hands over the others, which are parsed one by one."""
    ragged = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = row
        return "skip"

    table = _parse(text, delimiter, width, on_ragged_row=set_aside)
    regular = _rows_of(table)
    for number in range(1, table.num_rows + len(ragged) + 1):
        row = ragged.get(number)
        if row is None:
            yield next(regular)
        elif '"' in row.text:
            yield from _rows_of(_parse(row.text, delimiter, row.actual_columns))
        else:
            yield row.text.split(delimiter)


def _rows_of(table: Any) -> Iterator[list[str]]:
    # In batches, since a cell takes ten times the memory in Python that it takes in Arrow.
    for batch in table.to_batches(1 + 2**18 // table.num_columns):
        yield from map(list, zip(*(column.to_pylist() for column in batch.columns), strict=True))


def _parse(
    text: str,
    delimiter: str,
    width: int,
    numeric: Collection[int] = (),
    mark: str = ".",
    on_ragged_row: Callable[[Any], str] | None = None,
) -> Any:
    import pyarrow as pa
    from pyarrow import csv

    data = text.encode() if text.endswith("\n") else f"{text}\n".encode()
    types = dict.fromkeys(map(str, range(width)), pa.string()) | dict.fromkeys(
        map(str, numeric), pa.float64()
    )
    # Threads share out blocks, each of which costs a little for every column. They do not number the rows.
    block = min(max(2**20, 2**13 * width), 2**28) if numeric else len(data) + 1
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=list(types), use_threads=bool(numeric), block_size=block),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=not numeric,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        ),
        csv.ConvertOptions(column_types=types, null_values=["", "NA"], decimal_point=mark),
    )
