"""Pass, fail or inconclusive. docs/methods.md follows the same steps, with their formulas."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from truepost.checks import defects, obstacles
from truepost.checks.allowed_bias import beyond_tolerance
from truepost.checks.batch_means import average
from truepost.checks.chernoff import chernoff_tests
from truepost.checks.copies import copies
from truepost.checks.coverage import nothing_statistical, tested_and_untested
from truepost.checks.dependence import Reordering, choose_order, swapped_axes, widening
from truepost.checks.draws import Draws
from truepost.checks.error_bound import bounded_errors
from truepost.checks.evidence import gather_evidence
from truepost.checks.explain import describe
from truepost.checks.explain.shapes import thin_tails
from truepost.checks.marginals import marginals_of
from truepost.checks.pairs import at_fixed_distances, screen_against_exact
from truepost.checks.rounding import infer_rounding
from truepost.checks.significance import t_tests
from truepost.checks.summary import Summary, summarise
from truepost.checks.tally import Tally
from truepost.posterior.base import Posterior
from truepost.results import Coverage, Finding, Result, Verdict

# With fewer than this in a chain there are not two batches, and no error can be estimated.
_FEWEST_TO_SUMMARISE = 8


@dataclass(frozen=True)
class Criteria:
    alpha: float
    tolerance: float
    allow_bias: bool = False


@dataclass
class _Defects:
    """What was seen on the way through the draws, without statistics."""

    faults: list[Finding]
    copied: list[Finding]
    never_moving: list[Finding]
    stuck: list[Finding]


# Values that are not finite are found from their sums, and a chain that stands still divides by zero.
@np.errstate(all="ignore")
def judge(draws: Draws, later: Iterator[Draws], pieces: int, exact: Posterior, criteria: Criteria) -> Result:
    """The verdict on a run of so many pieces: `draws`, and then those of `later`, taken one at a time."""
    layout, marginals = exact.layout, marginals_of(exact)

    def untested(verdict: Verdict, findings: list[Finding], why: str, needed: int | None = None) -> Result:
        coverage = Coverage(layout.names, (), *nothing_statistical(why))
        return Result(verdict, tuple(findings), draws_needed=needed, coverage=coverage)

    rounding, pairs = infer_rounding(draws, exact, marginals), at_fixed_distances(layout.size, layout, 4)
    if exact.is_gaussian:
        pairs = screen_against_exact(pairs, draws, exact, marginals)
    averages = average(draws, exact, marginals, pairs, rounding.step)
    if impossible := defects.impossible_values(draws, exact, marginals, averages):
        return untested("fail", impossible, "some values are impossible")
    faults = defects.off_support(marginals, layout, averages, rounding)

    if draws.length < _FEWEST_TO_SUMMARISE or exact.rank == 0:
        why = "the draws are too few" if exact.rank else "nothing varies"
        if faults:
            return untested("fail", faults, why)
        if short := obstacles.too_short(draws):
            return untested("inconclusive", short, why, obstacles.FEWEST_DRAWS)
        return replace(untested("pass", [], why), bound=0.0)
    if not faults and draws.weights and (uneven := draws.weights.obstacle()):
        finding, growth = uneven
        needed = None if growth is None else obstacles.draws_needed(draws.length, growth)
        return untested("inconclusive", [finding], "the weights are too uneven", needed)
    chain_means = averages.entries.batches.by_chain[:, marginals.live]
    if not (faults or draws.independent) and swapped_axes(chain_means):
        message = f"each of the {draws.chains:,} chains follows on from the last; {obstacles.AXES}"
        return untested("inconclusive", [Finding(message, "axes")], "the chains are not independent")

    stuck = defects.stalled(averages) or defects.frozen_entries(marginals, layout, averages)
    copied = copies(draws, marginals, averages.entries, rounding.step)
    seen = _Defects(faults, copied, defects.never_moving(averages), stuck)
    reordering = Reordering() if copied else choose_order(draws, marginals, rounding)
    piece = reordering.apply(draws)
    if piece is not draws:
        averages = average(piece, exact, marginals, pairs, rounding.step)

    tally = Tally(piece, averages, exact, marginals, 1 if copied else pieces)
    for piece in map(reordering.apply, () if copied else later):
        averages = average(piece, exact, marginals, pairs, rounding.step)
        if impossible := defects.impossible_values(piece, exact, marginals, averages):
            return untested("fail", impossible, "some values are impossible")
        seen.faults = seen.faults or defects.off_support(marginals, layout, averages, rounding)
        seen.never_moving = seen.never_moving or defects.never_moving(averages)
        seen.stuck = seen.stuck or defects.stalled(averages)
        tally.add(piece, averages)
    return _conclude(summarise(tally, rounding, reordering.independent), draws, seen, reordering, criteria)


def _conclude(
    summary: Summary, draws: Draws, seen: _Defects, reordering: Reordering, criteria: Criteria
) -> Result:
    exact, alpha, tolerance = summary.exact, criteria.alpha, criteria.tolerance
    errors, short = bounded_errors(summary), obstacles.too_short(draws)
    evidence = gather_evidence(summary, errors.entries, draws)
    covered = tested_and_untested(exact, summary.marginals, summary.tally.pairs, criteria.allow_bias)
    if short or seen.copied:
        covered = nothing_statistical(
            "the chains are copies" if seen.copied else "the draws are too few to show any but gross errors"
        )
    tested, untested = covered
    if draws.weights:
        tested += (f"as weighted (Pareto k {draws.weights.pareto_k:.2f})",)

    def result(verdict: Verdict, *findings: Finding, needed: int | None = None) -> Result:
        coverage = Coverage(exact.layout.names, (), tested, untested)
        return Result(verdict, findings, errors.bound, needed, evidence=evidence, coverage=coverage)

    if seen.copied:
        # The tests would count the same draws more than once.
        return result("fail", *seen.faults, *seen.copied)
    hidden, rejections = obstacles.hidden_by_rounding(summary, tolerance), chernoff_tests(summary, alpha)
    factor, unsure = widening(summary, reordering)
    if not short:
        rejections += t_tests(summary, alpha, factor)
    faults = seen.faults + seen.never_moving * (not short and not hidden)
    found = describe(summary, errors.entries, rejections, draws) if rejections else []
    is_wrong = any(rejection.sure for rejection in rejections)
    if criteria.allow_bias:
        # The plain tests must agree, since they allow for slow modes with more care.
        found = beyond_tolerance(summary, errors, alpha, tolerance, factor) if is_wrong else []
        is_wrong = bool(found)
    if faults or is_wrong:
        return result("fail", *faults, *found)
    if hopeless := hidden or obstacles.finer_than_exact(exact, tolerance):
        return result("inconclusive", *hopeless)

    growth = 1.2 * max(part.growth_needed(tolerance, criteria.allow_bias) for part in errors.parts)
    needed = obstacles.draws_needed(evidence.draws, growth)
    doubts = obstacles.too_wide(summary, errors, tolerance, needed)
    if not criteria.allow_bias:
        doubts = [
            *(Finding(message, "scalar") for message in thin_tails(summary)),
            *(doubts or obstacles.unproved(summary, errors, alpha)),
            *(Finding(f"perhaps {finding}", "unproved") for finding in found),
        ]
    if doubts := [*(short or seen.stuck), *doubts]:
        return result("inconclusive", *doubts, *reordering.findings, *unsure, needed=needed)
    return result("pass")
