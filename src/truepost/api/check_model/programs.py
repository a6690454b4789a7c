"""Holds a NumPyro model or a Stan program against a statement, by its log density at points.

With its sds fixed, a right program is Gaussian, and `read_off` finds which Gaussian. That must be the
statement's. Its integral, over the Jacobian of the sds, must be p(y, sds) times one constant.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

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
from truepost.api.check_model.matching import sd_matches, variable_matches
from truepost.api.check_model.read_off import POINTS, Basis, ReadOff, read_off
from truepost.api.check_model.sds import Sds
from truepost.api.models import Statement
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.priors import as_hyperparameter
from truepost.exact.methods import solve_known
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior
from truepost.results import Coverage, Finding, rounded_up
from truepost.sampling.limits import MAX_DENSE_DIM
from truepost.sampling.program import Program

# In sds. Numbers typed with float32's seven digits stay within it.
MIN_TOLERANCE = 1e-5
ROUNDING_MARGIN = 20
# On the log or logit scale: how far out an sd must still have a density, and the step of its Jacobian.
FAR = 9.0
SIDE = 1e-3


@dataclass(frozen=True)
class _Conditional:
    """Both posteriors with the unknown sds, if there are any, fixed at the values that `place` words."""

    place: str
    theirs: ReadOff
    exact: Posterior
    gap: float  # their log p(y, sds), less the statement's
    tolerance: float  # in sds


class _Grid:
    """The statement's unknown sds, as moves from their typical values on a log or logit scale."""

    def __init__(self, model: Statement) -> None:
        seen = model.y[~np.isnan(model.y)]
        data_scale = float(seen.std()) if seen.size else 0.0
        self.model = model
        self.scales = [as_hyperparameter(name, prior, data_scale) for name, prior in model.unknowns.items()]
        heights, sds = (partial(np.apply_along_axis, function, 1) for function in (self._height, self.sds))
        self.moves = near_the_mode(heights, sds, len(self.scales))

    def sds(self, move: Array) -> Array:
        pairs = zip(self.scales, move, strict=True)
        return np.array([h.constrain(h.unconstrain(np.array(h.typical)) + step) for h, step in pairs])

    def given(self, sds: Array) -> Posterior:
        unknowns = dict(zip(self.model.unknowns, sds, strict=True))
        return solve_known(self.model.given(**unknowns) if unknowns else self.model)

    def place(self, sds: Array) -> str:
        return ", ".join(f"{name} = {sd:.6g}" for name, sd in zip(self.model.unknowns, sds, strict=True))

    def probes(self) -> Iterator[tuple[Array, bool]]:
        """Values of the sds far out and just past their bounds, and whether the prior allows each."""
        mode = self.moves[0]
        for own, scale in zip(np.eye(len(mode), dtype=bool), self.scales, strict=True):
            lowest = -FAR if scale.lower > 0 else np.minimum(mode, 0) - FAR
            for far in (lowest, FAR) if math.isfinite(scale.upper) else (mode - FAR, mode + FAR):
                yield self.sds(np.where(own, far, mode)), True
            for past in scale.lower * (1 - 1e-4), scale.upper * (1 + 1e-4):
                if 0 < past < math.inf:
                    yield np.where(own, past, self.sds(mode)), False

    def _height(self, move: Array) -> float:
        """log p(y, sds), but for values so near a bound that rounding would hide their Jacobian."""
        sds = self.sds(move)
        for scale, logit in zip(self.scales, move, strict=True):
            if math.isfinite(scale.upper) and (abs(logit) if scale.lower else logit) > FAR / 2:
                return -math.inf
        try:
            return log_joint(self.model, self.given(sds), sds)
        except NotExactError:
            return -math.inf


def require_small(name: str, size: int) -> None:
    if size > MAX_DENSE_DIM:
        raise ValueError(
            f"{name} has {size:,} entries, and a NumPyro model or a Stan program is checked up to "
            f"{MAX_DENSE_DIM:,}; check the same code on a shorter series"
        )


def compare_program(program: Program, model: Statement, names: Names) -> Agreement:
    """By the best of the matches that the names allow."""
    require_small(program.title, program.parameters.size - len(model.unknowns))
    named = require_names(names, model.layout, list(program.variables.names), program.title)
    grid = _Grid(model)
    start = program.evaluate(program.start[None])
    if start is None or start.position.size != program.parameters.size:
        message = (
            f"{program.title} has a parameter with linked entries, such as a simplex, which cannot be set"
        )
        return single("inconclusive", "constraint", message)

    outcomes: list[tuple[Agreement, Mapping[str, object]]] = []
    for sds in sd_matches(named, list(model.unknowns), program):
        taken = dict(zip(model.unknowns, map(program.variables.label, sds.entries), strict=True))
        with np.errstate(all="ignore"):  # a wrong program may give anything
            conditionals = _support_fault(sds, grid) or _conditionals(sds, grid)
        if isinstance(conditionals, Agreement):
            outcomes.append((conditionals, taken))
            continue
        for parts, entries in variable_matches(named, model.gaussian, sds):
            if (found := _judge(conditionals, entries, sds, model)).verdict == "pass":
                return found
            outcomes.append((found, parts | taken))
    if not outcomes:
        return single(
            "fail",
            "unknowns",
            f"{model.name} has {' and '.join(model.unknowns)} unknown, but {program.title} has no such sd: a "
            "variable that is always positive, and is a scalar parameter or a function of one",
        )
    found, matched = min(outcomes, key=lambda outcome: (outcome[0].verdict == "fail", outcome[0].distance))
    if set(matched) <= set(named):
        return found
    return replace(found, findings=(*found.findings, names_note(matched)))


def _support_fault(sds: Sds, grid: _Grid) -> Agreement | None:
    near = sds.reach(sds.program.start, grid.sds(grid.moves[0]))
    for values, is_allowed in [(grid.sds(grid.moves[0]), True), *grid.probes()]:
        if (near is not None and sds.reach(near, values) is not None) != is_allowed:
            return _range_differs(sds, grid, values, is_allowed)
    return None


def _range_differs(sds: Sds, grid: _Grid, values: Array, is_allowed: bool) -> Agreement:
    theirs, ours = ("has no", "allows") if is_allowed else ("has a", "rules out")
    message = f"{sds.program.title} {theirs} density at {grid.place(values)}, which {grid.model.name} {ours}"
    return single("fail", "scale", message)


def _conditionals(sds: Sds, grid: _Grid) -> list[_Conditional] | Agreement:
    """At each of the grid's values of the sds; or else why the program is not Gaussian at one."""
    program, model, conditionals = sds.program, grid.model, []
    free = np.setdiff1d(np.arange(program.parameters.size), sds.drivers)
    frame = Basis(program.start, np.eye(program.parameters.size)[free], free)
    for move in grid.moves:
        points = [frame.centre]
        sides = [move + side * unit for unit in np.eye(len(move)) for side in (SIDE, -SIDE)]
        for near in move, *sides:
            if (point := sds.reach(points[-1], grid.sds(near))) is None:
                return _range_differs(sds, grid, grid.sds(near), True)
            points.append(point)
        theirs, place = read_off(program, replace(frame, centre=points[1])), grid.place(grid.sds(move))
        given = f" given {place}" if place else ""
        if theirs is None:
            message = f"{program.title} has no density at some points{given}, as when a parameter has a bound"
            return single("fail", "not Gaussian", f"{message}; the posterior of {model.name} is Gaussian")

        values = sds.at(points[1])  # to the last digit, as the density may be steep in them
        exact = grid.given(values)
        tolerance = MIN_TOLERANCE + ROUNDING_MARGIN * (theirs.rounding + _resolution(exact))
        if not tolerance <= MAX_TOLERANCE:
            return too_rounded(tolerance)
        if not theirs.misfit <= tolerance or theirs.loadings[:, sds.entries].any():
            message = f"the posterior of {program.title} is not a proper Gaussian{given}"
            return single("fail", "not Gaussian", f"{message}, and that of {model.name} is")
        log_integral = theirs.log_integral - sds.log_jacobian(
            list(zip(points[2::2], points[3::2], strict=True))
        )
        gap = log_integral - log_joint(model, exact, values)
        conditionals.append(_Conditional(place, theirs, exact, gap, tolerance + 2 * theirs.misfit))
        frame = theirs.frame
    return conditionals


def _resolution(exact: Posterior) -> float:
    """How many sds a change in the last digit of every entry comes to."""
    mean = exact.flat_mean
    signs = np.random.default_rng(0).choice([-1, 1], len(mean))
    return float(np.linalg.norm(exact.whiten(mean + signs * np.spacing(abs(mean) + exact.flat_sd))))


def _judge(conditionals: list[_Conditional], entries: Indices, sds: Sds, model: Statement) -> Agreement:
    program = sds.program
    for conditional in conditionals:
        if found := _differences(conditional, entries, program.title):
            given = f" (given {conditional.place})" if conditional.place else ""
            findings = tuple(Finding(message + given, kind, "model") for _, kind, message in found)
            return Agreement("fail", findings, found[0][0])

    tolerance, gaps = max(c.tolerance for c in conditionals), [c.gap for c in conditionals]
    if not np.ptp(gaps) <= tolerance * math.sqrt(program.parameters.size):
        return replace(prior_differs(model, program.title, [c.place for c in conditionals], gaps), distance=0)

    tested = [
        f"means, sds and correlations to {rounded_up(10 * tolerance):.1e} sd",
        f"the log density and its gradient at {POINTS} points",
    ]
    if model.unknowns:
        tested.append(f"all that, and the prior, at {len(gaps)} values of {' and '.join(model.unknowns)}")
    compared = {*entries.tolist(), *sds.entries}
    others = [name for name, part in program.variables.slices.items() if part.start not in compared]
    untested = [
        "the evidence",
        *([f"{program.title}'s other variables, {', '.join(others)}"] if others else []),
    ]
    return Agreement("pass", (), coverage=Coverage(model.layout.names, (), tuple(tested), tuple(untested)))


def _differences(conditional: _Conditional, entries: Indices, title: str) -> list[tuple[float, str, str]]:
    """How their Gaussian differs from the exact one, worst first: the size, the kind and a message."""
    theirs, exact, tolerance = conditional.theirs, conditional.exact, conditional.tolerance
    mean, loadings, label = theirs.mean[entries], theirs.loadings[:, entries], exact.layout.label
    # An entry that the model fixes has no sd to be measured in, and is the sum of others' rounded terms.
    magnitude = abs(exact.flat_mean) + exact.flat_sd
    floor = np.where(exact.flat_sd <= np.spacing(magnitude), 1e-11 * magnitude.max(), 0)
    scale = np.maximum(exact.flat_sd, floor / tolerance)

    if not (bends := theirs.bends[entries] / scale).max() <= tolerance:
        return [
            (math.inf, "not Gaussian", f"{label(int(bends.argmax()))} is not affine in {title}'s parameters")
        ]
    found = []
    for kind, mine, other in (
        ("mean", exact.flat_mean, mean),
        ("sd", exact.flat_sd, np.linalg.norm(loadings, axis=0)),
    ):
        gaps = abs(other - mine) / scale
        if not gaps[worst := int(gaps.argmax())] <= tolerance:
            count = int((gaps > tolerance).sum())
            message = (
                f"{label(worst)}: {title}'s posterior {kind} is {other[worst]:.7g}, and the exact one is "
                f"{mine[worst]:.7g}" + (f"; {count:,} of {len(gaps):,} {kind}s differ" if count > 1 else "")
            )
            found.append((float(gaps[worst]), kind, message))
    if found:
        return sorted(found, reverse=True)

    # Whitened, their posterior must be N(0, I) on the exact one's support.
    points = np.vstack([mean, exact.flat_mean + loadings])
    white = exact.whiten(points)
    off_support = abs(exact.unwhiten(white) - points) / scale
    errors = white[0], white[1:].T @ white[1:] - np.eye(exact.rank), off_support
    if all(abs(error).max(initial=0) <= 10 * tolerance for error in errors):
        return []
    mine, other = (cov / np.outer(scale, scale) for cov in (exact.cov(), loadings.T @ loadings))
    first, second = map(int, np.unravel_index(abs(other - mine).argmax(), mine.shape))
    message = (
        f"{label(first)} and {label(second)}: {title}'s posterior correlation is {other[first, second]:.7g}, "
        f"and the exact one is {mine[first, second]:.7g}"
    )
    if (size := abs(other - mine).max()) <= tolerance:
        message = (
            f"each entry's mean and sd agree, but {title} differs in a combination that is known far better"
        )
    return [(float(size), "correlation", message)]
