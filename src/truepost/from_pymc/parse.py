"""Establishes from its graphs that a model is Gaussian, perhaps given a few hyperparameters."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import LogNormalRV, MvNormalRV, NormalRV

from truepost.errors import NotExactError
from truepost.from_pymc import parametric, priors, zero_sum
from truepost.from_pymc.assemble import Template
from truepost.from_pymc.choice import in_its_own_terms, with_fewest_hyperparameters
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import MAY_HIDE, Form, Refusal, Space, as_form, concatenate, fixed, named
from truepost.from_pymc.graphs import Graphs, NotGaussian, Term
from truepost.from_pymc.interpret import Interpreter
from truepost.from_pymc.parametric import Numbers, Reference, Tape
from truepost.layout import Array, Layout
from truepost.models.hyperparameter import CovarianceVariable, Hyperparameter, HyperVariables
from truepost.models.quadratic import Quadratic

# Examples are taken this far off the typical values, which are apt to be special: 0, 1, or equal.
NUDGES = (0.0137036, 0.0271828, 0.0314159, 0.0161803, 0.0223607, 0.0577216)


@dataclass(frozen=True, eq=False)
class LogPrior:
    """Maps (K, k) values of the hyperparameters to their log prior density, (K,)."""

    variables: HyperVariables
    terms: Tape

    def __call__(self, values: Array) -> Array:
        terms = self.terms(self.variables.entries(values))
        return sum((term[:, 0] for term in terms), self.variables.log_jacobian(values))


@dataclass(frozen=True, eq=False)
class ParsedModel:
    """p(s, x, y) = p(s) p(x, y | s), for hyperparameters s, if there are any, and Gaussian variables x.

    `given` maps (K, k) values of s to the second factor. `layout` holds the free variables, the
    hyperparameters among them, and then the affine Deterministics. `proper` is false if any prior is flat.
    """

    graphs: Graphs
    layout: Layout
    variables: HyperVariables
    given: Template
    log_prior: LogPrior
    proper: bool

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.variables.hyperparameters

    @property
    def typical(self) -> Array:
        return np.array([hyperparameter.typical for hyperparameter in self.hyperparameters])

    def at(self, values: Array) -> Quadratic:
        return self.given(values[None])


def parse_model(model: Any) -> ParsedModel:
    """Takes as few hyperparameters as it can."""
    graphs = Graphs(model)
    return with_fewest_hyperparameters(graphs, partial(_parse, graphs))


def _parse(graphs: Graphs, hyper_rvs: Sequence[Any]) -> ParsedModel:
    """A scan of the hyperparameters alone, such as ARMA's errors, stays a recurrence if the rest allows."""
    if hyper_rvs and any(
        v.owner and isinstance(v.owner.op, Scan) for v in ancestors([t.logp for t in graphs.terms])
    ):
        with suppress(NotGaussian):
            return _interpreted(graphs, hyper_rvs, keeps_scans=True)
    return _interpreted(graphs, hyper_rvs, keeps_scans=False)


def _interpreted(graphs: Graphs, hyper_rvs: Sequence[Any], keeps_scans: bool) -> ParsedModel:
    space, variables = Space(), _variables(graphs, hyper_rvs)
    hyper = dict(zip(hyper_rvs, _forms(variables), strict=True))
    summed = {rv: axes for rv, axes in graphs.zero_sums.items() if rv not in hyper}
    entries = {rv: space.new(zero_sum.free_shape(graphs.shapes[rv], axes)) for rv, axes in summed.items()}
    space.variables = {rv: form.columns for rv, form in entries.items()}
    gaussian = {rv: zero_sum.completed(entries[rv], axes) for rv, axes in summed.items()}
    interpreter = Interpreter(graphs.bind(gaussian | hyper), space, keeps_scans)

    totals, prior_terms = [], []
    for term in graphs.terms:
        with graphs.blaming(term.title), in_its_own_terms(term, is_prior=term.variable in hyper):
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
    template = Template(space, totals, concatenate(list(outputs.values())), free, given, variables, proper)
    graphs.keep_constants(interpreter)
    return ParsedModel(graphs, layout, variables, template, LogPrior(variables, Tape(prior_terms)), proper)


def _variables(graphs: Graphs, rvs: Sequence[Any]) -> HyperVariables:
    evaluator = Evaluator(graphs.data | {rv: np.ones(shape) for rv, shape in graphs.shapes.items()})
    found = []
    for rv in rvs:
        with graphs.blaming(priors.title(rv)):
            own = priors.as_variable(rv, graphs.labelled(rv.name, graphs.shapes[rv]), graphs.model, evaluator)
        evaluator.values[rv] = own.entries(np.array([[h.typical for h in own.hyperparameters]])).reshape(
            own.shape
        )
        found.append(own)
    return HyperVariables(tuple(found))


def _forms(variables: HyperVariables) -> list[Form]:
    """Each variable, as a function of the entries of all."""
    moves = np.array([NUDGES, [-1] * len(NUDGES), [1] * len(NUDGES)])
    example, *usual = variables.entries(
        np.array([list(map(priors.moved, variables.hyperparameters, m)) for m in moves])
    )
    supports, names = [], []
    for variable in variables.variables:
        names += [variable.name] * math.prod(variable.shape)
        if isinstance(variable, CovarianceVariable):  # Its entries bound each other, and are taken on trust.
            supports += [(np.nan, np.nan)] * math.prod(variable.shape)
        else:
            supports += [(h.lower, h.upper) for h in variable.hyperparameters]
    reference = Reference(example, np.array(supports), np.array(usual), tuple(names))
    # A correlation's factor has zeros, and a one.
    entries = [
        example[[i]]
        if np.isnan(supports[i][0]) and example[i] in (0, 1)
        else parametric.hyperparameter(reference, i)
        for i in range(len(example))
    ]
    return [
        fixed(
            parametric.concatenate([e for e, name in zip(entries, names, strict=True) if name == v.name]),
            v.shape,
        )
        for v in variables.variables
    ]


def _prior(term: Term, interpreter: Interpreter) -> Numbers:
    """The family vouches for the density, so only its parameters are in question."""
    for parameter in priors.parameters(term.variable):
        if (form := as_form(interpreter(parameter))).degree:
            owners = interpreter.space.owners(form)
            raise Refusal(f"its prior depends on {named(owners)}", owners)
        form.require_smooth()
    return as_form(interpreter(term.logp)).sum().offsets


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
            if form.degree == 1 and form.is_finite and interpreter.space.owners(form):
                affine[deterministic] = form
    del interpreter.space.conditions[conditions:]
    return affine
