"""The exact posterior of a model that is Gaussian given one or two scalars."""

import numpy as np

from truepost.exact.hyperparameters.family import GaussianFamily, ScalarDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.exact.hyperparameters.modes import find_modes, refuse_heavy_tails, refuse_perfect_fit
from truepost.exact.hyperparameters.quadrature import build_rule
from truepost.exact.hyperparameters.support import Support, to_points
from truepost.layout import Layout
from truepost.models.conditional import Conditional


# The search goes to extremes on purpose. What overflows there is NaN, and never passes a test.
@np.errstate(all="ignore")
def integrate(statement: Conditional, family: GaussianFamily, posterior: type[Mixture] = Mixture) -> Mixture:
    """Integrates over the scalars, with `family` as the Gaussian part. Raises NotExactError if it cannot."""
    supports = tuple(Support(s.name, s.lower, s.upper, s.typical, s.spread) for s in statement.scalars)
    density = ScalarDensity(supports, statement.log_prior, family)
    typical = to_points(supports, np.array([scalar.typical for scalar in statement.scalars]))
    modes = find_modes(density, typical)
    refuse_perfect_fit(density, modes[0], typical)
    refuse_heavy_tails(density, modes, typical, _scalars_first(statement).label)
    return posterior(statement.layout, density, build_rule(density, modes), proper=statement.proper)


def _scalars_first(statement: Conditional) -> Layout:
    order = {scalar.name: i for i, scalar in enumerate(statement.scalars)}
    return Layout(tuple(sorted(statement.layout.variables, key=lambda v: order.get(v.name, len(order)))))
