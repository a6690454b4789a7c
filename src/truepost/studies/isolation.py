"""Runs a function in a child process, so that a crash or an overrun costs that call alone.

Each calling thread keeps its child, and with it all that the child has compiled. The child is a plain
subprocess because the workers of Dask and of some pools may not start `multiprocessing` children.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

# One thread a child: the workers fill the cores, and timings do not depend on their number.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_local = threading.local()


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "crashed", "overran"]
    value: Any = None
    error: str | None = None


class _Child:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
        )
        weakref.finalize(self, _stop, self.process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def run_isolated(call: bytes, import_path: list[str], time_limit: float | None) -> Outcome:
    """Runs a pickled function of no arguments in this thread's child."""
    if not hasattr(_local, "child") or _local.child.process.poll() is not None:
        _local.child = _Child()
    process, start = _local.child.process, time.monotonic()
    try:
        pickle.dump((call, import_path, time_limit), process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        status = process.wait()
    if time_limit is not None and time.monotonic() - start >= time_limit:
        return Outcome("overran", error=f"stopped at the time limit of {time_limit:g} s")
    return Outcome("crashed", error=f"its process ended with status {status}")


def serve() -> None:
    """The child's loop. It ends when the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a sampler prints must not get into the replies
    nowhere = os.open(os.devnull, os.O_WRONLY)
    with suppress(EOFError, BrokenPipeError):
        while True:
            call, import_path, time_limit = pickle.load(sys.stdin.buffer)
            sys.path += [folder for folder in import_path if folder not in sys.path]
            if time_limit is not None:
                # This watchdog needs no GIL, so it also stops compiled code.
                faulthandler.dump_traceback_later(time_limit, exit=True, file=nowhere)
            try:
                outcome = Outcome("finished", pickle.loads(call)())
            except Exception as error:
                outcome = Outcome("crashed", error=f"{type(error).__name__}: {error}")
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(outcome, replies)
            replies.flush()
