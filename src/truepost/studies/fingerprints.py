"""A digest of a model or a sampler: the same in every process, and different after any change."""

import hashlib
import io
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
from pymc.model.core import BaseModel
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.tensor.random.type import RandomType

# Their versions, and truepost's code, are in every cell's key already.
_LIBRARIES = {
    "cloudpickle",
    "numpy",
    "pandas",
    "pymc",
    "pytensor",
    "scipy",
    "truepost",
    *sys.stdlib_module_names,
}


def fingerprint(value: Any) -> str:
    """A function or a class is pickled by its name alone, so the source files of its project count too."""
    if isinstance(value, BaseModel):
        value = _parts(value)
    packages: set[str] = set()
    digest = hashlib.sha256(_StablePickler(value, packages, {}).digest())
    for path in _source_files(packages - _LIBRARIES):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _parts(model: BaseModel) -> list[Any]:
    """All that `solve` and the samplers read of a PyMC model, and none of its caches."""
    variables = [model.free_RVs, model.observed_RVs, model.deterministics, model.potentials]
    values = [model.rvs_to_values, model.rvs_to_transforms, model.rvs_to_initial_values]
    labels = [model.coords, model.named_vars_to_dims]
    return [model.logp(), model.check_bounds, *variables, *(list(part.items()) for part in values + labels)]


class _StablePickler(cloudpickle.Pickler):
    """Leaves out what differs between two builds of one graph.

    That is counters, tracebacks, the order of sets, and which of its equal parts are one object. The
    packages of the functions and classes that it meets are added to `packages`.
    """

    def __init__(self, whole: Any, packages: set[str], known: dict[int, tuple[Any, bytes]]) -> None:
        self.whole, self.packages, self.known, self.file = whole, packages, known, io.BytesIO()
        super().__init__(self.file)

    def digest(self) -> bytes:
        self.dump(self.whole)
        return hashlib.sha256(self.file.getbuffer()).digest()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Op | Type | Constant) and value is not self.whole:
            if id(value) not in self.known:
                self.known[id(value)] = value, b"itself"  # ends a cycle
                self.known[id(value)] = value, _StablePickler(value, self.packages, self.known).digest()
            return int.from_bytes(self.known[id(value)][1])  # a number, since pickle shares no numbers
        if type(value) is str:
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset) and all(isinstance(item, str) for item in value):
            return type(value), sorted(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.packages.add(str(value.__module__).partition(".")[0])
        if isinstance(value, FunctionGraph):
            return tuple, ([value.inputs, value.outputs],)
        if isinstance(value, Variable):
            ignored = {"auto_name", "tag"}
            if isinstance(value.type, RandomType):  # each run seeds its own generators
                ignored |= {"container", "data"}
            parts = {name: part for name, part in vars(value).items() if name not in ignored}
            return str, (type(value).__name__,), parts  # some of their classes are made at run time
        return super().reducer_override(value)


def _source_files(packages: set[str]) -> list[Path]:
    """The loaded modules that lie in the folders of these packages, but for libraries installed there."""
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    paths = {name: Path(file) for name, file in files.items() if isinstance(file, str)}
    homes = {paths[package].parent for package in packages & paths.keys()}
    return sorted(
        {
            path
            for path in paths.values()
            for home in homes
            if path.is_relative_to(home) and "site-packages" not in path.relative_to(home).parts
            if path.is_file()
        }
    )
