"""The priors that a hyperparameter may have, and the support that each gives it."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import IntervalTransform, LogExpM1, LogOddsTransform, LogTransform
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.type import TensorType

from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Refusal
from truepost.models.hyperparameter import Hyperparameter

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
    """The name of the variable's distribution, if a hyperparameter may have it as its prior."""
    op = rv.owner.op
    if isinstance(op, TruncatedRV):
        return "Truncated" if type(op.base_rv_op) in _FAMILIES else None
    return _FAMILIES.get(type(op))


def title(rv: Any) -> str:
    """The variable and its distribution, as in "y (Normal)"."""
    return f"{rv.name} ({family(rv) or type(rv.owner.op).__name__.removesuffix('RV')})"


def parameters(rv: Any) -> list[Any]:
    """The distribution's scalar inputs, in order."""
    return [p for p in rv.owner.inputs if isinstance(p.type, TensorType) and p.ndim == 0]


def as_hyperparameter(rv: Any, model: Any, evaluator: Evaluator) -> Hyperparameter:
    """Its support, and where to start the search. The evaluator holds the hyperparameters before this one."""
    lower, upper = _support(rv.owner.op, parameters(rv))
    low, high = _range(model.rvs_to_transforms[rv], rv)
    lower, upper = max(lower, low, 0.0 if _is_an_sd(rv, model) else -math.inf), min(upper, high)
    if not lower < upper:
        raise Refusal("its support is empty")
    width = float(evaluator(parameters(rv)[-1])) if family(rv) in ON_THE_LINE[:-1] else 1.0
    guesses = (float(evaluator(support_point(rv))), (lower + upper) / 2, lower + width, upper - width, 0.0)
    return Hyperparameter(rv.name, lower, upper, next(g for g in guesses if lower < g < upper), width)


def moved(hyperparameter: Hyperparameter, move: float) -> float:
    """The typical value, moved by so many prior widths, or on the log or logit scale where it has bounds."""
    if math.isinf(hyperparameter.lower) and math.isinf(hyperparameter.upper):
        return hyperparameter.typical + move * hyperparameter.spread
    return float(
        hyperparameter.constrain(hyperparameter.unconstrain(np.array(hyperparameter.typical)) + move)
    )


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
        lower, upper = (float(Evaluator({})(pt.as_tensor(bound))) for bound in bounds)
    except Refusal:
        raise Refusal("its bounds depend on another variable") from None
    return lower, upper
