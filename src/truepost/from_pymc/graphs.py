"""A `pm.Model` as the graphs of its log density, term by term, in untransformed variables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.logprob.basic import conditional_logp
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import NoneTypeT

from truepost.errors import NotExactError
from truepost.from_pymc import priors, zero_sum
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Form, Refusal, Shape
from truepost.layout import Variable

ONE_SHAPE = "give them one shape"


class NotGaussian(NotExactError):
    """Each of the `remedies` is a set of variables that would lift it if they were hyperparameters."""

    remedies: Sequence[tuple[Any, ...]] = ()


@dataclass(frozen=True)
class Term:
    """What one random variable or Potential adds to the log density."""

    variable: Any
    title: str
    logp: Any
    is_data: bool = False


class Graphs:
    """Each free variable has a stand-in in `values`: the terms of random variables are functions of those."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.free: list[Any] = list(model.free_RVs)
        _require_float64_tensors(model)
        self.values = {rv: rv.type(rv.name) for rv in self.free}
        self.observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.zero_sums = {rv: zero_sum.axes(model.rvs_to_transforms[rv]) for rv in self.free}
        self.shapes: dict[Any, Shape] = {}
        self.data: dict[Any, Any] = {}
        self.constants: dict[Any, Any] = {}

        evaluator, random = Evaluator({}), set(model.basic_RVs)
        for rv in filter(random.__contains__, model.named_vars.values()):  # Parents come first.
            with self.blaming(priors.title(rv)):
                if rv in self.observed:
                    evaluator.values[rv] = self.data[rv] = Evaluator({})(self.observed[rv])
                else:
                    self.shapes[rv] = _shape(rv, evaluator)
                    evaluator.values[rv] = np.ones(self.shapes[rv])
                _require_parameters_to_fit(rv, model, evaluator)
        self.terms = [*self._random_terms(), *(Term(p, f"{p.name} (Potential)", p) for p in model.potentials)]

    def bind(self, values: dict[Any, Any]) -> dict[Any, Any]:
        """What an evaluator starts from, given values of the free variables."""
        return self.data | values | {self.values[rv]: value for rv, value in values.items()}

    def keep_constants(self, evaluator: Evaluator) -> None:
        """Saves the probes some work. The graphs say what is constant, so that no rule is taken on trust."""
        known = self.constants
        known |= self.data
        for variable, value in evaluator.values.items():  # Inputs come before their outputs.
            inputs = variable.owner.inputs if variable.owner else ()
            if not isinstance(value, Form) and all(needed in known for needed in inputs):
                known[variable] = value

    def labelled(self, name: str, shape: Shape) -> Variable:
        """With the model's dims and coords, where they fit."""
        dims = tuple(self.model.named_vars_to_dims.get(name, ()))
        if len(dims) != len(shape):
            return Variable(name, shape)
        coords = {
            dim: tuple(map(_plain_label, labels))
            for dim, length in zip(dims, shape, strict=True)
            if (labels := self.model.coords.get(dim)) is not None and len(labels) == length
        }
        return Variable(name, shape, dims, coords)

    @contextmanager
    def blaming(self, title: str) -> Iterator[None]:
        """Turns whatever goes wrong in a graph into a `NotExactError` that names the variable."""
        try:
            with np.errstate(all="ignore"):
                yield
        except NotExactError:
            raise
        except np.linalg.LinAlgError:
            raise NotExactError(
                f"{title} has a matrix that is nearly singular or not positive definite"
            ) from None
        except Refusal as refusal:
            error = NotGaussian(f"{title} cannot be established as Gaussian: {refusal}")
            error.remedies = refusal.remedies
            raise error from None
        except Exception as fault:  # A graph runs others' code, which may raise anything.
            raise NotExactError(f"{title} cannot be evaluated: {str(fault) or repr(fault)}") from fault

    def _random_terms(self) -> Iterator[Term]:
        values = self.values | self.observed
        with self.blaming("the model's log density"):
            try:
                logps = conditional_logp(values, warn_rvs=False)
            except Exception:
                for rv, value in values.items():  # Find the variable at fault.
                    with self.blaming(f"the log density of {priors.title(rv)}"):
                        pm.logp(rv, value, warn_rvs=False)
                raise
        for rv, value in values.items():
            logp = logps[value]
            if summed := self.zero_sums.get(rv):
                logp = zero_sum.free_logp(rv, logp, self.shapes[rv], summed)
            yield Term(rv, priors.title(rv), logp, rv in self.observed)


def _require_float64_tensors(model: Any) -> None:
    if not model.free_RVs:
        raise NotExactError("the model has no free variable")
    for rv in model.basic_RVs:
        if not isinstance(rv.type, TensorType):
            raise NotExactError(
                f"{rv.name} is a pymc.dims variable, which is not supported: use pm's own distributions"
            )
    for rv in model.free_RVs:
        if rv.dtype != "float64":
            if np.dtype(rv.dtype).kind in "iub":
                raise NotExactError(f"{rv.name} is discrete: sum it out, or fix it with pm.do")
            raise NotExactError(f"{rv.name} is {rv.dtype}: set pytensor.config.floatX to float64")


def _require_parameters_to_fit(rv: Any, model: Any, evaluator: Evaluator) -> None:
    """Refuses values that would be broadcast against their parameters, as a column is against a vector."""
    op, name, shape = rv.owner.op, rv.name, np.shape(evaluator.values[rv])
    if any(length == 1 and own not in (1, None) for length, own in zip(shape, rv.type.shape, strict=False)):
        raise NotExactError(
            f"{name} has values of shape {shape} and a distribution of shape {rv.type.shape}: {ONE_SHAPE}"
        )
    if not isinstance(op, RandomVariable) or isinstance(op, CustomDistRV):
        return  # Their parameters have no declared axes. `parse` checks the shape of their log density.
    parameters = op.dist_params(rv.owner)
    # To impute NaN, PyMC picks entries of each parameter by a mask, without checking its shape.
    whole = model.named_vars.get(stem := name.removesuffix("_unobserved").removesuffix("_observed"))
    if (
        whole in model.deterministics
        and f"{stem}_unobserved" in model.named_vars
        and None not in whole.type.shape
    ):
        name, shape = stem, whole.type.shape
        parameters = [
            p.owner.inputs[0] if p.owner and isinstance(p.owner.op, AdvancedSubtensor) else p
            for p in parameters
        ]
    elif 1 not in shape:
        return  # Any other mismatch is an error in PyTensor too.
    for parameter, core_axes in zip(parameters, op.ndims_params, strict=True):
        own = _shape(parameter, evaluator)
        batches = own[: len(own) - core_axes], shape[: len(shape) - op.ndim_supp]
        if any(length not in (1, wanted) for length, wanted in zip(*map(reversed, batches), strict=False)):
            raise NotExactError(
                f"{name} has values of shape {shape} and a parameter that broadcasts as {own}: {ONE_SHAPE}"
            )


def _shape(variable: Any, evaluator: Evaluator) -> Shape:
    """Found without drawing. The evaluator holds stand-ins for the variables before this one."""
    if None not in variable.type.shape:
        return variable.type.shape
    op = variable.owner and variable.owner.op
    if isinstance(op, RandomVariable) and not op.ndim_supp:
        size = op.size_param(variable.owner)
        if not isinstance(size.type, NoneTypeT):
            return tuple(evaluator(size).tolist())
    shape = rewrite_graph(variable.shape, include=("ShapeOpt", "canonicalize"), clone=True)
    return tuple(evaluator(shape).tolist())


def _plain_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number) else label
    return label if isinstance(label, int | float) else str(label)
