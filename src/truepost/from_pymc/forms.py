"""Arrays whose entries are affine or quadratic in the Gaussian variables, held as sparse rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from truepost.from_pymc import features, varying
from truepost.from_pymc.varying import Numbers, Varying
from truepost.layout import Indices

MAX_COEFFICIENTS = 50_000_000
# A coefficient that cancels to this share of its terms is zero. Its rounding would pass for information.
CANCELLED = 8 * float(np.finfo(float).eps)

type Shape = tuple[int, ...]


class Refusal(Exception):
    """Why a graph cannot be established as quadratic. `node` is the PyTensor node at fault, if known."""

    node: Any = None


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
        return all(np.isfinite(varying.example(part)).all() for part in (self.coefficients, self.offsets))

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
        offsets = varying.take(self.offsets, flat)
        if offsets is self.offsets:
            return replace(self, shape=positions.shape)
        counts = self.starts[flat + 1] - self.starts[flat]
        starts = np.concatenate([[0], counts.cumsum()])
        limit_size(starts[-1])
        kept = np.repeat(self.starts[flat] - starts[:-1], counts) + np.arange(starts[-1])
        coefficients = varying.take(self.coefficients, kept)
        return Form(positions.shape, starts, self.columns[kept], coefficients, offsets, self.quadratic)

    def broadcast(self, shape: Shape) -> "Form":
        return self if shape == self.shape else self.take(np.broadcast_to(self.positions, shape))

    def scale(self, factors: Numbers) -> "Form":
        """Each entry times its own factor."""
        if not isinstance(factors, Varying):
            # The extra digits keep (y - x) / sd exact where y is huge beside sd.
            factors = factors.astype(np.longdouble)
        coefficients = self.coefficients
        if self.degree:
            coefficients = varying.multiply(coefficients, varying.take(factors, self.rows))
        return replace(self, coefficients=coefficients, offsets=varying.multiply(self.offsets, factors))

    def __neg__(self) -> "Form":
        return self.scale(np.full(self.size, -1.0))

    def __add__(self, other: "Form") -> "Form":
        """The sum of two forms of one shape."""
        offsets = varying.add(self.offsets, other.offsets)
        if not (self.degree and other.degree):
            return replace(self if self.degree else other, offsets=offsets)
        both = concatenate([self, other])
        return _merged(self.shape, both.rows % self.size, both, offsets)

    def sum_into(self, targets: Indices, shape: Shape) -> "Form":
        """Adds each entry to its target, a flat position in an array of zeros."""
        order = np.argsort(targets, kind="stable")
        offsets = varying.sum_into(varying.take(self.offsets, order), targets[order], math.prod(shape))
        return _merged(shape, targets[self.rows], self, offsets)

    def sum(self, axes: Sequence[int] | None = None) -> "Form":
        summed = range(len(self.shape)) if axes is None else axes
        shape = tuple(length for axis, length in enumerate(self.shape) if axis not in summed)
        targets = np.expand_dims(np.arange(math.prod(shape)).reshape(shape), tuple(summed))
        return self.sum_into(np.broadcast_to(targets, self.shape).ravel(), shape)

    def combine(self, targets: Indices, sources: Indices, weights: Numbers, shape: Shape) -> "Form":
        """result[targets] += weights · self[sources]: the product with a sparse matrix."""
        if isinstance(weights, Varying) or isinstance(self.coefficients, Varying) or not self.degree:
            return self.take(sources).scale(weights).sum_into(targets, shape)
        size, width = math.prod(shape), self.columns.max() + 1
        limit_size(int(min(size * width, np.diff(self.starts)[sources].sum())))
        matrix = csr_array((weights.astype(float), (targets, sources)), shape=(size, self.size))
        own = csr_array((self.coefficients, self.columns, self.starts), (self.size, width))
        product = matrix @ own
        if np.bincount(self.columns).max() > 1:
            product = product * (abs(product) > CANCELLED * (abs(matrix) @ abs(own)))
        product.sort_indices()
        if isinstance(self.offsets, Varying):
            offsets = fixed(self.offsets, self.shape).combine(targets, sources, weights, shape).offsets
        else:
            offsets = matrix @ self.offsets.astype(np.longdouble)
        starts, columns = product.indptr.astype(np.intp), product.indices.astype(np.intp)
        return Form(shape, starts, columns, product.data, offsets, self.quadratic)

    def equals(self, other: "Form") -> bool:
        mine, theirs = ((f.starts, f.columns, f.coefficients, f.offsets) for f in (self, other))
        return all(
            a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))
            for a, b in zip(mine, theirs, strict=True)
        )

    def require_smooth(self, may_turn: bool = False) -> None:
        """Only a term of the log density `may_turn`, for nothing is built on it."""
        for numbers in (self.coefficients, self.offsets):
            if hazard := features.hazard(numbers, may_turn):
                raise Refusal(f"it {hazard} a scalar, which may hide a wall, step or mode")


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
        varying.concatenate([form.coefficients for form in forms]),
        varying.concatenate([form.offsets for form in forms]),
        any(form.degree == 2 for form in forms),
    )


def limit_size(coefficients: int) -> None:
    if coefficients > MAX_COEFFICIENTS:
        raise Refusal(f"it needs {coefficients:,} coefficients, past the limit of {MAX_COEFFICIENTS:,}")


def _merged(shape: Shape, rows: Indices, source: Form, offsets: Numbers) -> Form:
    """The coefficients of `source` moved to other rows, and summed where they meet."""
    if not source.degree:
        return fixed(offsets, shape)
    keys = rows * (source.columns.max() + 1) + source.columns
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) > 0
    kept = order[is_first]
    coefficients = varying.sum_into(
        varying.take(source.coefficients, order), is_first.cumsum() - 1, len(kept), CANCELLED
    )
    starts = np.searchsorted(rows[kept], np.arange(len(offsets) + 1))
    return Form(shape, starts, source.columns[kept], coefficients, offsets, source.quadratic)


@dataclass(frozen=True)
class Products:
    """The columns from `start` on stand for the products of these forms' entries."""

    start: int
    left: Form
    right: Form


@dataclass
class Space:
    """What the columns stand for: free entries, links to them, and products.

    `conditions` must hold of the scalars, or else the density is zero.
    """

    width: int = 0
    links: list[tuple[Form, Form]] = field(default_factory=list)
    products: list[Products] = field(default_factory=list)
    conditions: list[Numbers] = field(default_factory=list)

    def new(self, shape: Shape) -> Form:
        """An array of new columns."""
        size = math.prod(shape)
        limit_size(size)
        self.width += size
        columns = np.arange(self.width - size, self.width)
        return Form(shape, np.arange(size + 1), columns, np.ones(size), np.zeros(size))

    def link(self, new: Form, definition: Form) -> None:
        """Defines new columns as affine in others, which may include earlier ones among them."""
        if definition.degree == 2:
            raise Refusal("it has a recurrence that is not affine")
        definition.require_smooth()
        self.links.append((new, definition))

    def multiply(self, left: Form, right: Form) -> Form:
        """The entrywise product of two forms of one shape."""
        if not right.degree:
            return left.scale(right.offsets)
        if not left.degree:
            return right.scale(left.offsets)
        if left.degree + right.degree > 2:
            raise Refusal("it has a term of degree above two")
        left.require_smooth()
        right.require_smooth()
        self.products.append(Products(self.width, left, left if left.equals(right) else right))
        return replace(self.new(left.shape), quadratic=True)
