"""Normal scores of single entries, each a mixture of Gaussians: z = Φ⁻¹(Σ w Φ((x - m) / s))."""

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from truepost.exact.hyperparameters.cdf import lagrange_weights
from truepost.exact.hyperparameters.density import batches
from truepost.layout import Array, Indices

# Scores are tabulated at these values of asinh(x), and interpolated where that is good to TOLERANCE.
GRID = np.linspace(-3, 3, 97)
TOLERANCE = 1e-5
# How far a CDF may move under the coarse rule.
MAX_STEP = 5e-3


class EntryScores:
    """For E entries of mean 0 and sd 1, whose K components have `means` and `sds`, (K, E).

    `coarse_weights` are those of a rule on fewer nodes. An entry that the hyperparameters all but
    fix has a CDF of steps, one a component, where the truth is smooth: `is_stepped` tells which.
    """

    def __init__(self, means: Array, sds: Array, weights: Array, coarse_weights: Array) -> None:
        self._means, self._sds, self._weights = means.T.copy(), sds.T.clip(1e-100).copy(), weights[:, None]
        entries, x = np.broadcast_arrays(np.arange(means.shape[1])[:, None], np.sinh(GRID))
        both = np.stack([weights, coarse_weights], axis=1)
        self._table, coarse = self._summed(x.ravel(), entries.ravel(), both).T.reshape(2, *x.shape)
        steps = np.abs(ndtr(self._table) - ndtr(coarse))
        self.is_stepped = steps.max(1) > MAX_STEP
        # How far the two rules put a score's mean apart, at most.
        self.error = float(np.trapezoid(steps, self._table.clip(-8, 8)).max(initial=0))
        # 3/128 of a fourth difference is the error of a cubic at the middle of a gap.
        rough = np.pad(np.abs(np.diff(self._table, 4)), ((0, 0), (1, 1)), "edge")
        self._is_smooth = 3 / 128 * np.maximum(rough[:, 1:], rough[:, :-1]) < TOLERANCE

    def whiten(self, x: Array) -> Array:
        """(N, E) to (N, E)."""
        return self._scores(x, np.broadcast_to(np.arange(x.shape[1]), x.shape))

    def unwhiten(self, scores: Array) -> Array:
        from scipy.optimize.elementwise import bracket_root, find_root

        def miss(x: Array, entry: Array, score: Array) -> Array:
            return self._scores(x, entry.astype(np.intp)) - score

        after = np.array([np.searchsorted(*pair) for pair in zip(self._table, scores.T, strict=True)]).T
        low, high = (np.sinh(GRID)[after.clip(1, len(GRID) - 1) - back] for back in (1, 0))
        entries = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        if (far := after % len(GRID) == 0).any():
            low[far], high[far] = bracket_root(
                miss, low[far], high[far], args=(entries[far], scores[far])
            ).bracket
        return find_root(
            miss, (low - 1e-9, high + 1e-9), args=(entries, scores), tolerances={"fatol": 1e-9}
        ).x

    def _scores(self, x: Array, entries: Indices) -> Array:
        place = np.nan_to_num((np.arcsinh(x) - GRID[0]) / (GRID[1] - GRID[0]), posinf=0, neginf=0)
        start = (place - 1).clip(0, len(GRID) - 4).astype(np.intp)
        around = self._table.take((entries * len(GRID) + start)[..., None] + np.arange(4))
        scores = np.einsum("...i,...i", lagrange_weights(place - start, 0, 4), around)
        direct = ~(self._is_smooth[entries, start] & (np.abs(x) <= np.sinh(GRID[-1])))
        scores[direct] = self._summed(x[direct], entries[direct], self._weights)[:, 0]
        return scores

    def _summed(self, x: Array, entries: Indices, weights: Array) -> Array:
        """Scores from the nearer tail's mass over every component, for each column of weights."""
        side, scores = np.where(x > 0, -1, 1)[:, None], np.empty((len(x), weights.shape[1]))
        for part in batches(len(x), len(weights)):
            z = side[part] * (x[part, None] - self._means[entries[part]]) / self._sds[entries[part]]
            tail = (ndtr(z) @ weights).clip(max=1 - 1e-16)
            found, far = ndtri(tail), tail.min(1) < 1e-290
            if far.any():
                found[far] = ndtri_exp(logsumexp(log_ndtr(z[far])[:, :, None], b=weights, axis=1))
            scores[part] = side[part] * found
        return scores
