"""Runs the cells of a study on any executor, saving each as it ends, so that a study can resume."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import cloudpickle

from truepost.studies.isolation import CallResult, local_executor, run_isolated


@dataclass(frozen=True)
class Cell:
    """`call()` returns something JSON can hold. `key`, JSON too, names all that the value depends on."""

    call: Callable[[], Any]
    key: Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: Any) -> int:
    """A seed that depends on these JSON values alone, and so not on workers or on the order of cells."""
    return int(digest(parts)[:15], 16)


def run_cells(
    cells: Sequence[Cell],
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    folder: str | Path | None = None,
    time_limit: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[CallResult]:
    """Each cell's result, in order. Without an executor, `workers` local processes run them.

    Results are saved in `folder`, and reused while the key, the time limit, truepost's code and all
    installed versions stay the same. A crash may be an accident, so that cell is run again.
    """
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"the time limit must be positive; got {time_limit}")
    paths = {}
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        names = (digest([cell.key, time_limit, _environment()]) for cell in cells)
        paths = {index: Path(folder, f"{name}.json") for index, name in enumerate(names)}
    results = {i: CallResult(**json.loads(path.read_bytes())) for i, path in paths.items() if path.exists()}

    with ExitStack() as stack:
        if executor is None:
            executor = stack.enter_context(local_executor(workers))
        futures = {}
        for index in (i for i in range(len(cells)) if i not in results):
            future = executor.submit(run_isolated, cloudpickle.dumps(cells[index].call), sys.path, time_limit)
            stack.callback(future.cancel)
            futures[future] = index
        for future in as_completed(futures):
            index, error = futures[future], future.exception()
            results[index] = CallResult("crashed", error=repr(error)) if error else future.result()
            if paths and results[index].status != "crashed":
                _save(results[index], paths[index])
            if progress:
                progress(len(results), len(cells))
    return [results[index] for index in range(len(cells))]


def _save(result: CallResult, path: Path) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(json.dumps(asdict(result)))
    partial.replace(path)


@cache
def _environment() -> str:
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return digest([sys.version, sorted(f"{d.name} {d.version}" for d in distributions()), sources])
