"""Weights that integrate some hundreds of smooth functions f exactly under a tensor train q.

Sample weights w become w (1 + δ), with the least |δ| for which Σ w (1 + δ) f = E_q f (Deville and Särndal,
"Calibration estimators in survey sampling", 1992). Only what the functions leave of a moment is then left
to chance.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from truepost.exact.hyperparameters.cross import Cross
from truepost.exact.hyperparameters.density import batches
from truepost.exact.hyperparameters.quadrature import ERROR_LIMITS
from truepost.exact.hyperparameters.train import FINE_NODES, Train
from truepost.layout import Array, Indices

# A calibrating function has at most this degree, and this many nodes to itself.
MAX_DEGREE, NODES_A_FUNCTION, MAX_FUNCTIONS = 10, 6, 800
# A second moment may calibrate if it nowhere passes this many times the tilt.
MOST_UNWEIGHED = 1e4
RIDGES, LEAST_FACTOR = np.r_[np.logspace(-10, 0, 21), np.inf], 0.01


class Calibration:
    """Products of functions of one coordinate, and their exact expectations under the train.

    The functions are Chebyshev polynomials in a bounded form of the coordinate. For the sake of heavy tails,
    each hyperparameter's own first two moments are among them, where the fit has weighed those.
    """

    def __init__(self, cross: Cross, train: Train, size: int) -> None:
        self._cross, self._edges, k = cross, np.array([a.edges[[0, -1]] for a in train.axes]).T, cross.k
        nodes = [panels.nodes(FINE_NODES) for panels in train.axes]
        self._quantiles = np.array(
            [train.marginal(j).unwhiten(np.c_[[-1.5, 0, 1.5]]).values[:, 0] for j in range(k)]
        )
        functions = [self._functions(j, v) for j, v in enumerate(nodes)]
        is_weighed = [
            not cross.frame.is_sheared[j]
            and (own[-1] < MOST_UNWEIGHED * cross.tilt(v[:, None].repeat(k, 1), [j])).all()
            for j, (own, v) in enumerate(zip(functions, nodes, strict=True))
        ]
        self._choices = _choices(tuple(is_weighed), min(size // NODES_A_FUNCTION, MAX_FUNCTIONS))
        self._exact = train.expectations(functions, self._choices)

    def factors(self, points: Array, weights: Array) -> Array:
        """The factors nearest to 1 with which the weights all but give the exact expectations."""
        functions = [self._functions(j, v) for j, v in enumerate(points.clip(*self._edges).T)]

        def rows() -> Iterator[Array]:
            for part in batches(len(points), len(self._choices)):
                yield math.prod(
                    (f[chosen, part] for f, chosen in zip(functions, self._choices.T, strict=True)),
                    start=weights[part],
                )

        gram, miss = np.zeros((len(self._choices),) * 2), self._exact
        for block in rows():
            gram, miss = gram + block @ block.T, miss - block.sum(1)
        # Where few nodes show a function, meeting it takes negative weights. The least ridge is taken that
        # all but avoids those.
        sizes, directions = np.linalg.eigh(gram)
        multipliers = (miss @ directions / (sizes.clip(0) + RIDGES[:, None] / len(points))) @ directions.T
        factors = np.hstack([1 + multipliers @ block for block in rows()])
        tilted = weights * self._cross.tilt(points, range(self._cross.k))
        is_harmless = (LEAST_FACTOR - factors).clip(0) @ tilted < ERROR_LIMITS[self._cross.k] / 20
        return factors[is_harmless.argmax()].clip(LEAST_FACTOR)

    def _functions(self, axis: int, v: Array) -> Array:
        low, middle, high = self._quantiles[axis]
        constrain = self._cross.density.hyperparameters[self._cross.frame.order[axis]].constrain
        own = 3 * (constrain(v) - constrain(middle)) / (constrain(high) - constrain(low))
        return np.vstack([chebvander(np.tanh((v - middle) / (high - low)), MAX_DEGREE).T, own, own**2])


@cache
def _choices(is_weighed: tuple[bool, ...], most: int) -> Indices:
    """The function of each coordinate in each product: every function alone, and then those of least degree.

    The last two of an axis may have heavy tails, so a product takes at most one such.
    """
    degrees = [*range(MAX_DEGREE + 1), 2, 2]
    choices = np.zeros((1, 0), np.intp)
    for has_tails in is_weighed:
        choices = np.array([[*c, index] for c in choices for index in range(MAX_DEGREE + 1 + 2 * has_tails)])
        costs = np.where((choices > 0).sum(1) > 1, np.take(degrees, choices).sum(1), 0)
        costs = np.where((choices > MAX_DEGREE).sum(1) > 1, np.inf, costs)
        choices = choices[costs < (np.sort(costs)[most] if len(costs) > most else np.inf)]
    return choices
