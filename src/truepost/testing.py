"""Assertions for a sampler's test suite."""

from typing import Any

from truepost.api.check import check
from truepost.posterior.base import Posterior
from truepost.results import Result


def assert_matches(draws: Any, exact: Posterior, **options: Any) -> Result:
    """Raises AssertionError, with the findings, unless `check` passes the draws. Takes `check`'s options."""
    __tracebackhide__ = True
    return assert_passes(check(draws, exact, **options))


def assert_passes(result: Result) -> Result:
    """Raises AssertionError, with the findings, unless the verdict is "pass". An inconclusive one is not."""
    __tracebackhide__ = True
    if result.verdict != "pass":
        raise AssertionError(str(result))
    return result
