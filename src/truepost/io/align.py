"""Draws in any of their forms, as arrays in the order and shape of a posterior's variables."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from truepost.io.sampler_output import POSITION, is_other_run, is_statistic, is_weight, untransformed
from truepost.io.text import few
from truepost.layout import Layout, Variable

# ArviZ and xarray give such a name to a dimension that nobody named, and number it themselves.
_UNNAMED_DIM = re.compile(r"(.*_)?dim_\d+(_\d+)?")


def align(draws: Any, layout: Layout, names: Mapping[str, str | None] | None = None) -> dict[str, np.ndarray]:
    """The layout's variables that the draws hold, each (chain, draw, *shape) in its stored dtype.

    `draws` is a DataTree, a Dataset, a DataFrame, a dict of (chain, draw, ...) arrays, or one such array.
    `names` maps a name in the draws to a variable of the model, to one entry such as "theta[intercept]",
    or to None, which leaves it aside.
    """
    names = names or {}
    given, annotations = by_name(draws, layout, names), annotations_of(draws)
    _check_names(names, given, annotations, layout)
    held = {name: values for name, values in given.items() if name not in names}
    unmatched = {name: values for name, values in held.items() if not in_model(name, layout)}

    # What is mapped to a variable, or to its entries, takes the place of draws under that variable's name.
    replaced = {ours.partition("[")[0] for ours in names.values() if ours is not None}
    held = {name: values for name, values in held.items() if name not in replaced}
    held |= {ours: given[theirs] for theirs, ours in names.items() if ours is not None}
    held |= {v.name: _gathered(held, v) for v in layout.variables if _is_scattered(held, v)}
    lacking = [name for name in layout.names if name not in held]
    if len(lacking) == len(layout.names):
        raise ValueError(
            f"the draws hold {few(given) or 'nothing'}, but the model's variables are {few(layout.names)}; "
            + how_to_map(next(iter(unmatched), "THEIRS"), lacking[0])
        )
    if lacking:
        _refuse_misnamed(unmatched, list(given), lacking)
    aligned = {v.name: _aligned(held[v.name], v) for v in layout.variables if v.name in held}
    if len({array.shape[:2] for array in aligned.values()}) > 1:
        counts = {name: array.shape[:2] for name, array in aligned.items()}
        raise ValueError(f"the variables differ in their numbers of chains and draws: {counts}")
    return aligned


def by_name(draws: Any, layout: Layout, names: Collection[str]) -> Mapping[str, Any]:
    """The draws' variables under their own names. `names` are those that the caller maps."""
    if hasattr(draws, "children") and "posterior" in draws.children:
        draws = draws["posterior"]
    if hasattr(draws, "columns") and not hasattr(draws, "data_vars"):
        from truepost.io.draws_table import from_columns

        table = draws.reset_index() if hasattr(draws, "index") and any(draws.index.names) else draws
        draws = from_columns("the table", {str(name): np.asarray(table[name]) for name in table.columns})
    if hasattr(draws, "data_vars") or isinstance(draws, Mapping):
        given = getattr(draws, "data_vars", draws)
        if list(given) != [POSITION] or POSITION in (*names, *layout.names):
            return _entries_joined(given, layout, names)
        draws = np.asarray(given[POSITION])
        if draws.shape[2:] == (layout.size,):
            return layout.split(draws)
    if hasattr(draws, "dims") and draws.name in layout.names:
        return {draws.name: draws}
    if len(layout.variables) == 1:
        return {layout.names[0]: draws}
    flat = numeric("the draws", draws)
    if flat.shape[2:] != (layout.size,):
        raise ValueError(
            f"one array for the variables {few(layout.names)} must have shape (chain, draw, {layout.size}); "
            f"got {flat.shape}. Give a dict by name"
        )
    return layout.split(flat)


def _entries_joined(given: Mapping[str, Any], layout: Layout, names: Collection[str]) -> Mapping[str, Any]:
    """Keys such as theta[1] and theta[2] become one variable, as a table's headings do.

    Where all are the labels of the model's own entries, or the caller maps them, they stay apart.
    """
    apart = [str(key) for key in given if key not in layout.names and re.search(r"[].\d]$", str(key))]
    if not apart:
        return given
    from truepost.io.draws_table import entry_of, from_entries

    scattered = {entry_of(key)[0] for key in apart}
    labels = {v.label(i) for v in layout.variables if v.name in scattered for i in range(v.size)}
    wanted = {*layout.names, *names}
    joined = {name for key in apart if key not in labels and (name := entry_of(key)[0]) in wanted} - {*given}
    keys = dict.fromkeys(key for key in apart if entry_of(key)[0] in joined and key not in names)
    if not keys:
        return given
    entries = from_entries({key: _aligned(given[key], Variable(key, ())) for key in keys})
    others = {key: values for key, values in given.items() if key not in keys}
    return others | {str(name): values for name, values in entries.items()}


def annotations_of(draws: Any) -> dict[str, Any]:
    """What xarray holds on each draw beside the variables: coordinates, and the other groups of a tree."""
    if getattr(draws, "parent", None) is not None and draws.name == "posterior":
        draws = draws.parent
    groups = getattr(draws, "children", {})
    main = groups.get("posterior", draws)
    found = dict(getattr(main, "coords", {}))
    if "posterior" in groups:
        for group in (draws, *groups.values()):
            if group is not main and not is_other_run(str(group.name)):
                found |= group.data_vars
    return {name: values for name, values in found.items() if {"chain", "draw", "sample"} & set(values.dims)}


def _check_names(
    names: Mapping[str, str | None], given: Collection[str], annotations: Collection[str], layout: Layout
) -> None:
    for theirs, ours in names.items():
        if theirs not in given and not (ours is None and theirs in annotations):
            raise ValueError(f"names maps {theirs!r}, but the draws hold {few(given)}")
        if ours is not None and not in_model(ours, layout):
            raise ValueError(f"names maps to {ours!r}, but the model's variables are {few(layout.names)}")
    targets = [ours for ours in names.values() if ours is not None]
    if len(set(targets)) < len(targets):
        raise ValueError(f"names maps two variables to one: {dict(names)}")


def in_model(name: str, layout: Layout) -> bool:
    return name in layout.names or str(name).partition("[")[0] in layout.names


def how_to_map(theirs: str, ours: str) -> str:
    flag = shlex.quote(f"{theirs}={ours}")
    return f"match them with names={{{theirs!r}: {ours!r}}}, or --name {flag} in a command"


def how_to_leave_aside(theirs: Sequence[str]) -> str:
    flags = " ".join(f"--name {shlex.quote(f'{name}=')}" for name in theirs[:6])
    return f"names={dict.fromkeys(theirs[:6])}, or {flags} in a command"


def _refuse_misnamed(unmatched: Mapping[str, Any], given: Sequence[str], lacking: Sequence[str]) -> None:
    """A variable under another name must not pass as one that was left out."""
    suspects = [
        name
        for name, values in unmatched.items()
        if not (is_statistic(name) or is_weight(name, values) or untransformed(name) in given)
        and _may_be_draws(values)
    ]
    if suspects:
        raise ValueError(
            f"the draws lack {few(lacking)}, and hold {few(suspects)}, which the model does not have; "
            f"{how_to_map(suspects[0], lacking[0])}. To check only the other variables, "
            f"give {how_to_leave_aside(suspects)}"
        )


def _may_be_draws(values: Any) -> bool:
    """Text, flags and single numbers, such as a seed, are not."""
    array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    return array.ndim > 0 and not all(isinstance(x, str | bytes | bool | np.bool_) for x in array.flat[:1])


def _is_scattered(held: Mapping[str, Any], variable: Variable) -> bool:
    return variable.name not in held and any(str(name).startswith(f"{variable.name}[") for name in held)


def _gathered(held: Mapping[str, Any], variable: Variable) -> np.ndarray:
    """A variable from scalars that are named after its entries."""
    labels = [variable.label(offset) for offset in range(variable.size)]
    if missing := [label for label in labels if label not in held]:
        raise ValueError(f"the draws hold some entries of {variable.name}, but not {few(missing, 6)}")
    stacked = np.stack([_aligned(held[label], Variable(label, ())) for label in labels], axis=-1)
    return stacked.reshape(stacked.shape[:2] + variable.shape)


def numeric(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of (chain, draw, ...): {error}") from None
    if array.dtype.kind not in "fiu":
        text = next((f", such as {str(x)!r}" for x in array.flat[:999] if isinstance(x, str)), "")
        raise ValueError(f"{name} must hold real numbers; got {array.dtype}{text}")
    return array


def _aligned(values: Any, variable: Variable) -> np.ndarray:
    # Axes of length 1 are left out of the match: samplers differ on whether one number is a vector.
    dims = variable.dims or (None,) * len(variable.shape)
    axes = {axis: dims[axis] for axis, size in enumerate(variable.shape) if size != 1}
    labelled = hasattr(values, "dims") and hasattr(values, "coords")
    if labelled:
        values = _transposed(values, list(axes.values()))
    array = numeric(f"the draws of {variable.name}", values)
    if array.ndim < 2 or [n for n in array.shape[2:] if n != 1] != [variable.shape[axis] for axis in axes]:
        wanted = ", ".join(map(str, ("chain", "draw", *variable.shape)))
        raise ValueError(
            f"the draws of {variable.name} have shape {array.shape}, but the model's {variable.name} has "
            f"shape {variable.shape}, so they must have ({wanted})"
        )
    array = array.reshape(array.shape[:2] + variable.shape)
    if labelled:
        theirs = [dim for dim in values.dims[2:] if values.sizes[dim] != 1]
        for dim, (axis, ours) in zip(theirs, axes.items(), strict=True):
            if dim in values.coords:
                order = _order(values[dim], variable, ours)
                if (np.diff(order) < 0).any():
                    array = array.take(order, axis=2 + axis)
    return array


def _transposed(values: Any, dims: list[str | None]) -> Any:
    """Chain and draw first. A dimension that the model names goes to its place; the rest keep their order."""
    if "sample" in values.dims and "chain" in values.coords and "draw" in values.coords:
        values = values.unstack("sample")
    if "draw" in values.dims and "chain" not in values.dims:
        values = values.expand_dims("chain")
    first = ("chain", "draw") if "draw" in values.dims else values.dims[:2]
    rest = [dim for dim in values.dims if dim not in first and values.sizes[dim] != 1]
    if len(rest) != len(dims):
        return values.transpose(*first, ...)
    others = (dim for dim in rest if dim not in dims)
    return values.transpose(*first, *(dim if dim in rest else next(others) for dim in dims), ...)


def _order(coordinate: Any, variable: Variable, dim: str | None) -> np.ndarray:
    """Where each entry along the model's dimension stands along the draws' coordinate."""
    index, labels = coordinate.to_index(), variable.coords.get(dim or "")
    same_name, counts = index.name == dim, _counts(index)
    by_position = np.argsort(index) if counts else np.arange(len(index))
    if labels is None:
        return by_position

    # read_draws numbers a CSV file's entries from 0, and keeps the indices in the order of the headings.
    written = list(coordinate.attrs.get("headings", ())) if counts else []
    by_label = _find(labels, index + (min(written) - index.min()) if written else index)
    if (by_label < 0).any():
        if not counts and (same_name or (by_label >= 0).any()):
            raise ValueError(
                f"the draws of {variable.name} are labelled {few(index.tolist(), 6)} along {index.name!r}, "
                f"but the model's labels are {few(labels, 6)}; relabel them, or drop the labels to match "
                "by position"
            )
        return by_position
    if same_name or not counts or (by_label == by_position).all():
        return by_label

    # The indices are the model's labels, and also a count. Nobody writes a count out of order.
    indices = [int(number) for number in written or index]
    if indices not in (sorted(indices), sorted(indices, key=str)):
        return by_label
    if not written and _UNNAMED_DIM.fullmatch(str(index.name)):
        return by_position
    as_positions = f"head them {variable.name}.1, {variable.name}.2, ..." if written else "drop them"
    raise ValueError(
        f"the draws of {variable.name} are indexed {few(indices, 6)}, which may be positions or the model's "
        f"labels {few(labels, 6)}. If they are labels, put the entries in the model's order; if they are "
        f"positions, {as_positions}"
    )


def _find(labels: Sequence[Any], index: Any) -> np.ndarray:
    """The position of each label in the index, or -1."""
    import pandas as pd

    ours = pd.Index(list(labels), tupleize_cols=False)
    if index.dtype.kind in "fiu" and all(isinstance(label, str) and label.isdecimal() for label in labels):
        ours = pd.Index([int(label) for label in labels])  # the heading x[01] was read as a number
    if not (index.is_unique and ours.is_unique):
        return np.full(len(ours), -1)
    if index.dtype.kind in "fiu" and ours.dtype.kind in "fiu":
        # 0.1 * 3 and 0.3, or a float32 and a float64, are the same time.
        ranks = np.argsort(index)
        tolerance = 0.01 * np.diff(np.sort(ours)).min()
        near = index[ranks].astype(float).get_indexer(ours.astype(float), "nearest", tolerance=tolerance)
        return np.where(near < 0, -1, ranks[near])
    if index.dtype.kind == "M" or ours.dtype.kind == "M":
        index, ours = (pd.to_datetime(side, errors="coerce", format="mixed") for side in (index, ours))
    positions = {str(label): position for position, label in enumerate(index)}
    return np.array([positions.get(str(label), -1) for label in ours])


def _counts(index: Any) -> bool:
    """Whether the index, once sorted, counts from 0 as in Python or from 1 as in Stan and R."""
    if index.dtype.kind not in "iu":
        return False
    return index.is_unique and index.min() in (0, 1) and index.max() - index.min() == len(index) - 1
