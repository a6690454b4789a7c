"""A long job's progress, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from truepost.markup import printable

ERASE_LINE = "\r\x1b[K"


@contextmanager
def terminal_line() -> Iterator[Callable[[str], None]]:
    """If stderr is a terminal, each line takes the place of the last, and the end wipes it."""
    is_written = False

    def show(line: str) -> None:
        nonlocal is_written
        if sys.stderr.isatty():
            print(ERASE_LINE + line, end="", file=sys.stderr, flush=True)
            is_written = True

    try:
        yield show
    finally:
        if is_written:
            show("")


@contextmanager
def progress_line(total: int, unit: str, is_shown: bool) -> Iterator[Callable[[int, object], None]]:
    """One line that counts up on a terminal, and ten lines in a log."""
    tenths = -1

    def show(done: int, where: object) -> None:
        nonlocal tenths
        line = f"{done:,} of {total:,} {unit}: {printable(where)}"
        if is_shown and sys.stderr.isatty():
            on_terminal(line)
        elif is_shown and 10 * done // total > tenths:
            print(line, file=sys.stderr, flush=True)
        tenths = 10 * done // total

    with terminal_line() as on_terminal:
        yield show
