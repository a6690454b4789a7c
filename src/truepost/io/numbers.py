"""Cells of a table as numbers, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

import numpy as np

from truepost.layout import Array

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "."})

# What people and spreadsheets put for a minus sign, and between groups of digits.
_PLAIN = str.maketrans("−–'’", "--  ")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d*|[1-9]\d{{0,2}}(?:[ {group}]\d{{3}})+)(?:[{mark}]\d*)?(?:e[+-]?\d+)?|inf|infinity)"
    )
    for mark, group in (".,", ",.")
}
_BARE = {mark: re.compile(rf"-?[0-9]+(?:[{mark}][0-9]+)?(?:e[+-]?[0-9]+)?") for mark in ".,"}
# The mark that goes without saying beside each delimiter.
USUAL_MARK = {",": ".", "\t": ".", "|": ".", " ": ".", ";": ","}


def _parse_number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, and None for what is no number with this decimal mark."""
    if _BARE[mark].fullmatch(cell):
        return float(cell.replace(",", "."))
    text = unicodedata.normalize("NFKC", cell).strip().lower().translate(_PLAIN)
    if text in MISSING:
        return np.nan
    if not _NUMBER[mark].fullmatch(text):
        return None
    try:
        return float(text.replace(" ", "").replace("," if mark == "." else ".", "").replace(mark, "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return any(_parse_number(cell, mark) is not None for mark in ".,")


def has_value(cell: str) -> bool:
    return bool(_BARE["."].fullmatch(cell)) or (is_number(cell) and cell.strip().lower() not in MISSING)


def parse_numbers(
    cells: Collection[str],
    delimiter: str,
    mark: str | None,
    place: Callable[[int], str],
    advice: Sequence[str] = (),
) -> Array:
    """All cells share one decimal mark: `mark`, or else the one that they settle. `place` locates a cell.

    The cells run row by row, and `advice` has for each column what to add to an error about text.
    """
    mark = mark or _decimal_mark(cells, delimiter, place)
    numbers = np.empty(len(cells))
    for index, cell in enumerate(cells):
        if (number := _parse_number(cell, mark)) is None:
            remedy = f"; {text}" if advice and (text := advice[index % len(advice)]) else ""
            beside = f" where the decimal mark is {mark!r}" if is_number(cell) else remedy
            raise ValueError(f"{place(index)}: {cell[:40]!r} is not a number{beside}")
        numbers[index] = number
    return numbers


def _decimal_mark(cells: Collection[str], delimiter: str, place: Callable[[int], str]) -> str:
    """The first cell that is a number with only one of the marks settles it."""
    usual, doubtful = USUAL_MARK[delimiter], None
    for index, cell in enumerate(cells):
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if _parse_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
            if marks and usual not in cell and cell.strip() != "." and doubtful is None:
                doubtful = index, cell
    if doubtful is not None:
        raise ValueError(
            f"{place(doubtful[0])}: {doubtful[1]!r} may hold a decimal mark or a thousands separator; "
            'in the model file, set decimal = "." or decimal = ","'
        )
    return usual
