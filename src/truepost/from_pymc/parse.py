"""Establishes from its graphs that a model is Gaussian, perhaps given one or two hyperparameters."""

import math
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
from truepost.from_pymc import parametric, priors, zero_sum
from truepost.from_pymc.assemble import Template
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import MAY_HIDE, Form, Refusal, Space, as_form, concatenate, fixed
from truepost.from_pymc.graphs import Graphs, NotGaussian, Term
from truepost.from_pymc.interpret import Interpreter
from truepost.from_pymc.parametric import Numbers, Reference, Tape
from truepost.layout import Array, Layout
from truepost.models.hyperparameter import Hyperparameter
from truepost.models.quadratic import Quadratic

MAX_HYPERPARAMETERS = 2
# Examples are taken this far off the typical values, which are apt to be special: 0, 1, or equal.
NUDGES = (0.0137036, 0.0271828)


@dataclass(frozen=True, eq=False)
class LogPrior:
    """Maps (K, k) values of the hyperparameters to their log prior density, (K,)."""

    terms: Tape

    def __call__(self, values: Array) -> Array:
        return sum((term[:, 0] for term in self.terms(values)), np.zeros(len(values)))


@dataclass(frozen=True, eq=False)
class ParsedModel:
    """p(s, x, y) = p(s) p(x, y | s), for hyperparameters s, if there are any, and Gaussian variables x.

    `given` maps (K, k) values of s to the second factor. `layout` holds the free variables, the
    hyperparameters among them, and then the affine Deterministics. `proper` is false if any prior is flat.
    """

    graphs: Graphs
    layout: Layout
    hyperparameters: tuple[Hyperparameter, ...]
    given: Template
    log_prior: LogPrior
    proper: bool

    @property
    def typical(self) -> Array:
        return np.array([hyperparameter.typical for hyperparameter in self.hyperparameters])

    def at(self, values: Array) -> Quadratic:
        return self.given(values[None])


def parse_model(model: Any) -> ParsedModel:
    """Takes as few hyperparameters as it can. A refusal tells of the plainest choice and the last."""
    graphs, transforms = Graphs(model), model.rvs_to_transforms
    candidates = [rv for rv in graphs.free if rv.ndim == 0 and priors.family(rv)]
    for rv in graphs.free:
        if transforms[rv] is not None and rv not in candidates and not graphs.zero_sums[rv]:
            raise NotExactError(
                f"{priors.title(rv)} is not Gaussian, for it has the transform "
                f"{type(transforms[rv]).__name__}; a hyperparameter needs shape () and a documented prior"
            )
    needed = [rv for rv in candidates if transforms[rv] or priors.family(rv) not in ("Normal", "Flat")]
    if len(needed) > MAX_HYPERPARAMETERS:
        names = ", ".join(map(priors.title, needed))
        raise NotExactError(
            f"{names} are not Gaussian, and quadrature takes at most {MAX_HYPERPARAMETERS} hyperparameters"
        )
    choices, refusals = [frozenset(needed)], []
    for choice in choices:
        try:
            with graphs.blaming("the model"):
                return _parse(graphs, [rv for rv in graphs.free if rv in choice])
        except NotGaussian as refusal:
            refusals.append((str(refusal), choice))
            wider = (choice | {rv} for rv in refusal.suspects if rv in candidates)
            choices += [more for more in wider if len(more) <= MAX_HYPERPARAMETERS and more not in choices]
    (plainest, _), (last, choice) = refusals[0], refusals[-1]
    if len(refusals) > 1:
        plainest += f". With {' and '.join(sorted(rv.name for rv in choice))} left to quadrature, {last}"
    raise NotExactError(plainest)


def _parse(graphs: Graphs, hyper_rvs: Sequence[Any]) -> ParsedModel:
    space, hyperparameters = Space(), _hyperparameters(graphs, hyper_rvs)
    reference = Reference(
        values=np.array(list(map(priors.moved, hyperparameters, NUDGES))),
        supports=np.array([(h.lower, h.upper) for h in hyperparameters]),
        usual=np.array([[priors.moved(h, move) for h in hyperparameters] for move in (-1, 1)]),
    )
    hyper = {rv: fixed(parametric.hyperparameter(reference, i), ()) for i, rv in enumerate(hyper_rvs)}
    summed = {rv: axes for rv, axes in graphs.zero_sums.items() if rv not in hyper}
    entries = {rv: space.new(zero_sum.free_shape(graphs.shapes[rv], axes)) for rv, axes in summed.items()}
    gaussian = {rv: zero_sum.completed(entries[rv], axes) for rv, axes in summed.items()}
    interpreter = Interpreter(graphs.bind(gaussian | hyper), space)

    totals, prior_terms = [], []
    for term in graphs.terms:
        with graphs.blaming(term.title):
            if term.variable in hyper:
                prior_terms.append(_prior(term, interpreter))
            else:
                totals.append(_total(term, interpreter, graphs, hyper))

    outputs = gaussian | _deterministics(graphs, interpreter)
    every = {rv: (hyper | gaussian)[rv] for rv in graphs.free} | outputs
    free, given, layout = (
        Layout(tuple(graphs.labelled(v.name, form.shape) for v, form in chosen.items()))
        for chosen in (entries, outputs, every)
    )
    # A random walk from a flat start has a flat prior among its ancestors.
    proper = not any(v.owner and isinstance(v.owner.op, FlatRV | HalfFlatRV) for v in ancestors(graphs.free))
    template = Template(space, totals, concatenate(list(outputs.values())), free, given, proper)
    graphs.keep_constants(interpreter)
    return ParsedModel(graphs, layout, hyperparameters, template, LogPrior(Tape(prior_terms)), proper)


def _hyperparameters(graphs: Graphs, rvs: Sequence[Any]) -> tuple[Hyperparameter, ...]:
    evaluator = Evaluator(graphs.data | {rv: np.ones(shape) for rv, shape in graphs.shapes.items()})
    found = []
    for rv in rvs:
        with graphs.blaming(rv.name):
            found.append(priors.as_hyperparameter(rv, graphs.model, evaluator))
        evaluator.values[rv] = np.array(found[-1].typical)
    return tuple(found)


def _prior(term: Term, interpreter: Interpreter) -> Numbers:
    """The family vouches for the density, so only its parameters are in question."""
    for parameter in priors.parameters(term.variable):
        if (form := as_form(interpreter(parameter))).degree:
            refusal = Refusal("its prior depends on a Gaussian variable")
            refusal.node = term.variable.owner
            raise refusal
        form.require_smooth()
    return as_form(interpreter(term.logp)).offsets


def _total(term: Term, interpreter: Interpreter, graphs: Graphs, hyper: dict[Any, Form]) -> Form:
    """The term, summed over its entries."""
    space, variable = interpreter.space, term.variable
    conditions, products, auxiliaries = len(space.conditions), len(space.products), len(space.auxiliaries)
    logp = as_form(interpreter(term.logp))
    if variable not in graphs.model.potentials and logp.size > max(
        math.prod(shape := interpreter(variable).shape), 1
    ):
        raise NotExactError(
            f"{variable.name} has values of shape {shape} and a log density of shape {logp.shape}, "
            "so broadcasting counts each value several times: give values and parameters one shape"
        )
    total = logp.sum()
    total.require_smooth(may_turn=True)
    factors = [form for block in space.products[products:] for form in (block.left, block.right)]
    if not all(
        form.is_finite for form in [total, *factors, *(d for _, d in space.auxiliaries[auxiliaries:])]
    ):
        raise Refusal("its log density is not finite; look for NaN or infinity in its data and parameters")
    numbers = (total.coefficients, total.offsets)
    is_free_form = variable in graphs.model.potentials or isinstance(variable.owner.op, CustomDistRV)
    is_plain = parametric.sum_powers(numbers) is not None and len(space.conditions) == conditions
    if is_free_form and (not is_plain or any(parametric.has_several_powers(part, 2) for part in numbers)):
        names = " or ".join(rv.name for rv in hyper)
        raise Refusal(f"it depends on {names} otherwise than by two powers and a logarithm, {MAY_HIDE}")
    if hyper and variable in graphs.observed:
        _require_gaussian_data(term, graphs, hyper)
    return total


def _require_gaussian_data(term: Term, graphs: Graphs, hyper: dict[Any, Form]) -> None:
    """A likelihood of the hyperparameters alone is quadratic for want of anything to be quadratic in."""
    if isinstance(term.variable.owner.op, NormalRV | MvNormalRV | LogNormalRV):
        return
    if not {graphs.values[rv] for rv in hyper} & set(ancestors([term.logp])):
        return
    space = Space()
    values = graphs.bind({rv: np.ones(shape) for rv, shape in graphs.shapes.items()} | hyper)
    values[graphs.observed[term.variable]] = space.new(graphs.data[term.variable].shape)
    if as_form(Interpreter(values, space)(term.logp)).degree != 2:
        raise Refusal("its data are not Gaussian")


def _deterministics(graphs: Graphs, interpreter: Interpreter) -> dict[Any, Form]:
    """Those that are affine in the Gaussian variables."""
    affine, conditions = {}, len(interpreter.space.conditions)
    for deterministic in graphs.model.deterministics:
        with suppress(NotExactError), graphs.blaming(deterministic.name):
            form = as_form(interpreter(deterministic))
            form.require_smooth()
            if form.degree == 1 and form.is_finite:
                affine[deterministic] = form
    del interpreter.space.conditions[conditions:]
    return affine
