"""Quantiles of quantities that are N(m(s), sd(s)²) given the hyperparameters s, where sd may be zero.

On the quadrature's nodes each is a mixture of normals, and the coarse rule measures its error. Where s all
but fixes a quantity, as it does an entry of a covariance, that mixture's CDF is a staircase with too few
steps. Its nodes are then scrambled Sobol points sent through the posterior's own map from N(0, I). They
double until each quarter of them agrees with the whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import batches
from truepost.exact.hyperparameters.quadrature import Quadrature
from truepost.exact.hyperparameters.transport import WIDENING
from truepost.layout import Array, Indices
from truepost.posterior.normal_mixture import mixture_quantiles

# The largest error of a quantile's normal score that is given out, by the number of hyperparameters.
QUANTILE_LIMITS = {1: 1e-3, 2: 3e-3, 3: 1e-2, 4: 1e-2, 5: 1e-2, 6: 1e-2}
# The nodes do not reach far enough for a smaller tail.
LEAST_TAIL = 1e-5
FEWEST_POINTS, MOST_POINTS = 2**12, 2**20
# The most means that are held at once.
MOST_HELD = 16_000_000

# From values of s, (K, k), and E chosen quantities to their means and sds, (K, E).
type Given = Callable[[Array, Indices], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class MixedQuantiles:
    """`from_white` maps normal scores, (N, k), to values of s. `label` names a quantity."""

    quadrature: Quadrature
    node_values: Array
    from_white: Callable[[Array], Array]
    given: Given
    label: Callable[[int], str]

    def __call__(self, levels: Array, entries: Indices) -> Array:
        """(levels, entries), each within the limit, or `NotExactError`."""
        if (tail := np.minimum(levels, 1 - levels).min(initial=0.5)) < 0.999 * LEAST_TAIL:
            raise NotExactError(
                f"a mixture's quantiles go no further into a tail than {LEAST_TAIL:g}; got {tail:.3g}"
            )
        limit = QUANTILE_LIMITS[self.node_values.shape[1]]
        found, rough = np.empty((len(levels), len(entries))), np.arange(len(entries))
        for values, weights in self._rules():
            is_good = np.empty(len(rough), bool)
            for part in batches(len(rough), len(values), budget=MOST_HELD):
                means, sds = self.given(values, entries[rough[part]])
                found[:, rough[part]], errors = mixture_quantiles(levels, means, sds, weights)
                # Two rules on so few steps could agree by chance.
                is_good[part] = (errors <= limit).all(0) & (sds.any(0) | (values is not self.node_values))
            if not len(rough := rough[~is_good]):
                return found
        raise NotExactError(
            f"the quantiles of {self.label(entries[rough[0]])} cannot be found to within {limit:g} sd, as "
            "the hyperparameters all but fix it. Ask for levels nearer the middle, or for other entries"
        )

    def _rules(self) -> Iterator[tuple[Array, Array]]:
        """Ever finer nodes, each with the weights of a rule and then of those that check it."""
        yield self.node_values, np.array([self.quadrature.weights, self.quadrature.coarse_weights])
        from scipy.stats import qmc

        k = self.node_values.shape[1]
        sobol, values, weights = qmc.Sobol(k, bits=50, rng=0), np.empty((0, k)), np.empty(0)
        while len(values) < MOST_POINTS:
            z = ndtri(sobol.random(len(values) or FEWEST_POINTS))
            values = np.vstack([values, self.from_white(WIDENING * z)])
            weights = np.append(weights, np.exp((1 - WIDENING**2) * np.vecdot(z, z) / 2))
            rules = weights * np.vstack([np.ones(4), np.eye(4)]).repeat(len(values) // 4, axis=1)
            yield values, rules / rules.sum(1, keepdims=True)
