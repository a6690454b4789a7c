"""What a command prints. Users' text stays text: no control character of theirs reaches the terminal."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TextIO

from truepost.markup import printable

# The exit statuses that are no verdict.
BAD_INPUT, CRASH, INTERRUPTED = 2, 4, 130


@dataclass(frozen=True)
class Printout:
    """A command's result, as text and as data for `--json`; only one of them is ever made."""

    text: Callable[[], str]
    data: Callable[[], Any]
    status: int = 0


def write(stream: TextIO | None, text: str) -> None:
    """A character that the stream cannot encode is spelled out. A reader may leave, as under `| head`."""
    if stream is None:  # closed before the command began
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python would flush it again on its way out, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def warn(message: str) -> None:
    with suppress(OSError):  # there is nowhere left to say it
        write(sys.stderr, lines(*message.split("\n")) + "\n")


def lines(*texts: str) -> str:
    return "\n".join(map(printable, texts))


def show_count(done: int, total: int) -> None:
    """One line that counts up on a terminal, and ten lines in a log."""
    if sys.stderr.isatty():
        print(f"\r{done} of {total} cells", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        warn(f"{done} of {total} cells")
