"""Which variables of a user's model may stand for those of a `Regression` or `Trajectory`."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.reading import Reading
from truepost.from_pymc.walk import Walk
from truepost.layout import Array, Indices, Layout, Variable

type Names = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True, eq=False)
class Match:
    """The model's `parts`, side by side, are the statement's variable; its `scalars` are the unknown sds."""

    parts: tuple[str, ...]
    scalars: tuple[str, ...]

    def indices(self, source: Layout, target: Variable) -> Indices:
        """Where each entry of the target lies in the flat vector of the source."""
        places = [np.r_[source.slices[name]].reshape(*target.shape[:-1], -1) for name in self.parts]
        return np.concatenate(places, axis=-1).ravel()


def require_names(names: Names, wanted: Layout, graphs: Graphs) -> dict[str, tuple[str, ...]]:
    """The names given, and those that the two models share."""
    known = [variable.name for variable in graphs.free + graphs.model.deterministics]
    chosen: dict[str, tuple[str, ...]] = {name: (name,) for name in wanted.names if name in known}
    for name, theirs in names.items():
        if name not in wanted.names:
            raise ValueError(
                f"names has the key {name!r}, but the variables to match are {list(wanted.names)}"
            )
        chosen[name] = (theirs,) if isinstance(theirs, str) else tuple(theirs)
        if not chosen[name] or set(chosen[name]) - set(known):
            raise ValueError(f"names maps {name} to {theirs!r}, but the PyMC model has {known}")
    return chosen


def matches(
    named: dict[str, tuple[str, ...]], wanted: Layout, source: Layout, reading: Reading, free: Layout
) -> list[Match]:
    """Every reading of the model that the names and shapes allow."""
    target, *unknowns = wanted.variables
    shapes = {variable.name: variable.shape for variable in source.variables}
    options = [(name,) for name in source.names] + [free.names]
    labels = target.coords.get(target.dims[-1] or "", ())
    if target.name in named:
        options = [named[target.name]]
    elif labels and set(labels) <= set(shapes):
        options = [tuple(labels)]
    fitting = [parts for parts in dict.fromkeys(options) if _fits([shapes[name] for name in parts], target)]
    if not fitting:
        raise ValueError(
            f"cannot tell what stands for {target.name}, of shape {target.shape}, among {shapes}; "
            f'say so with names={{"{target.name}": ...}}, giving one name or a list to join on the last axis'
        )
    own = [scalar.name for scalar in reading.scalars]
    choices = itertools.product(*(named.get(unknown.name, own) for unknown in unknowns))
    distinct = [scalars for scalars in choices if len(set(scalars)) == len(scalars)]
    if not distinct:
        raise ValueError(f"names gives one variable for both of {[unknown.name for unknown in unknowns]}")
    return [Match(parts, scalars) for parts in fitting for scalars in distinct]


def _fits(shapes: list[tuple[int, ...]], target: Variable) -> bool:
    *steps, width = target.shape
    if any(list(shape[: len(steps)]) != steps for shape in shapes):
        return False
    return sum(np.prod(shape[len(steps) :]) for shape in shapes) == width


def noise_sds(graphs: Graphs, reading: Reading, match: Match, values: Array) -> Array:
    """The unknown sds at some values of the model's scalars. They may be Deterministics of those."""
    model = graphs.model
    walk = Walk({model[s.name]: np.array(value) for s, value in zip(reading.scalars, values, strict=True)})
    with graphs.blaming(" or ".join(match.scalars)), np.errstate(all="ignore"):
        sds = [np.asarray(walk(model[name]), float) for name in match.scalars]
    if any(sd.size != 1 for sd in sds):
        raise ValueError(f"{list(match.scalars)} stand for noise sds, and must be scalars")
    return np.array([sd.item() for sd in sds])


def log_jacobian(graphs: Graphs, reading: Reading, match: Match, values: Array) -> float:
    """log |∂ sds / ∂ scalars|"""
    if set(match.scalars) == {scalar.name for scalar in reading.scalars}:
        return 0.0
    steps = 1e-5 * np.where(values != 0, np.abs(values), [scalar.spread for scalar in reading.scalars])
    rises = [
        noise_sds(graphs, reading, match, values + step) - noise_sds(graphs, reading, match, values - step)
        for step in np.diag(steps)
    ]
    return float(np.linalg.slogdet(np.array(rises) / (2 * steps[:, None]))[1])
