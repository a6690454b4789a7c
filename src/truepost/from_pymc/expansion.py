"""Arrays that depend on the hyperparameters s through a few scalar functions: Σₚ fₚ(s) Mₚ, with constant Mₚ.

Most do, as (y - a) / σ is y · (1 / σ) - 1 · (a / σ). The work on the Mₚ, which is as large as the data, can
then be done once for all s.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from truepost.from_pymc import parametric
from truepost.from_pymc.parametric import CONSTANT, Numbers, Parametric, Power
from truepost.layout import Array

# The most terms, the most numbers in all of them, and the longest array whose entries count as factors.
MAX_TERMS, MAX_NUMBERS, MAX_FACTORS = 48, 20_000_000, 16
ROUNDING = 1e-12


class Function(NamedTuple):
    """A power of the hyperparameters, over its value at the reference, times some entries of short arrays."""

    power: Power = CONSTANT
    factors: tuple[tuple[Parametric, int], ...] = ()

    def times(self, other: "Function") -> "Function":
        factors = sorted(self.factors + other.factors, key=lambda factor: (factor[0].serial, factor[1]))
        return Function(parametric.power_product(self.power, other.power), tuple(factors))


type Terms = dict[Function, Array]


def expand(numbers: Numbers) -> Terms | None:
    """None where that takes too many terms, or would make them cancel."""
    found: dict[Parametric, Terms | None] = {}

    def terms_of(part: Numbers) -> Terms | None:
        return found[part] if isinstance(part, Parametric) else {Function(): parametric.example(part) * 1.0}

    for step in parametric.steps([numbers]):
        terms = _of_step(step, [terms_of(argument) for argument in step.arguments])
        if terms is not None:
            terms = {function: array for function, array in terms.items() if array.any()}
            terms = terms if len(terms) <= MAX_TERMS else None
        if terms is None and len(step) <= MAX_FACTORS:
            terms = {Function(factors=((step, i),)): row for i, row in enumerate(np.eye(len(step)))}
        found[step] = terms
    return terms_of(numbers)


def summed(functions: Sequence[Function], arrays: Array, reference: parametric.Reference) -> Numbers:
    """Σ function · array, for arrays (P, size), as one product of matrices."""
    is_used = arrays.any(1)
    if not is_used.any():
        return np.zeros(arrays.shape[1])
    values = parametric.concatenate(
        [_value(f, reference) for f, used in zip(functions, is_used, strict=True) if used]
    )
    return parametric.compute(partial(_product, arrays[is_used]), [values], parametric.powers(values), "Sum")


def shortcut(numbers: Numbers) -> Numbers:
    """The same array, computed from its expansion if it has one."""
    if not isinstance(numbers, Parametric) or not numbers.function or not (terms := expand(numbers)):
        return numbers
    return summed(list(terms), np.array(list(terms.values())), numbers.reference)


def never_negative(numbers: Parametric) -> Numbers | None:
    """The array without its rounding below zero, if it is a sum of terms that are never negative."""
    terms, lowers = expand(numbers), numbers.reference.supports[:, 0]
    if not terms or any(f.factors or not all(lowers[index] >= 0 for index, _ in f.power) for f in terms):
        return None
    arrays = np.array(list(terms.values()))
    if (arrays < -ROUNDING * arrays.max(1, keepdims=True)).any():
        return None
    return summed(list(terms), arrays.clip(0), numbers.reference)


def _product(arrays: Array, values: Array) -> Array:
    return values @ arrays


def _value(function: Function, reference: parametric.Reference) -> Numbers:
    power: Numbers = (
        Parametric(reference, np.ones(1), frozenset([function.power])) if function.power else np.ones(1)
    )
    entries = (parametric.take(step, np.array([entry])) for step, entry in function.factors)
    return reduce(parametric.multiply, entries, power)


def _of_step(step: Parametric, arguments: list[Terms | None]) -> Terms | None:
    if step.function is None:
        return {Function(parametric.single_power(step) or CONSTANT): step.example * 1.0}
    parts = [terms for terms in arguments if terms is not None]
    if len(parts) < len(arguments) or len(step) * sum(map(len, parts)) > MAX_NUMBERS:
        return None
    if step.operation in parametric.LINEAR:
        zeros = [np.zeros(len(argument)) for argument in step.arguments]
        return {
            function: step.function(
                *(terms.get(function, zero)[None] for terms, zero in zip(parts, zeros, strict=True))
            )[0]
            for function in dict.fromkeys(function for terms in parts for function in terms)
        }
    if step.operation not in ("Mul", "Dot") or _would_cancel(*parts):
        return None
    found: Terms = {}
    for (first, left), (second, right) in product(*(terms.items() for terms in parts)):
        function = first.times(second)
        found[function] = found.get(function, 0) + step.function(left[None], right[None])[0]
    return found


def _would_cancel(first: Terms, second: Terms) -> bool:
    """As the square of y - a does, once it is multiplied out."""
    if len(first) * len(second) > 4 * MAX_TERMS:
        return True
    left, right = ({index for f in terms for index, _ in f.power + f.factors} for terms in (first, second))
    are_sums = (
        np.max(sum(array != 0 for array in terms.values()), initial=0) > 1 for terms in (first, second)
    )
    return bool(left & right) and all(are_sums)
