"""What stands in the way of a pass, where nothing is proved wrong."""

import math

import numpy as np
from scipy import special

from truepost.checks.draws import Draws
from truepost.checks.error_bound import Bounded, MomentErrors
from truepost.checks.explain.explanation import coordinate_name
from truepost.checks.summary import Summary
from truepost.checks.words import rough
from truepost.posterior.base import Posterior
from truepost.results import Finding

FEWEST_DRAWS = 100
AXES = "the axes must be (chain, draw, ...), so emcee's (step, walker, entry) needs .swapaxes(0, 1)"


def too_short(draws: Draws) -> list[Finding]:
    if draws.length >= FEWEST_DRAWS:
        return []
    message = f"too few draws: {draws.length} a chain, and a pass takes at least {FEWEST_DRAWS}"
    return [Finding(message + f"; {AXES}" * (draws.chains >= FEWEST_DRAWS), "too few")]


def quantity_name(summary: Summary, errors: Bounded, part: MomentErrors, index: int) -> str:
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


def too_wide(summary: Summary, errors: Bounded, tolerance: float, needed: int) -> list[Finding]:
    if errors.bound <= tolerance:
        return []
    part = max(errors.parts, key=lambda part: part.limits.max())
    worst = quantity_name(summary, errors, part, int(part.limits.argmax()))
    limit = rough(min(errors.bound, 2), 3) if part is errors.correlations else f"{rough(errors.bound, 3)} sd"
    message = (
        f"too few effective draws: {worst} could be off by {limit}, against a tolerance of {tolerance:g}; "
        f"about {needed:,} draws a chain would do"
    )
    return [Finding(message, "too few")]


def unproved(summary: Summary, errors: Bounded, alpha: float) -> list[Finding]:
    """An error that plain batch means would reject with a standard error to spare is no ground for a pass."""
    for part in errors.parts:
        if part.plain_z.max() > 1 - special.ndtri(alpha / 2 / max(part.count, 20)):
            message = (
                f"{quantity_name(summary, errors, part, int(part.plain_z.argmax()))} is off by "
                f"{rough(part.plain_z.max())} standard errors, which only a slow mode that the chains barely "
                "show could excuse; more or longer chains would tell"
            )
            return [Finding(message, "unproved")]
    return []


def hidden_by_rounding(summary: Summary, tolerance: float) -> list[Finding]:
    """No number of draws helps where the rounding alone takes up most of the tolerance."""
    rounding, allowed = summary.rounding, min(tolerance, 1) / 2
    index = int(np.argmax(rounding.scores.noise + rounding.entries.noise))
    if max(rounding.scores.bias[index], rounding.entries.bias[index]) > allowed:
        against = f"its posterior sd is {summary.marginals.scale[index]:.2g}"
    elif rounding.white.bias.max() > allowed:
        against = "some combinations of entries vary by little more than that"
    else:
        return []
    message = (
        f"rounding hides the answer: {summary.exact.layout.label(index)} is stored in steps of "
        f"{rounding.step[index]:.2g}, and {against}; store the draws with more digits"
    )
    return [Finding(message, "rounding")]


def finer_than_exact(exact: Posterior, tolerance: float) -> list[Finding]:
    """Nor does any help where the exact answer's own error does."""
    if tolerance >= 4 * exact.error:
        return []
    message = (
        f"the exact answer is itself good to about {rough(exact.error)} sd, so no draws can be held to a "
        f"tolerance below {rough(4 * exact.error)}"
    )
    return [Finding(message, "tolerance")]


def draws_needed(length: float, growth: float) -> int:
    """A round number, for each chain."""
    needed = max(length * max(growth, 1.5), FEWEST_DRAWS)
    unit = 10 ** (math.floor(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit
