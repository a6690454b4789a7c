"""A NumPyro model or a Stan program, seen only through its log density at points."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import xarray as xr

from truepost.layout import Array, Layout


@dataclass(frozen=True)
class Evaluation:
    """One row for each point."""

    position: Array  # in the unconstrained coordinates that the language's sampler moves in
    log_density: Array  # over those coordinates, so with every Jacobian; up to a constant
    gradient: Array  # along those coordinates
    values: Array  # of all the program's variables, flat


class Program(Protocol):
    """A point is a flat vector of `parameters`, on whichever scale the language lets them be set."""

    @property
    def title(self) -> str:
        """Such as "the Stan program"."""

    @property
    def parameters(self) -> Layout: ...

    @property
    def variables(self) -> Layout:
        """The parameters on their declared scale, and all that the program computes from them."""

    @property
    def start(self) -> Array:
        """A random point that has a density."""

    def evaluate(self, points: Array) -> Evaluation | None:
        """None unless the log density and its gradient are finite at all of them."""


def labelled_draws(layout: Layout, values: dict[str, Array], library: str) -> xr.DataTree:
    """A statement's variables, each (chain, draw, ...), with the dimensions and labels of its PyMC twin."""
    posterior = xr.Dataset(attrs={"inference_library": library})
    for variable in layout.variables:
        draws = values[variable.name]
        shaped = draws.reshape(draws.shape[:2] + variable.shape)
        posterior[variable.name] = ("chain", "draw", *variable.dims), shaped
        posterior = posterior.assign_coords({dim: list(labels) for dim, labels in variable.coords.items()})
    positions = {dim: np.arange(size) for dim, size in posterior.sizes.items() if dim not in posterior.coords}
    return xr.DataTree.from_dict({"posterior": posterior.assign_coords(positions)})


def add_statistics(tree: xr.DataTree, **statistics: np.ndarray) -> None:
    """Each is (chain, draw)."""
    tree["sample_stats"] = xr.Dataset(
        {name: (("chain", "draw"), values) for name, values in statistics.items()},
        {dim: tree["posterior"][dim] for dim in ("chain", "draw")},
    )
