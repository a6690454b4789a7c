"""Digests that change whenever a model or a user's sampler does."""

import hashlib
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from truepost.api.models import Statement
from truepost.sampling.methods import sampler_name
from truepost.studies.cells import digest


def model_fingerprint(model: Any) -> str:
    return digest(_content(model)) if isinstance(model, Statement) else _hash(cloudpickle.dumps(model))


def sampler_fingerprint(sampler: Any) -> str:
    """A function is pickled by its name alone, so the loaded source files of its project count too."""
    if isinstance(sampler, str):
        return sampler
    package = sampler_name(sampler).partition(":")[0].partition(".")[0]
    home = getattr(sys.modules.get(package), "__file__", None)
    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    paths = sorted(Path(file) for file in files if isinstance(file, str) and Path(file).is_file())
    own = [
        path
        for path in paths
        if home and path.is_relative_to(Path(home).parent)
        if "site-packages" not in path.relative_to(Path(home).parent).parts
    ]
    return digest([_hash(cloudpickle.dumps(sampler)), *(_hash(path.read_bytes()) for path in own)])


def _content(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _content(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return [value.shape, _hash(value.tobytes())]
    return value


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
