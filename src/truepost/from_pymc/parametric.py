"""Flat arrays of coefficients, which may depend on the model's hyperparameters, and their arithmetic.

Sums and products of constants keep twice float64's digits, so that (y - x) / sd stays exact where y is huge
beside sd. An array that depends on hyperparameters records how to compute it for many of their values at
once, and which of their powers it holds.
"""

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.kernels.double_double import DoubleDouble
from truepost.layout import Array, Indices

# (p, q) stands for s^p t^q, and LOGARITHM for log s or log t.
type Power = tuple[float, ...]
type Powers = frozenset[Power] | None
CONSTANT: Power = (0.0, 0.0)
LOGARITHM: Power = ()
MAX_POWERS = 24

_serial = itertools.count()


@dataclass(frozen=True, eq=False)
class Reference:
    """The hyperparameters' values, none of them zero, at which every array keeps an example.

    `supports` has the two ends of each, and `usual` two rows of values about a prior's width away.
    """

    values: Array
    supports: Array
    usual: Array


@dataclass(frozen=True, eq=False)
class Parametric:
    """`function(*arguments)`, on arrays with a leading axis over values of the hyperparameters.

    Every entry is a linear combination of `powers`, unless that is None. `operation` names the function.
    An array of a single power needs neither: it is a multiple of its example.
    """

    reference: Reference
    example: NDArray[Any]
    powers: Powers
    operation: str = ""
    function: Callable[..., NDArray[Any]] | None = None
    arguments: tuple["NDArray[Any] | Parametric", ...] = ()
    serial: int = field(default_factory=_serial.__next__)

    def __len__(self) -> int:
        return len(self.example)


type Numbers = NDArray[Any] | DoubleDouble | Parametric


def hyperparameter(reference: Reference, index: int) -> Parametric:
    power = (1.0, 0.0) if index == 0 else (0.0, 1.0)
    return Parametric(reference, reference.values[[index]], frozenset([power]))


def example(numbers: Numbers) -> NDArray[Any]:
    if isinstance(numbers, Parametric):
        return numbers.example
    return numbers.high if isinstance(numbers, DoubleDouble) else numbers


def same(first: Numbers, second: Numbers) -> bool:
    if first is second or isinstance(first, Parametric) or isinstance(second, Parametric):
        return first is second
    a, b = DoubleDouble.of(first), DoubleDouble.of(second)
    return np.array_equal(a.high, b.high) and np.array_equal(a.low, b.low)


def powers(numbers: Numbers) -> Powers:
    if isinstance(numbers, Parametric):
        return numbers.powers
    return frozenset([CONSTANT] if example(numbers).any() else [])


def single_power(numbers: Numbers) -> Power | None:
    """The power, if the array is a constant times one power of the hyperparameters."""
    if not isinstance(numbers, Parametric):
        return CONSTANT
    if numbers.powers is None or len(numbers.powers) != 1 or LOGARITHM in numbers.powers:
        return None
    return next(iter(numbers.powers))


def keeps_sign(numbers: Numbers) -> bool:
    """Whether the array is its example times a positive number, throughout the hyperparameters' support."""
    if not isinstance(numbers, Parametric):
        return True
    power = single_power(numbers)
    if power is None:
        return False
    return all(lower >= 0 or not p for p, (lower, _) in zip(power, numbers.reference.supports, strict=False))


def has_several_powers(numbers: Numbers, most: int = 1) -> bool:
    """Whether the array is known to hold more than `most` powers of one hyperparameter, constants aside."""
    held = (powers(numbers) or frozenset()) - {LOGARITHM}
    return any(len({power[index] for power in held} - {0}) > most for index in range(2))


def sum_powers(parts: Iterable[Numbers]) -> Powers:
    known = [powers(part) for part in parts]
    return None if None in known else frozenset().union(*filter(None, known))


def product_powers(first: Powers, second: Powers) -> Powers:
    if first is None or second is None:
        return None
    if first <= {CONSTANT} or second <= {CONSTANT}:
        return first and second and (second if first == {CONSTANT} else first)
    if LOGARITHM in first | second:
        return None
    found = frozenset((p[0] + q[0], p[1] + q[1]) for p in first for q in second)
    return found if len(found) <= MAX_POWERS else None


def raised_powers(base: Numbers, exponent: float) -> Powers:
    power, whole = single_power(base), float(exponent).is_integer()
    if power is not None and (whole or keeps_sign(base)):
        return frozenset([(power[0] * exponent, power[1] * exponent)])
    if not whole or not 0 < exponent <= MAX_POWERS:
        return None
    found = powers(base)
    for _ in range(int(exponent) - 1):
        found = product_powers(found, powers(base))
    return found


def compute(
    function: Callable[..., NDArray[Any]], arguments: Sequence[Numbers], known: Powers, operation: str
) -> Numbers:
    """Applies a function of (K, size) float64 arrays, of which the constant ones have K = 1."""
    value = function(*(example(argument)[None] for argument in arguments))[0]
    dependent = [argument for argument in arguments if isinstance(argument, Parametric)]
    if not dependent or not value.size or (known is not None and known <= {CONSTANT}):
        return value
    if known is not None and len(known) == 1 and LOGARITHM not in known:
        return Parametric(dependent[0].reference, value, known)
    # Copies, for the model's own arrays may change, or be frozen by a sampler, after this.
    kept = tuple(a if isinstance(a, Parametric) else np.array(example(a)) for a in arguments)
    return Parametric(dependent[0].reference, value, known, operation, function, kept)


def take(numbers: Numbers, indices: Indices) -> Numbers:
    if len(indices) == len(numbers) and (indices == np.arange(len(indices))).all():
        return numbers
    if not isinstance(numbers, Parametric):
        return numbers[indices]
    return compute(partial(np.take, indices=indices, axis=1), [numbers], numbers.powers, "Move")


def concatenate(parts: Sequence[Numbers]) -> Numbers:
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else np.zeros(0)
    if any(isinstance(part, DoubleDouble) for part in parts) and (constants := precise(*parts)):
        return DoubleDouble.concatenate(constants)
    return compute(_side_by_side, parts, sum_powers(parts), "Move")


def add(first: Numbers, second: Numbers) -> Numbers:
    if constants := precise(first, second):
        return constants[0] + constants[1]
    return compute(partial(np.add, dtype=float), [first, second], sum_powers([first, second]), "Add")


def multiply(first: Numbers, second: Numbers) -> Numbers:
    if constants := precise(first, second):
        return constants[0] * constants[1]
    known = product_powers(powers(first), powers(second))
    return compute(partial(np.multiply, dtype=float), [first, second], known, "Mul")


def power(base: Numbers, exponent: float) -> Numbers:
    if exponent == -1 and (constants := precise(base)):
        return constants[0].reciprocal()
    arguments = [base, np.array([exponent], float)]
    return compute(partial(np.power, dtype=float), arguments, raised_powers(base, exponent), "Pow")


def sum_into(numbers: Numbers, targets: Indices, size: int, cancelled: float = 0.0) -> Numbers:
    """Entry i of the result sums the entries whose target is i. The targets are in order.

    A sum is zero if it is less than the share `cancelled` of its terms' sizes.
    """
    if not len(targets):
        return np.zeros(size)
    starts = np.concatenate([[0], np.bincount(targets, minlength=size).cumsum()])
    if (np.diff(starts) == 1).all():
        return numbers
    if constants := precise(numbers):
        return constants[0].sums(starts, cancelled)
    return compute(partial(_sums, starts, cancelled), [numbers], powers(numbers), "Sum")


def precise(*parts: Numbers) -> tuple[DoubleDouble, ...]:
    """The parts in twice the digits. Empty if any is computed at every node, where that is too slow."""
    constants = [part for part in parts if not isinstance(part, Parametric)]
    return tuple(map(DoubleDouble.of, constants)) if len(constants) == len(parts) else ()


def _side_by_side(*parts: NDArray[Any]) -> NDArray[Any]:
    count = max(map(len, parts))
    return np.concatenate([part if len(part) == count else part.repeat(count, 0) for part in parts], axis=1)


def _sums(starts: Indices, cancelled: float, values: NDArray[Any]) -> Array:
    sums, filled = np.zeros((len(values), len(starts) - 1)), np.flatnonzero(np.diff(starts))
    sums[:, filled] = np.add.reduceat(values, starts[filled], axis=1, dtype=float)
    if cancelled:
        sums[np.abs(sums) < cancelled * _sums(starts, 0.0, np.abs(values))] = 0
    return sums


def steps(results: Sequence[Numbers], skipped: Container[Parametric] = ()) -> list[Parametric]:
    """What the results are computed from, in order. The search stops at the `skipped` ones."""
    found: set[Parametric] = set()
    pending = list(results)
    while pending:
        if isinstance(step := pending.pop(), Parametric) and step not in found and step not in skipped:
            found.add(step)
            pending += step.arguments
    return sorted(found, key=operator.attrgetter("serial"))


class Tape:
    """Computes some arrays at many values of the hyperparameters."""

    def __init__(self, results: Sequence[Numbers]) -> None:
        self._results = [r if isinstance(r, Parametric) else example(r) for r in results]
        self._steps = steps(results)
        self.entries = sum(map(len, [*self._steps, *results]))

    def __call__(self, hyperparameters: Array) -> list[NDArray[Any]]:
        """(K, hyperparameters) to (K, size) arrays. They hold NaN where a matrix could not be factored."""
        done: dict[Parametric, NDArray[Any]] = {}
        factors: dict[Power | None, Array] = {}
        with np.errstate(all="ignore"):
            for step in self._steps:
                if step.function is None:
                    if (exponents := single_power(step)) not in factors:
                        ratios = hyperparameters / step.reference.values
                        factors[exponents] = (ratios ** np.array(exponents)[: ratios.shape[1]]).prod(1)
                    done[step] = factors[exponents][:, None] * step.example
                else:
                    arguments = [done[a] if isinstance(a, Parametric) else a[None] for a in step.arguments]
                    done[step] = _where_possible(step.function, arguments, len(step))
        return [
            done[r] if isinstance(r, Parametric) else r[None].repeat(len(hyperparameters), 0)
            for r in self._results
        ]


def _where_possible(function: Callable[..., Any], arguments: list[NDArray[Any]], size: int) -> NDArray[Any]:
    try:
        return function(*arguments)
    except np.linalg.LinAlgError:
        count = max(map(len, arguments))
        if count == 1:
            return np.full((1, size), np.nan)
        singles = ([argument[[k % len(argument)]] for argument in arguments] for k in range(count))
        return np.concatenate([_where_possible(function, single, size) for single in singles])
