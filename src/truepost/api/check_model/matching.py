"""Which variables of a NumPyro model or a Stan program may stand for those of a statement."""

import itertools
from collections.abc import Iterator

import numpy as np

from truepost.api.check_model.sds import Scales, Sds
from truepost.layout import Indices, Layout, Variable
from truepost.sampling.program import Program


def sd_matches(named: dict[str, tuple[str, ...]], unknowns: list[str], program: Program) -> list[Sds]:
    """Every choice of entries that could be the unknown sds."""
    if not unknowns:
        return [Sds(program, [], [], [])]
    scales = Scales(program, len(unknowns))
    options = [
        _entries(program.variables, named[name]).tolist() if name in named else scales.positive
        for name in unknowns
    ]
    return [sds for entries in itertools.product(*options) if (sds := scales.as_sds(list(entries)))]


def variable_matches(
    named: dict[str, tuple[str, ...]], wanted: Layout, sds: Sds
) -> Iterator[tuple[dict[str, list[str]], Indices]]:
    """Every choice of variables for the Gaussian ones, with where their entries lie among them all."""
    for choice in itertools.product(*(_options(named, target, sds).items() for target in wanted.variables)):
        names = {name: list(parts) for name, (parts, _) in zip(wanted.names, choice, strict=True)}
        yield names, np.concatenate([entries for _, entries in choice])


def _options(named: dict[str, tuple[str, ...]], target: Variable, sds: Sds) -> dict[tuple[str, ...], Indices]:
    """Every list of variables that could be the target."""
    program = sds.program
    layout, labels = program.variables, target.coords.get(target.dims[-1] or "", ())
    if target.name in named:
        options = [named[target.name]]
    elif target.name in ("theta", "x") and labels and set(labels) <= set(layout.names):
        options = [tuple(labels)]
    else:
        free = [name for name, part in program.parameters.slices.items() if part.start not in sds.drivers]
        options = [*((name,) for name in layout.names), tuple(free)]
    found = {parts: entries for parts in options if (entries := _joined(layout, parts, target)) is not None}
    if not found:
        shapes = {variable.name: variable.shape for variable in layout.variables}
        raise ValueError(
            f"cannot tell what stands for {target.name}, of shape {target.shape}, among {shapes}; "
            f'say so with names={{"{target.name}": ...}}, giving one name or a list to join on the last axis'
        )
    return found


def _joined(layout: Layout, parts: tuple[str, ...], target: Variable) -> Indices | None:
    """Side by side on the last axis; or else one after another in time, as x[0] and the states of a scan."""
    shapes = [variable.shape for variable in layout.variables if variable.name in parts]
    *steps, width = target.shape
    if not parts or len(_entries(layout, parts)) != target.size:
        return None
    if all(list(shape[: len(steps)]) == steps for shape in shapes):
        return np.concatenate([_entries(layout, (name,)).reshape(*steps, -1) for name in parts], -1).ravel()
    return _entries(layout, parts) if width == 1 or all(shape[-1:] == (width,) for shape in shapes) else None


def _entries(layout: Layout, names: tuple[str, ...]) -> Indices:
    return np.r_[tuple(layout.slices[name] for name in names)]
