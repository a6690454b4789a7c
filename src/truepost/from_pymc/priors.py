"""The priors that a hyperparameter may have, and the support that each gives it."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import continuous, multivariate, transforms
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import IntervalTransform, LogExpM1, LogOddsTransform, LogTransform
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.type import TensorType

from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Refusal
from truepost.layout import Array, Variable
from truepost.models.hyperparameter import CovarianceVariable, Hyperparameter, HyperVariable

type Bounds = tuple[Array | float, Array | float]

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
# What each prior on a covariance holds, and the transform through which samplers reach all of it.
COVARIANCES: dict[str, tuple[Any, type]] = {
    "LKJCholeskyCov": ("packed factor", transforms.CholeskyCovPacked),
    "LKJCorr": ("correlation factor", transforms.CholeskyCorrTransform),
    "Wishart": ("matrix", transforms.CholeskyCovTransform),
}


def family(rv: Any) -> str | None:
    """The name of the variable's distribution, if a hyperparameter may have it as its prior."""
    op = rv.owner.op
    if isinstance(op, TruncatedRV):
        return "Truncated" if type(op.base_rv_op) in _FAMILIES else None
    if type(op).__module__ == multivariate.__name__ and distribution(op) in COVARIANCES:
        return distribution(op)
    return _FAMILIES.get(type(op))


def title(rv: Any) -> str:
    """The variable and its distribution, as in "y (Normal)"."""
    return f"{rv.name} ({family(rv) or distribution(rv.owner.op)})"


def parameters(rv: Any) -> list[Any]:
    """The distribution's inputs, in order, less its generator and its size."""
    if family(rv) == "LKJCholeskyCov":
        return [rv.owner.inputs[2], *parameters(rv.owner.inputs[3])]
    return [p for p in rv.owner.inputs[2:] if isinstance(p.type, TensorType)]


def count(rv: Any, shape: tuple[int, ...]) -> int:
    """How many hyperparameters the variable would be."""
    if family(rv) in ("LKJCorr", "Wishart"):
        return math.prod(shape[:-1]) * (shape[-1] + (1 if family(rv) == "Wishart" else -1)) // 2
    return math.prod(shape)


def as_variable(rv: Any, variable: Variable, model: Any, evaluator: Evaluator) -> HyperVariable:
    """Its supports, and where to start the search. The evaluator holds the hyperparameters before it."""
    if family(rv) in COVARIANCES:
        return _as_covariance(rv, variable.shape, model.rvs_to_transforms[rv], evaluator)
    low, high = _range(model.rvs_to_transforms[rv], rv)
    labels = [variable.label(entry) for entry in range(variable.size)]
    bounds = np.maximum(low, 0.0 if _is_an_sd(rv, model) else -math.inf), high
    return HyperVariable(
        rv.name, variable.shape, _hyperparameters(rv, labels, variable.shape, bounds, evaluator)
    )


def _hyperparameters(
    rv: Any, labels: list[str], shape: tuple[int, ...], bounds: Bounds, evaluator: Evaluator
) -> tuple[Hyperparameter, ...]:
    low, high = _support(rv.owner.op, parameters(rv))
    widths = evaluator(parameters(rv)[-1]) if family(rv) in ON_THE_LINE[:-1] else 1.0
    columns = np.maximum(low, bounds[0]), np.minimum(high, bounds[1]), evaluator(support_point(rv)), widths
    rows, found = np.column_stack([np.broadcast_to(c, shape).ravel() for c in columns]).astype(float), []
    for label, (lower, upper, typical, width) in zip(labels, rows.tolist(), strict=True):
        if not lower < upper:
            raise Refusal("its support is empty")
        guesses = (typical, (lower + upper) / 2, lower + width, upper - width, 0.0)
        found.append(
            Hyperparameter(label, lower, upper, next(g for g in guesses if lower < g < upper), width)
        )
    return tuple(found)


def _as_covariance(rv: Any, shape: tuple[int, ...], transform: Any, evaluator: Evaluator) -> HyperVariable:
    holds, usual = COVARIANCES[family(rv) or ""]
    if type(transform) is not usual or len(shape) != (1 if holds == "packed factor" else 2):
        raise Refusal("it must be a single matrix with its default transform")
    n = math.isqrt(2 * shape[0]) if holds == "packed factor" else shape[0]
    labels, sds = [f"sd {i} of {rv.name}" for i in range(n)], tuple[Hyperparameter, ...]()
    if holds == "matrix":
        typical = np.sqrt(evaluator(support_point(rv)).diagonal()).tolist()
        sds = tuple(Hyperparameter(label, 0.0, typical=sd) for label, sd in zip(labels, typical, strict=True))
    elif holds == "packed factor":
        if family(sd_dist := rv.owner.inputs[3]) is None:
            raise Refusal(
                f"its sd_dist is {distribution(sd_dist.owner.op)}; a HalfNormal or an Exponential would do"
            )
        sds = _hyperparameters(sd_dist, labels, (n,), (0.0, math.inf), evaluator)
    correlations = tuple(
        Hyperparameter(f"{'partial ' * (j > 0)}correlation [{i}, {j}] of {rv.name}", -1.0, 1.0)
        for i in range(n)
        for j in range(i)
    )
    return CovarianceVariable(rv.name, shape, sds + correlations, n, holds)


def distribution(op: Any) -> str:
    return type(op).__name__.removesuffix("RV").removeprefix("_")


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


def _support(op: Any, arguments: list[Any]) -> Bounds:
    if isinstance(op, TruncatedRV):
        (lower, upper), (low, high) = _support(op.base_rv_op, arguments[:-2]), _bounds(arguments[-2:])
        return np.maximum(lower, low), np.minimum(upper, high)
    name = _FAMILIES[type(op)]
    return _bounds(arguments[-2:]) if name in BOUNDED else SUPPORTS[name]


def _range(transform: Any, rv: Any) -> Bounds:
    """The values that a sampler can reach through the transform."""
    if transform is None:
        return -math.inf, math.inf
    if type(transform) in (LogTransform, LogExpM1):
        return 0.0, math.inf
    if type(transform) is LogOddsTransform:
        return 0.0, 1.0
    if isinstance(transform, IntervalTransform):
        return _bounds(transform.get_a_and_b(rv.owner.inputs)[:2])
    raise Refusal(f"it has the transform {type(transform).__name__}; use the default one")


def _bounds(bounds: Any) -> Bounds:
    try:
        lower, upper = (np.asarray(Evaluator({})(pt.as_tensor(bound)), float) for bound in bounds)
    except Refusal:
        raise Refusal(
            "its bounds depend on another variable; give it constant bounds, and rescale it"
        ) from None
    return lower, upper
