"""A distribution's family, and its parameters as constants or as multiples of single free entries."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from truepost.errors import NotExactError
from truepost.from_pymc.affine import AffineReader
from truepost.from_pymc.forms import Refusal
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.priors import title
from truepost.layout import Array, Indices

_NAMES = "Beta Uniform Gamma Exponential HalfFlat Dirichlet Wishart MvNormal Flat"
_NAMES += " Bernoulli Binomial Geometric NegativeBinomial Poisson Categorical Multinomial"
_FAMILIES = {getattr(pm, name).rv_type: name for name in _NAMES.split()}


def family(rv: Any) -> str | None:
    """PyMC's name for the distribution, if it is part of some conjugate pair."""
    return _FAMILIES.get(type(rv.owner.op))


def parameters(rv: Any) -> list[Any]:
    return list(rv.owner.op.dist_params(rv.owner))


def refusal(rv: Any, reason: str) -> NotExactError:
    return NotExactError(f"{title(rv)} is in no conjugate pair: {reason}")


class Entries(NamedTuple):
    """Arrays of one shape, for slope · x[column] + offset. The slope of a constant is zero."""

    column: Indices
    slope: Array
    offset: Array


class Reader:
    """Reads expressions in the flat vector x of the free variables, which `layout` describes."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs, self._affine = graphs, AffineReader(graphs)
        self.layout = self._affine.layout

    def entries(self, expression: Any) -> Entries | None:
        """None, unless each entry is affine in at most one free entry."""
        try:
            A, offsets, shape = self._affine(expression)
        except Refusal:
            return None
        lengths = np.diff(A.indptr)
        if lengths.max(initial=0) > 1:
            return None
        column, slope = np.zeros(len(offsets), np.intp), np.zeros(len(offsets))
        column[lengths == 1], slope[lengths == 1] = A.indices, A.data
        return Entries(column.reshape(shape), slope.reshape(shape), offsets.reshape(shape))

    def constant(self, rv: Any, parameter: Any) -> Array:
        """A parameter of `rv`, which is refused unless that is known."""
        found = self.entries(parameter)
        if found is not None and not found.slope.any():
            return found.offset
        if not (unknown := self.involved(parameter)):
            self._affine(parameter)  # raises the reason why it cannot be evaluated
        raise refusal(rv, f"it has a parameter that depends on {unknown}, and must be known; fix its value")

    def involved(self, expression: Any) -> str:
        """The free variables that the expression uses, in words."""
        reached = set(ancestors([expression], blockers=self.graphs.model.basic_RVs))
        return " and ".join(title(rv) for rv in self.graphs.free if rv in reached)

    def owners(self, columns: Indices) -> list[Any]:
        """The free variables that hold these flat entries."""
        stops = [place.stop for place in self.layout.slices.values()]
        return [self.graphs.free[i] for i in np.unique(np.searchsorted(stops, columns, side="right"))]
