"""Establishes from its graphs that a model is Gaussian, perhaps given one or two scalars."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import LogNormalRV, MvNormalRV, NormalRV

from truepost.errors import NotExactError
from truepost.from_pymc import variables, varying, zero_sum
from truepost.from_pymc.assemble import Template
from truepost.from_pymc.forms import Form, Refusal, Space, as_form, concatenate, fixed
from truepost.from_pymc.graphs import BROKEN, Graphs, Term, Unrecognised
from truepost.from_pymc.interpret import Interpreter
from truepost.from_pymc.varying import Reference, Tape
from truepost.from_pymc.walk import Walk
from truepost.layout import Array, Layout
from truepost.models.conditional import Scalar
from truepost.models.quadratic import Quadratic

MAX_SCALARS = 2
NUDGES = (0.0137036, 0.0271828)


@dataclass(frozen=True, eq=False)
class Reading:
    """A model as `given(s)`, a Gaussian statement, times the prior of its scalars s, if it has any.

    `layout` holds the free variables, the scalars among them, and then the affine Deterministics.
    """

    layout: Layout
    scalars: tuple[Scalar, ...]
    given: Template
    priors: Tape
    proper: bool

    @property
    def typical(self) -> Array:
        return np.array([scalar.typical for scalar in self.scalars])

    def at(self, values: Array) -> Quadratic:
        return self.given(values[None])

    def log_prior(self, values: Array) -> Array:
        return sum((term[:, 0] for term in self.priors(values)), np.zeros(len(values)))


def read(graphs: Graphs) -> Reading:
    """Takes as few variables for scalars as it can. A refusal tells of the plainest choice and the last."""
    transforms = graphs.model.rvs_to_transforms
    candidates = [rv for rv in graphs.free if rv.ndim == 0 and variables.family(rv)]
    for rv in graphs.free:
        if transforms[rv] is not None and rv not in candidates and not graphs.zero_sums[rv]:
            raise NotExactError(
                f"{rv.name} ({variables.distribution_name(rv)}) is not Gaussian, for it has the transform "
                f"{type(transforms[rv]).__name__}; quadrature takes only shape () and the documented priors"
            )
    needed = [rv for rv in candidates if transforms[rv] or variables.family(rv) not in ("Normal", "Flat")]
    if len(needed) > MAX_SCALARS:
        names = ", ".join(f"{rv.name} ({variables.family(rv)})" for rv in needed)
        raise NotExactError(f"{names} are not Gaussian, and quadrature takes at most {MAX_SCALARS} scalars")
    choices, refusals = [frozenset(needed)], []
    for choice in choices:
        try:
            with np.errstate(all="ignore"):
                return _read(graphs, [rv for rv in graphs.free if rv in choice])
        except Unrecognised as refusal:
            refusals.append((str(refusal), choice))
            wider = (choice | {rv} for rv in refusal.suspects if rv in candidates)
            choices += [more for more in wider if len(more) <= MAX_SCALARS and more not in choices]
    (plainest, _), (last, choice) = refusals[0], refusals[-1]
    if len(refusals) > 1:
        plainest += f". With {' and '.join(sorted(rv.name for rv in choice))} left to quadrature, {last}"
    raise NotExactError(plainest)


def _read(graphs: Graphs, scalar_rvs: Sequence[Any]) -> Reading:
    model, space = graphs.model, Space()
    scalars = _scalars(graphs, scalar_rvs)
    # The examples are taken off the typical values, which are apt to be special: 0, 1, or equal.
    nudged = [variables.moved(scalar, nudge) for scalar, nudge in zip(scalars, NUDGES, strict=False)]
    usual = [[variables.moved(scalar, move) for scalar in scalars] for move in (-1, 1)]
    reference = Reference(np.array(nudged), np.array([(s.lower, s.upper) for s in scalars]), np.array(usual))
    summed = {rv: axes for rv, axes in graphs.zero_sums.items() if rv not in scalar_rvs}
    entries = {rv: space.new(zero_sum.free_shape(graphs.shapes[rv], axes)) for rv, axes in summed.items()}
    gaussian = {rv: zero_sum.completed(entries[rv], axes) for rv, axes in summed.items()}
    moving = {rv: fixed(varying.scalar(reference, index), ()) for index, rv in enumerate(scalar_rvs)}
    walk = Interpreter(graphs.bind(gaussian | moving), space)

    totals, priors = [], []
    for term in graphs.terms:
        with graphs.blaming(term.title):
            if term.source in moving:
                priors.append(_prior(term, walk))
            else:
                totals.append(_total(term, walk, graphs, moving))

    outputs = gaussian | _deterministics(model, walk)
    every = {rv: (moving | gaussian)[rv] for rv in graphs.free} | outputs
    free, given, layout = (
        Layout(tuple(variables.labelled(model, v.name, form.shape) for v, form in chosen.items()))
        for chosen in (entries, outputs, every)
    )
    proper = not any(_is_flat(rv) for rv in graphs.free)
    with graphs.blaming("the model"):
        template = Template(space, totals, concatenate(list(outputs.values())), free, given, proper)
    graphs.keep_constants(walk)
    return Reading(layout, scalars, template, Tape(priors), proper)


def _scalars(graphs: Graphs, rvs: Sequence[Any]) -> tuple[Scalar, ...]:
    walk = Walk(graphs.data | {rv: np.ones(shape) for rv, shape in graphs.shapes.items()})
    scalars = []
    for rv in rvs:
        with graphs.blaming(rv.name):
            scalars.append(variables.as_scalar(rv, graphs.model, walk))
        walk.values[rv] = np.array(scalars[-1].typical)
    return tuple(scalars)


def _prior(term: Term, walk: Interpreter) -> varying.Numbers:
    """The family vouches for the density, so only its parameters are in question."""
    for parameter in variables.parameters(term.source):
        if (form := as_form(walk(parameter))).degree:
            refusal = Refusal("its prior depends on a Gaussian variable")
            refusal.node = term.source.owner
            raise refusal
        form.require_smooth()
    return as_form(walk(term.logp)).offsets


def _total(term: Term, walk: Interpreter, graphs: Graphs, moving: dict[Any, Form]) -> Form:
    space = walk.space
    conditions, products, links = len(space.conditions), len(space.products), len(space.links)
    total = as_form(walk(term.logp)).sum()
    total.require_smooth(may_turn=True)
    numbers = (total.coefficients, total.offsets)
    factors = [form for block in space.products[products:] for form in (block.left, block.right)]
    if not all(form.is_finite for form in [total, *factors, *(link for _, link in space.links[links:])]):
        raise Refusal("its log density is not finite; look for NaN or infinity in its data and parameters")
    source = term.source
    is_free_form = source in graphs.model.potentials or isinstance(source.owner.op, CustomDistRV)
    is_plain = varying.sum_powers(numbers) is not None and len(space.conditions) == conditions
    if is_free_form and (not is_plain or any(varying.has_several_powers(part, 2) for part in numbers)):
        raise Refusal(
            f"it depends on {' or '.join(rv.name for rv in moving)} otherwise than by two powers and "
            "a logarithm, which may hide a wall, step or mode"
        )
    if moving and source in graphs.observed:
        _require_gaussian_data(term, graphs, moving)
    return total


def _require_gaussian_data(term: Term, graphs: Graphs, moving: dict[Any, Form]) -> None:
    """A likelihood that involves the scalars alone is quadratic for want of anything to be quadratic in."""
    if isinstance(term.source.owner.op, NormalRV | MvNormalRV | LogNormalRV):
        return
    if not {graphs.values[rv] for rv in moving} & set(ancestors([term.logp])):
        return
    space = Space()
    values = graphs.bind({rv: np.ones(shape) for rv, shape in graphs.shapes.items()} | moving)
    data = space.new(graphs.data[term.source].shape)
    if as_form(Interpreter(values | {graphs.observed[term.source]: data}, space)(term.logp)).degree != 2:
        raise Refusal("its data are not Gaussian")


def _deterministics(model: Any, walk: Interpreter) -> dict[Any, Form]:
    """Those that are affine in the Gaussian variables."""
    affine, conditions = {}, len(walk.space.conditions)
    for deterministic in model.deterministics:
        with suppress(Refusal, *BROKEN):
            form = as_form(walk(deterministic))
            form.require_smooth()
            if form.degree == 1 and form.is_finite:
                affine[deterministic] = form
    del walk.space.conditions[conditions:]
    return affine


def _is_flat(rv: Any) -> bool:
    """Whether the prior is flat, or is built on a flat one as a random walk from a flat start is."""
    return any(v.owner and isinstance(v.owner.op, FlatRV | HalfFlatRV) for v in ancestors([rv]))
