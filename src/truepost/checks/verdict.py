"""Pass, fail or inconclusive."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truepost.checks import defects
from truepost.checks.bounds import gross_signals
from truepost.checks.copies import copies
from truepost.checks.draws import Draws
from truepost.checks.evidence import gather_evidence
from truepost.checks.explain import describe
from truepost.checks.explain.account import coordinate_name
from truepost.checks.explain.shapes import thin_tails
from truepost.checks.precision import Errors, moment_errors
from truepost.checks.rounding import infer_rounding
from truepost.checks.run import Run, reduce_run
from truepost.checks.significance import signals
from truepost.checks.tally import tally
from truepost.checks.words import listed, rough
from truepost.layout import Indices
from truepost.posterior.base import Posterior
from truepost.results import Finding, Result

_FEWEST_DRAWS = 100
# With fewer than this in a chain there are not two batches, and no error can be estimated.
_FEWEST_TO_SUMMARISE = 8


def judge(draws: Draws, exact: Posterior, alpha: float, tolerance: float) -> Result:
    # Values that are not finite are found from their sums, and a run that stands still divides by zero.
    with np.errstate(all="ignore"):
        return replace(_judge(draws, exact, alpha, tolerance), alpha=alpha, tolerance=tolerance)


def _judge(draws: Draws, exact: Posterior, alpha: float, tolerance: float) -> Result:
    rounding = infer_rounding(draws, exact)
    tallies = tally(draws, exact, rounding.step)
    if impossible := defects.impossible_values(draws, exact, tallies):
        return Result("fail", tuple(impossible))
    faults = defects.off_support(exact, tallies, rounding)
    if draws.length < _FEWEST_TO_SUMMARISE or exact.rank == 0:
        if faults:
            return Result("fail", tuple(faults))
        if draws.length < _FEWEST_DRAWS:
            return Result("inconclusive", (_too_short(draws),), draws_needed=_FEWEST_DRAWS)
        return Result("pass", (), bound=0.0)

    run = reduce_run(draws, exact, tallies, rounding)
    errors = moment_errors(run.user)
    # The sd of a heavy-tailed entry may have no standard error, so those of the normal scores stand in.
    bounded = [errors] if exact.is_gaussian else [errors.of_means(), moment_errors(run.white)]
    bound = float(max(part.limits.max() for part in bounded))
    result = Result("pass", (), bound=bound, evidence=gather_evidence(run, errors))

    hidden, stalls = _hidden_by_rounding(run, tolerance), defects.longest_stalls(tallies)
    if copied := copies(run):
        # The tests would count the same evidence more than once.
        return replace(result, verdict="fail", findings=(*faults, *copied))
    found = gross_signals(run, alpha)
    if draws.length >= _FEWEST_DRAWS:
        found += signals(run, alpha)
        faults += [] if hidden else _never_moving(draws, stalls)
    if faults := faults + (describe(run, errors, found) if found else []):
        return replace(result, verdict="fail", findings=tuple(faults))
    if hidden:
        return replace(result, verdict="inconclusive", findings=tuple(hidden))

    needed = _draws_needed(draws.length, bounded, tolerance)
    if doubts := tuple(_doubts(run, stalls, bounded, tolerance, needed)):
        return replace(result, verdict="inconclusive", findings=doubts, draws_needed=needed)
    return result


def _too_short(draws: Draws) -> Finding:
    return Finding(
        f"too few draws: {draws.length} a chain, and a pass takes at least {_FEWEST_DRAWS}", "too few"
    )


def _never_moving(draws: Draws, stalls: Indices) -> list[Finding]:
    if not (stuck := np.flatnonzero(stalls == draws.length).tolist()):
        return []
    if len(stuck) == 1:
        return [Finding(f"chain {stuck[0]} is stuck: it never moves", "stuck")]
    return [Finding(f"chains {listed(stuck)} are stuck", "stuck")]


def _doubts(
    run: Run, stalls: Indices, bounded: list[Errors], tolerance: float, needed: int
) -> Iterator[Finding]:
    """What stands in the way of a pass."""
    if run.draws.length < _FEWEST_DRAWS:
        yield _too_short(run.draws)
    elif stalls.max() >= max(run.draws.length / 5, _FEWEST_DRAWS / 2):
        yield Finding(f"chain {stalls.argmax()} is stuck for {stalls.max():,} draws in a row", "stuck")
    else:
        yield from defects.frozen_entries(run)
    yield from (Finding(message, "scalar") for message in thin_tails(run))
    whitened = bool(np.argmax([part.limits.max() for part in bounded]))
    limits = bounded[whitened].limits
    if not limits.max() <= tolerance:
        moment, worst = np.unravel_index(limits.argmax(), limits.shape)
        name = coordinate_name(run, int(worst if whitened else run.user.live[worst]), whitened)
        message = (
            f"too few effective draws: the {('mean', 'sd')[moment]} of {name} could be off by "
            f"{rough(limits.max(), 3)} sd, against a tolerance of {tolerance:g}; "
            f"about {needed:,} draws a chain would do"
        )
        yield Finding(message, "too few")


def _hidden_by_rounding(run: Run, tolerance: float) -> list[Finding]:
    """No number of draws helps where the rounding alone takes up most of the tolerance."""
    index, allowed = int(run.user.blur.noise.argmax()), min(tolerance, 1) / 2
    if run.user.blur.slack[index] > allowed:
        against = f"its posterior sd is {run.exact.flat_sd[index]:.2g}"
    elif run.white.blur.slack.max() > allowed:
        against = "some combinations of entries vary by little more than that"
    else:
        return []
    message = (
        f"rounding hides the answer: {run.exact.layout.label(index)} is stored in steps of "
        f"{run.rounding.step[index]:.2g}, and {against}; store the draws with more digits"
    )
    return [Finding(message, "rounding")]


def _draws_needed(length: int, bounded: list[Errors], tolerance: float) -> int:
    growth = max(1.5, *(1.2 * part.growth_needed(tolerance) for part in bounded))
    needed = max(length * growth, _FEWEST_DRAWS)
    unit = 10 ** (math.floor(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit
