"""A PyTensor graph as a C function for nutpie to call, with its machine code cached on disk.

nutpie makes the same two functions, but compiles them anew in every process, which takes several times as
long as a twin takes to sample.
"""

import hashlib
import warnings
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import clone_replace, graph_inputs
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor.sharedvar import TensorSharedVariable

# The signatures and return codes are nutpie's: above zero the step diverges, and below zero the run stops.
_DENSITY = """
def call(dim, position, gradient, log_density, _):
    try:
        value, slopes = graph(carray(position, dim))
    except Exception:
        return 1
    log_density[0] = value.item()
    for i in range(dim):
        gradient[i] = slopes[i]
        if not isfinite(slopes[i]):
            return 3
    return 0 if isfinite(log_density[0]) else 4
"""
_VALUES = """
def call(dim, size, position, out, _):
    try:
        (values,) = graph(carray(position, dim))
    except Exception:
        return -2
    for i in range(size):
        out[i] = values[i]
    return 0
"""
_SIZE, _ARRAY = numba.uint64, numba.types.CPointer(numba.float64)


def density_function(position: pt.TensorVariable, log_density: pt.TensorVariable) -> Any:
    """Writes the log density and its gradient, and returns 0 if they are finite."""
    outputs = [log_density, pt.grad(log_density, position)]
    return _c_function(position, outputs, _DENSITY, _SIZE, _ARRAY, _ARRAY, _ARRAY)


def values_function(position: pt.TensorVariable, variables: list[Any]) -> Any:
    """Writes the variables, flattened, one after the other."""
    flat = [pt.as_tensor(v, allow_xtensor_conversion=True).ravel().astype(float) for v in variables]
    return _c_function(position, [pt.concatenate(flat)], _VALUES, _SIZE, _SIZE, _ARRAY, _ARRAY)


def _c_function(position: pt.TensorVariable, outputs: list[Any], source: str, *arguments: Any) -> Any:
    class Linker(NumbaLinker):
        def jit_compile(self, graph_and_key: tuple[Any, str | None]) -> Any:
            graph, key = graph_and_key  # the key covers every operation and constant
            settings = source, pytensor.__version__, pytensor.config.numba__fastmath
            key = key and hashlib.sha256(repr((key, settings)).encode()).hexdigest()
            names = {"graph": graph, "carray": numba.carray, "isfinite": np.isfinite, "__name__": __name__}
            call = compile_numba_function_src(source, "call", names, cache_key=key)
            cache = bool(key) and pytensor.config.numba__cache
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Cannot cache compiled function")  # large constants
                return numba.cfunc(numba.int64(*arguments, numba.types.voidptr), cache=cache)(call)

    # The C function has no other argument, so data take their present values, and a position may be rounded.
    data = [v for v in graph_inputs(outputs) if isinstance(v, TensorSharedVariable)]
    given = pt.tensor(shape=position.type.shape, dtype="float64")
    fixed = {v: pt.constant(v.get_value(), dtype=v.dtype) for v in data}
    outputs = clone_replace(outputs, fixed | {position: given.astype(position.dtype)}, rebuild_strict=False)
    mode = Mode(Linker(), get_mode("NUMBA").provided_optimizer)
    return pm.compile([given], outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
