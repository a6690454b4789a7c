"""A long job's progress, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from truepost.markup import printable

ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress_line(total: int, unit: str, is_shown: bool) -> Iterator[Callable[[int, object], None]]:
    """One line that counts up on a terminal, and ten lines in a log."""
    on_terminal, tenths = is_shown and sys.stderr.isatty(), -1

    def show(done: int, where: object) -> None:
        nonlocal tenths
        line = f"{done:,} of {total:,} {unit}: {printable(where)}"
        if on_terminal:
            print(ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        elif is_shown and 10 * done // total > tenths:
            print(line, file=sys.stderr, flush=True)
        tenths = 10 * done // total

    try:
        yield show
    finally:
        if on_terminal:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
