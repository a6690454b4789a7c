"""Runs a command in a child process, and takes its status only from the command itself.

The user's code can end a process with no exception to catch: by os._exit, or by exit in a compiled library.
"""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

from truepost.cli.terminal import CRASH, INTERRUPTED, warn

_SECONDS_TO_CLEAN_UP = 2


def supervised(command: Callable[[], int]) -> int:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(command, sender))
    child.start()
    try:
        child.join()
    except KeyboardInterrupt:
        # Ctrl-C reaches the child too. A signal to this process alone does not.
        child.join(_SECONDS_TO_CLEAN_UP)
        child.kill()
        return INTERRUPTED
    if receiver.poll():
        return int(receiver.recv())
    warn(f"truepost: stopped with no verdict: the process ended early, with status {child.exitcode}")
    return CRASH


def _run(command: Callable[[], int], sender: Connection) -> None:
    # As in a process of the user's own, for their debugger and their pools.
    sys.stdin = sys.__stdin__ and open(0, closefd=False)  # noqa: SIM115
    multiprocessing.set_start_method(None, force=True)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sender.send(command())


def _exit_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        wait([parent.sentinel])
        os._exit(CRASH)
