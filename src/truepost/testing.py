"""Assertions for a sampler's test suite."""

import warnings
from typing import Any

from truepost.api.check import check
from truepost.posterior.base import Posterior
from truepost.results import Result


def assert_matches(draws: object, exact: Posterior, **options: Any) -> Result:
    """`assert_passes` on the result of `check(draws, exact, **options)`."""
    __tracebackhide__ = True
    return _passed(check(draws, exact, **options))


def assert_passes(result: Result) -> Result:
    """Returns `result` if its verdict is "pass". An inconclusive one is not.

    Otherwise it raises AssertionError, with the findings and what the verdict covers. A pass that left
    variables out warns of them; to test only some on purpose, check against `exact.marginal(names)`.
    """
    __tracebackhide__ = True
    return _passed(result)


def _passed(result: Result) -> Result:
    __tracebackhide__ = True
    if result.verdict != "pass":
        raise AssertionError(str(result))
    if result.coverage is not None and result.coverage.left_out:
        # A test that passes prints nothing, but test runners list warnings.
        warnings.warn(str(result), stacklevel=3)
    return result
