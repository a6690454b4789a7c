"""Holds a `pm.Model` against a `Regression` or `Trajectory`, with no sampling."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.model.core import BaseModel

from truepost.api.models import Statement
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.priors import as_scalar, log_prior
from truepost.exact.hyperparameters.sparse_family import QuadraticFamily
from truepost.exact.hyperparameters.spectral import SpectralFamily
from truepost.exact.routes import solve_known
from truepost.exact.sparse.differences import differences
from truepost.exact.sparse.posterior import SparseGaussian
from truepost.exact.sparse.quadratic import Solver
from truepost.from_pymc import matching
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.matching import Match, Names
from truepost.from_pymc.probes import probe
from truepost.from_pymc.reading import Reading, read
from truepost.from_pymc.variables import moved
from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.results import Finding, Result, Verdict

# Where rounding alone may move the posteriors by more sds than this, their agreement shows nothing.
MAX_TOLERANCE = 0.1
# Where the scalars are fixed, around the mode, and the steps of the search for it: on a log or logit scale.
MOVES = np.array([(0.0, 0.0), (-1.3, 0.4), (0.9, -0.7), (0.3, 1.1)])
STRIDES = (16, 8, 4, 2, 1)
MIN_GAIN = 10.0


@dataclass(frozen=True, eq=False)
class _Slice:
    """The PyMC model with its scalars, if it has any, fixed at `values`."""

    values: Array
    posterior: SparseGaussian
    rounding: float
    offsets: Array


@dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    findings: tuple[Finding, ...]
    distance: float = 0.0


def check_model(pm_model: Any, model: Statement, names: Names | None = None) -> Result:
    """Whether a PyMC model has the posterior of `model`, and if not, where the two differ.

    `names` maps "theta", "x" or an unknown sd to the PyMC model's name for it, or to a list of variables to
    join on their last axis: {"theta": ["intercept", "slopes"]}. By default they are matched by name, and
    else by shape.
    """
    if not isinstance(pm_model, BaseModel) or not isinstance(model, Statement):
        raise ValueError(
            "check_model takes a pm.Model and then a Regression or a Trajectory; "
            f"got {type(pm_model).__name__} and {type(model).__name__}"
        )
    if not model.unknowns:
        solve_known(model)  # A statement with no posterior is bad input, and no fault of the PyMC model.
    try:
        outcome = _compare(Graphs(pm_model), model, names or {})
    except NotExactError as refusal:
        outcome = _fault("not Gaussian", f"the PyMC model does not have the form of {model.name}: {refusal}")
    return Result(outcome.verdict, outcome.findings, name=model.name, model=model)


def _compare(graphs: Graphs, model: Statement, names: Names) -> _Outcome:
    named = matching.require_names(names, model.layout, graphs)
    reading = read(graphs)
    own = [scalar.name for scalar in reading.scalars]
    if len(own) != len(model.unknowns):
        described = [term.title for term in graphs.terms if term.source.name in own]
        condition = f"only given {' and '.join(described)}" if own else "as it stands"
        return _fault(
            "unknowns",
            f"the PyMC model is Gaussian {condition}, "
            f"but {model.name} has {' and '.join(model.unknowns) or 'no noise scale'} unknown",
        )
    typical = reading.at(reading.typical)
    solver = Solver(typical)
    centre = _near_the_mode(reading, solver)
    moves = centre + MOVES[: 2 + len(own) if own else 1, : len(own)]
    slices = [_slice(graphs, reading, solver, values) for values in _scalar_values(reading, moves)]
    source, target = slices[0].posterior.layout, model.layout.variables[0]
    if lost := [name for name in named.get(target.name, ()) if name not in source.names]:
        return _fault("not Gaussian", f"{lost[0]} is not affine in the PyMC model's Gaussian variables")

    outcomes = {}
    for match in matching.matches(named, model.layout, source, reading, typical.free):
        outcomes[match] = outcome = _judge(graphs, reading, slices, match, model)
        if outcome.verdict != "fail":
            return outcome
    match = min(outcomes, key=lambda match: outcomes[match].distance)
    if set(named) == set(model.layout.names):
        return outcomes[match]
    taken = dict(zip(model.layout.names, [list(match.parts), *match.scalars], strict=True))
    note = Finding(
        f"the variables were matched as names={taken}; pass names= if that is wrong", "names", "model"
    )
    return _Outcome("fail", (*outcomes[match].findings, note))


def _scalar_values(reading: Reading, moves: Array) -> Array:
    return np.array([list(map(moved, reading.scalars, row)) for row in moves])


def _near_the_mode(reading: Reading, solver: Solver) -> Array:
    """Moves from the typical values. Far from the mode, rounding would hide a wrong prior."""
    centre, family = (
        np.zeros(len(reading.scalars)),
        QuadraticFamily(solver, reading.given, reading.given.entries),
    )
    for length, direction in itertools.product(STRIDES, np.eye(len(centre))):
        moves = centre + np.outer([0, -length, length], direction)
        values = _scalar_values(reading, moves)
        heights = np.nan_to_num(family.log_integrals(values) + reading.log_prior(values), nan=-np.inf)
        # A density that levels off, as it may towards an sd of zero, is not followed.
        centre = moves[(heights + np.array([MIN_GAIN, 0, 0])).argmax()]
    return centre


def _slice(graphs: Graphs, reading: Reading, solver: Solver, values: Array) -> _Slice:
    statement = reading.at(values)
    posterior, errors = solver.with_errors(statement)
    probe(graphs, reading, values, posterior)
    return _Slice(values, posterior, errors.max(initial=0), statement.outputs.offsets[0].astype(float))


def _judge(
    graphs: Graphs, reading: Reading, slices: list[_Slice], match: Match, model: Statement
) -> _Outcome:
    if fault := _support_fault(graphs, reading, match, model):
        return fault
    indices = match.indices(slices[0].posterior.layout, model.layout.variables[0])
    gaps, places, slack, worst_tolerance = [], [], 0.0, 0.0
    for part in slices:
        sds = matching.noise_sds(graphs, reading, match, part.values)
        unknowns = dict(zip(model.unknowns, sds, strict=True))
        places.append(", ".join(f"{name} = {sd:.4g}" for name, sd in unknowns.items()))
        exact = solve_known(model.given(**unknowns) if unknowns else model)
        found, tolerance = differences(part.posterior, indices, part.rounding, part.offsets, exact)
        if found:
            given = f" (given {places[-1]})" if unknowns else ""
            findings = tuple(Finding(d.message + given, d.kind, "model") for d in found)
            return _Outcome("fail", findings, found[0].size)
        theirs = part.posterior.log_integral + reading.log_prior(part.values[None])[0]
        theirs -= matching.log_jacobian(graphs, reading, match, part.values)
        gaps.append(theirs - _log_integral(model, exact, sds))
        size = exact.rank + abs(theirs)
        slack = max(slack, 1e-7 * size + tolerance * math.sqrt(size))
        worst_tolerance = max(worst_tolerance, tolerance)

    if not np.ptp(gaps) <= slack:
        return _fault(
            "scale",
            f"{' or '.join(model.unknowns)}: the prior, or a normalising term, differs; "
            f"the PyMC model favours {places[np.argmax(gaps)]} over {places[np.argmin(gaps)]} "
            f"by {np.ptp(gaps):.3g} too much in log density",
        )
    if worst_tolerance > MAX_TOLERANCE:
        message = f"rounding alone may move the posteriors {worst_tolerance:.2g} sd apart, too far to judge"
        return _Outcome("inconclusive", (Finding(message, "rounding", "model"),))
    has_evidence = exact.log_evidence is not None and all(p.family != "flat" for p in model.unknowns.values())
    if has_evidence and abs(gaps[0]) > slack:
        message = (
            f"the posterior is right, but the log density is off by the constant {gaps[0]:+.6g}, "
            "as when a Potential lacks its normaliser; that matters only to the evidence"
        )
        return _Outcome("pass", (Finding(message, "constant", "model"),))
    return _Outcome("pass", ())


def _log_integral(model: Statement, given: Any, sds: Array) -> float:
    """log p(y, sds), up to a constant where the coefficients' prior is flat."""
    if not model.unknowns:
        return given.log_evidence or 0.0
    prior = log_prior(tuple(model.unknowns.values()), sds[None])[0]
    if isinstance(model, Regression) and given.log_evidence is None:
        return prior + SpectralFamily(model).log_integrals(sds[None])[0]
    return prior + given.log_evidence


def _support_fault(graphs: Graphs, reading: Reading, match: Match, model: Statement) -> _Outcome | None:
    ends = np.array([(scalar.lower, scalar.upper) for scalar in reading.scalars]).reshape(-1, 2).T
    reached = np.sort([matching.noise_sds(graphs, reading, match, end) for end in ends], axis=0).T
    for (name, prior), (lower, upper) in zip(model.unknowns.items(), reached, strict=True):
        wanted = as_scalar(name, prior, 1.0)
        if not np.allclose([lower, upper], [wanted.lower, wanted.upper], rtol=1e-6, atol=0):
            return _fault(
                "scale",
                f"{name}: it ranges over ({lower:g}, {upper:g}) in the PyMC model, "
                f"but over ({wanted.lower:g}, {wanted.upper:g}) in {model.name}",
            )
    return None


def _fault(kind: str, message: str) -> _Outcome:
    return _Outcome("fail", (Finding(message, kind, "model"),), math.inf)
