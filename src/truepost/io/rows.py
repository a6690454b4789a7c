"""The rows of data below a CSV header, without its comments, notes and empty rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, islice

import numpy as np

from truepost.io.csv_parser import split_columns, split_rows
from truepost.io.header import COMMENT, Header
from truepost.io.numbers import USUAL_MARK, decimal_mark, has_value, is_number, parse_numbers
from truepost.io.summary_rows import find_summary
from truepost.layout import Array

# Below this many characters, the rows are judged one by one in less time than it takes to import Arrow.
BY_COLUMN_FROM = 2**16

# What starts a comment in this or another program's files.
_MARKED = re.compile(rf"{COMMENT.pattern}|\s*(//|%)")
_SPACED = re.compile(r"#(\s|#|$)")
# Among plain numbers, #3 can only be a row that was commented out.
_NUMBERED = re.compile(rf"{_SPACED.pattern}|#?-?\d")

type _Line = tuple[int, list[str]]


@dataclass(frozen=True)
class DataRows:
    """`lines` places each row in the file. `numbers` is (column, row), with NaN for an empty cell.

    `texts` holds the columns that may have words in them, by their positions.
    """

    lines: Sequence[int]
    numbers: Array
    texts: dict[int, list[str]]


def read_rows(
    header: Header,
    body: str,
    numeric: Sequence[int],
    textual: Sequence[int] = (),
    *,
    decimal: str | None = None,
    empty_rows_are_steps: bool = False,
    full_rows: bool = False,
) -> DataRows:
    """The columns at the given positions of `body`, the text that follows line `header.row`."""
    rows = _plain_rows(header, body, numeric, textual, decimal) or _row_by_row(
        header, body, numeric, textual, decimal, empty_rows_are_steps, full_rows
    )
    if summary := find_summary(rows.numbers, rows.texts):
        index, label = summary
        cause = "looks like a summary of other rows; delete that row, or relabel it if it is data"
        raise header.error(rows.lines[index], f"{label[:40]!r} {cause}")
    return rows


def _plain_rows(
    header: Header, body: str, numeric: Sequence[int], textual: Sequence[int], decimal: str | None
) -> DataRows | None:
    """Whole columns at a time, if each line is a row with plain numbers, so that none needs judging."""
    if len(body) < BY_COLUMN_FROM or not numeric or set(numeric) & set(textual):
        return None
    # An unused column of numbers hides no label. The first column is kept as text, since labels stand there.
    asked, width = {0, *numeric, *textual}, len(header.names)
    unused = [p for p, cell in enumerate(header.first[:width]) if p not in asked and has_value(cell)]
    mark = decimal or USUAL_MARK[header.delimiter]
    text = body.rstrip("\n") if body.endswith("\n\n") else body
    if (columns := split_columns(text, header.delimiter, width, [*numeric, *unused], mark)) is None:
        return None
    numbers, texts = columns[0][: len(numeric)], columns[1]
    if np.isnan(numbers[:, np.isnan(numbers[0])]).all(axis=0).any():
        return None
    if any(map(_MARKED.match, texts.get(0, ()))) or any("\n" in "".join(cells) for cells in texts.values()):
        return None
    return DataRows(range(header.row + 1, header.row + 1 + numbers.shape[1]), numbers, texts)


def _row_by_row(
    header: Header,
    body: str,
    numeric: Sequence[int],
    textual: Sequence[int],
    decimal: str | None,
    empty_rows_are_steps: bool,
    full_rows: bool,
) -> DataRows:
    width = len(header.names)

    def data() -> Iterator[_Line]:
        rows = _without_comments(header, body, [*numeric, *textual])
        rows = _without_notes(header, rows, first_is_numeric=0 in numeric)
        return _filled(header, body, rows, empty_rows_are_steps, full_rows)

    def numeric_cells(rows: Iterable[_Line]) -> Iterator[str]:
        return (cells[position] for _, cells in rows for position in numeric)

    def place(index: int) -> str:
        """Of a numeric cell, counted from the first row that is not yet stored."""
        line, _ = next(islice(data(), len(lines) + index // len(numeric), None))
        return header.place(line, numeric[index % len(numeric)])

    lines: list[int] = []
    numbers = []
    texts: dict[int, list[str]] = {p: [] for p in sorted({*range(width)} - {*numeric} | {*textual})}
    mark = decimal or decimal_mark(numeric_cells(data()), header.delimiter, place)
    for batch in batched(data(), 1 + 2**16 // width):
        numbers.append(parse_numbers([*numeric_cells(batch)], header.delimiter, mark, place))
        lines += (line for line, _ in batch)
        for position, column in texts.items():
            column += (cells[position] for _, cells in batch)
    if not lines:
        raise ValueError(f"{header.path} has no rows below its header")
    return DataRows(lines, np.concatenate(numbers).reshape(len(lines), len(numeric)).T, texts)


def _without_comments(header: Header, body: str, used: Sequence[int]) -> Iterator[_Line]:
    """A row that starts with a mark is a comment, unless the table's labels are like that: #1, #2, #3."""

    def rows() -> Iterator[_Line]:
        width = max(len(header.names), len(header.first))
        return split_rows(header.path, body, header.delimiter, width, header.row)

    def has_numbers(cells: list[str]) -> bool:
        return any(has_value(cells[p]) for p in used if p < len(cells))

    @cache
    def all_labels(test: Callable[[str], object]) -> bool:
        return all(test(cells[0].strip()) for _, cells in rows() if has_numbers(cells))

    @cache
    def quoted() -> set[str]:
        return set(re.findall(r'^"([#/%][^"\n]*)"', body, re.MULTILINE))

    for line, cells in rows():
        label = cells[0].strip()
        if not _MARKED.match(label):
            yield line, cells
            continue
        is_spaced = bool(_SPACED.match(label))
        is_row = has_numbers(cells) or len(cells) == len(header.names) > 1
        if is_row and all_labels(_SPACED.match if is_spaced else _MARKED.match):
            yield line, cells
        elif has_numbers(cells) and (label in quoted() or not (is_spaced or all_labels(_NUMBERED.match))):
            cause = "may start a comment or be a label; start a comment with '# ', or change the label"
            raise header.error(line, f"{label[:40]!r} {cause}")


def _without_notes(header: Header, rows: Iterator[_Line], first_is_numeric: bool) -> Iterator[_Line]:
    """Words alone on a last row are a note, below numbers or dates, or in the form "Source: ..."."""
    above, note = "", None
    for line, cells in rows:
        label = cells[0].strip()
        is_alone = len(header.names) > 1 and label and not any(map(str.strip, cells[1:]))
        is_words = is_alone and not any(map(str.isdigit, label[:4])) and not is_number(label)
        if is_words and (above[:1].isdigit() or ": " in label) and not first_is_numeric:
            note = note or header.error(line, f"{label[:40]!r} stands alone among the rows of data")
            continue
        if is_words and len(cells) == 1:
            cause = "may be a note or a gap; delete it, or fill its row with NA"
            raise header.error(line, f"{label[:40]!r} {cause}")
        if any(map(str.strip, cells)):
            if note is not None:
                raise note
            above = label
        yield line, cells


def _filled(
    header: Header, body: str, rows: Iterator[_Line], empty_rows_are_steps: bool, full_rows: bool
) -> Iterator[_Line]:
    """Rows with one cell under each heading."""
    width, started = len(header.names), False
    empty: list[int] = []
    for line, cells in rows:
        if not any(map(str.strip, cells)):
            may_be_step = empty_rows_are_steps and not started and len(cells) == width
            if may_be_step and body.split("\n", line - header.row)[line - header.row - 1]:
                raise header.error(line, "an empty first row may be a missing step; write NA or delete it")
            empty.append(line)
        elif cells == header.names:
            raise header.error(line, "the header is repeated; keep one table in a file")
        elif any(map(str.strip, cells[width:])) or (full_rows and len(cells) < width):
            raise header.error(line, f"{len(cells)} cells under {width} headings")
        else:
            if empty_rows_are_steps and started:
                yield from ((step, [""] * width) for step in empty)
            empty.clear()
            started = True
            yield line, cells + [""] * (width - len(cells))
