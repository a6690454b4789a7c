"""A `pm.Model` as the graphs of its log density, term by term, in untransformed variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.logprob.basic import conditional_logp
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

from truepost.errors import NotExactError
from truepost.from_pymc import variables, zero_sum
from truepost.from_pymc.forms import Form, Refusal, Shape
from truepost.from_pymc.walk import Walk

# What an op raises on data of the wrong shape, or on an index out of range.
BROKEN = (ValueError, IndexError, AssertionError)


class Unrecognised(NotExactError):
    """A refusal that might be lifted if one of the `suspects` were integrated by quadrature."""

    suspects: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Term:
    """What one random variable or Potential, the `source`, adds to the log density."""

    source: Any
    title: str
    logp: Any


class Graphs:
    """Each free variable has a twin in `values`: the terms of random variables are functions of those."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.free: list[Any] = list(model.free_RVs)
        if not self.free:
            raise NotExactError("the model has no free variable")
        for rv in model.basic_RVs:
            if not isinstance(rv.type, TensorType):
                raise NotExactError(f"{rv.name} is a pymc.dims variable, which is not supported")
        for rv in self.free:
            if rv.dtype != "float64":
                kind = "discrete" if np.dtype(rv.dtype).kind in "iub" else f"{rv.dtype}, not float64"
                raise NotExactError(f"{rv.name} is {kind}")
        self.values = {rv: rv.type(rv.name) for rv in self.free}
        self.observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        try:
            logps = conditional_logp(self.values | self.observed, warn_rvs=False)
        except (NotImplementedError, RuntimeError) as error:
            raise NotExactError(f"PyMC cannot derive the model's log density: {error}") from None
        walk = Walk({})
        self.shapes: dict[Any, Shape] = {}
        self.data: dict[Any, Any] = {}
        self.constants: dict[Any, Any] = {}
        for rv in ordered(model):
            with self.blaming(rv.name), np.errstate(all="ignore"):
                if rv in self.observed:
                    walk.values[rv] = self.data[rv] = Walk({})(self.observed[rv])
                else:
                    self.shapes[rv] = variables.shape_of(rv, walk)
                    walk.values[rv] = np.ones(self.shapes[rv])

        self.zero_sums = {rv: zero_sum.axes(model.rvs_to_transforms[rv]) for rv in self.free}
        self.terms = []
        for rv, value in (self.values | self.observed).items():
            logp = logps[value]
            if summed := self.zero_sums.get(rv):
                logp = zero_sum.free_logp(rv, logp, self.shapes[rv], summed)
            self.terms.append(Term(rv, f"{rv.name} ({variables.distribution_name(rv)})", logp))
        self.terms += [Term(p, f"{p.name} (Potential)", p) for p in model.potentials]

    def bind(self, values: dict[Any, Any]) -> dict[Any, Any]:
        """What a walk starts from, given values of the free variables."""
        return self.data | values | {self.values[rv]: value for rv, value in values.items()}

    def keep_constants(self, walk: Walk) -> None:
        """Saves the probes some work. The graphs say what is constant, so that no rule is taken on trust."""
        known = self.constants
        known |= self.data
        for variable, value in walk.values.items():  # Inputs come before their outputs.
            inputs = variable.owner.inputs if variable.owner else ()
            if not isinstance(value, Form) and all(needed in known for needed in inputs):
                known[variable] = value

    @contextmanager
    def blaming(self, title: str) -> Iterator[None]:
        """Turns a refusal into the error that users see."""
        try:
            yield
        except np.linalg.LinAlgError:
            raise NotExactError(
                f"{title} has a matrix that is nearly singular or not positive definite"
            ) from None
        except BROKEN as fault:
            raise NotExactError(f"{title} cannot be evaluated: {fault}") from fault
        except Refusal as refusal:
            error = Unrecognised()
            if refusal.node is not None:
                stops = [*self.free, *self.observed]
                reached = set(ancestors(refusal.node.inputs, blockers=stops))
                error.suspects = tuple(rv for rv in self.free if {rv, self.values[rv]} & reached)
            involved = f" (involving {', '.join(rv.name for rv in error.suspects)})" * bool(error.suspects)
            error.args = (f"{title} cannot be established as Gaussian: {refusal}{involved}",)
            raise error from None


def ordered(model: Any) -> list[Any]:
    """The random variables in the order of their declaration, so that parents come first."""
    random = set(model.basic_RVs)
    return [variable for variable in model.named_vars.values() if variable in random]
