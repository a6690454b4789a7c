"""Pass, fail or inconclusive. docs/methods.md follows the same steps, with their formulas."""

import math
from functools import partial

import numpy as np
from scipy import special

from truepost.checks import defects
from truepost.checks.batch_means import average
from truepost.checks.chernoff import chernoff_tests
from truepost.checks.copies import copies
from truepost.checks.coverage import nothing_statistical, tested_and_untested
from truepost.checks.dependence import Reordered, reorder, swapped_axes, widening
from truepost.checks.draws import Draws
from truepost.checks.error_bound import Bounded, MomentErrors, bounded_errors
from truepost.checks.evidence import gather_evidence
from truepost.checks.explain import describe
from truepost.checks.explain.explanation import coordinate_name
from truepost.checks.explain.shapes import thin_tails
from truepost.checks.marginals import marginals_of
from truepost.checks.pairs import at_fixed_distances, screen_against_exact
from truepost.checks.rounding import infer_rounding
from truepost.checks.significance import t_tests
from truepost.checks.summary import Summary, summarise
from truepost.checks.words import listed, rough
from truepost.layout import Indices
from truepost.posterior.base import Posterior
from truepost.results import Coverage, Finding, Result

_FEWEST_DRAWS = 100
# With fewer than this in a chain there are not two batches, and no error can be estimated.
_FEWEST_TO_SUMMARISE = 8
_AXES = "the axes must be (chain, draw, ...), so emcee's (step, walker, entry) needs .swapaxes(0, 1)"


# Values that are not finite are found from their sums, and a chain that stands still divides by zero.
@np.errstate(all="ignore")
def judge(
    draws: Draws, exact: Posterior, alpha: float, tolerance: float, left_out: tuple[str, ...]
) -> Result:
    layout, marginals = exact.layout, marginals_of(exact)
    covering = partial(Coverage, layout.names, left_out)
    conclude = partial(Result, alpha=alpha, tolerance=tolerance)

    rounding, pairs = infer_rounding(draws, exact, marginals), at_fixed_distances(layout.size, layout, 4)
    if exact.is_gaussian:
        pairs = screen_against_exact(pairs, draws, exact, marginals)
    averages = average(draws, exact, marginals, pairs, rounding.step)
    if impossible := defects.impossible_values(draws, exact, marginals, averages):
        coverage = covering(*nothing_statistical("some values are impossible"))
        return conclude("fail", tuple(impossible), coverage=coverage)
    faults = defects.off_support(marginals, layout, averages, rounding)

    short = [_too_short(draws)] if draws.length < _FEWEST_DRAWS else []
    if draws.length < _FEWEST_TO_SUMMARISE or exact.rank == 0:
        coverage = covering(*nothing_statistical("the draws are too few" if exact.rank else "nothing varies"))
        if faults:
            return conclude("fail", tuple(faults), coverage=coverage)
        if short:
            return conclude("inconclusive", tuple(short), draws_needed=_FEWEST_DRAWS, coverage=coverage)
        return conclude("pass", (), bound=0.0, coverage=coverage)
    if not faults and swapped_axes(averages.entries.batches.by_chain[:, marginals.live]):
        swapped = Finding(f"each of the {draws.chains:,} chains follows on from the last; {_AXES}", "axes")
        coverage = covering(*nothing_statistical("the chains are not independent"))
        return conclude("inconclusive", (swapped,), coverage=coverage)

    stalls = np.array([times.max(initial=1) for times in defects.holding_times(averages)])
    stuck = _stuck(draws, stalls) or defects.frozen_entries(marginals, layout, averages)
    copied = copies(draws, marginals, averages.entries, rounding.step)
    reordered = Reordered(draws) if copied else reorder(draws, marginals, rounding)
    if reordered.findings:
        averages = average(reordered.draws, exact, marginals, pairs, rounding.step)
    summary = summarise(reordered.draws, exact, marginals, averages, rounding)
    errors = bounded_errors(summary)
    coverage = covering(*tested_and_untested(exact, marginals, pairs))
    if short or copied:
        why = "the chains are copies" if copied else "the draws are too few to show any but gross errors"
        coverage = covering(*nothing_statistical(why))
    evidence = gather_evidence(summary, errors.entries, draws)
    conclude = partial(conclude, bound=errors.bound, evidence=evidence, coverage=coverage)
    if copied:
        # The tests would count the same draws more than once.
        return conclude("fail", (*faults, *copied))

    hidden, rejections = _hidden_by_rounding(summary, tolerance), chernoff_tests(summary, alpha)
    factor, unsure = widening(summary, reordered)
    if not short:
        rejections += t_tests(summary, alpha, factor)
        faults += [] if hidden else _never_moving(draws, stalls)
    errors_found = describe(summary, errors.entries, rejections, draws) if rejections else []
    if faults or any(rejection.sure for rejection in rejections):
        return conclude("fail", (*faults, *errors_found))
    if hidden:
        return conclude("inconclusive", tuple(hidden))

    needed = _draws_needed(draws.length, errors, tolerance)
    obstacles = [*(short or stuck), *(Finding(message, "scalar") for message in thin_tails(summary))]
    obstacles += _too_wide(summary, errors, tolerance, needed) or _unproved(summary, errors, alpha)
    obstacles += [Finding(f"perhaps {finding}", "unproved") for finding in errors_found]
    if obstacles:
        return conclude("inconclusive", (*obstacles, *reordered.findings, *unsure), draws_needed=needed)
    return conclude("pass", ())


def _too_short(draws: Draws) -> Finding:
    message = f"too few draws: {draws.length} a chain, and a pass takes at least {_FEWEST_DRAWS}"
    return Finding(message + f"; {_AXES}" * (draws.chains >= _FEWEST_DRAWS), "too few")


def _never_moving(draws: Draws, stalls: Indices) -> list[Finding]:
    if not (stuck := np.flatnonzero(stalls == draws.length).tolist()):
        return []
    if len(stuck) == 1:
        return [Finding(f"chain {stuck[0]} is stuck: it never moves", "stuck")]
    return [Finding(f"chains {listed(stuck)} are stuck", "stuck")]


def _stuck(draws: Draws, stalls: Indices) -> list[Finding]:
    if stalls.max() < max(draws.length / 5, _FEWEST_DRAWS / 2):
        return []
    return [Finding(f"chain {stalls.argmax()} is stuck for {stalls.max():,} draws in a row", "stuck")]


def _quantity(summary: Summary, errors: Bounded, part: MomentErrors, index: int) -> str:
    """The name of an element of one of the errors' arrays."""
    if part is errors.correlations:
        first, second = map(summary.exact.layout.label, errors.worst_pairs[:, : index + 1][:, -1])
        return (
            f"the correlation of {first} and {second}"
            if index < errors.worst_pairs.shape[1]
            else "a correlation"
        )
    moment, place = divmod(index, part.error.shape[1])
    if part is errors.white:
        return f"the {('mean', 'sd')[moment]} of {coordinate_name(summary, place, whitened=True)}"
    entry = int(summary.marginals.live[place])
    moments = ("mean", "sd") if summary.marginals.regular[entry] else ("centre", "scale")
    return f"the {moments[moment]} of {summary.exact.layout.label(entry)}"


def _too_wide(summary: Summary, errors: Bounded, tolerance: float, needed: int) -> list[Finding]:
    if errors.bound <= tolerance:
        return []
    part = max(errors.parts, key=lambda part: part.limits.max())
    worst = _quantity(summary, errors, part, int(part.limits.argmax()))
    limit = rough(min(errors.bound, 2), 3) if part is errors.correlations else f"{rough(errors.bound, 3)} sd"
    message = (
        f"too few effective draws: {worst} could be off by {limit}, against a tolerance of {tolerance:g}; "
        f"about {needed:,} draws a chain would do"
    )
    return [Finding(message, "too few")]


def _unproved(summary: Summary, errors: Bounded, alpha: float) -> list[Finding]:
    """An error that plain batch means would reject with a standard error to spare is no ground for a pass."""
    for part in errors.parts:
        if part.plain_z.max() > 1 - special.ndtri(alpha / 2 / max(part.count, 20)):
            message = (
                f"{_quantity(summary, errors, part, int(part.plain_z.argmax()))} is off by "
                f"{rough(part.plain_z.max())} standard errors, which only a slow mode that the chains barely "
                "show could excuse; more or longer chains would tell"
            )
            return [Finding(message, "unproved")]
    return []


def _hidden_by_rounding(summary: Summary, tolerance: float) -> list[Finding]:
    """No number of draws helps where the rounding alone takes up most of the tolerance."""
    rounding, allowed = summary.scores.rounding, min(tolerance, 1) / 2
    index = int(np.argmax(rounding.noise + summary.entries.rounding.noise))
    if max(rounding.bias[index], summary.entries.rounding.bias[index]) > allowed:
        against = f"its posterior sd is {summary.marginals.scale[index]:.2g}"
    elif summary.white.rounding.bias.max() > allowed:
        against = "some combinations of entries vary by little more than that"
    else:
        return []
    message = (
        f"rounding hides the answer: {summary.exact.layout.label(index)} is stored in steps of "
        f"{summary.rounding.step[index]:.2g}, and {against}; store the draws with more digits"
    )
    return [Finding(message, "rounding")]


def _draws_needed(length: int, errors: Bounded, tolerance: float) -> int:
    growth = max(1.5, *(1.2 * part.growth_needed(tolerance) for part in errors.parts))
    needed = max(length * growth, _FEWEST_DRAWS)
    unit = 10 ** (math.floor(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit
