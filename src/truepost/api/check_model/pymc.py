"""Holds a `pm.Model` against a `Regression` or `Trajectory`, by solving it."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from truepost.api.check_model.comparison import (
    MAX_TOLERANCE,
    Agreement,
    Names,
    log_joint,
    names_note,
    near_the_mode,
    prior_differs,
    require_names,
    single,
    too_rounded,
)
from truepost.api.models import Statement
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.priors import as_hyperparameter
from truepost.exact.methods import solve_known
from truepost.exact.sparse.differences import POINTS, differences
from truepost.exact.sparse.gaussian import SparseGaussian
from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.matching import Match, matches
from truepost.from_pymc.parse import ParsedModel, parse_model
from truepost.from_pymc.priors import moved
from truepost.from_pymc.verify import ACCURACY, probe
from truepost.layout import Array
from truepost.results import Coverage, Finding, rounded_up


@dataclass(frozen=True, eq=False)
class _Conditional:
    """The PyMC model's posterior with its hyperparameters, if it has any, fixed at `values`."""

    values: Array
    posterior: SparseGaussian
    rounding_error: float  # in sds
    offsets: Array  # the constants that the model adds to each entry


def compare_pymc(pm_model: Any, model: Statement, names: Names) -> Agreement:
    known = [variable.name for variable in pm_model.free_RVs + pm_model.deterministics]
    named = require_names(names, model.layout, known, "the PyMC model")
    try:
        return _compare(parse_model(pm_model), model, named)
    except NotExactError as refusal:
        return single(
            "fail", "not Gaussian", f"the PyMC model does not have the form of {model.name}: {refusal}"
        )


def _compare(parsed: ParsedModel, model: Statement, named: dict[str, tuple[str, ...]]) -> Agreement:
    """By the best of the matches that the names allow."""
    own = [hyperparameter.name for hyperparameter in parsed.hyperparameters]
    if len(own) != len(model.unknowns):
        described = [
            term.title for term in parsed.graphs.terms if term.variable.name in parsed.variables.names
        ]
        condition = f"only given {' and '.join(described)}" if own else "as it stands"
        unknown = " and ".join(model.unknowns) or "no noise scale"
        return single(
            "fail",
            "unknowns",
            f"the PyMC model is Gaussian {condition}, but {model.name} has {unknown} unknown",
        )
    typical = parsed.at(parsed.typical)
    chosen = (part for name in model.gaussian.names for part in named.get(name, ()))
    if lost := [name for name in chosen if name not in typical.layout.names]:
        return single(
            "fail", "not Gaussian", f"{lost[0]} is not affine in the PyMC model's Gaussian variables"
        )
    solver = Solver(typical)

    def log_density(moves: Array) -> Array:
        values = _moved(parsed, moves)
        return solver.solve(parsed.given(values), measured=True).log_integrals + parsed.log_prior(values)

    moves = near_the_mode(log_density, partial(_moved, parsed), len(own))
    try:
        conditionals = [_conditional(parsed, solver, values) for values in _moved(parsed, moves)]
    except NotExactError as refusal:
        if not parsed.proper or typical.products:
            raise
        # Proper priors and squares alone cannot leave a posterior improper, so rounding is to blame.
        return single("inconclusive", "rounding", f"the PyMC model cannot be solved in float64: {refusal}")

    failures = {}
    for match in matches(named, model.gaussian, list(model.unknowns), parsed):
        failures[match] = found = _support_fault(match, model) or _judge(match, conditionals, model)
        if found.verdict != "fail":
            return found
    match, found = min(failures.items(), key=lambda failure: failure[1].distance)
    if set(named) == set(model.layout.names):
        return found
    taken = dict(zip(model.layout.names, [*map(list, match.parts), *match.sd_names], strict=True))
    return replace(found, findings=(*found.findings, names_note(taken)))


def _moved(parsed: ParsedModel, moves: Array) -> Array:
    return np.array([list(map(moved, parsed.hyperparameters, row)) for row in moves])


def _conditional(parsed: ParsedModel, solver: Solver, values: Array) -> _Conditional:
    statement = parsed.at(values)
    posterior, errors = solver.posterior_and_errors(statement, ACCURACY[0])
    probe(parsed, values, posterior)
    return _Conditional(values, posterior, errors.max(initial=0), statement.outputs.offsets[0])


def _judge(match: Match, conditionals: list[_Conditional], model: Statement) -> Agreement:
    """The Gaussians must agree at each value of the sds, and their log integrals differ by one constant."""
    indices = match.indices(conditionals[0].posterior.layout, model.gaussian)
    gaps, places, allowed_gap, worst_tolerance = [], [], 0.0, 0.0
    for theirs in conditionals:
        sds = match.sds(theirs.values)
        unknowns = dict(zip(model.unknowns, sds, strict=True))
        places.append(", ".join(f"{name} = {sd:.4g}" for name, sd in unknowns.items()))
        exact = solve_known(model.given(**unknowns) if unknowns else model)
        found, tolerance = differences(
            theirs.posterior, indices, theirs.rounding_error, theirs.offsets, exact
        )
        if found:
            given = f" (given {places[-1]})" if unknowns else ""
            findings = tuple(Finding(d.message + given, d.kind, "model") for d in found)
            return Agreement("fail", findings, found[0].size)
        log_integral = theirs.posterior.log_integral + match.parsed.log_prior(theirs.values[None])[0]
        log_integral -= match.log_jacobian(theirs.values)
        gaps.append(log_integral - log_joint(model, exact, sds))
        size = exact.rank + abs(log_integral)
        allowed_gap = max(allowed_gap, 1e-7 * size + tolerance * math.sqrt(size))
        worst_tolerance = max(worst_tolerance, tolerance)

    if not np.ptp(gaps) <= allowed_gap:
        return prior_differs(model, "the PyMC model", places, gaps)
    if not worst_tolerance <= MAX_TOLERANCE:
        return too_rounded(worst_tolerance)

    tested = [f"means and sds to {rounded_up(worst_tolerance):.1e} sd", f"the log density at {POINTS} points"]
    if model.unknowns:
        tested.append(
            f"all that, and the prior, at {len(conditionals)} values of {' and '.join(model.unknowns)}"
        )
    found_pass = Agreement("pass", ())
    if model.is_proper:
        tested.append("the evidence")
        if abs(gaps[0]) > allowed_gap:
            message = (
                f"the posterior is right, but the log density is off by the constant {gaps[0]:+.6g}, "
                "as when a Potential lacks its normaliser; that matters only to the evidence"
            )
            found_pass = single("pass", "constant", message)
    compared = {*itertools.chain(*match.parts), *match.sd_names}
    others = [name for name in match.parsed.layout.names if name not in compared]
    untested = (f"the PyMC model's other variables, {', '.join(others)}",) if others else ()
    return replace(found_pass, coverage=Coverage(model.layout.names, tested=tuple(tested), untested=untested))


def _support_fault(match: Match, model: Statement) -> Agreement | None:
    ends = np.array([(h.lower, h.upper) for h in match.parsed.hyperparameters]).reshape(-1, 2).T
    reached = np.sort([match.sds(end) for end in ends], axis=0).T
    for (name, prior), (lower, upper) in zip(model.unknowns.items(), reached, strict=True):
        wanted = as_hyperparameter(name, prior, 1.0)
        if not np.allclose([lower, upper], [wanted.lower, wanted.upper], rtol=1e-6, atol=0):
            return single(
                "fail",
                "scale",
                f"{name}: it ranges over ({lower:g}, {upper:g}) in the PyMC model, "
                f"but over ({wanted.lower:g}, {wanted.upper:g}) in {model.name}",
            )
    return None
