"""Draws in any of their forms, as arrays in the order and shape of a posterior's variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from truepost.io.text import few
from truepost.layout import Layout, Variable


def align(draws: Any, layout: Layout, names: Mapping[str, str] | None = None) -> dict[str, np.ndarray]:
    """The layout's variables that the draws hold, each (chain, draw, *shape) in its stored dtype.

    `draws` is a DataTree, a Dataset, a dict of (chain, draw, ...) arrays, or one such array.
    `names` maps the draws' names to the model's.
    """
    held = _renamed(_by_name(draws, layout), names or {}, layout)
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
        if ours not in layout.names:
            raise ValueError(f"names maps to {ours!r}, but the model's variables are {few(layout.names)}")
    if len(set(names.values())) < len(names):
        raise ValueError(f"names maps two variables to one: {dict(names)}")
    return {name: held[name] for name in held if name not in names} | {o: held[t] for t, o in names.items()}


def _numeric(name: str, values: Any) -> np.ndarray:
    try:
        array = values.astype(float).filled(np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of (chain, draw, ...): {error}") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold real numbers; got {array.dtype}")
    return array


def _aligned(values: Any, variable: Variable) -> np.ndarray:
    labelled = hasattr(values, "dims") and hasattr(values, "coords")
    if labelled:
        values = _transposed(values, variable)
    array = _numeric(f"the draws of {variable.name}", values)
    # Samplers differ on whether one number is a vector, and a single series a matrix.
    if array.ndim < 2 or _long_axes(array.shape[2:]) != _long_axes(variable.shape):
        wanted = ", ".join(map(str, ("chain", "draw", *variable.shape)))
        raise ValueError(
            f"the draws of {variable.name} have shape {array.shape}, but the model's {variable.name} has "
            f"shape {variable.shape}, so they must have ({wanted})"
        )
    array = array.reshape(array.shape[:2] + variable.shape)
    if labelled:
        theirs = [dim for dim in values.dims[2:] if values.sizes[dim] > 1]
        ours = [axis for axis, size in enumerate(variable.shape) if size > 1]
        for dim, axis in zip(theirs, ours, strict=True):
            labels = variable.coords.get(variable.dims[axis] or "") if variable.dims else None
            if labels is not None and dim in values.coords:
                order = _order(values.get_index(dim), labels, f"{variable.name} along {dim!r}")
            else:
                order = _order_of_positions(values.get_index(dim))
            if order is not None:
                array = array.take(order, axis=2 + axis)
    return array


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _transposed(values: Any, variable: Variable) -> Any:
    """Chain and draw first. A dimension that the model names goes to its place; the rest keep their order."""
    if "draw" in values.dims and "chain" not in values.dims:
        values = values.expand_dims("chain")
    if "sample" in values.dims and "chain" in values.coords and "draw" in values.coords:
        values = values.unstack("sample")
    first = ("chain", "draw") if "draw" in values.dims else values.dims[:2]
    rest = [dim for dim in values.dims if dim not in first]
    if len(rest) == len(variable.dims):
        others = iter([dim for dim in rest if dim not in variable.dims])
        rest = [dim if dim in rest else next(others) for dim in variable.dims]
    return values.transpose(*first, *rest)


def _order(index: Any, labels: Sequence[Any], what: str) -> np.ndarray | None:
    """Where each of the model's labels stands in the draws' index. None if they are in order."""
    import pandas as pd

    ours = pd.Index(list(labels), tupleize_cols=False)
    if index.dtype.kind == "M":
        order = index.get_indexer_for(pd.to_datetime(ours, errors="coerce", format="mixed"))
    elif index.dtype.kind in "fiu" and ours.dtype.kind in "fiu":
        # 0.1 * 3 and 0.3, or a float32 and a float64, are the same time.
        ranks, our_ranks = np.argsort(index), np.argsort(ours)
        gap = np.diff(ours[our_ranks]).min()
        same = np.abs(index[ranks].to_numpy(float) - ours[our_ranks].to_numpy(float)) < 0.01 * gap
        order = np.where(same, ranks, -1)[np.argsort(our_ranks)]
    else:
        order = index.map(str).get_indexer_for(ours.map(str))
    if len(order) == len(labels) and (order >= 0).all():
        return None if (np.diff(order) > 0).all() else order
    if _are_positions(index):
        return _order_of_positions(index)
    raise ValueError(
        f"the draws of {what} are labelled {few(index.tolist(), 6)}, but the model's labels are "
        f"{few(labels, 6)}; relabel them, or drop that coordinate to match by position"
    )


def _are_positions(index: Any) -> bool:
    """Whether the labels only count, from 0 as in Python or from 1 as in Stan and R."""
    if index.dtype.kind not in "iu":
        return False
    return index.is_unique and index.min() in (0, 1) and index.max() - index.min() == len(index) - 1


def _order_of_positions(index: Any) -> np.ndarray | None:
    return np.argsort(index) if _are_positions(index) and not index.is_monotonic_increasing else None
