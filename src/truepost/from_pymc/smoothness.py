"""Finds, from how an array is computed, what a finite search over the hyperparameters could miss.

A peak much narrower than the search's spacing takes a zero inside the support, where terms cancel, and then
an operation that sharpens it. So each entry is bounded over the whole support, by interval arithmetic.
Squaring an entry that crosses zero, or adding opposed functions of one hyperparameter, gives it a turning
point at an unknown place. The log density may have one, as every squared residual does; nothing may be
built on one. Matrix factorisations are taken on trust: their bounds are NaN, which crosses nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from truepost.from_pymc import parametric
from truepost.from_pymc.parametric import LINEAR, Numbers, Parametric, Tape
from truepost.layout import Array

SINGULAR = {"Pow", "Log", "Log2", "Log10", "Log1p", "GammaLn"}
SATURATING = {"Exp", "Expm1", "Exp2", "Sigmoid", "Softplus", "Tanh", "ArcTan", "Erf", "Erfc"}
MONOTONE = SATURATING | SINGULAR - {"GammaLn"} | {"Sinh", "ArcSinh"}
SMOOTH = LINEAR | SINGULAR | MONOTONE | {"Mul", "Cosh", "Dot", "Prod", "CumOp", "Expm", "Det", "SLogDet"}
SMOOTH |= {"Cholesky", "MatrixInverse", "Solve", "SolveTriangular", "CholeskySolve", "KalmanFilter"}
# PyMC applies these to a precision. They do nothing to a value that is never negative.
SIGNED = {"Abs", "Sign"}
# A saturating function is a step if its argument crosses zero and is this large at usual values.
STEEP = 300.0
# A dip to this share of its usual value is as good as a zero.
DIP = 1e-2
TURN = "builds on a polynomial or other turning function of"


@dataclass(frozen=True, eq=False)
class _Behaviour:
    bounds: Array  # (2, size)
    involves: frozenset[int] = frozenset()
    turns: bool = False
    hazard: str | None = None

    @property
    def crosses(self) -> NDArray[np.bool]:
        return (self.bounds[0] < 0) & (self.bounds[1] > 0)


_known: WeakKeyDictionary[Parametric, _Behaviour] = WeakKeyDictionary()


@np.errstate(all="ignore")
def hazard(numbers: Numbers, may_turn: bool) -> str | None:
    """What the array does to which hyperparameters that may hide a hard bound, a step or a narrow mode."""
    if not isinstance(numbers, Parametric):
        return None
    for step in parametric.steps([numbers], skipped=_known):
        _known[step] = _of_step(step) if step.function else _of_single_power(step)
    behaviour = _known[numbers]
    if behaviour.hazard:
        return behaviour.hazard
    return _named(TURN, numbers, behaviour.involves) if behaviour.turns and not may_turn else None


def _named(action: str, step: Parametric, involves: Iterable[int]) -> str:
    return f"{action} {' and '.join(dict.fromkeys(step.reference.names[i] for i in sorted(involves)))}"


def _of_single_power(step: Parametric) -> _Behaviour:
    factor, power, hazard = np.ones((2, 1)), parametric.single_power(step) or (), None
    for index, exponent in power:
        ends = step.reference.supports[index]
        if exponent < 0 and not (ends[0] >= 0 or ends[1] <= 0):
            hazard = _named("divides by a zero of", step, [index])
        extremes = np.r_[ends, np.clip(0, *ends)][:, None] / step.reference.values[index] + 0.0  # no -0
        factor = _times(factor, _hull(extremes**exponent))
    return _Behaviour(_times(factor, step.example[None].astype(float)), frozenset(dict(power)), hazard=hazard)


def _of_step(step: Parametric) -> _Behaviour:
    parts = [
        _known[a] if isinstance(a, Parametric) else _Behaviour(np.array([a, a], float))
        for a in step.arguments
    ]
    involves = frozenset[int]().union(*(part.involves for part in parts))
    found = next((part.hazard for part in parts if part.hazard), None)
    if not found and (action := _own_hazard(step, parts)):
        found = _named(action, step, involves)
    if found:
        return _Behaviour(np.full((2, len(step)), np.nan), involves, hazard=found)
    turns = (any(part.turns for part in parts) or _turns(step, parts)) and not _is_constant_minus_square(
        step, parts
    )
    return _Behaviour(_bounds(step, parts), involves, turns)


def _own_hazard(step: Parametric, parts: list[_Behaviour]) -> str | None:
    name, first, argument = step.operation, parts[0], step.arguments[0]
    applied = f"applies {name.lower()} to"
    if name in SIGNED and (first.bounds[0] >= 0).all():
        return None
    if name not in SMOOTH:
        return applied
    if name == "Mul":
        is_built_on = any(a.turns and (b.turns or b.crosses.any()) for a, b in (parts, parts[::-1]))
        return TURN if is_built_on else None
    if name in LINEAR:
        return None
    if name in SATURATING and (first.turns or parametric.has_several_powers(argument)):
        return f"{applied} a polynomial or other turning function of"
    if any(part.turns for part in parts):
        return TURN
    if name in SATURATING and isinstance(argument, Parametric) and _is_steep(name, argument, first):
        return f"{applied} a steep function of"
    if name in SINGULAR and isinstance(argument, Parametric) and not _is_whole_power(step):
        shift = float(name == "Log1p")
        if replace(first, bounds=first.bounds + shift).crosses.any() or _dips(argument, first, shift):
            return "has a pole or a kink at a zero of a function of"
    return None


def _is_whole_power(step: Parametric) -> bool:
    exponents = step.arguments[-1]
    if step.operation != "Pow" or isinstance(exponents, Parametric):
        return False
    return bool(((exponents >= 0) & (exponents % 1 == 0)).all())


def _is_steep(name: str, argument: Parametric, behaviour: _Behaviour) -> bool:
    if name.startswith("Exp") and [*dict(parametric.single_power(argument) or ()).values()] == [1]:
        return False  # the log of a scale
    has_zero = behaviour.crosses | (
        argument.powers is not None and bool(_signed_hyperparameters(argument, behaviour))
    )
    return bool(has_zero.any() and np.abs(_at_usual(argument)[:, has_zero]).max() > STEEP)


def _dips(argument: Parametric, behaviour: _Behaviour, shift: float) -> bool:
    """Whether it all but vanishes where a hyperparameter passes through zero, as s² + ε does."""
    if argument.powers is None or not (signed := _signed_hyperparameters(argument, behaviour)):
        return False
    origin = argument.reference.values.copy()
    origin[signed] = 0
    usual = np.abs(_at_usual(argument) + shift).max(0)
    return bool((np.abs(Tape([argument])(origin[None])[0] + shift) < DIP * usual).any())


def _signed_hyperparameters(numbers: Parametric, behaviour: _Behaviour) -> list[int]:
    supports = numbers.reference.supports
    return [index for index in behaviour.involves if supports[index, 0] < 0 < supports[index, 1]]


def _at_usual(numbers: Parametric) -> Array:
    return Tape([numbers])(numbers.reference.usual)[0]


def _turns(step: Parametric, parts: list[_Behaviour]) -> bool:
    name, first, last = step.operation, parts[0], parts[-1]
    if name == "Mul":
        # A single power is zero only at zero, where `_dips` and `_is_steep` look.
        is_plain = any(parametric.single_power(argument) is not None for argument in step.arguments)
        return not is_plain and bool(first.involves & last.involves and (first.crosses & last.crosses).any())
    if name == "Cosh" or _is_whole_power(step):
        return parametric.single_power(step.arguments[0]) is None and bool(first.crosses.any())
    if name == "Prod":
        return bool(first.crosses.any())
    if name == "Dot" and first.crosses.any() and last.crosses.any():
        return parametric.has_several_powers(step)
    if name in ("Dot", "CumOp"):
        is_linear = not (len(parts) == 2 and first.involves and last.involves)
        return is_linear and any(map(parametric.has_several_powers, step.arguments))
    if name not in ("Add", "Sum") or not first.involves & last.involves:
        return False
    # A sum over entries that are no polynomials is how a covariance whitens a curve such as exp(-kt).
    if not parametric.has_several_powers(step) and (name == "Sum" or step.powers is not None):
        return False
    assert step.function
    # For each sum, how many of its terms vary, and how many of those may be negative and positive.
    signs = [
        np.array([low < high, low < 0, high > 0]) & (low < high) for low, high in (p.bounds for p in parts)
    ]
    terms, negative, positive = step.function(*(sign.astype(float) for sign in signs))
    return bool(((terms > 1) & (negative > 0) & (positive > 0)).any())


def _is_constant_minus_square(step: Parametric, parts: list[_Behaviour]) -> bool:
    """c - f², as in a stationary variance. If it is never negative, it is the product (√c - f)(√c + f)."""
    if step.operation != "Add" or all(part.involves for part in parts):
        return False
    constant, dependent = sorted(parts, key=lambda part: len(part.involves))
    return bool(((dependent.bounds[1] == 0) & (constant.bounds[0] + dependent.bounds[0] >= 0)).all())


def _bounds(step: Parametric, parts: list[_Behaviour]) -> Array:
    assert step.function
    name, arguments = step.operation, [part.bounds for part in parts]
    if name in LINEAR:
        bounds = step.function(*arguments)
        # 1 - λs, where λ is an eigenvalue of 1, does not cross zero by its rounding.
        return np.where(np.abs(bounds) < 1e-12 * step.function(*map(np.abs, arguments)), 0.0, bounds)
    if name == "Mul":
        is_square = step.arguments[0] is step.arguments[1]
        return _times(*arguments).clip(0 if is_square else -np.inf)
    if name in MONOTONE | SIGNED:
        corners = product(*([*bounds, np.clip(0, *bounds)] for bounds in arguments))
        return _hull(step.function(*map(np.array, zip(*corners, strict=True))))
    return np.full((2, len(step)), np.nan)


def _times(first: Array, second: Array) -> Array:
    return _hull(np.array([np.where((a == 0) | (b == 0), 0, a * b) for a in first for b in second]))


def _hull(values: Array) -> Array:
    return np.array([values.min(0), values.max(0)], float)
