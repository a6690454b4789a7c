"""Named variables, and their places in one flat vector."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Seed = int | np.random.SeedSequence | np.random.Generator | None


@dataclass(frozen=True)
class Variable:
    """A named array. `dims` names its axes (None where unnamed), and `coords` labels the named ones."""

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...] = ()
    coords: dict[str, tuple[Any, ...]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def label(self, offset: int) -> str:
        """The entry at a C-order offset, in the user's words: "x[19, east]"."""
        if not self.shape:
            return self.name
        dims = self.dims or (None,) * len(self.shape)
        position = np.unravel_index(offset, self.shape)
        parts = [self.coords[d][i] if d in self.coords else i for d, i in zip(dims, position, strict=True)]
        return f"{self.name}[{', '.join(map(str, parts))}]"


@dataclass(frozen=True)
class Layout:
    """Variables in order, each flattened in C order."""

    variables: tuple[Variable, ...]

    @cached_property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for variable in self.variables:
            slices[variable.name] = slice(start, start + variable.size)
            start += variable.size
        return slices

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.slices)

    def select(self, names: Iterable[str]) -> tuple["Layout", Indices]:
        """The layout of the named variables, in this layout's order, and their flat indices here."""
        wanted = set(names)
        if not wanted or wanted - set(self.names):
            raise ValueError(f"choose from the variables {list(self.names)}; got {sorted(wanted)}")
        kept = tuple(variable for variable in self.variables if variable.name in wanted)
        return Layout(kept), np.r_[tuple(self.slices[variable.name] for variable in kept)]

    def indices(self, entries: Iterable[str | int]) -> Indices:
        """The flat indices of variables given by name and of entries given by place, in the order given."""
        found: list[int] = []
        for entry in [entries] if isinstance(entries, str) else entries:
            if isinstance(entry, str):
                found.extend(self.select([entry])[1])
            elif isinstance(entry, int | np.integer) and -self.size <= entry < self.size:
                found.append(entry % self.size)
            else:
                raise ValueError(f"an entry is a variable's name or a place below {self.size}; got {entry!r}")
        return np.array(found, np.intp)

    def label(self, index: int) -> str:
        variable = next(v for v in self.variables if index < self.slices[v.name].stop)
        return variable.label(index - self.slices[variable.name].start)

    def split(self, flat: Array) -> dict[str, Array]:
        """(..., size) to one (..., *shape) array for each variable."""
        batch = flat.shape[:-1]
        return {v.name: flat[..., self.slices[v.name]].reshape(batch + v.shape) for v in self.variables}

    def flatten(self, values: Mapping[str, ArrayLike] | ArrayLike) -> Array:
        """The inverse of `split`. A bare array stands for the only variable, or else for the flat vector."""
        if not isinstance(values, Mapping):
            if len(self.variables) > 1:
                return _flatten(Variable("the flat vector", (self.size,)), values)
            return _flatten(self.variables[0], values)
        if missing := [name for name in self.names if name not in values]:
            raise ValueError(f"no values for {missing}; got {list(values)}")
        parts = [_flatten(variable, values[variable.name]) for variable in self.variables]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _flatten(variable: Variable, values: ArrayLike) -> Array:
    array = np.asarray(values, dtype=float)
    batch = array.shape[: max(array.ndim - len(variable.shape), 0)]
    if array.shape != batch + variable.shape:
        raise ValueError(f"{variable.name} has shape {variable.shape}, but its values have {array.shape}")
    return array.reshape(*batch, variable.size)
