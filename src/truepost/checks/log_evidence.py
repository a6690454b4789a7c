"""A sampler's estimates of log p(y), against the exact value. See section 8 of docs/methods.md."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from truepost.checks.calibration import STATED_ERROR_DF
from truepost.checks.words import rough, side_by_side
from truepost.posterior.base import Posterior
from truepost.results import Finding, Result


def with_log_evidence(
    result: Result, given: Sequence[float], errors: Sequence[float], exact: Posterior, alpha: float
) -> Result:
    """The result of the draws, joined by that of independent estimates and any standard errors of theirs."""
    # One estimate may stand beside every chain.
    estimates, truth = np.unique(given), exact.log_evidence
    if truth is None:
        return _untested(result, "the posterior has none")
    if result.allow_bias:
        return _untested(result, "bias is allowed")
    if not np.isfinite(estimates).all():
        return _failed(result, Finding("the log evidence is not finite", "not finite"))
    if not errors and len(estimates) < 2:
        return _untested(result, "one estimate has no standard error")

    count, mean = len(estimates), float(estimates.mean())
    variance, df = estimates.var(ddof=1) if count > 1 else 0.0, count - 1
    if errors:
        variance, df = max(variance, np.mean(np.square(errors))), df + STATED_ERROR_DF
    # The log of an unbiased estimate is low by half its variance. The rest allows for rounding.
    bias, se = variance + 10 * exact.error + 1e-6 * (1 + abs(truth)), np.sqrt(variance / count)
    with np.errstate(divide="ignore"):
        p_value = 2 * special.stdtr(df, -max(abs(mean - truth) - bias, 1e-300) / se)
    if p_value <= alpha:
        message = (
            f"log evidence {rough(mean - truth)} too {'high' if mean > truth else 'low'} "
            f"({side_by_side(mean, truth)}; standard error {rough(se)})"
        )
        assert result.alpha is not None
        return _failed(result, Finding(message, "log evidence", p_value=p_value * result.alpha / alpha))
    limit = abs(mean - truth) - special.stdtrit(df, 0.005) * se + bias
    return _covering(result, tested=(f"the log evidence to within {rough(limit)}",))


def _failed(result: Result, finding: Finding) -> Result:
    earlier = result.findings if result.verdict == "fail" else ()
    result = replace(result, verdict="fail", findings=(*earlier, finding), draws_needed=None)
    return _covering(result, tested=("the log evidence",))


def _untested(result: Result, reason: str) -> Result:
    return _covering(result, untested=(f"the log evidence, as {reason}",))


def _covering(result: Result, tested: tuple[str, ...] = (), untested: tuple[str, ...] = ()) -> Result:
    was = result.coverage
    assert was is not None
    return replace(
        result, coverage=replace(was, tested=was.tested + tested, untested=was.untested + untested)
    )
