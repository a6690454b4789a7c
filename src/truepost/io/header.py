"""Finds a CSV file's header and its delimiter, below any titles and comments."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from truepost.io.csv_parser import split_rows

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 200

# Not a spreadsheet's error, such as #N/A or #VALUE!.
COMMENT = re.compile(r"\s*#(?!N/A|[A-Z]+(/0)?[!?])")


@dataclass(frozen=True)
class Header:
    """`row` is the line on which the header ends. `first` is the next row that is no comment, if any."""

    path: Path
    delimiter: str
    row: int
    names: list[str]
    first: list[str]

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


def find_header(path: Path, text: str, fit: Callable[[Header, Sequence[list[str]]], float]) -> Header | None:
    """The first row that fits perfectly, under any delimiter; or else the best one, unless none fits at all.

    `fit` rates a candidate from 0 to 1, given the rows above it.
    """
    top, best, best_fit = _top(text), None, 0.0
    for delimiter in DELIMITERS:
        rows = []
        # Under the wrong delimiter, a quote may seem to be left open.
        with suppress(ValueError):
            for line, cells in split_rows(path, top, delimiter):
                if any(map(str.strip, cells)):
                    rows.append((line, cells))
        for index, (line, cells) in enumerate(rows):
            first = next((below for _, below in rows[index + 1 :] if not COMMENT.match(below[0])), [])
            header = Header(path, delimiter, line, cells, first)
            if (rating := fit(header, [above for _, above in rows[:index]])) > best_fit:
                best, best_fit = header, rating
            if best_fit == 1:
                return best
    return best


def _top(text: str) -> str:
    """The lines that may hold the header and the first row. Of a wide table, a few rows will do."""
    end = rows = late_rows = 0
    for _ in range(25 * MAX_TITLE_ROWS):
        if not text.startswith(("#", "\n"), end):
            rows, late_rows = rows + 1, late_rows + (end > 2**16)
        end = text.find("\n", end) + 1 or len(text)
        if end == len(text) or rows > MAX_TITLE_ROWS or late_rows == 2:
            break
    return text[:end]
