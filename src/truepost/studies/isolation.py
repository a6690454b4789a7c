"""Runs a function in a child process, so that a crash or an overrun costs that call alone.

Each calling thread keeps its child, and with it all that the child has compiled. The child is a plain
subprocess because the workers of Dask and of some pools may not start `multiprocessing` children.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# One thread a child: the workers fill the cores, and timings do not depend on their number.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A second process kills the child, and all that the child started, when its own input closes. That happens
# however the parent ends, even by SIGKILL, and it works while compiled code holds the child's GIL.
_WATCHDOG = "import os, sys; sys.stdin.read(); getattr(os, 'killpg', os.kill)(int(sys.argv[1]), 9)"
_local = threading.local()

Status = Literal["finished", "crashed", "overran"]


@dataclass(frozen=True)
class CallResult:
    status: Status
    value: Any = None
    error: str | None = None


class _Child:
    def __init__(self) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            process_group=0,
        )
        watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.stop = weakref.finalize(self, _stop, watchdog, self.process)


def _stop(watchdog: subprocess.Popen[bytes], child: subprocess.Popen[bytes]) -> None:
    watchdog.communicate()
    child.wait()


@contextmanager
def local_executor(workers: int | None) -> Iterator[Executor]:
    """Threads for `run_isolated`, each of which only waits on its child. Leaving it stops the children."""
    children: list[_Child] = []
    closed = threading.Event()

    def new_child() -> _Child:
        children.append(child := _Child())
        if closed.is_set():
            child.stop()
        return child

    count = os.cpu_count() if workers is None else workers
    with ThreadPoolExecutor(
        count, initializer=setattr, initargs=(_local, "new_child", new_child)
    ) as executor:
        try:
            yield executor
        finally:
            closed.set()
            executor.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.stop()


def run_isolated(call: bytes, import_path: list[str], time_limit: float | None) -> CallResult:
    """Runs a pickled function of no arguments in this thread's child."""
    child = getattr(_local, "child", None)
    if child is None or not child.stop.alive or child.process.poll() is not None:
        child = _local.child = getattr(_local, "new_child", _Child)()
    timer = threading.Timer(min(time_limit or float("inf"), threading.TIMEOUT_MAX), child.stop)
    timer.daemon = True
    timer.start()
    try:
        pickle.dump((call, import_path), child.process.stdin)
        child.process.stdin.flush()
        return pickle.load(child.process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        status = child.process.wait()
        with suppress(BrokenPipeError):
            child.process.stdin.close()
        if time_limit is not None and not child.stop.alive:
            return CallResult("overran", error=f"stopped at the time limit of {time_limit:g} s")
        child.stop()
        return CallResult("crashed", error=f"its process ended with status {status}")
    finally:
        timer.cancel()


def serve() -> None:
    """The child's loop. It ends when the parent closes the pipe."""
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a sampler reads or prints must not touch the calls or the replies.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.set_threshold(100_000)  # as in the command's own process
    _take_turns_at_numbas_cache()
    with suppress(EOFError, BrokenPipeError):
        while True:
            call, import_path = pickle.load(calls)
            sys.path += [folder for folder in import_path if folder not in sys.path]
            try:
                result = CallResult("finished", pickle.loads(call)())
            except (Exception, SystemExit) as error:
                result = CallResult("crashed", error=f"{type(error).__name__}: {error}")
            sys.stdout.flush()
            pickle.dump(result, replies)
            replies.flush()


def _take_turns_at_numbas_cache() -> None:
    """Children compile the same PyTensor operations at once, and Numba could swap two signatures' code."""
    from filelock import FileLock
    from numba.core.caching import IndexDataCacheFile

    save = IndexDataCacheFile.save

    def save_alone(self: Any, *entry: Any) -> None:
        with FileLock(Path(self._cache_path, "truepost.lock")):
            save(self, *entry)

    IndexDataCacheFile.save = save_alone
