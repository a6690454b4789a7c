"""Flat arrays of coefficients, which may depend on the model's hyperparameters, and their arithmetic.

Sums and products of constants keep twice float64's digits, so that (y - x) / sd stays exact where y is huge
beside sd. An array that depends on hyperparameters records how to compute it for many of their values at
once, and which of their powers it holds.
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.kernels.double_double import DoubleDouble
from truepost.layout import Array, Indices

# ((0, p), (2, q)) stands for s₀^p s₂^q, and LOGARITHM for the log of any one.
type Power = tuple[tuple[int, float], ...]
type Powers = frozenset[Power] | None
CONSTANT: Power = ()
LOGARITHM: Power = ((-1, 1.0),)
# The operations that are linear in all their arguments together.
LINEAR = {"Move", "Add", "Sum"}
MAX_POWERS = 24
CACHED_NUMBERS = 100_000

_serial = itertools.count()


@dataclass(frozen=True, eq=False)
class Reference:
    """The hyperparameters' entries, none of them zero, at which every array keeps an example.

    `supports` has the two ends of each, or NaN where those are not known, `usual` two rows of entries about
    a prior's width away, and `names` each one's variable.
    """

    values: Array
    supports: Array
    usual: Array
    names: tuple[str, ...]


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
    return Parametric(reference, reference.values[[index]], frozenset([((index, 1.0),)]))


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
    return all(numbers.reference.supports[index, 0] >= 0 for index, _ in power)


def has_several_powers(numbers: Numbers, most: int = 1) -> bool:
    """Whether the array is known to hold more than `most` powers of one hyperparameter, constants aside."""
    held = {factor for power in (powers(numbers) or frozenset()) - {LOGARITHM} for factor in power}
    return max(Counter(index for index, _ in held).values(), default=0) > most


def power_product(first: Power, second: Power) -> Power:
    exponents = dict(first)
    for index, exponent in second:
        exponents[index] = exponents.get(index, 0.0) + exponent
    return tuple(sorted(factor for factor in exponents.items() if factor[1]))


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
    found = frozenset(power_product(p, q) for p in first for q in second)
    return found if len(found) <= MAX_POWERS else None


def raised_powers(base: Numbers, exponent: float) -> Powers:
    power, whole = single_power(base), float(exponent).is_integer()
    if power is not None and (whole or keeps_sign(base)):
        return frozenset([tuple((index, own * exponent) for index, own in power if exponent)])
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
    known = numbers.powers
    if numbers.function is _side_by_side and known is not None:  # A vector's entry holds only its own power.
        owners = np.searchsorted(np.cumsum([len(part) for part in numbers.arguments]), indices, "right")
        known = sum_powers(numbers.arguments[owner] for owner in np.unique(owners))
    if (origin := _origin(numbers)) is not None:
        return take(origin[0], origin[1][indices])
    return compute(partial(np.take, indices=indices, axis=1), [numbers], known, "Move")


def _origin(numbers: Numbers) -> tuple[Numbers, Indices] | None:
    """The arguments of the `take` that gave the array."""
    if (
        isinstance(numbers, Parametric)
        and isinstance(move := numbers.function, partial)
        and move.func is np.take
    ):
        return numbers.arguments[0], move.keywords["indices"]
    return None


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
    if (origin := _origin(base)) is not None and len(base) > len(origin[0]) == len(np.unique(origin[1])):
        return take(power(origin[0], exponent), origin[1])  # before a broadcast, where it costs less
    if isinstance(base, Parametric) and base.function is _side_by_side:  # Each part keeps its own power.
        return concatenate([power(part, exponent) for part in base.arguments])
    arguments = [base, np.array([exponent], float)]
    return compute(_raised, arguments, raised_powers(base, exponent), "Pow")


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


def _raised(base: NDArray[Any], exponents: Array) -> Array:
    """NumPy is several times as quick with a scalar exponent such as 2, ½ or -1."""
    return np.asarray(base, float) ** exponents.item(0)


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


type Computed = dict[Parametric, NDArray[Any]]


class Tape:
    """Computes some arrays at many values of the hyperparameters.

    For each value it computes `work` numbers, and holds `entries` at once.
    """

    def __init__(self, results: Sequence[Numbers]) -> None:
        self._results = [r if isinstance(r, Parametric) else example(r) for r in results]
        every, size = steps(results), sum(map(len, results))
        # The entry that the most work depends on alone, such as a length scale.
        involved: dict[Parametric, frozenset[int]] = {}
        alone = Counter({0: 0})
        for step in every:
            parts = (involved[a] for a in step.arguments if isinstance(a, Parametric))
            involved[step] = frozenset(dict(single_power(step) or ())).union(*parts)
            alone[min(involved[step], default=0)] += len(step) * (len(involved[step]) == 1)
        self._costliest = alone.most_common(1)[0][0]
        # Long steps with short results, as in a Gaussian process, are run first, a few values at a time.
        # Those of that entry alone are shared by the values that agree in it.
        self._longest = max(map(len, every), default=0)
        short = max(size, self._longest // 32)
        early = steps([step for step in every if max(map(len, (step, *step.arguments))) > short])
        self._shared = [step for step in early if involved[step] <= {self._costliest}]
        self._early, self._late = steps(early, set(self._shared)), steps(results, set(early))
        # What each step is the last to need.
        ordered = self._shared + self._early + self._late
        last = {a: step for step in ordered for a in step.arguments if isinstance(a, Parametric)}
        self._spent: dict[Parametric, list[Parametric]] = {step: [] for step in ordered}
        for argument in last.keys() - {r for r in results if isinstance(r, Parametric)}:
            self._spent[last[argument]].append(argument)
        self.work, self.entries = size + sum(map(len, every)), size + short

    def __call__(self, entries: Array) -> list[NDArray[Any]]:
        """(K, entries of s) to (K, size) arrays. They hold NaN where a matrix could not be factored."""
        done = self._run(self._late, entries, self._run_early(entries) if self._shared or self._early else {})
        results = (done[r] if isinstance(r, Parametric) else r[None] for r in self._results)
        return [r if len(r) == len(entries) > 1 else r.repeat(len(entries), 0) for r in results]

    def _run_early(self, entries: Array) -> Computed:
        order, size = np.argsort(entries[:, self._costliest]), max(CACHED_NUMBERS // self._longest, 1)
        # Where rows share that entry, no piece mixes two values of it.
        _, firsts, counts = np.unique(entries[order, self._costliest], return_index=True, return_counts=True)
        is_shared = counts.mean() > 2 and len(entries) > size
        done: Computed = {}
        for run in np.split(order, firsts[1:] if is_shared else []):
            for start in range(0, len(run), size):
                rows = run[start : start + size]
                if not (start and is_shared):
                    shared = self._run(self._shared, entries[rows], {})
                for step, part in self._run(self._early, entries[rows], dict(shared)).items():
                    if step not in done:
                        done[step] = np.empty((len(entries), len(step)), part.dtype)
                    done[step][rows] = part
        return done

    @np.errstate(all="ignore")
    def _run(self, chosen: list[Parametric], entries: Array, done: Computed) -> Computed:
        """Adds the chosen steps to `done`, and drops from it what no later step needs."""
        # What depends only on entries that all the rows share is computed once.
        columns = [column[:1] if (column == column[:1]).all() else column for column in entries.T[..., None]]
        for step in chosen:
            if step.function is None:
                ratios = ((columns[i] / step.reference.values[i]) ** p for i, p in single_power(step) or ())
                done[step] = math.prod(ratios) * step.example
            else:
                arguments = [done[a] if isinstance(a, Parametric) else a[None] for a in step.arguments]
                done[step] = _where_possible(step.function, arguments, len(step))
            for spent in self._spent[step]:
                del done[spent]
        return done


def _where_possible(function: Callable[..., Any], arguments: list[NDArray[Any]], size: int) -> NDArray[Any]:
    try:
        return function(*arguments)
    except np.linalg.LinAlgError:
        count = max(map(len, arguments))
        if count == 1:
            return np.full((1, size), np.nan)
        halves = (
            [a[half] if len(a) > 1 else a for a in arguments] for half in np.s_[: count // 2, count // 2 :]
        )
        return np.concatenate([_where_possible(function, half, size) for half in halves])
