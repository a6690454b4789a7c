"""Results as strict JSON, and back. What one release stores, every later one must read."""

import json
import math
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.text import read_text
from truepost.layout import Array, Indices
from truepost.report.sketch import Sketch, sketch
from truepost.results import Diagnostics, Result

FORMAT_VERSION = 1
MAX_RESULTS_BYTES = 2**30

_PACKAGES = ("truepost", "numpy", "scipy", "numba", "pymc", "nutpie", "numpyro", "arviz")


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result read from a file. It holds a sketch in place of the model, and what it was made with."""

    sketch: Sketch | None = None
    command: str | None = None
    versions: dict[str, str] | None = None


def sketch_of(result: Result) -> Sketch | None:
    if isinstance(result, StoredResult):
        return result.sketch
    return None if result.model is None else sketch(result.model, result.evidence)


def versions_of(result: Result) -> dict[str, str]:
    return result.versions or {} if isinstance(result, StoredResult) else installed_versions()


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def result_to_dict(result: Result) -> dict[str, Any]:
    """Ready for strict JSON: a number that is not finite becomes None."""
    names = [field.name for field in fields(Result) if field.name not in ("model", "diagnose", "evidence")]
    parts = {name: getattr(result, name) for name in ("name", *names, "diagnostics")}
    parts |= {"versions": versions_of(result), "model": sketch_of(result), "evidence": result.evidence}
    return dict(plain(parts))


def results_to_dict(results: Sequence[Result], command: str | None) -> dict[str, Any]:
    """What results.json holds."""
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "results": list(map(result_to_dict, results)),
    }


def plain(value: Any) -> Any:
    """Dataclasses and arrays as what strict JSON can hold."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return np.ma.masked_invalid(value).tolist()
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def read_results(path: str | os.PathLike[str]) -> tuple[Result, ...]:
    """The results in a report's results.json, or in its folder. `write_report` draws them again."""
    import cattrs

    file = Path(path).expanduser()
    file = file / "results.json" if file.is_dir() else file
    text = read_text(file, MAX_RESULTS_BYTES)
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_func(lambda kind: kind == Array, lambda v, _: np.array(v, dtype=float))
    converter.register_structure_hook_func(
        lambda kind: kind == Indices, lambda v, _: np.array(v, dtype=np.intp)
    )
    try:
        stored = json.loads(text)
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            return tuple(_result(converter, parts, stored["command"]) for parts in stored["results"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{file} does not hold a report's results: {error!r}") from None
    raise ValueError(f"{file} has format version {version}, which needs a newer truepost")


def _result(converter: Any, parts: dict[str, Any], command: str | None) -> StoredResult:
    diagnostics = converter.structure(parts["diagnostics"], Diagnostics | None)
    parts = parts | {"sketch": parts["model"], "command": command}
    kinds = {field.name: field.type for field in fields(StoredResult) if field.name != "model"}
    values = {name: converter.structure(parts[name], kind) for name, kind in kinds.items() if name in parts}
    return StoredResult(**values, diagnose=None if diagnostics is None else lambda: diagnostics)
