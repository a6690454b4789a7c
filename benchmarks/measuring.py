"""The time and the memory of one call."""

import time
import tracemalloc
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of so many."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def timed[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Its result, and its CPU seconds."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def peak_megabytes(work: Callable[[], object]) -> float:
    """Of Python and NumPy; the buffers of Arrow and JAX are not traced."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
