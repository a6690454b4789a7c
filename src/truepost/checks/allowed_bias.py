"""The verdict on a sampler that is biased by design: is its error proved to exceed the tolerance?"""

import numpy as np
from scipy import special

from truepost.checks.error_bound import Bounded, MomentErrors
from truepost.checks.obstacles import quantity_name
from truepost.checks.summary import Summary
from truepost.checks.words import mean_error, rough, sd_error
from truepost.results import Finding

_MOST_NAMED = 5


def beyond_tolerance(
    summary: Summary, errors: Bounded, alpha: float, tolerance: float, widening: float
) -> list[Finding]:
    """t-tests of |error| ≤ tolerance, for all that the bound covers (Bonferroni). The worst come first."""

    def worded(part: MomentErrors, index: int) -> str:
        error = float(part.error.flat[index])
        if part is errors.correlations:
            return f"off by {rough(error)}"
        return mean_error(error) if index < part.error.shape[1] else sd_error(1 + error)

    found = []
    for part in errors.parts:
        t = (np.abs(part.error) - part.bias - tolerance) / (widening * part.se)
        p_values = (2 * special.stdtr(part.df, -t) * part.count * len(errors.parts)).ravel()
        if part is errors.correlations:  # whose last element may stand for many, and is no estimate
            p_values = p_values[: errors.worst_pairs.shape[1]]
        found += [(part, int(i), float(p_values[i])) for i in np.flatnonzero(p_values <= alpha)]
    found.sort(key=lambda each: -abs(each[0].error.flat[each[1]]))
    beyond = f"beyond the tolerance of {tolerance:g}"
    return [
        Finding(
            f"{quantity_name(summary, errors, part, i)} is {worded(part, i)}, {beyond}", "bias", p_value=p
        )
        for part, i, p in found[:_MOST_NAMED]
    ]
