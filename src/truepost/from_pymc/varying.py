"""Flat arrays that vary with the model's one or two scalars, and the arithmetic that builds them.

An array that does not vary is a plain NumPy array. One that does records how to compute it for many values
of the scalars at once, and what has been established about the way it varies.
"""

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    """The scalars' values, none of them zero, at which every array keeps an example.

    `supports` has the two ends of each scalar, and `usual` two rows of values about a prior's width away.
    """

    values: Array
    supports: Array
    usual: Array


@dataclass(frozen=True, eq=False)
class Varying:
    """`function(*arguments)`, on arrays with a leading axis over values of the scalars.

    Every entry is a linear combination of `powers`, unless that is None. `operation` names the function.
    An array of a single power needs neither: it is a multiple of its example.
    """

    reference: Reference
    example: NDArray[Any]
    powers: Powers
    operation: str = ""
    function: Callable[..., NDArray[Any]] | None = None
    arguments: tuple["Numbers", ...] = ()
    serial: int = field(default_factory=_serial.__next__)

    def __len__(self) -> int:
        return len(self.example)


type Numbers = NDArray[Any] | Varying


def scalar(reference: Reference, index: int) -> Varying:
    power = (1.0, 0.0) if index == 0 else (0.0, 1.0)
    return Varying(reference, reference.values[[index]], frozenset([power]))


def example(numbers: Numbers) -> NDArray[Any]:
    return numbers.example if isinstance(numbers, Varying) else numbers


def powers(numbers: Numbers) -> Powers:
    if isinstance(numbers, Varying):
        return numbers.powers
    return frozenset([CONSTANT] if numbers.any() else [])


def single_power(numbers: Numbers) -> Power | None:
    """The power, if the array is a constant times one power of the scalars."""
    if not isinstance(numbers, Varying):
        return CONSTANT
    if numbers.powers is None or len(numbers.powers) != 1 or LOGARITHM in numbers.powers:
        return None
    return next(iter(numbers.powers))


def keeps_sign(numbers: Numbers) -> bool:
    """Whether the array is its example times a positive number, throughout the scalars' support."""
    if not isinstance(numbers, Varying):
        return True
    power = single_power(numbers)
    if power is None:
        return False
    return all(lower >= 0 or not p for p, (lower, _) in zip(power, numbers.reference.supports, strict=False))


def has_several_powers(numbers: Numbers, most: int = 1) -> bool:
    """Whether the array is known to hold more than `most` powers of one scalar, beside the constant."""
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
    function: Callable[..., NDArray[Any]],
    arguments: Sequence[Numbers],
    known: Powers,
    operation: str,
) -> Numbers:
    """Applies a function of (K, size) arrays, of which the constant ones have K = 1."""
    varying = [argument for argument in arguments if isinstance(argument, Varying)]
    if not varying:
        return function(*(example(argument)[None] for argument in arguments))[0]
    arguments = tuple(a if isinstance(a, Varying) else _plain(a) for a in arguments)
    value = function(*(example(argument)[None] for argument in arguments))[0]
    if not value.size or (known is not None and known <= {CONSTANT}):
        return value
    if known is not None and len(known) == 1 and LOGARITHM not in known:
        return Varying(varying[0].reference, value, known)
    return Varying(varying[0].reference, value, known, operation, function, arguments)


def take(numbers: Numbers, indices: Indices) -> Numbers:
    if len(indices) == len(numbers) and (indices == np.arange(len(indices))).all():
        return numbers
    if not isinstance(numbers, Varying):
        return numbers[indices]
    return compute(partial(np.take, indices=indices, axis=1), [numbers], numbers.powers, "Move")


def concatenate(parts: Sequence[Numbers]) -> Numbers:
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else np.zeros(0)
    return compute(_side_by_side, parts, sum_powers(parts), "Move")


def add(first: Numbers, second: Numbers) -> Numbers:
    return compute(partial(_extended, operator.add), [first, second], sum_powers([first, second]), "Add")


def multiply(first: Numbers, second: Numbers) -> Numbers:
    known = product_powers(powers(first), powers(second))
    return compute(partial(_extended, operator.mul), [first, second], known, "Mul")


def power(base: Numbers, exponent: float) -> Numbers:
    known = raised_powers(base, exponent)
    return compute(partial(_extended, operator.pow), [base, np.array([exponent], float)], known, "Pow")


def sum_into(numbers: Numbers, targets: Indices, size: int, cancelled: float = 0.0) -> Numbers:
    """Entry i of the result sums the entries whose target is i. The targets are in order.

    A sum is zero if it is less than the share `cancelled` of its terms' sizes.
    """
    if not len(targets):
        return np.zeros(size)
    starts = np.flatnonzero(np.diff(targets, prepend=-1))
    if len(starts) == len(targets) == size:
        return numbers
    return compute(
        partial(_sum_runs, starts, targets[starts], size, cancelled), [numbers], powers(numbers), "Sum"
    )


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Extended precision is too slow for what is computed at every node."""
    return array.astype(float) if array.dtype == np.longdouble else array


def _extended(function: Callable[..., Any], first: NDArray[Any], second: Any) -> NDArray[Any]:
    """In float64 at least, whatever the type of PyTensor's constants."""
    return function(first.astype(np.promote_types(first.dtype, float), copy=False), second)


def _side_by_side(*parts: NDArray[Any]) -> NDArray[Any]:
    count = max(map(len, parts))
    return np.concatenate([part if len(part) == count else part.repeat(count, 0) for part in parts], axis=1)


def _sum_runs(
    starts: Indices, targets: Indices, size: int, cancelled: float, values: NDArray[Any]
) -> NDArray[Any]:
    sums = np.zeros((len(values), size), np.promote_types(values.dtype, float))
    sums[:, targets] = np.add.reduceat(values, starts, axis=1, dtype=sums.dtype)
    if cancelled:
        sums[np.abs(sums) < cancelled * _sum_runs(starts, targets, size, 0.0, np.abs(values))] = 0
    return sums


def steps(results: Sequence[Numbers], skipped: Container[Varying] = ()) -> list[Varying]:
    """What the results are computed from, in order. The walk stops at the `skipped` ones."""
    found: set[Varying] = set()
    pending = list(results)
    while pending:
        if isinstance(step := pending.pop(), Varying) and step not in found and step not in skipped:
            found.add(step)
            pending += step.arguments
    return sorted(found, key=operator.attrgetter("serial"))


class Tape:
    """Computes some arrays at many values of the scalars."""

    def __init__(self, results: Sequence[Numbers]) -> None:
        self._results = results
        self._steps = steps(results)
        self.entries = sum(map(len, [*self._steps, *results]))

    def __call__(self, scalars: Array) -> list[NDArray[Any]]:
        """(K, scalars) to (K, size) arrays. They hold NaN where a matrix could not be factored."""
        done: dict[Varying, NDArray[Any]] = {}
        factors: dict[Power | None, Array] = {}
        with np.errstate(all="ignore"):
            for step in self._steps:
                if step.function is None:
                    if (exponents := single_power(step)) not in factors:
                        ratios = scalars / step.reference.values
                        factors[exponents] = (ratios ** np.array(exponents)[: ratios.shape[1]]).prod(1)
                    done[step] = factors[exponents][:, None] * step.example
                else:
                    arguments = [done[a] if isinstance(a, Varying) else a[None] for a in step.arguments]
                    done[step] = _where_possible(step.function, arguments, len(step))
        return [done[r] if isinstance(r, Varying) else r[None].repeat(len(scalars), 0) for r in self._results]


def _where_possible(function: Callable[..., Any], arguments: list[NDArray[Any]], size: int) -> NDArray[Any]:
    try:
        return function(*arguments)
    except np.linalg.LinAlgError:
        count = max(map(len, arguments))
        if count == 1:
            return np.full((1, size), np.nan)
        singles = ([argument[[k % len(argument)]] for argument in arguments] for k in range(count))
        return np.concatenate([_where_possible(function, single, size) for single in singles])
