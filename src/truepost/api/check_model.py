"""Holds a `pm.Model` against a `Regression` or `Trajectory`, with no sampling."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from pymc.model.core import BaseModel

from truepost.api.models import PyMCModel, Statement
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.priors import as_hyperparameter, log_prior
from truepost.exact.hyperparameters.regression import RegressionConditional
from truepost.exact.methods import solve_known
from truepost.exact.sparse.differences import POINTS, differences
from truepost.exact.sparse.gaussian import SparseGaussian
from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.matching import Match, Names, matches, require_names
from truepost.from_pymc.parse import ParsedModel, parse_model
from truepost.from_pymc.priors import moved
from truepost.from_pymc.verify import ACCURACY, probe
from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.posterior.base import Posterior
from truepost.results import Coverage, Finding, Result, Verdict, rounded_up

# Where rounding alone may move the posteriors by more sds than this, their agreement shows nothing.
MAX_TOLERANCE = 0.1
# On a log or logit scale: where the hyperparameters are fixed, around the mode, and the search's steps to it.
MOVES = np.array([(0.0, 0.0), (-1.3, 0.4), (0.9, -0.7), (0.3, 1.1)])
STRIDES = (16, 8, 4, 2, 1)
MIN_GAIN = 10.0


@dataclass(frozen=True, eq=False)
class _Conditional:
    """The PyMC model's posterior with its hyperparameters, if it has any, fixed at `values`."""

    values: Array
    posterior: SparseGaussian
    rounding_error: float  # in sds
    offsets: Array  # the constants that the model adds to each entry


@dataclass(frozen=True)
class _Comparison:
    verdict: Verdict
    findings: tuple[Finding, ...]
    distance: float = math.inf  # of the worst entry, in sds
    coverage: Coverage | None = None


def check_model(pm_model: PyMCModel, model: Statement, names: Names | None = None) -> Result:
    """Whether a PyMC model has the posterior of `model`, and if not, where the two differ. It draws nothing.

    Parameters
    ----------
    pm_model
        A `pm.Model` in any parameterisation. Variables that `model` lacks are integrated out.
    model
        The same model, stated as a `Regression` or a `Trajectory`.
    names
        Maps "theta", "x" or an unknown sd to the PyMC model's name for it, or to a list of variables to join
        on their last axis: {"theta": ["intercept", "slopes"]}. By default they are matched by name, and else
        by shape.

    Returns
    -------
    Result
        "fail", with the entry that differs most; "pass", with what was compared in `coverage`; or
        "inconclusive", where rounding is too large for a comparison.

    Raises
    ------
    ValueError
        If `model` has no posterior, or the variables cannot be matched.
    """
    if not isinstance(pm_model, BaseModel) or not isinstance(model, Statement):
        raise ValueError(
            "check_model takes a pm.Model and then a Regression or a Trajectory; "
            f"got {type(pm_model).__name__} and {type(model).__name__}"
        )
    if not model.unknowns:
        solve_known(model)  # A statement with no posterior is bad input, and no fault of the PyMC model.
    named = require_names(names or {}, model.layout, pm_model)
    try:
        found = _compare(parse_model(pm_model), model, named)
    except NotExactError as refusal:
        found = _single(
            "fail", "not Gaussian", f"the PyMC model does not have the form of {model.name}: {refusal}"
        )
    return Result(
        found.verdict, found.findings, name=model.name, model=model, coverage=found.coverage, subject="model"
    )


def _compare(parsed: ParsedModel, model: Statement, named: dict[str, tuple[str, ...]]) -> _Comparison:
    """By the best of the matches that the names allow."""
    own = [hyperparameter.name for hyperparameter in parsed.hyperparameters]
    if len(own) != len(model.unknowns):
        described = [term.title for term in parsed.graphs.terms if term.variable.name in own]
        condition = f"only given {' and '.join(described)}" if own else "as it stands"
        unknown = " and ".join(model.unknowns) or "no noise scale"
        return _single(
            "fail",
            "unknowns",
            f"the PyMC model is Gaussian {condition}, but {model.name} has {unknown} unknown",
        )
    typical = parsed.at(parsed.typical)
    if lost := [name for name in named.get(model.layout.names[0], ()) if name not in typical.layout.names]:
        return _single(
            "fail", "not Gaussian", f"{lost[0]} is not affine in the PyMC model's Gaussian variables"
        )
    solver = Solver(typical)
    moves = _near_the_mode(parsed, solver) + MOVES[: 2 + len(own) if own else 1, : len(own)]
    try:
        conditionals = [_conditional(parsed, solver, values) for values in _moved(parsed, moves)]
    except NotExactError as refusal:
        if not parsed.proper or typical.products:
            raise
        # Proper priors and squares alone cannot leave a posterior improper, so rounding is to blame.
        return _single("inconclusive", "rounding", f"the PyMC model cannot be solved in float64: {refusal}")

    failures = {}
    for match in matches(named, model.layout, parsed):
        failures[match] = found = _support_fault(match, model) or _judge(match, conditionals, model)
        if found.verdict != "fail":
            return found
    match, found = min(failures.items(), key=lambda failure: failure[1].distance)
    if set(named) == set(model.layout.names):
        return found
    taken = dict(zip(model.layout.names, [list(match.parts), *match.sd_names], strict=True))
    note = Finding(
        f"the variables were matched as names={taken}; pass names= if that is wrong", "names", "model"
    )
    return replace(found, findings=(*found.findings, note))


def _moved(parsed: ParsedModel, moves: Array) -> Array:
    return np.array([list(map(moved, parsed.hyperparameters, row)) for row in moves])


def _near_the_mode(parsed: ParsedModel, solver: Solver) -> Array:
    """Moves from the typical values. Far from the mode, rounding would hide a wrong prior."""
    centre = np.zeros(len(parsed.hyperparameters))
    for length, direction in itertools.product(STRIDES, np.eye(len(centre))):
        moves = centre + np.outer([0, -length, length], direction)
        values = _moved(parsed, moves)
        heights = solver.solve(parsed.given(values), measured=True).log_integrals + parsed.log_prior(values)
        # A density that levels off, as it may towards an sd of zero, is not followed.
        centre = moves[(np.nan_to_num(heights, nan=-np.inf) + np.array([MIN_GAIN, 0, 0])).argmax()]
    return centre


def _conditional(parsed: ParsedModel, solver: Solver, values: Array) -> _Conditional:
    statement = parsed.at(values)
    posterior, errors = solver.posterior_and_errors(statement, ACCURACY[0])
    probe(parsed, values, posterior)
    return _Conditional(values, posterior, errors.max(initial=0), statement.outputs.offsets[0])


def _judge(match: Match, conditionals: list[_Conditional], model: Statement) -> _Comparison:
    """The Gaussians must agree at each value of the sds, and their log integrals differ by one constant."""
    indices = match.indices(conditionals[0].posterior.layout, model.layout.variables[0])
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
            return _Comparison("fail", findings, found[0].size)
        log_integral = theirs.posterior.log_integral + match.parsed.log_prior(theirs.values[None])[0]
        log_integral -= match.log_jacobian(theirs.values)
        gaps.append(log_integral - _log_integral(model, exact, sds))
        size = exact.rank + abs(log_integral)
        allowed_gap = max(allowed_gap, 1e-7 * size + tolerance * math.sqrt(size))
        worst_tolerance = max(worst_tolerance, tolerance)

    if not np.ptp(gaps) <= allowed_gap:
        return _single(
            "fail",
            "scale",
            f"{' or '.join(model.unknowns)}: the prior, or a normalising term, differs; "
            f"the PyMC model favours {places[np.argmax(gaps)]} over {places[np.argmin(gaps)]} "
            f"by {np.ptp(gaps):.3g} too much in log density",
        )
    if not worst_tolerance <= MAX_TOLERANCE:
        message = f"rounding alone may move the posteriors {worst_tolerance:.2g} sd apart, too far to judge"
        return _single("inconclusive", "rounding", message)

    tested = [f"means and sds to {rounded_up(worst_tolerance):.1e} sd", f"the log density at {POINTS} points"]
    if model.unknowns:
        tested.append(
            f"all that, and the prior, at {len(conditionals)} values of {' and '.join(model.unknowns)}"
        )
    found_pass = _Comparison("pass", ())
    if exact.log_evidence is not None and all(prior.family != "flat" for prior in model.unknowns.values()):
        tested.append("the evidence")
        if abs(gaps[0]) > allowed_gap:
            message = (
                f"the posterior is right, but the log density is off by the constant {gaps[0]:+.6g}, "
                "as when a Potential lacks its normaliser; that matters only to the evidence"
            )
            found_pass = _single("pass", "constant", message)
    compared = {*match.parts, *match.sd_names}
    others = [name for name in match.parsed.layout.names if name not in compared]
    untested = (f"the PyMC model's other variables, {', '.join(others)}",) if others else ()
    return replace(found_pass, coverage=Coverage(model.layout.names, tested=tuple(tested), untested=untested))


def _log_integral(model: Statement, given: Posterior, sds: Array) -> float:
    """log p(y, sds), up to a constant where the coefficients' prior is flat."""
    if not model.unknowns:
        return given.log_evidence or 0.0
    prior = log_prior(tuple(model.unknowns.values()), sds[None])[0]
    if given.log_evidence is not None:
        return prior + given.log_evidence
    assert isinstance(model, Regression)  # A trajectory's prior is never flat.
    return prior + RegressionConditional(model).log_integrals(sds[None])[0]


def _support_fault(match: Match, model: Statement) -> _Comparison | None:
    ends = np.array([(h.lower, h.upper) for h in match.parsed.hyperparameters]).reshape(-1, 2).T
    reached = np.sort([match.sds(end) for end in ends], axis=0).T
    for (name, prior), (lower, upper) in zip(model.unknowns.items(), reached, strict=True):
        wanted = as_hyperparameter(name, prior, 1.0)
        if not np.allclose([lower, upper], [wanted.lower, wanted.upper], rtol=1e-6, atol=0):
            return _single(
                "fail",
                "scale",
                f"{name}: it ranges over ({lower:g}, {upper:g}) in the PyMC model, "
                f"but over ({wanted.lower:g}, {wanted.upper:g}) in {model.name}",
            )
    return None


def _single(verdict: Verdict, kind: str, message: str) -> _Comparison:
    return _Comparison(verdict, (Finding(message, kind, "model"),))
