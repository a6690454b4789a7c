"""The exact posterior of a model that is Gaussian given one or two scalars."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from truepost.exact.unknown.modes import find_modes, refuse_heavy_tails, refuse_perfect_fit
from truepost.exact.unknown.quadrature import build_rule
from truepost.layout import Array, Layout
from truepost.posterior.base import Posterior
from truepost.posterior.family import GaussianFamily, ScalarDensity
from truepost.posterior.mixture import Mixture
from truepost.posterior.support import Support, to_points
from truepost.statements.conditional import Conditional


def solve_conditional[Statement](
    statement: Conditional[Statement],
    solve: Callable[[Statement], Posterior],
    log_integral: Callable[[Statement], float] | None = None,
) -> Mixture:
    """`solve` gives a Gaussian posterior with a `log_integral`; a cheaper route to that may be given too."""
    cheaper = None if log_integral is None else partial(_at, log_integral, statement)
    return integrate(statement, GaussianFamily(partial(_at, solve, statement), cheaper))


# The search goes to extremes on purpose. What overflows there is NaN, and never passes a test.
@np.errstate(all="ignore")
def integrate(
    statement: Conditional[Any], family: GaussianFamily, posterior: type[Mixture] = Mixture
) -> Mixture:
    """Integrates over the scalars, with `family` as the Gaussian part. Raises NotExactError if it cannot."""
    supports = tuple(Support(s.name, s.lower, s.upper, s.typical, s.spread) for s in statement.scalars)
    density = ScalarDensity(supports, statement.log_prior, family)
    typical = to_points(supports, np.array([scalar.typical for scalar in statement.scalars]))
    modes = find_modes(density, typical)
    refuse_perfect_fit(density, modes[0], typical)
    refuse_heavy_tails(density, modes, typical, _scalars_first(statement).label)
    return posterior(statement.layout, density, build_rule(density, modes), proper=statement.proper)


def _at(function: Callable[[Any], Any], statement: Conditional[Any], values: Array) -> Any:
    return function(statement.given(values))


def _scalars_first(statement: Conditional[Any]) -> Layout:
    order = {scalar.name: i for i, scalar in enumerate(statement.scalars)}
    return Layout(tuple(sorted(statement.layout.variables, key=lambda v: order.get(v.name, len(order)))))
