"""A model stated in TOML, in its constructor's own words, with its data in a CSV file."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from truepost.io.entries import Columns, column_names, is_sum, require_room, shape_of, varies
from truepost.io.table import read_table
from truepost.io.text import read_text, suggestion
from truepost.models import groups
from truepost.models.prior import FAMILIES
from truepost.models.regression import Regression
from truepost.models.structural import structural
from truepost.models.trajectory import Trajectory

MAX_MODEL_BYTES = 4 * 2**20

# The keys that take text, true or false, or a list of labels or groups. All others take entries.
_SETTINGS: dict[str, type] = {
    **dict.fromkeys(("kind", "name", "description", "data", "encoding", "decimal", "time"), str),
    **dict.fromkeys(("coefficients", "states", "series", "groups", "categorical"), list),
    **dict.fromkeys(("intercept", "ordered"), bool),
    "period": int,
}
_TYPE_WORDS = {str: "text in quotes", list: "a list", bool: "true or false", int: "a whole number"}
_COMMON = ("kind", "name", "description", "data", "encoding", "decimal")
_REQUIRED = {
    "regression": ("y",),
    "trajectory": ("y", "transition", "process_cov", "observation", "observation_cov", "initial_cov"),
    "structural": ("y", "level_sd", "observation_sd"),
}
_OPTIONAL = {
    "regression": (
        *("X", "intercept", "categorical", "coefficients", "groups"),
        *("noise_sd", "noise_cov", "weights", "prior_mean", "prior_cov"),
    ),
    "trajectory": ("initial_mean", "inputs", "observation_offset", "time", "ordered", "states", "series"),
    "structural": (
        *("slope_sd", "period", "seasonal_sd", "initial_mean", "initial_cov"),
        *("time", "ordered", "states", "series"),
    ),
}
_NOUNS = {"regression": "a regression", "trajectory": "a trajectory", "structural": "a structural model"}
_STRUCTURAL_SDS = ("level_sd", "slope_sd", "seasonal_sd", "observation_sd")
_BY_MEASUREMENT = ("noise_sd", "weights")
_MAY_BE_FLAT = ("prior_cov", "initial_cov")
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
    keys |= {key: None for key in _MAY_BE_FLAT if keys.get(key) == "flat"}
    _check_keys(keys)
    # A key that is left out is not passed on, so a constructor can tell its default from a stated value.
    arguments = {key: value for key, value in keys.items() if key not in (*_COMMON, "ordered")}
    arguments["name"] = keys.get("name", path.stem)
    columns = _read_columns(path, keys)
    if keys["kind"] == "regression":
        return Regression(**_regression(arguments, columns))
    if keys["kind"] == "structural":
        return structural(**(arguments if columns is None else arguments | _series(arguments, columns)))
    return Trajectory(**_trajectory(arguments, columns))


def _check_keys(keys: dict[str, Any]) -> None:
    kind = keys.get("kind")
    if not isinstance(kind, str) or kind not in _REQUIRED:
        raise ValueError(f'kind must be "regression", "trajectory" or "structural"; got {kind!r}')
    known = _COMMON + _REQUIRED[kind] + _OPTIONAL[kind]
    for key, value in keys.items():
        if key not in known:
            raise ValueError(f"{_NOUNS[kind]} has no key {key!r}; {suggestion(key, known)}")
        if key in _SETTINGS:
            if not isinstance(value, _SETTINGS[key]):
                raise ValueError(f"{key} must be {_TYPE_WORDS[_SETTINGS[key]]}; got {value!r}")
        elif key in _STRUCTURAL_SDS:
            _check_sd(key, value)
        elif key in _MAY_BE_UNKNOWN and isinstance(value, dict):
            _check_prior_keys(key, value)
        elif key in ("process_cov", "observation_cov") and is_sum(value):
            for number, term in enumerate(value):
                (_check_prior_keys if isinstance(term, dict) else shape_of)(f"{key}[{number}]", term)
        elif value is not None:
            shape = shape_of(key, value)
            # A list as long as the state or the coefficients brings square matrices of that size with it.
            if (
                shape
                and key not in ("y", *_BY_MEASUREMENT)
                and (key != "X" or "data" in keys or len(shape) > 1)
            ):
                require_room(f"a covariance to match {key}", (shape[-1], shape[-1]))
            if key in _CONSTANT and varies(value):
                flat = ', or be "flat"' if key in _MAY_BE_FLAT else ""
                raise ValueError(f"{key} must hold numbers{flat}; got {next(column_names(value))!r}")
    if missing := [key for key in _REQUIRED[kind] if key not in keys]:
        raise ValueError(f"{_NOUNS[kind]} needs {', '.join(missing)}")
    if keys.get("initial_cov") is not None and "initial_mean" not in keys:
        raise ValueError(f'{_NOUNS[kind]} needs initial_mean, unless initial_cov is "flat"')
    if keys.get("categorical"):
        _check_categorical(keys)
    for number, group in enumerate(keys.get("groups", ())):
        _check_group_keys(f"groups[{number}]", group, "data" in keys)
    if keys.get("decimal", ".") not in (".", ","):
        raise ValueError(f'decimal must be "." or ","; got {keys["decimal"]!r}')


def _check_categorical(keys: dict[str, Any]) -> None:
    X = _listed(keys.get("X", []))
    if "data" not in keys or not _is_table(X, keys["y"]):
        raise ValueError("categorical needs `data`, one series y, and an X that lists columns, each once")
    for name in keys["categorical"]:
        if name not in X:
            raise ValueError(f"categorical names {name!r}, which X does not list; {suggestion(str(name), X)}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_table(X: list[Any], y: Any) -> bool:
    """Whether X only names columns, for one series."""
    return (
        all(isinstance(name, str) for name in X) and len(set(X)) == len(X) and shape_of("y", y) in ((), (1,))
    )


def _check_prior_keys(key: str, prior: dict[str, Any]) -> None:
    _require_known(key, prior, ("prior", "times", "name", *(n for names in FAMILIES.values() for n in names)))
    shape_of(f"{key}.times", prior.get("times", 1))


def _check_sd(key: str, sd: Any) -> None:
    if isinstance(sd, dict):
        _check_prior_keys(key, sd)
    elif shape_of(key, sd) or varies(sd):
        raise ValueError(f"{key} must be a number or a prior; got {sd!r}")


def _check_group_keys(key: str, group: Any, has_table: bool) -> None:
    if not isinstance(group, dict):
        raise ValueError(f'{key} must be a table, such as {{ by = "subject", sd = 1 }}; got {group!r}')
    _require_known(key, group, groups.KEYS)
    if missing := [name for name in ("by", "sd") if name not in group]:
        raise ValueError(f"{key} needs {' and '.join(missing)}")
    _check_sd(f"{key}.sd", group["sd"])
    for name in group.keys() & {"by", "X"}:
        if has_table and not isinstance(group[name], str):
            raise ValueError(
                f"{key}.{name} must name one column; each factor and slope is a group of its own"
            )
        shape_of(f"{key}.{name}", group[name])


def _require_known(key: str, table: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in table:
        if name not in known:
            raise ValueError(f"{key} has no key {name!r}; {suggestion(name, known)}")


def _read_columns(path: Path, keys: dict[str, Any]) -> Columns | None:
    """None for a model whose numbers all stand in the model file."""
    categorical, varying = keys.get("categorical", []), keys.get("groups", ())
    X = [entry for entry in _listed(keys.get("X", [])) if entry not in categorical]
    entries = [X if key == "X" else value for key, value in keys.items() if key not in _SETTINGS]
    names = list(dict.fromkeys(column_names(entries + [group.get("X") for group in varying])))
    factors = list(dict.fromkeys(categorical + [g["by"] for g in varying if isinstance(g["by"], str)]))
    time = [keys["time"]] if "time" in keys else []
    if "data" not in keys:
        if used := names + factors + time:
            raise ValueError(f"{used[0]!r} names a column, but no `data` key names a table")
        return None
    if not varies(keys["y"]):
        raise ValueError(f"y must name columns of {keys['data']}")
    table = read_table(
        path.parent / keys["data"].replace("\\", "/"),
        names,
        time=keys.get("time"),
        factors=factors,
        advice={
            name: f"if the column holds levels, add {name!r} to the model file's list `categorical`"
            for name in X
            if isinstance(name, str) and name not in factors
        },
        ordered=keys.get("ordered", False),
        period=keys.get("period"),
        encoding=keys.get("encoding", "utf-8"),
        decimal=keys.get("decimal"),
        empty_rows_are_steps=keys["kind"] != "regression" and not time,
    )
    return Columns(table)


def _regression(arguments: dict[str, Any], columns: Columns | None) -> dict[str, Any]:
    intercept, X = arguments.get("intercept", False), arguments.get("X", [])
    if X == [] and not intercept:
        raise ValueError("a regression needs X, or intercept = true")
    if columns is None:
        y = np.array(arguments["y"], dtype=float)
        X = np.empty((*y.shape, 0)) if X == [] else np.array(X, dtype=float)
        X = X[..., None] if X.shape == y.shape else X
        # The constructor takes a flat list by row. Here it is by series, also where the counts are equal.
        for key in _BY_MEASUREMENT:
            if (
                y.ndim == 2
                and isinstance(value := arguments.get(key), list)
                and np.shape(value) == y.shape[1:]
            ):
                arguments[key] = np.broadcast_to(value, y.shape)
    else:
        # A list of one series is that series.
        for key in ("y", *_BY_MEASUREMENT) if shape_of("y", arguments["y"]) in ((), (1,)) else ():
            if isinstance(value := arguments.get(key), list) and shape_of(key, value) == (1,):
                arguments[key] = value[0]
        y = columns.stack("y", arguments["y"])
        seen = ~np.isnan(y)
        if _is_table(X := _listed(X), arguments["y"]):
            levels = arguments.get("categorical", ())
            X = {name: (columns.factor if name in levels else columns.stack)("X", name, seen) for name in X}
        else:
            if all(isinstance(entry, str) for entry in X):
                arguments.setdefault("coefficients", ["intercept"] * intercept + X)
            X = columns.stack("X", X, seen)
        in_row = seen.reshape(len(y), -1).any(axis=1)
        for key in _BY_MEASUREMENT:
            is_list = isinstance(value := arguments.get(key), list)
            if (varies(value) and not isinstance(value, dict)) or (y.ndim == 2 and is_list):
                arguments[key] = columns.stack(key, value, seen if is_list else in_row)
        if "groups" in arguments:
            arguments["groups"] = [_group(group, columns, in_row) for group in arguments["groups"]]
        if "noise_cov" in arguments:
            seen = seen.reshape(len(y), -1)
            arguments["noise_cov"] = columns.covariance(
                "noise_cov", arguments["noise_cov"], seen.shape[1], seen
            )
    return arguments | {"X": X, "y": y}


def _group(group: dict[str, Any], columns: Columns, needed: np.ndarray) -> dict[str, Any]:
    read: dict[str, Callable[..., Any]] = {"X": columns.stack, "by": columns.factor}
    return group | {
        key: groups.NamedColumn(group[key], read[key]("groups", group[key], needed))
        for key in read
        if key in group
    }


def _series(arguments: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """The observations through time, with their labels."""
    series = _listed(arguments["y"])
    y = columns.stack("y", series)
    if y.ndim != 2:
        raise ValueError("y must be a column, or a list of columns")
    return {"y": y, "time": columns.table.times, "series": arguments.get("series", series)}


def _trajectory(arguments: dict[str, Any], columns: Columns | None) -> dict[str, Any]:
    if columns is None:
        return arguments
    arguments = arguments | _series(arguments, columns)
    y = arguments["y"]
    shapes = (shape_of(key, arguments.get(key, 0)) for key in ("transition", "observation", "initial_mean"))
    m = y.shape[1]
    n = next((shape[-1] for shape in shapes if shape), m)
    seen, moves = ~np.isnan(y), np.ones(len(y) - 1, dtype=bool)
    return arguments | {
        "transition": columns.matrix("transition", arguments["transition"], (n, n), moves),
        "inputs": columns.vector("inputs", arguments.get("inputs"), n, moves),
        "process_cov": columns.covariance("process_cov", arguments["process_cov"], n, moves),
        "observation": columns.matrix("observation", arguments["observation"], (m, n), seen),
        "observation_offset": columns.vector(
            "observation_offset", arguments.get("observation_offset"), m, seen
        ),
        "observation_cov": columns.covariance("observation_cov", arguments["observation_cov"], m, seen),
    }
