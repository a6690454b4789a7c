"""A model's variables: their shapes and labels, and the priors that a scalar may have."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import IntervalTransform, LogExpM1, LogOddsTransform, LogTransform
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import NoneTypeT

from truepost.from_pymc.forms import Refusal, Shape
from truepost.from_pymc.walk import Walk
from truepost.layout import Variable
from truepost.models.conditional import Scalar

# Laplace is left out, for quadrature cannot vouch for its error across a kink.
ON_THE_LINE = ("Normal", "StudentT", "Cauchy", "Logistic", "Gumbel", "Flat")
POSITIVE = ("HalfNormal", "HalfCauchy", "HalfStudentT", "Exponential", "Gamma", "InverseGamma", "LogNormal")
SUPPORTS = (
    dict.fromkeys(ON_THE_LINE, (-math.inf, math.inf))
    | dict.fromkeys((*POSITIVE, "Weibull", "HalfFlat"), (0.0, math.inf))
    | dict.fromkeys(("Beta", "Kumaraswamy"), (0.0, 1.0))
)
# Their last two parameters are their bounds.
BOUNDED = ("Uniform", "TruncatedNormal")
_FAMILIES = {getattr(continuous, name).rv_type: name for name in (*SUPPORTS, *BOUNDED)}


def family(rv: Any) -> str | None:
    """The name of the variable's distribution, if a scalar may have it as its prior."""
    op = rv.owner.op
    if isinstance(op, TruncatedRV):
        return "Truncated" if type(op.base_rv_op) in _FAMILIES else None
    return _FAMILIES.get(type(op))


def distribution_name(rv: Any) -> str:
    return family(rv) or type(rv.owner.op).__name__.removesuffix("RV")


def parameters(rv: Any) -> list[Any]:
    """The distribution's scalar inputs, in order."""
    return [p for p in rv.owner.inputs if isinstance(p.type, TensorType) and p.ndim == 0]


def shape_of(rv: Any, walk: Walk) -> Shape:
    """Found without drawing. The walk holds stand-ins for the variables before this one."""
    if None not in rv.type.shape:
        return rv.type.shape
    op = rv.owner.op
    if isinstance(op, RandomVariable) and not op.ndim_supp:
        size = op.size_param(rv.owner)
        if not isinstance(size.type, NoneTypeT):
            return tuple(walk(size).tolist())
    return tuple(walk(rewrite_graph(rv.shape, include=("ShapeOpt", "canonicalize"), clone=True)).tolist())


def labelled(model: Any, name: str, shape: Shape) -> Variable:
    dims = tuple(model.named_vars_to_dims.get(name, ()))
    if len(dims) != len(shape):
        return Variable(name, shape)
    coords = {
        dim: tuple(map(_plain_label, labels))
        for dim, length in zip(dims, shape, strict=True)
        if (labels := model.coords.get(dim)) is not None and len(labels) == length
    }
    return Variable(name, shape, dims, coords)


def _plain_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number) else label
    return label if isinstance(label, int | float) else str(label)


def as_scalar(rv: Any, model: Any, walk: Walk) -> Scalar:
    """The scalar's support, and where to start the search. The walk holds the scalars before this one."""
    lower, upper = _support(rv.owner.op, parameters(rv))
    low, high = _range(model.rvs_to_transforms[rv], rv)
    lower, upper = max(lower, low, 0.0 if _is_an_sd(rv, model) else -math.inf), min(upper, high)
    if not lower < upper:
        raise Refusal("its support is empty")
    spread = float(walk(parameters(rv)[-1])) if family(rv) in ON_THE_LINE[:-1] else 1.0
    guesses = (float(walk(support_point(rv))), (lower + upper) / 2, lower + spread, upper - spread, 0.0)
    return Scalar(rv.name, lower, upper, next(g for g in guesses if lower < g < upper), spread)


def moved(scalar: Scalar, move: float) -> float:
    """The typical value, moved on the log or logit scale where the scalar has bounds."""
    below, above = scalar.typical - scalar.lower, scalar.upper - scalar.typical
    if math.isinf(below):
        return (
            scalar.typical + move * scalar.spread
            if math.isinf(above)
            else scalar.upper - above * math.exp(move)
        )
    return scalar.lower + (1 + below / above) / (math.exp(-move) / below + 1 / above)


def _is_an_sd(rv: Any, model: Any) -> bool:
    """As the sd of a Normal it has no mass below zero, whatever its prior."""
    sds = [other.owner.inputs[-1] for other in model.basic_RVs if type(other.owner.op) is NormalRV]
    return any(
        rv is (sd.owner.inputs[0] if sd.owner and isinstance(sd.owner.op, DimShuffle) else sd) for sd in sds
    )


def _support(op: Any, arguments: list[Any]) -> tuple[float, float]:
    if isinstance(op, TruncatedRV):
        (lower, upper), (low, high) = _support(op.base_rv_op, arguments[:-2]), _bounds(arguments[-2:])
        return max(lower, low), min(upper, high)
    name = _FAMILIES[type(op)]
    return _bounds(arguments[-2:]) if name in BOUNDED else SUPPORTS[name]


def _range(transform: Any, rv: Any) -> tuple[float, float]:
    """The values that a sampler can reach through the transform."""
    if transform is None:
        return -math.inf, math.inf
    if type(transform) in (LogTransform, LogExpM1):
        return 0.0, math.inf
    if type(transform) is LogOddsTransform:
        return 0.0, 1.0
    if isinstance(transform, IntervalTransform):
        return _bounds(transform.get_a_and_b(rv.owner.inputs)[:2])
    raise Refusal(f"it has the transform {type(transform).__name__}")


def _bounds(bounds: Any) -> tuple[float, float]:
    try:
        lower, upper = (float(Walk({})(pt.as_tensor(bound))) for bound in bounds)
    except Refusal:
        raise Refusal("its bounds depend on another variable") from None
    return lower, upper
