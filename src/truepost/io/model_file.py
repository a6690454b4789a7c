"""A model stated in TOML, in its constructor's own words, with its data in a CSV file."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.entries import Columns, column_names, require_room, shape_of, varies
from truepost.io.table import read_table
from truepost.io.text import read_text, suggestion
from truepost.models.prior import FAMILIES
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

MAX_MODEL_BYTES = 4 * 2**20

# The keys that take text, true or false, or a list of labels. All others take entries.
_SETTINGS: dict[str, type] = {
    **dict.fromkeys(("kind", "name", "description", "data", "encoding", "decimal", "time"), str),
    **dict.fromkeys(("coefficients", "states", "series"), list),
    **dict.fromkeys(("intercept", "ordered"), bool),
}
_TYPE_WORDS = {str: "text in quotes", list: "a list", bool: "true or false"}
_COMMON = ("kind", "name", "description", "data", "encoding", "decimal")
_REQUIRED = {
    "regression": ("y",),
    "trajectory": (
        "y",
        "transition",
        "process_cov",
        "observation",
        "observation_cov",
        "initial_mean",
        "initial_cov",
    ),
}
_OPTIONAL = {
    "regression": ("X", "intercept", "noise_sd", "noise_cov", "prior_mean", "prior_cov", "coefficients"),
    "trajectory": ("inputs", "observation_offset", "time", "ordered", "states", "series"),
}
_CONSTANT = ("prior_mean", "prior_cov", "initial_mean", "initial_cov")
_MAY_BE_UNKNOWN = ("noise_sd", "process_cov", "observation_cov")


def read_keys(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_MODEL_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def read_model(path: Path) -> Regression | Trajectory:
    keys = read_keys(path)
    try:
        return _model(path, keys)
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _model(path: Path, keys: dict[str, Any]) -> Regression | Trajectory:
    if keys.get("prior_cov") == "flat":
        keys["prior_cov"] = None
    _check_keys(keys)
    # A key that is left out is not passed on, so a constructor can tell its default from a stated value.
    arguments = {key: value for key, value in keys.items() if key not in (*_COMMON, "ordered")}
    arguments["name"] = keys.get("name", path.stem)
    columns = _read_columns(path, keys)
    if keys["kind"] == "regression":
        return Regression(**_regression(arguments, columns))
    return Trajectory(**_trajectory(arguments, columns))


def _check_keys(keys: dict[str, Any]) -> None:
    kind = keys.get("kind")
    if not isinstance(kind, str) or kind not in _REQUIRED:
        raise ValueError(f'kind must be "regression" or "trajectory"; got {kind!r}')
    known = _COMMON + _REQUIRED[kind] + _OPTIONAL[kind]
    for key, value in keys.items():
        if key not in known:
            raise ValueError(f"a {kind} has no key {key!r}; {suggestion(key, known)}")
        if key in _SETTINGS:
            if not isinstance(value, _SETTINGS[key]):
                raise ValueError(f"{key} must be {_TYPE_WORDS[_SETTINGS[key]]}; got {value!r}")
        elif key in _MAY_BE_UNKNOWN and isinstance(value, dict):
            _check_prior_keys(key, value)
        elif value is not None:
            shape = shape_of(key, value)
            # A list as long as the state or the coefficients brings square matrices of that size with it.
            if shape and key not in ("y", "noise_sd") and (key != "X" or "data" in keys or len(shape) > 1):
                require_room(f"a covariance to match {key}", (shape[-1], shape[-1]))
            if key in _CONSTANT and varies(value):
                flat = ', or be "flat"' if key == "prior_cov" else ""
                raise ValueError(f"{key} must hold numbers{flat}; got {next(column_names(value))!r}")
    if missing := [key for key in _REQUIRED[kind] if key not in keys]:
        raise ValueError(f"a {kind} needs {', '.join(missing)}")
    if keys.get("decimal", ".") not in (".", ","):
        raise ValueError(f'decimal must be "." or ","; got {keys["decimal"]!r}')


def _check_prior_keys(key: str, prior: dict[str, Any]) -> None:
    known = ("prior", "times", *(name for names in FAMILIES.values() for name in names))
    for name in prior:
        if name not in known:
            raise ValueError(f"{key} has no key {name!r}; {suggestion(name, known)}")
    shape_of(f"{key}.times", prior.get("times", 1))


def _read_columns(path: Path, keys: dict[str, Any]) -> Columns | None:
    """None for a model whose numbers all stand in the model file."""
    names = list(dict.fromkeys(column_names([v for k, v in keys.items() if k not in _SETTINGS])))
    time = [keys["time"]] if "time" in keys else []
    if "data" not in keys:
        if names or time:
            raise ValueError(f"{(names + time)[0]!r} names a column, but no `data` key names a table")
        return None
    if not varies(keys["y"]):
        raise ValueError(f"y must name columns of {keys['data']}")
    table = read_table(
        path.parent / keys["data"].replace("\\", "/"),
        names,
        time=keys.get("time"),
        ordered=keys.get("ordered", False),
        encoding=keys.get("encoding", "utf-8"),
        decimal=keys.get("decimal"),
        empty_rows_are_steps=keys["kind"] == "trajectory" and not time,
    )
    return Columns(table)


def _regression(arguments: dict[str, Any], columns: Columns | None) -> dict[str, Any]:
    intercept, X = arguments.pop("intercept", False), arguments.get("X", [])
    if X == [] and not intercept:
        raise ValueError("a regression needs X, or intercept = true")
    if columns is None:
        y = np.array(arguments["y"], dtype=float)
        X = np.empty((*y.shape, 0)) if X == [] else np.array(X, dtype=float)
        X = X[..., None] if X.shape == y.shape else X
        # The constructor takes a flat list by row. Here it is by series, also where the counts are equal.
        if y.ndim == 2 and isinstance(sd := arguments.get("noise_sd"), list) and np.shape(sd) == y.shape[1:]:
            arguments["noise_sd"] = np.broadcast_to(sd, y.shape)
    else:
        # A list of one series is that series.
        for key in ("y", "noise_sd") if shape_of("y", arguments["y"]) in ((), (1,)) else ():
            if isinstance(value := arguments.get(key), list) and shape_of(key, value) == (1,):
                arguments[key] = value[0]
        y = columns.stack("y", arguments["y"])
        seen = ~np.isnan(y)
        X = X if isinstance(X, list) else [X]
        if all(isinstance(entry, str) for entry in X):
            arguments.setdefault("coefficients", ["intercept"] * intercept + X)
        X = columns.stack("X", X, seen)
        if varies(sd := arguments.get("noise_sd")):
            each_row = seen if isinstance(sd, list) else seen.reshape(len(y), -1).any(axis=1)
            arguments["noise_sd"] = columns.stack("noise_sd", sd, each_row)
        elif y.ndim == 2 and isinstance(sd, list):
            arguments["noise_sd"] = columns.stack("noise_sd", sd, seen)
        if "noise_cov" in arguments:
            seen = seen.reshape(len(y), -1)
            arguments["noise_cov"] = columns.covariance(
                "noise_cov", arguments["noise_cov"], seen.shape[1], seen
            )
    if intercept:
        X = np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)
    return arguments | {"X": X, "y": y}


def _trajectory(arguments: dict[str, Any], columns: Columns | None) -> dict[str, Any]:
    if columns is None:
        return arguments
    series = arguments["y"] if isinstance(arguments["y"], list) else [arguments["y"]]
    y = columns.stack("y", series)
    if y.ndim != 2:
        raise ValueError("y must be a column, or a list of columns")
    shapes = (shape_of(key, arguments[key]) for key in ("transition", "observation", "initial_mean"))
    m = y.shape[1]
    n = next((shape[-1] for shape in shapes if shape), m)
    seen, moves = ~np.isnan(y), np.ones(len(y) - 1, dtype=bool)
    return arguments | {
        "y": y,
        "transition": columns.matrix("transition", arguments["transition"], (n, n), moves),
        "inputs": columns.vector("inputs", arguments.get("inputs"), n, moves),
        "process_cov": columns.covariance("process_cov", arguments["process_cov"], n, moves),
        "observation": columns.matrix("observation", arguments["observation"], (m, n), seen),
        "observation_offset": columns.vector(
            "observation_offset", arguments.get("observation_offset"), m, seen
        ),
        "observation_cov": columns.covariance("observation_cov", arguments["observation_cov"], m, seen),
        "time": columns.table.times,
        "series": arguments.get("series", series),
    }
