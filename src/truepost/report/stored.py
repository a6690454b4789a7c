"""results.json, written and read. What one release stores, every later one must read."""

import json
import os
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.text import read_text
from truepost.layout import Array, Indices
from truepost.markup import Element
from truepost.report.folder import JSON_FILE
from truepost.results import Diagnostics, Result
from truepost.results.estimates import Estimates
from truepost.results.model_summary import ModelSummary

# What versions 3 and 4 add has defaults that hold for earlier files. Version 3 adds `allow_bias` and three
# diagnostics. Version 4 adds `estimates`, the intervals of a fit, and a model's `formulas` and `symbols`.
FORMAT_VERSION = 4
MAX_RESULTS_BYTES = 2**30
# The key that tells each kind of file, and the function that reads it.
_READERS = {"results": "read_results", "rows": "read_comparison", "power": "read_power"}


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result as plain data. It holds the model's summary, and not the model or the draws."""

    parts: tuple["StoredResult", ...] = ()
    stored_model: ModelSummary | None = None
    stored_estimates: Estimates | None = None
    stored_versions: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    section: tuple[Element, ...] | None = None  # its part of the page, if that is drawn already

    @property
    def model_summary(self) -> ModelSummary | None:
        return self.stored_model

    @property
    def estimates(self) -> Estimates | None:
        return self.stored_estimates

    @property
    def versions(self) -> dict[str, str]:
        return self.stored_versions


def as_stored(result: Result) -> StoredResult:
    """With all that is computed on demand computed now, and once."""
    if isinstance(result, StoredResult):
        return result
    values = {member.name: getattr(result, member.name) for member in fields(Result)}
    values |= {"model": None, "sides": None, "parts": tuple(map(as_stored, result.parts))}
    values["diagnose"] = partial(copy, result.diagnostics)
    return StoredResult(
        **values,
        stored_model=result.model_summary,
        stored_estimates=result.estimates,
        stored_versions=result.versions,
    )


def results_to_dict(results: Sequence[Result], command: str | None) -> dict[str, Any]:
    """What results.json holds."""
    return {"format_version": FORMAT_VERSION, "command": command, "results": [r.to_dict() for r in results]}


def read_results(path: str | os.PathLike[str]) -> tuple[Result, ...]:
    """The results of a report, from this release or an earlier one. `write_report` draws them again.

    `path` is the report's results.json, or its folder.
    """

    def build(document: dict[str, Any]) -> tuple[Result, ...]:
        results = document["results"]
        results = map(_from_version_1, results) if document["format_version"] == 1 else results
        return tuple(_structured(stored, document["command"]) for stored in results)

    return read_document(path, "results", build)


def read_document[T](path: str | os.PathLike[str], key: str, build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of a results.json, which must be of the kind that has `key`."""
    file = Path(path).expanduser()
    file = file / JSON_FILE if file.is_dir() else file
    text = read_text(file, MAX_RESULTS_BYTES)
    try:
        document = json.loads(text)
        if (version := document["format_version"]) > FORMAT_VERSION:
            problem = f"has format version {version}, which needs a newer truepost"
        elif key not in document and (others := _READERS.keys() & document):
            problem = f"is of another kind of report: open it with truepost.{_READERS[others.pop()]}"
        else:
            return build(document)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"does not hold a report's results: {error!r}"
    raise ValueError(f"{file} {problem}")


def structure(value: Any, kind: Any) -> Any:
    """JSON's values as the dataclasses, arrays and numbers of the type `kind`. A null number is NaN."""
    return _converter().structure(value, kind)


@cache
def _converter() -> Any:
    import cattrs

    converter: Any = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_func(lambda kind: kind == Array, lambda v, _: np.array(v, float))
    converter.register_structure_hook_func(lambda kind: kind == Indices, lambda v, _: np.array(v, np.intp))
    converter.register_structure_hook(float, lambda v, _: np.nan if v is None else float(v))
    return converter


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds `coverage`, `subject` and the audit's keys. Version 1 shows only what was checked."""
    coverage = None
    if (evidence := stored["evidence"]) is not None:
        coverage = {
            "variables": [variable["name"] for variable in evidence["moments"]["layout"]["variables"]],
            "untested": [
                "any other variable (a version 1 file does not record what was left out)",
                "the entries' own sds, if the posterior is not Gaussian (version 1 bounded whitened ones)",
            ],
        }
    # Only check_model gave no alpha, and only it blamed the model.
    of_model = stored["alpha"] is None or any(finding["source"] == "model" for finding in stored["findings"])
    return stored | {"coverage": coverage, "subject": "model" if of_model else "draws"}


def _structured(stored: dict[str, Any], command: str | None) -> StoredResult:
    diagnostics = structure(stored["diagnostics"], Diagnostics | None)
    stored = stored | {f"stored_{key}": stored.get(key) for key in ("model", "estimates", "versions")}
    values = {
        member.name: structure(stored[member.name], member.type)
        for member in fields(StoredResult)
        if member.name in stored and member.name not in ("model", "parts", "sides", "section")
    }
    values["command"] = command
    values["parts"] = tuple(_structured(part, command) for part in stored.get("parts", ()))
    return StoredResult(**values, diagnose=partial(copy, diagnostics))
