"""Pass, fail or inconclusive."""

import math
from dataclasses import replace

import numpy as np

from truepost.checks import defects
from truepost.checks.bounds import gross_signals
from truepost.checks.draws import Draws
from truepost.checks.evidence import gather_evidence
from truepost.checks.findings import describe
from truepost.checks.precision import Errors, moment_errors
from truepost.checks.run import Run, reduce_run
from truepost.checks.significance import signals
from truepost.checks.tally import tally
from truepost.checks.words import listed, rough
from truepost.posterior.base import Posterior
from truepost.results import Finding, Result

FEWEST_DRAWS = 100
# With fewer than this in a chain there are not two batches, and no error can be estimated.
_FEWEST_TO_SUMMARISE = 8


def judge(draws: Draws, exact: Posterior, alpha: float, tolerance: float) -> Result:
    # Values that are not finite are found from their sums, and a run that stands still divides by zero.
    with np.errstate(all="ignore"):
        return replace(_judge(draws, exact, alpha, tolerance), alpha=alpha, tolerance=tolerance)


def _judge(draws: Draws, exact: Posterior, alpha: float, tolerance: float) -> Result:
    tallies = tally(draws, exact)
    if impossible := defects.impossible_values(draws, exact, tallies):
        return Result("fail", tuple(impossible))
    too_short = Finding(f"{draws.length} draws a chain are too few: a pass takes {FEWEST_DRAWS}", "too few")
    if draws.length < _FEWEST_TO_SUMMARISE:
        return Result("inconclusive", (too_short,), draws_needed=FEWEST_DRAWS)

    run = reduce_run(draws, exact, tallies)
    errors = moment_errors(run, run.user)
    bounded = [errors] if exact.is_gaussian else [errors.of_means(), moment_errors(run, run.white)]
    bound = max(part.bound(alpha) for part in bounded)
    result = Result("pass", (), bound=bound, evidence=gather_evidence(run, errors))

    long_enough = draws.length >= FEWEST_DRAWS
    hidden = _hidden_by_rounding(run, tolerance)
    stalls = defects.longest_stalls(run) * (not hidden)
    faults = defects.off_support(run) + defects.copies(run)
    if long_enough and len(stuck := np.flatnonzero(stalls == draws.length).tolist() or ()):
        who = f"chain {stuck[0]} never moves" if len(stuck) == 1 else f"chains {listed(stuck)} never move"
        faults.append(Finding(who, "stuck"))
    if found := gross_signals(run, alpha) + (signals(run, alpha) if long_enough else []):
        faults += describe(run, errors, found)
    if faults:
        return replace(result, verdict="fail", findings=tuple(faults))
    if hidden:
        return replace(result, verdict="inconclusive", findings=tuple(hidden))

    doubts = [] if long_enough else [too_short]
    if stalls.max() >= max(draws.length / 5, FEWEST_DRAWS / 2):
        doubts.append(
            Finding(f"chain {stalls.argmax()} is stuck for {stalls.max():,} draws in a row", "stuck")
        )
    doubts = doubts or defects.frozen_entries(run)
    needed = _draws_needed(draws.length, bounded, alpha, tolerance)
    if not bound <= tolerance:
        message = (
            f"too few effective draws: errors of up to {rough(bound)} sd are not ruled out, against a "
            f"tolerance of {tolerance:g}; about {needed:,} draws a chain would do"
        )
        doubts.append(Finding(message, "too few"))
    return (
        replace(result, verdict="inconclusive", findings=tuple(doubts), draws_needed=needed)
        if doubts
        else result
    )


def _hidden_by_rounding(run: Run, tolerance: float) -> list[Finding]:
    """No number of draws helps where the rounding alone takes up most of the tolerance."""
    user, white = run.user.blur, run.white.blur
    if max(user.slack.max(), white.slack.max()) <= min(tolerance, 1) / 2:
        return []
    index = int(user.noise.argmax())
    against = f"its posterior sd is {run.exact.flat_sd[index]:.2g}"
    if user.slack.max() <= min(tolerance, 1) / 2:
        against = "some combinations of entries vary by little more than such steps"
    message = (
        f"rounding hides the answer: {run.exact.layout.label(index)} is stored in steps of "
        f"{run.rounding.step[index]:.2g}, and {against}; store the draws with more digits"
    )
    return [Finding(message, "rounding")]


def _draws_needed(length: int, bounded: list[Errors], alpha: float, tolerance: float) -> int:
    growth = max(1.5, *(1.2 * part.growth_needed(alpha, tolerance) for part in bounded))
    needed = max(length * growth, FEWEST_DRAWS)
    unit = 10 ** (math.floor(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit
