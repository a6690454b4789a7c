"""The rows of data below a CSV header, without its comments, notes and empty rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from truepost.io.csv_parser import COMMENT, Header, split_columns, split_rows
from truepost.io.numbers import USUAL_MARK, has_value, is_number, parse_numbers
from truepost.io.summary_rows import find_summary
from truepost.layout import Array, Indices

# What starts a comment in this or another program's files.
_MARKED = re.compile(rf"{COMMENT.pattern}|\s*(//|%)")
_SPACED = re.compile(r"#(\s|#|$)")
# Among plain numbers, #3 can only be a row that was commented out.
_NUMBERED = re.compile(rf"{_SPACED.pattern}|#?-?\d")
_COUNTER = re.compile(r"[\W_]*(|id|index|row|chain|draw|iter|iteration)[\W_]*", re.IGNORECASE)
_ROW_NAMES_ADVICE = (
    "if the first are row names, give them a heading (in R, col.names = NA), "
    "and otherwise delete the delimiter that ends each row"
)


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
    advice: Sequence[str] = (),
    empty_rows_are_steps: bool = False,
    full_rows: bool = False,
) -> DataRows:
    """The columns at the given positions of `body`, the text that follows line `header.row`."""
    rows = _plain_rows(header, body, numeric, textual, decimal) or _judged_rows(
        header, body, numeric, textual, decimal, advice, empty_rows_are_steps, full_rows
    )
    if (index := find_summary(rows.numbers, rows.texts)) is not None:
        label = next((repr(x[index].strip()[:40]) for x in rows.texts.values() if x[index].strip()), "this")
        cause = "looks like a summary of other rows; delete that row, or relabel it if it is data"
        raise header.error(rows.lines[index], f"{label} {cause}")
    return rows


def _plain_rows(
    header: Header, body: str, numeric: Sequence[int], textual: Sequence[int], decimal: str | None
) -> DataRows | None:
    """Whole columns at a time, if each line is a row with plain numbers, so that none needs judging."""
    if not numeric or set(numeric) & set(textual):
        return None
    # An unused column of numbers hides no label. The first column is kept as text, since labels stand there.
    asked, width = {0, *numeric, *textual}, len(header.names)
    unused = [p for p, cell in enumerate(header.first[:width]) if p not in asked and has_value(cell)]
    mark = decimal or USUAL_MARK[header.delimiter]
    text = body.rstrip("\n") if body.endswith("\n\n") else body
    try:
        numbers, texts = split_columns(text, header.delimiter, width, [*numeric, *unused], mark)
    except ValueError:
        return None
    numbers = numbers[: len(numeric)]
    if np.isnan(numbers[:, np.isnan(numbers[0])]).all(axis=0).any():
        return None
    if any(map(_MARKED.match, texts.get(0, ()))) or any("\n" in "".join(cells) for cells in texts.values()):
        return None
    return DataRows(range(header.row + 1, header.row + 1 + numbers.shape[1]), numbers, texts)


def _judged_rows(
    header: Header,
    body: str,
    numeric: Sequence[int],
    textual: Sequence[int],
    decimal: str | None,
    advice: Sequence[str],
    empty_rows_are_steps: bool,
    full_rows: bool,
) -> DataRows:
    """Each row is a comment, empty, a note below the data, or data. Where that is in doubt, it is refused."""
    width, names = len(header.names), [name.strip() for name in header.names]
    lines, lengths, cells = _grid(header, body)

    def refuse(faulty: np.ndarray, cause: str) -> None:
        for row in np.flatnonzero(faulty)[:1]:
            raise header.error(lines[row], cause.format(label=repr(cells[row, 0][:40]), length=lengths[row]))

    is_comment, is_doubtful = _comments(body, cells, (lengths == width) & (width > 1), [*numeric, *textual])
    refuse(is_doubtful, "{label} may start a comment or be a label; start a comment with '# ', or change it")
    is_filled = (cells != "") & ~is_comment[:, None]
    is_empty = ~is_filled.any(1) & ~is_comment

    # Words alone on a row are a note where they follow numbers or dates, or end the file as "Source: ...".
    is_words = _labelled(cells, _is_words) & is_filled[:, 0] & ~is_filled[:, 1:].any(1) & (width > 1)
    others, index = np.flatnonzero(is_filled.any(1) & ~is_words), np.arange(len(cells))
    if not len(others):
        raise ValueError(f"{header.path} has no rows below its header")
    is_last, above = index > others[-1], others[(np.searchsorted(others, index) - 1).clip(0)]
    follows_number = _labelled(cells, lambda label: label[:1].isdigit())[above] & (0 not in numeric)
    is_note = is_words & (follows_number | (is_last & _labelled(cells, lambda label: ": " in label)))
    refuse(is_note & ~is_last, "{label} stands alone among the rows of data")
    is_doubtful = is_words & ~is_note & (lengths == 1) & (is_last | empty_rows_are_steps)
    refuse(is_doubtful, "{label} may be a note or a gap; delete it, or fill its row with NA")

    is_data = is_filled.any(1) & ~is_note
    refuse(is_data & (cells[:, :width] == names).all(1), "the header is repeated; keep one table in a file")
    if (lengths[is_data] == width + 1).all() and _may_be_row_names(header, cells[is_data, 0].tolist()):
        refuse(is_data, f"{{length}} cells under {width} headings; {_ROW_NAMES_ADVICE}")
    is_misfit = is_filled[:, width] | (is_data & (lengths < width) & full_rows)
    refuse(is_misfit, f"{{length}} cells under {width} headings")
    if empty_rows_are_steps:
        first, last = np.flatnonzero(is_data)[[0, -1]]
        is_written = np.array([line != "" for line in body.split("\n", first)[:first]], bool)
        is_doubtful = (is_empty & (lengths == width))[:first] & is_written
        refuse(is_doubtful, "an empty first row may be a missing step; write NA or delete it")
        is_data[first:last] |= is_empty[first:last]

    def place(cell: int) -> str:
        return header.place(lines[is_data][cell // len(numeric)], numeric[cell % len(numeric)])

    numbers = parse_numbers(cells[np.ix_(is_data, numeric)].ravel(), header.delimiter, decimal, place, advice)
    texts = {p: cells[is_data, p].tolist() for p in range(width) if p in textual or p not in numeric}
    return DataRows(lines[is_data].tolist(), numbers.reshape(is_data.sum(), len(numeric)).T, texts)


def _may_be_row_names(header: Header, labels: list[str]) -> bool:
    """R numbers its rows under no heading. With the last cells empty, that looks like an extra delimiter."""
    counts = labels == [str(number) for number in range(1, len(labels) + 1)]
    are_numbers = counts or (header.first_is_quoted and all(map(str.isdecimal, labels)))
    return are_numbers and not _COUNTER.fullmatch(header.names[0])


def _grid(header: Header, body: str) -> tuple[Indices, Indices, np.ndarray]:
    """Each row's line, its length, and its cells: one under each heading, and one for all the rest."""
    width, lines, lengths, blocks = len(header.names), [], [], []
    for batch in batched(split_rows(header.path, body, header.delimiter, header.row), 1 + 2**16 // width):
        lines += [line for line, _ in batch]
        lengths += [len(row) for _, row in batch]
        padded = [[*row[:width], *[""] * (width - len(row)), "".join(row[width:])] for _, row in batch]
        blocks.append(np.array([[cell.strip() for cell in row] for row in padded], object))
    return np.array(lines), np.array(lengths), np.concatenate(blocks)


def _labelled(cells: np.ndarray, test: Callable[[str], object]) -> np.ndarray:
    return np.array([bool(test(label)) for label in cells[:, 0]])


def _is_words(label: str) -> bool:
    return not any(map(str.isdigit, label[:4])) and not is_number(label)


def _comments(
    body: str, cells: np.ndarray, is_full: np.ndarray, used: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are comments, and which of those could as well be data."""
    is_marked, is_spaced = _labelled(cells, _MARKED.match), _labelled(cells, _SPACED.match)
    has_numbers = np.array([any(has_value(row[p]) for p in used) for row in cells])
    # Where all the rows with numbers start alike, as #1, #2 and #3 do, that is how the table labels its rows.
    is_label = np.where(is_spaced, is_spaced[has_numbers].all(), is_marked[has_numbers].all())
    is_comment = is_marked & ~(is_label & (has_numbers | is_full))
    quoted = set(re.findall(r'^"([#/%][^"\n]*)"', body, re.MULTILINE))
    is_clear = is_spaced | _labelled(cells, _NUMBERED.match)[has_numbers].all()
    return is_comment, is_comment & has_numbers & (~is_clear | _labelled(cells, quoted.__contains__))
