"""How kernels are compiled: cached on disk, free of the GIL, and not at all for a small job."""

import hashlib
import time
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# Loading Numba takes about this long, so a first job that the interpreter ends sooner does without.
LOAD_SECONDS = 0.3
# Compiling takes some seconds, so small jobs may spend this long in the interpreter before it starts.
COMPILE_SECONDS = 1.5
SECONDS_PER_OPERATION = 2e-6

_parts: list[Callable[..., Any]] = []
_registered: set[Callable[..., Any]] = set()


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function on its first call."""
    import numba

    njit = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return njit(cache=True)
    except RuntimeError:  # Neither the package nor the user's cache folder can be written to.
        return njit()


def part[F: Callable[..., Any]](function: F) -> F:
    """Marks a function that `Tiered` kernels call: one in this package, or in the kernel's own file.

    It may not allocate or return an array.
    """
    _parts.append(function)
    return function


class Tiered:
    """A kernel that is interpreted until compiling pays. Both ways give the same bits.

    Call it as `name(operations, *arguments)`, with a rough count of the innermost statements to be run.
    Numba has no extended precision, so a call whose last argument is such an array is always interpreted.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.spent = 0.0

    def __call__(self, operations: float, *arguments: Any) -> Any:
        if getattr(arguments[-1], "itemsize", 8) <= 8 and self._worth_compiling(
            operations * SECONDS_PER_OPERATION
        ):
            self.spent = np.inf
            return self.compiled(*arguments)
        start = time.process_time()
        with np.errstate(all="ignore"):
            result = self.function(*arguments)
        self.spent += max(time.process_time() - start, 1e-6)
        return result

    def _worth_compiling(self, seconds: float) -> bool:
        if self.spent + seconds > COMPILE_SECONDS:
            return True
        return (self.spent > 0 or seconds > LOAD_SECONDS) and self._is_cached

    @cached_property
    def _is_cached(self) -> bool:
        folder = self.compiled.stats.cache_path
        return bool(folder) and any(Path(folder).glob(f"*.{self.function.__qualname__}-*.nbc"))

    @cached_property
    def compiled(self) -> Any:
        from numba.extending import register_jitable

        import_module("truepost.kernels.simd")
        for function in set(_parts) - _registered:
            register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)
            _registered.add(function)
        # Numba's cache watches the kernel's own file alone, so the name stands for this package's files.
        sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
        self.function.__qualname__ = f"{self.function.__name__}_{hashlib.sha256(sources).hexdigest()[:12]}"
        return kernel(self.function)
