"""Forecasts, predictions and fitted values where sds are unknown: quantities that are Gaussian given the sds.

They and the sds are a `Mixture` of their own, on the posterior's nodes. Their second moments given the sds
are at most a multiple of the states' and of the sds' squares, so they exist wherever `solve` gave an answer.
But a far forecast weighs the sds' tails more, so its error is measured anew. Past the limit, it gets nodes
of its own.
"""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters import quadrature
from truepost.exact.hyperparameters.density import ConditionalGaussian, batches
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.exact.hyperparameters.quantiles import MOST_HELD, Given
from truepost.exact.regression.prediction import NewRows, Predictions
from truepost.layout import Array, Indices, Layout
from truepost.models.regression import Regression
from truepost.posterior.prediction import Marginals


@np.errstate(all="ignore")
def mixed(posterior: Mixture, layout: Layout, given: Given) -> Mixture:
    """The mixture of `layout`, whose flat entries `given` knows, and then of the sds."""
    rule, sds = posterior.quadrature, posterior.layout.select(posterior.density.variables.names)[0]
    conditional = _Derived(posterior, given, layout.size)
    density = replace(posterior.density, conditional=conditional)
    joint = Layout(layout.variables + sds.variables)
    weights, origins, sums = np.array([rule.weights, rule.coarse_weights]), [], []
    moments = (
        conditional.entry_moments(posterior.node_values, np.arange(layout.size)[part])
        for part in batches(layout.size, len(rule.weights), budget=MOST_HELD)
    )
    for means, spreads in chain([(posterior.node_values, 0 * posterior.node_values)], moments):
        if not np.isfinite(means[rule.highest] ** 2 + spreads[rule.highest] ** 2).all():
            raise NotExactError("a predicted value or its variance overflows float64: check the units")
        origins.append(means[rule.highest].copy())
        sums.append(quadrature.moment_sums(weights, means - origins[-1], spreads))
    origin = np.concatenate(origins)
    fine, coarse = (quadrature.moments(own, origin, density) for own in np.concatenate(sums, axis=-1))
    error = np.max([posterior.error, 2 * quadrature.distance(fine, coarse, origin)])
    if not (error <= quadrature.ERROR_LIMITS[sds.size] and np.isfinite(fine[2]).all()):
        return Mixture.of(joint, density, proper=False)
    found = replace(rule, mean=origin + fine[1], sd=fine[2], error=float(error))
    return Mixture(joint, density, found, proper=False)


def as_marginals(mixture: Mixture, layout: Layout) -> Marginals:
    """Of a result of `mixed`, without the sds."""
    mean, sd = mixture.flat_mean[: layout.size], mixture.flat_sd[: layout.size]
    return Marginals(layout, mean, sd, mixture.flat_quantiles, mixture.error)


class _Derived(ConditionalGaussian):
    """Other quantities in place of x. Their moments at the posterior's nodes are kept, if they are few."""

    def __init__(self, posterior: Mixture, given: Given, size: int) -> None:
        super().__init__(posterior.density.conditional.at)
        self._whole, self._given, self._entries = posterior.density.conditional, given, np.arange(size)
        self.search_points, self._nodes = self._whole.search_points, posterior.node_values
        self._kept = given(self._nodes, self._entries) if len(self._nodes) * size <= MOST_HELD else None

    def log_integrals(self, values: Array) -> Array:
        return self._whole.log_integrals(values)

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        return self.log_integrals(values), *self._given(values, self._entries)

    def entry_moments(self, values: Array, entries: Indices) -> tuple[Array, Array]:
        if self._kept is not None and np.array_equal(values, self._nodes):
            return self._kept[0][:, entries], self._kept[1][:, entries]
        return self._given(values, entries)


class RegressionMixture(Mixture, Predictions):
    """The posterior of "theta", any group effects, and the unknown sds."""

    model: Regression

    def _row_moments(self, rows: NewRows, values: Array) -> tuple[Array, Array]:
        """The means and variances of X θ plus the seen effects, (K, N)."""
        raise NotImplementedError

    def _marginals(self, rows: NewRows) -> Marginals:
        return as_marginals(mixed(self, rows.layout, partial(self._given_rows, rows)), rows.layout)

    def _given_rows(self, rows: NewRows, values: Array, entries: Indices) -> tuple[Array, Array]:
        is_signal, row = np.divmod(entries, max(len(rows.X), 1))
        needed, place = np.unique(row, return_inverse=True)
        rows, columns = rows.take(needed), is_signal * len(needed) + place
        means, sds = rows.with_noise(*self._row_moments(rows, values), values)
        return means[:, columns], sds[:, columns]
