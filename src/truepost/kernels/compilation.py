"""How kernels are compiled: cached on disk, free of the GIL, and not at all for a small job.

Numba's cache watches a function's own file alone, and two processes that add different signatures to it at
once can swap their entries. So each signature has a cache folder of its own, named by a hash of everything
that its machine code depends on. No folder ever holds two versions, or two signatures.
"""

import hashlib
import inspect
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import numpy as np

# Loading Numba takes about this long, so a first job that the interpreter ends sooner does without.
LOAD_SECONDS = 0.3
SECONDS_PER_OPERATION = 2e-6

_PACKAGE = Path(__file__).parent
# Read at import, so that an upgrade under a running process cannot file old code under the new hash.
_PACKAGE_SOURCE = b"".join(file.read_bytes() for file in sorted(_PACKAGE.glob("*.py")))
# What compiled code may call and Numba has yet to be told of: the name, its function, and its options.
_unregistered: list[tuple[Callable[..., Any], Callable[..., Any], dict[str, bool]]] = []
_lock = threading.Lock()


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function on its first call. It takes positional arguments.

    It may use the kernels, parts and constants of this package and of its own file. Users wait for it to
    compile, so keep to loops: assigning an array to a slice takes Numba two seconds, an array expression or
    a reduction half a second, and each kind of allocation a tenth.
    """
    return Kernel(function)


def part[F: Callable[..., Any]](function: F) -> F:
    """Marks a function that kernels inline. It may not allocate or return an array."""
    _unregistered.append((function, function, {"forceinline": True, "_nrt": False}))
    return function


class Kernel:
    """A function with one Numba dispatcher, and one cache folder, for each signature."""

    def __init__(self, function: Callable[..., Any], has_one_signature: bool = False) -> None:
        update_wrapper(self, function)
        self.function, self._has_one_signature = function, has_one_signature
        self._source = Path(inspect.getfile(function)).read_bytes()
        self._dispatchers: dict[object, Any] = {}
        _unregistered.append((self, function, {}))

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(arguments)(*arguments)

    def dispatcher(self, arguments: tuple[Any, ...]) -> Any:
        """Numba's function for arguments of these types."""
        key = None if self._has_one_signature else _signature_key(arguments)
        if (found := self._dispatchers.get(key)) is None:
            with _lock:
                _register()
                found = self._dispatchers[key] = _jit(self.function, self._cache_folder(arguments))
        return found

    def is_cached(self, arguments: tuple[Any, ...]) -> bool:
        """Whether some process has set out to compile it for these types."""
        folder = self._cache_folder(arguments)
        return folder is not None and folder.exists()

    def _cache_folder(self, arguments: tuple[Any, ...]) -> Path | None:
        import numba
        from llvmlite.binding import get_host_cpu_name

        signature = self.function.__name__, [str(numba.typeof(argument)) for argument in arguments]
        platform = sys.version, np.__version__, numba.__version__, get_host_cpu_name()
        digest = hashlib.sha256(_PACKAGE_SOURCE + self._source + repr((signature, platform)).encode())
        parent = _writable_cache(numba.config.CACHE_DIR)
        return parent and parent / f"{self.function.__name__}-{digest.hexdigest()[:16]}"


class Tiered:
    """A kernel that is interpreted until compiling pays. Both ways give the same bits.

    Call it as `name(operations, *arguments)`, with a rough count of the innermost statements to be run.
    `has_one_signature` promises that the types never vary, which saves each call a few microseconds.
    Small jobs may spend `patience` seconds in the interpreter, in all, before it is compiled.
    """

    def __init__(
        self, function: Callable[..., Any], has_one_signature: bool = False, patience: float = 1.5
    ) -> None:
        self.function, self.compiled = function, Kernel(function, has_one_signature)
        self.patience, self.spent = patience, 0.0

    def __call__(self, operations: float, *arguments: Any) -> Any:
        if self._worth_compiling(operations * SECONDS_PER_OPERATION, arguments):
            self.spent = np.inf
            return self.compiled.dispatcher(arguments)(*arguments)
        start = time.process_time()
        with np.errstate(all="ignore"):
            result = self.function(*arguments)
        self.spent += max(time.process_time() - start, 1e-6)
        return result

    def _worth_compiling(self, seconds: float, arguments: tuple[Any, ...]) -> bool:
        if self.spent + seconds > self.patience:
            return True
        return (self.spent > 0 or seconds > LOAD_SECONDS) and self.compiled.is_cached(arguments)


def _signature_key(value: Any) -> object:
    """Tells apart the values that Numba gives different types, in a fraction of the time that it takes."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.writeable, flags.c_contiguous or (flags.f_contiguous and "F")
    if isinstance(value, tuple):
        return type(value), *map(_signature_key, value)
    return type(value)


def _register() -> None:
    from numba.extending import overload

    import truepost.kernels.simd  # noqa: F401

    def implement(name: Callable[..., Any], function: Callable[..., Any], options: dict[str, bool]) -> None:
        overload(name, options | {"error_model": "numpy"}, strict=False)(lambda *_, **__: function)

    while _unregistered:
        implement(*_unregistered.pop())


def _jit(function: Callable[..., Any], folder: Path | None) -> Any:
    import numba

    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # Numba reads this setting once, as it decorates a function.
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return numba.njit(
            function, cache=folder is not None, nogil=True, error_model="numpy", no_cfunc_wrapper=True
        )
    finally:
        numba.config.CACHE_DIR = usual


@cache
def _writable_cache(chosen: str) -> Path | None:
    """The first that can be written to: NUMBA_CACHE_DIR, the package's folder, and the user's cache."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for parent in filter(None, [chosen, str(_PACKAGE / "__pycache__"), users]):
        folder = Path(parent, "truepost")
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None
