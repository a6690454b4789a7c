"""Hold any draws against any exact posterior."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from truepost.checks.diagnostics import diagnose
from truepost.checks.draws import Draws
from truepost.checks.verdict import judge
from truepost.io.align import align
from truepost.posterior.base import Posterior
from truepost.results import Result


def check(
    draws: Any,
    exact: Posterior,
    alpha: float = 0.01,
    tolerance: float = 0.3,
    *,
    names: Mapping[str, str | None] | None = None,
) -> Result:
    """Whether the draws come from the exact posterior: "pass", "fail" or "inconclusive".

    `draws` is a DataTree, a dict of (chain, draw, ...) arrays, or one such array, without warm-up. Where it
    holds only some of the variables, those are checked, and the result's `coverage` names the others.
    `exact` comes from `solve`, or is any other `Posterior`.

    Right draws fail at most `alpha` of the time, if their chains are stationary and long enough to show their
    slow modes. A pass bounds every error within `tolerance`, with 99% confidence: in posterior sds for a
    mean, relative for an sd, and absolute for a correlation.

    `names` maps the draws' names to the model's, or to None for a variable that is to be left aside.
    """
    if not isinstance(exact, Posterior):
        raise ValueError(
            f"exact must be a posterior, from solve, Gaussian or Independent; got {type(exact).__name__}"
        )
    require_rates(alpha, tolerance)
    arrays = align(draws, exact.layout, names)
    left_out = tuple(name for name in exact.layout.names if name not in arrays)
    if left_out:
        exact = exact.marginal(arrays)
    held = Draws(arrays, exact.layout)
    if held.total == 0:
        raise ValueError(f"there are no draws: {held.chains} chains of {held.length}")
    result = judge(held, exact, float(alpha), float(tolerance), left_out)
    return replace(result, diagnose=partial(diagnose, held, result.evidence, _divergences(draws)))


def require_rates(alpha: float, tolerance: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}")
    if not (isinstance(tolerance, Real) and 0 < tolerance < np.inf):
        raise ValueError(f"tolerance must be a positive number; got {tolerance!r}")


def _divergences(draws: Any) -> int | None:
    stats = getattr(draws, "children", {}).get("sample_stats")
    return None if stats is None or "diverging" not in stats else int(stats["diverging"].sum())
