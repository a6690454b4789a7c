"""What a command prints. Users' text stays text: no control character of theirs reaches the terminal."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from truepost.report.page import printable


@dataclass(frozen=True)
class Answer:
    """A command's result, as text and as data for `--json`; only one of them is ever made."""

    text: Callable[[], str]
    data: Callable[[], Any]
    status: int = 0


def warn(message: str) -> None:
    print(lines(*message.split("\n")), file=sys.stderr, flush=True)


def lines(*texts: str) -> str:
    return "\n".join(map(printable, texts))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """The first `text_columns` columns are set to the left, and the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'<' if index < text_columns else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)


def show_count(done: int, total: int) -> None:
    """One line that counts up on a terminal, and ten lines in a log."""
    if sys.stderr.isatty():
        print(f"\r{done} of {total} cells", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        warn(f"{done} of {total} cells")
