"""From the forms of a model's terms and outputs to its statement, at any values of the hyperparameters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from truepost.from_pymc import expansion, parametric
from truepost.from_pymc.forms import Form, Space, as_form, concatenate, fixed
from truepost.from_pymc.parametric import Numbers, Tape
from truepost.from_pymc.recurrences import running_sum
from truepost.from_pymc.reduction import reduced
from truepost.layout import Array, Indices, Layout
from truepost.models.hyperparameter import HyperVariables
from truepost.models.quadratic import AffineMap, Quadratic

# A few residuals with more terms than this, such as a soft sum to zero, are summed a term at a time.
LONG_SUM = 500
MAX_LONG_SUMS = 4


class Template:
    """Maps (K, hyperparameters) values to the statement of K versions of the Gaussian part."""

    def __init__(
        self,
        space: Space,
        totals: Sequence[Form],
        outputs: Form,
        free: Layout,
        layout: Layout,
        variables: HyperVariables,
        proper: bool,
    ) -> None:
        """`totals` are the terms of the log density, each summed. The first columns are the `free` ones."""
        residuals, lefts, rights = [], [], []
        for total in totals:
            for left, right, weights in _products(space, total):
                if left is right:
                    # A square is a residual where its weight is negative, and a product elsewhere.
                    is_negative = parametric.keeps_sign(weights) and (parametric.example(weights) <= 0).all()
                    known = parametric.raised_powers(weights, 0.5) if is_negative else None
                    residuals.append(
                        reduced(left.scale(parametric.compute(_residual_scale, [weights], known, "Sqrt")))
                    )
                    if is_negative:
                        continue
                    weights = parametric.compute(_positive_part, [weights], None, "Maximum")
                lefts.append(left.scale(parametric.multiply(weights, np.full(len(weights), -2.0))))
                rights.append(right)

        if 0 < sum((np.diff(form.starts) > LONG_SUM).sum() for form in residuals) <= MAX_LONG_SUMS:
            residuals = [_shortened(space, form) for form in residuals]

        definitions, renumbered = _distinct_auxiliaries(space, free.size)
        for total in totals:
            if (linear := np.flatnonzero(renumbered[total.columns] >= 0)).size:
                slopes = parametric.take(total.coefficients, linear)
                lefts.append(
                    Form((1,), np.array([0, len(linear)]), total.columns[linear], slopes, np.zeros(1))
                )
                rights.append(as_form(-2.0))

        terms = concatenate([*definitions, *residuals, *lefts, *rights])
        constant = (
            concatenate([fixed(expansion.shortcut(total.offsets), ()) for total in totals]).sum().offsets
        )
        numbers = [terms.coefficients, terms.offsets, outputs.coefficients, outputs.offsets, constant]
        self._tape = Tape([*numbers, *space.conditions])
        self.entries, self.work, self._variables = self._tape.entries, self._tape.work, variables
        # Whether the hyperparameters enter only as sds and weights do, by a power or two of each.
        self.is_scaled = all(h.lower >= 0 for h in variables.hyperparameters) and not any(
            parametric.powers(part) is None or parametric.has_several_powers(part, 2) for part in numbers[:2]
        )
        self._terms, self._outputs = (replace(f, columns=renumbered[f.columns]) for f in (terms, outputs))
        auxiliaries, products = sum(form.size for form in definitions), sum(left.size for left in lefts)
        self._statement = partial(Quadratic, free, auxiliaries, products, layout=layout, proper=proper)

    def __call__(self, values: Array) -> Quadratic:
        """The constant is NaN where the values fail one of the model's checks on its parameters."""
        coefficients, offsets, slopes, intercepts, constant, *conditions = self._tape(
            self._variables.entries(values)
        )
        for holds in conditions:
            constant = np.where(holds, constant, np.nan)

        def affine_map(form: Form, coefficients: Array, offsets: Array) -> AffineMap:
            precise = () if values.size else parametric.precise(form.coefficients, form.offsets)
            return AffineMap(form.starts, form.columns, coefficients, offsets, precise)

        terms = affine_map(self._terms, coefficients, offsets)
        outputs = affine_map(self._outputs, slopes, intercepts)
        return self._statement(terms=terms, constant=constant[:, 0].astype(float), outputs=outputs)


def _distinct_auxiliaries(space: Space, free: int) -> tuple[list[Form], Indices]:
    """The definitions, and each column's place in the statement; -1 for a product.

    PyMC copies the graph of each random variable, so a recurrence comes once from there and once from its
    Deterministic. Kept apart, the second copy would run with no data to steady it, and magnify rounding.
    """
    places = np.full(space.width, -1)
    places[:free] = np.arange(free)
    distinct: list[tuple[Indices, Form]] = []
    size = free
    for new, definition in space.auxiliaries:
        for taken, other in distinct:
            if len(taken) == new.size:
                places[new.columns] = taken
                if _is_same(definition, other, places):
                    break
        else:
            places[new.columns] = size + np.arange(new.size)
            distinct.append((places[new.columns], definition))
            size += new.size
    return [definition for _, definition in distinct], places


def _is_same(first: Form, second: Form, places: Indices) -> bool:
    """Equal but for the order of terms and the last digits. The examples are at a generic point."""
    if not np.array_equal(first.starts, second.starts) or (places[first.columns] < 0).any():
        return False
    contents = []
    for form in (first, second):
        order = np.lexsort((places[form.columns], form.rows))
        coefficients, offsets = map(parametric.example, (form.coefficients, form.offsets))
        contents.append(np.concatenate([places[form.columns][order], coefficients[order], offsets]))
    return np.allclose(contents[0], contents[1], rtol=1e-15, atol=0)


def _products(space: Space, total: Form) -> Iterator[tuple[Form, Form, Numbers]]:
    """The factors and weights of the products in a sum. A square has one form as both factors."""
    if total.degree < 2:
        return
    ends = np.array([(block.start, block.start + block.left.size) for block in space.products])
    places = np.searchsorted(total.columns, ends)
    for block, (first, last) in zip(space.products, places, strict=True):
        if last > first:
            entries = total.columns[first:last] - block.start
            left = block.left.take(entries)
            right = left if block.left is block.right else block.right.take(entries)
            yield left, right, parametric.take(total.coefficients, np.arange(first, last))


def _residual_scale(weights: Array) -> Array:
    return np.sqrt(-2 * np.minimum(weights, 0))


def _positive_part(weights: Array) -> Array:
    return np.maximum(weights, 0)


def _shortened(space: Space, form: Form) -> Form:
    """A long residual would tie all its variables to each other. Its running sums tie them in a chain."""
    is_long = np.diff(form.starts) > LONG_SUM
    parts = [form.take(np.flatnonzero(~is_long))]
    for row in map(form.take, np.flatnonzero(is_long)[:, None]):
        count = len(row.columns)
        terms = Form((count,), np.arange(count + 1), row.columns, row.coefficients, np.zeros(count))
        parts.append(running_sum(space, terms, 0).take(np.array([count - 1])) + fixed(row.offsets, (1,)))
    return concatenate(parts)
