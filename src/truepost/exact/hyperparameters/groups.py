"""A regression with group effects, where the groups' sds or the noise's are unknown."""

import numpy as np

from truepost.accuracy import LIMIT, evidence_unit
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.prediction import RegressionMixture
from truepost.exact.hyperparameters.priors import noise_density
from truepost.exact.hyperparameters.sparse import SparseConditional
from truepost.exact.regression.groups import (
    GroupResiduals,
    require_default_method,
    require_identified,
    row_moments,
    solve_grouped,
)
from truepost.exact.regression.prediction import NewRows
from truepost.exact.sparse.solver import Solver
from truepost.layout import Array
from truepost.models.regression import Regression


class GroupedMixture(RegressionMixture):
    def _row_moments(self, rows: NewRows, values: Array) -> tuple[Array, Array]:
        conditional = self.density.conditional
        assert isinstance(conditional, SparseConditional)
        means, variances = np.empty((2, len(values), len(rows.X)))
        for part, batch in conditional.solved(values, rows.X.size + rows.levels.size):
            means[part], variances[part] = row_moments(rows, batch)
        return means, variances


def solve_groups(model: Regression, method: str | None = None) -> GroupedMixture:
    """The posterior of "theta", the effects and the unknown sds."""
    require_default_method(None if method == "quadrature" else method)
    require_identified(model)
    given, seen = GroupResiduals(model, compress=True), model.y[~np.isnan(model.y)]
    conditional = SparseConditional(Solver(given(np.ones((1, len(model.unknowns))))), given, given.entries)
    conditional.search_points = 0  # The likelihood of a scale cannot oscillate.
    density = noise_density(model.unknowns, float(seen.std()) if len(seen) else 0.0, conditional)
    posterior = GroupedMixture.of(model.layout, density, proper=model.is_proper)
    posterior.model = model

    # The compression does not measure its own error, so it is held against the rows themselves.
    plain = solve_grouped(model.given(**dict(zip(model.unknowns, posterior.mode, strict=True))))
    evidence = abs(conditional.log_integrals(posterior.mode[None])[0] - plain.log_integral)
    error = np.max([posterior.distance(posterior.mode, plain), evidence / evidence_unit(plain.log_integral)])
    if not error <= LIMIT:
        raise NotExactError(
            f"the regression is too ill-conditioned for an exact answer: rounding moves it by {error:.0e} "
            "sd. Centre y and X"
        )
    posterior.error = max(posterior.error, plain.error, float(error))
    return posterior
