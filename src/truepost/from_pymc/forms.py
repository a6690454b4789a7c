"""Arrays whose entries are affine or quadratic in the Gaussian variables, held as sparse rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from truepost.accuracy import EPS
from truepost.from_pymc import parametric, smoothness
from truepost.from_pymc.parametric import Numbers, Parametric
from truepost.kernels.double_double import DoubleDouble, sparse_product
from truepost.layout import Indices
from truepost.models.quadratic import take_rows

MAX_COEFFICIENTS = 50_000_000
# A coefficient that cancels to this share of its terms is zero. Its rounding would pass for information.
CANCELLED = 8 * EPS
MAY_HIDE = (
    "which may hide a hard bound, a step or a narrow mode from the search. "
    "Smooth, monotone functions are accepted, with any bounds put in the prior"
)

type Shape = tuple[int, ...]


class Refusal(Exception):
    """Why a graph cannot be established as quadratic.

    Each of the `remedies` is a set of variables that would lift the refusal if they were hyperparameters.
    """

    def __init__(self, reason: str, *remedies: tuple[Any, ...]) -> None:
        super().__init__(reason)
        self.remedies = [variables for variables in dict.fromkeys(remedies) if variables]


@dataclass(frozen=True, eq=False)
class Form:
    """Entry i, in C order, is offsets[i] + Σ coefficients[k] w[columns[k]] for starts[i] ≤ k < starts[i+1].

    The columns belong to a `Space`. Only in a `quadratic` form may they stand for products.
    """

    shape: Shape
    starts: Indices
    columns: Indices
    coefficients: Numbers
    offsets: Numbers
    quadratic: bool = False

    @property
    def size(self) -> int:
        return len(self.offsets)

    @property
    def degree(self) -> int:
        return 0 if not len(self.columns) else 2 if self.quadratic else 1

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(parametric.example(part)).all() for part in (self.coefficients, self.offsets))

    @property
    def rows(self) -> Indices:
        """The entry that each coefficient belongs to."""
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    @property
    def positions(self) -> Indices:
        return np.arange(self.size).reshape(self.shape)

    def take(self, positions: Indices) -> "Form":
        """The entries at some flat positions, in their shape."""
        flat = positions.ravel()
        offsets = parametric.take(self.offsets, flat)
        if offsets is self.offsets:
            return replace(self, shape=positions.shape)
        limit_size((self.starts[flat + 1] - self.starts[flat]).sum())
        starts, kept = take_rows(self.starts, flat)
        coefficients = parametric.take(self.coefficients, kept)
        return Form(positions.shape, starts, self.columns[kept], coefficients, offsets, self.quadratic)

    def broadcast(self, shape: Shape) -> "Form":
        return self if shape == self.shape else self.take(np.broadcast_to(self.positions, shape))

    def scale(self, factors: Numbers) -> "Form":
        """Each entry times its own factor."""
        coefficients = self.coefficients
        if self.degree:
            coefficients = parametric.multiply(coefficients, parametric.take(factors, self.rows))
        return replace(self, coefficients=coefficients, offsets=parametric.multiply(self.offsets, factors))

    def __neg__(self) -> "Form":
        return self.scale(np.full(self.size, -1.0))

    def __add__(self, other: "Form") -> "Form":
        """The sum of two forms of one shape."""
        offsets = parametric.add(self.offsets, other.offsets)
        if not (self.degree and other.degree):
            return replace(self if self.degree else other, offsets=offsets)
        both = concatenate([self, other])
        return _merged(self.shape, both.rows % self.size, both, offsets)

    def sum_into(self, targets: Indices, shape: Shape) -> "Form":
        """Adds each entry to its target, a flat position in an array of zeros."""
        order = np.argsort(targets, kind="stable")
        offsets = parametric.sum_into(parametric.take(self.offsets, order), targets[order], math.prod(shape))
        return _merged(shape, targets[self.rows], self, offsets)

    def sum(self, axes: Sequence[int] | None = None) -> "Form":
        summed = range(len(self.shape)) if axes is None else axes
        shape = tuple(length for axis, length in enumerate(self.shape) if axis not in summed)
        targets = np.expand_dims(np.arange(math.prod(shape)).reshape(shape), tuple(summed))
        return self.sum_into(np.broadcast_to(targets, self.shape).ravel(), shape)

    def combine(self, targets: Indices, origins: Indices, weights: Numbers, shape: Shape) -> "Form":
        """result[targets] += weights · self[origins]: the product with a sparse matrix."""
        if isinstance(weights, Parametric) or isinstance(self.coefficients, Parametric) or not self.degree:
            return self.take(origins).scale(weights).sum_into(targets, shape)
        size, order = math.prod(shape), np.argsort(targets, kind="stable")
        limit_size(capacity := int(min(size * (self.columns.max() + 1), np.diff(self.starts)[origins].sum())))
        (starts, columns), coefficients = sparse_product(
            (np.searchsorted(targets[order], np.arange(size + 1)), origins[order].astype(np.intp)),
            parametric.example(weights)[order].astype(float),
            (self.starts, self.columns),
            DoubleDouble.of(self.coefficients),
            capacity,
            CANCELLED,
        )
        offsets: Numbers = np.zeros(size)
        if isinstance(self.offsets, Parametric) or parametric.example(self.offsets).any():
            offsets = fixed(self.offsets, self.shape).combine(targets, origins, weights, shape).offsets
        return Form(shape, starts, columns, coefficients, offsets, self.quadratic)

    def equals(self, other: "Form") -> bool:
        return self is other or (
            np.array_equal(self.starts, other.starts)
            and np.array_equal(self.columns, other.columns)
            and parametric.same(self.coefficients, other.coefficients)
            and parametric.same(self.offsets, other.offsets)
        )

    def require_smooth(self, may_turn: bool = False) -> None:
        """Only a term of the log density `may_turn`, for nothing is built on it."""
        for numbers in (self.coefficients, self.offsets):
            if hazard := smoothness.hazard(numbers, may_turn):
                raise Refusal(f"it {hazard}, {MAY_HIDE}")


def fixed(numbers: Numbers, shape: Shape) -> Form:
    """A form that involves no Gaussian variable."""
    return Form(shape, np.zeros(len(numbers) + 1, np.intp), np.zeros(0, np.intp), np.zeros(0), numbers)


def as_form(value: Any) -> Form:
    return value if isinstance(value, Form) else fixed(np.ravel(value), np.shape(value))


def concatenate(forms: Sequence[Form]) -> Form:
    """All the entries in one vector."""
    if len(forms) == 1:
        return replace(forms[0], shape=(forms[0].size,))
    forms = [as_form(np.zeros(0)), *forms]
    starts = np.concatenate([[0], *(np.diff(form.starts) for form in forms)]).cumsum()
    limit_size(starts[-1])
    return Form(
        (len(starts) - 1,),
        starts,
        np.concatenate([form.columns for form in forms]),
        parametric.concatenate([form.coefficients for form in forms]),
        parametric.concatenate([form.offsets for form in forms]),
        any(form.degree == 2 for form in forms),
    )


def limit_size(coefficients: int) -> None:
    if coefficients > MAX_COEFFICIENTS:
        raise Refusal(f"it needs {coefficients:,} coefficients, past the limit of {MAX_COEFFICIENTS:,}")


def _merged(shape: Shape, rows: Indices, form: Form, offsets: Numbers) -> Form:
    """The coefficients of `form` moved to other rows, and summed where they meet."""
    if not form.degree:
        return fixed(offsets, shape)
    keys = rows * (form.columns.max() + 1) + form.columns
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) > 0
    kept = order[is_first]
    coefficients = parametric.sum_into(
        parametric.take(form.coefficients, order), is_first.cumsum() - 1, len(kept), CANCELLED
    )
    starts = np.searchsorted(rows[kept], np.arange(len(offsets) + 1))
    return Form(shape, starts, form.columns[kept], coefficients, offsets, form.quadratic)


@dataclass(frozen=True)
class Products:
    """The columns from `start` on stand for the products of these forms' entries."""

    start: int
    left: Form
    right: Form


@dataclass
class Space:
    """What the columns stand for: free entries, auxiliaries that are defined by them, and products.

    `conditions` must hold of the hyperparameters, or else the density is zero.
    """

    width: int = 0
    auxiliaries: list[tuple[Form, Form]] = field(default_factory=list)
    products: list[Products] = field(default_factory=list)
    conditions: list[Numbers] = field(default_factory=list)
    # The columns of each of the model's Gaussian variables.
    variables: dict[Any, Indices] = field(default_factory=dict)

    def new(self, shape: Shape) -> Form:
        """An array of new columns."""
        size = math.prod(shape)
        limit_size(size)
        self.width += size
        columns = np.arange(self.width - size, self.width)
        return Form(shape, np.arange(size + 1), columns, np.ones(size), np.zeros(size))

    def define(self, new: Form, definition: Form) -> None:
        """Defines new columns as affine in others, which may include earlier ones among them."""
        if definition.degree == 2:
            raise self._too_high(definition)
        definition.require_smooth()
        self.auxiliaries.append((new, definition))

    def multiply(self, left: Form, right: Form) -> Form:
        """The entrywise product of two forms of one shape."""
        if not right.degree:
            return left.scale(right.offsets)
        if not left.degree:
            return right.scale(left.offsets)
        if left.degree + right.degree > 2:
            raise self._too_high(left, right)
        left.require_smooth()
        right.require_smooth()
        self.products.append(Products(self.width, left, left if left.equals(right) else right))
        return replace(self.new(left.shape), quadratic=True)

    def owners(self, *forms: Form) -> tuple[Any, ...]:
        """The model's variables on which the forms depend."""
        is_used = np.zeros(self.width, bool)
        for form in forms:
            is_used[form.columns] = True
        sources = [(new.columns, [definition]) for new, definition in self.auxiliaries]
        sources += [(p.start + np.arange(p.left.size), [p.left, p.right]) for p in self.products]
        for columns, parts in sorted(sources, key=lambda source: -source[0].max(initial=0)):
            for part in parts if is_used[columns].any() else ():
                is_used[part.columns] = True
        return tuple(variable for variable, columns in self.variables.items() if is_used[columns].any())

    def _too_high(self, *forms: Form) -> Refusal:
        """Fixing any one factor of a product lowers its degree."""
        factors = []
        for form in forms:
            held = (p for p in self.products if np.isin(form.columns - p.start, range(p.left.size)).any())
            block = next(held, None) if form.degree == 2 else None
            factors += [self.owners(part) for part in ((block.left, block.right) if block else (form,))]
        first, *others = map(named, dict.fromkeys(factors))
        return Refusal(
            f"it multiplies {first} by {', and by '.join(others) or 'itself'}, to a degree above two",
            *factors,
        )


def named(variables: Sequence[Any]) -> str:
    return " and ".join(variable.name for variable in variables) or "a variable"
