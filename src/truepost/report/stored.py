"""results.json, written and read. What one release stores, every later one must read."""

import json
import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.text import read_text
from truepost.layout import Array, Indices
from truepost.markup import Element
from truepost.report.folder import JSON_FILE
from truepost.results import Diagnostics, Result
from truepost.results.model_summary import ModelSummary

# Version 3 adds `allow_bias` and three diagnostics, whose defaults hold for earlier files.
FORMAT_VERSION = 3
MAX_RESULTS_BYTES = 2**30


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result as plain data. It holds the model's summary, and not the model or the draws."""

    stored_model: ModelSummary | None = None
    stored_versions: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    section: tuple[Element, ...] | None = None  # its part of the page, if that is drawn already

    @property
    def model_summary(self) -> ModelSummary | None:
        return self.stored_model

    @property
    def versions(self) -> dict[str, str]:
        return self.stored_versions


def as_stored(result: Result) -> StoredResult:
    """With all that is computed on demand computed now, and once."""
    if isinstance(result, StoredResult):
        return result
    values = {member.name: getattr(result, member.name) for member in fields(Result)}
    values |= {"model": None, "parts": tuple(map(as_stored, result.parts))}
    values["diagnose"] = partial(copy, result.diagnostics)
    return StoredResult(**values, stored_model=result.model_summary, stored_versions=result.versions)


def results_to_dict(results: Sequence[Result], command: str | None) -> dict[str, Any]:
    """What results.json holds."""
    return {"format_version": FORMAT_VERSION, "command": command, "results": [r.to_dict() for r in results]}


def read_results(path: str | os.PathLike[str]) -> tuple[Result, ...]:
    """The results of a report, from this release or an earlier one. `write_report` draws them again.

    `path` is the report's results.json, or its folder.
    """
    file = Path(path).expanduser()
    file = file / JSON_FILE if file.is_dir() else file
    text = read_text(file, MAX_RESULTS_BYTES)
    try:
        document = json.loads(text)
        if (version := document["format_version"]) <= FORMAT_VERSION:
            results = map(_from_version_1, document["results"]) if version == 1 else document["results"]
            return tuple(_structured(stored, document["command"]) for stored in results)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{file} does not hold a report's results: {error!r}") from None
    raise ValueError(f"{file} has format version {version}, which needs a newer truepost")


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
    import cattrs

    converter: Any = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_func(lambda kind: kind == Array, lambda v, _: np.array(v, float))
    converter.register_structure_hook_func(lambda kind: kind == Indices, lambda v, _: np.array(v, np.intp))
    converter.register_structure_hook(float, lambda v, _: np.nan if v is None else float(v))
    diagnostics = converter.structure(stored["diagnostics"], Diagnostics | None)
    stored = stored | {"stored_model": stored["model"], "stored_versions": stored["versions"]}
    values = {
        member.name: converter.structure(stored[member.name], member.type)
        for member in fields(StoredResult)
        if member.name in stored and member.name not in ("model", "parts")
    }
    values["command"] = command
    values["parts"] = tuple(_structured(part, command) for part in stored.get("parts", ()))
    return StoredResult(**values, diagnose=partial(copy, diagnostics))
