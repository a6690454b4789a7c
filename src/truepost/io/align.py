"""Draws in any of their forms, as arrays in the order and shape of a posterior's variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from truepost.io.text import few
from truepost.layout import Layout, Variable


def align(draws: Any, layout: Layout, names: Mapping[str, str] | None = None) -> dict[str, np.ndarray]:
    """The layout's variables that the draws hold, each (chain, draw, *shape) in its stored dtype.

    `draws` is a DataTree, a Dataset, a dict of (chain, draw, ...) arrays, or one such array.
    `names` maps the draws' names to the model's variables, or a scalar's to an entry: "theta[intercept]".
    """
    held = _renamed(_by_name(draws, layout), names or {}, layout)
    held |= {v.name: _gathered(held, v) for v in layout.variables if _is_scattered(held, v)}
    aligned = {v.name: _aligned(held[v.name], v) for v in layout.variables if v.name in held}
    if not aligned:
        raise ValueError(
            f"the draws hold {few(held) or 'nothing'}, but the model's variables are {few(layout.names)}; "
            "map the draws' names to the model's"
        )
    if len({array.shape[:2] for array in aligned.values()}) > 1:
        counts = {name: array.shape[:2] for name, array in aligned.items()}
        raise ValueError(f"the variables differ in their numbers of chains and draws: {counts}")
    return aligned


def _by_name(draws: Any, layout: Layout) -> Mapping[str, Any]:
    if hasattr(draws, "children") and "posterior" in draws.children:
        draws = draws["posterior"]
    if hasattr(draws, "data_vars"):
        return draws.data_vars
    if isinstance(draws, Mapping):
        return draws
    if hasattr(draws, "columns"):
        raise ValueError("a table is no array of (chain, draw, ...); save it as CSV and use read_draws")
    if hasattr(draws, "dims") and draws.name in layout.names:
        return {draws.name: draws}
    if len(layout.variables) == 1:
        return {layout.names[0]: draws}
    flat = _numeric("the draws", draws)
    if flat.shape[2:] != (layout.size,):
        raise ValueError(
            f"one array for the variables {few(layout.names)} must have shape (chain, draw, {layout.size}); "
            f"got {flat.shape}. Give a dict by name"
        )
    return layout.split(flat)


def _renamed(held: Mapping[str, Any], names: Mapping[str, str], layout: Layout) -> dict[str, Any]:
    for theirs, ours in names.items():
        if theirs not in held:
            raise ValueError(f"names maps {theirs!r}, but the draws hold {few(held)}")
        if ours not in layout.names and ours.partition("[")[0] not in layout.names:
            raise ValueError(f"names maps to {ours!r}, but the model's variables are {few(layout.names)}")
    if len(set(names.values())) < len(names):
        raise ValueError(f"names maps two variables to one: {dict(names)}")
    return {name: held[name] for name in held if name not in names} | {o: held[t] for t, o in names.items()}


def _is_scattered(held: Mapping[str, Any], variable: Variable) -> bool:
    return variable.name not in held and any(str(name).startswith(f"{variable.name}[") for name in held)


def _gathered(held: Mapping[str, Any], variable: Variable) -> np.ndarray:
    """A variable from scalars that are named after its entries."""
    labels = [variable.label(offset) for offset in range(variable.size)]
    if missing := [label for label in labels if label not in held]:
        raise ValueError(f"the draws hold some entries of {variable.name}, but not {few(missing, 6)}")
    stacked = np.stack([_aligned(held[label], Variable(label, ())) for label in labels], axis=-1)
    return stacked.reshape(stacked.shape[:2] + variable.shape)


def _numeric(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of (chain, draw, ...): {error}") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold real numbers; got {array.dtype}")
    return array


def _aligned(values: Any, variable: Variable) -> np.ndarray:
    # Axes of length 1 are left out of the match: samplers differ on whether one number is a vector.
    dims = variable.dims or (None,) * len(variable.shape)
    axes = {axis: dims[axis] for axis, size in enumerate(variable.shape) if size != 1}
    labelled = hasattr(values, "dims") and hasattr(values, "coords")
    if labelled:
        values = _transposed(values, list(axes.values()))
    array = _numeric(f"the draws of {variable.name}", values)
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
                order = _order(values[dim].to_index(), variable, ours)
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


def _order(index: Any, variable: Variable, dim: str | None) -> np.ndarray:
    """Where each entry along the model's dimension stands in the draws' index."""
    labels = variable.coords.get(dim or "")
    same_name, counts = index.name == dim, _are_positions(index)
    if labels is not None and (same_name or not counts):
        order = _find(labels, index)
        if (order >= 0).all():
            return order
        if not counts and (same_name or (order >= 0).any()):
            raise ValueError(
                f"the draws of {variable.name} are labelled {few(index.tolist(), 6)} along {index.name!r}, "
                f"but the model's labels are {few(labels, 6)}; relabel them, or drop the labels to match "
                "by position"
            )
    return np.argsort(index) if counts else np.arange(len(index))


def _find(labels: Sequence[Any], index: Any) -> np.ndarray:
    """The position of each label in the index, or -1."""
    import pandas as pd

    ours = pd.Index(list(labels), tupleize_cols=False)
    if not index.is_unique:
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


def _are_positions(index: Any) -> bool:
    """Whether the labels only count, from 0 as in Python or from 1 as in Stan and R."""
    if index.dtype.kind not in "iu":
        return False
    return index.is_unique and index.min() in (0, 1) and index.max() - index.min() == len(index) - 1
