"""Quantiles of mixtures of normals, whose CDF is F(x) = Σ w Φ((x - m) / s)."""

import numpy as np
from scipy.special import ndtr, ndtri

from truepost.layout import Array

# This many terms are summed at a time, so that they stay in the cache.
BLOCK = 30_000
MAX_STEPS = 40
# A step is the last if it starts this near, in normal scores, and the curvature moves it by less than this.
NEAR, STRAIGHT = 0.01, 1e-6


def mixture_quantiles(levels: Array, means: Array, sds: Array, weights: Array) -> tuple[Array, Array]:
    """The quantiles of E mixtures with K components each, (levels, E), and their errors in normal scores.

    `means` and `sds` are (K, E). `weights` is (rules, K): the first rule gives the answer, and the error is
    how far any other moves Φ⁻¹(F) there. A component with no answer makes the error NaN.
    """
    found, errors = np.empty((2, len(levels), means.shape[1]))
    has_width = sds.any(0)
    for entry in np.flatnonzero(~has_width):
        found[:, entry], errors[:, entry] = _order_statistics(levels, means[:, entry], weights)
    smooth, width = np.flatnonzero(has_width), BLOCK // len(means) + 1
    for part in (smooth[start : start + width] for start in range(0, len(smooth), width)):
        m, s = np.ascontiguousarray(means[:, part].T), np.ascontiguousarray(sds[:, part].T)
        mean = m[:, 0] + (m - m[:, :1]) @ weights[0]
        m -= mean[:, None]
        sd = np.sqrt((m**2 + s**2) @ weights[0])
        m, precisions = m / sd[:, None], 1 / (s / sd[:, None]).clip(1e-100)
        for row, level in enumerate(levels):
            # An upper tail keeps its digits as the lower tail of -x.
            side = 1 if level < 0.5 else -1
            x, errors[row, part] = _lower_quantiles(min(level, 1 - level), side * m, precisions, weights)
            found[row, part] = mean + side * sd * x
    return found, errors


def _order_statistics(levels: Array, points: Array, weights: Array) -> tuple[Array, Array]:
    """Where no component has a width. A point's own weight counts half."""
    order = np.argsort(points)
    below = weights[:, order].cumsum(1) - weights[:, order] / 2
    found = np.array([np.interp(levels, own, points[order]) for own in below])
    errors = np.abs(ndtri([np.interp(levels, below[0], own) for own in below]) - ndtri(levels))
    # Within a tie, the order says nothing.
    return found[0], np.where(np.isfinite(points).all(), (errors * (found != found[0])).max(0), np.nan)


@np.errstate(all="ignore")
def _lower_quantiles(level: float, means: Array, precisions: Array, weights: Array) -> tuple[Array, Array]:
    """For mixtures of mean 0 and sd 1, (E, K), by Halley's method on z(x) = Φ⁻¹(F(x)), which is near a line.

    Cantelli's inequality brackets the root, and a step that leaves the bracket gives way to bisection.
    """
    score, odds, rows = ndtri(level), np.sqrt(level / (1 - level)), np.arange(len(means))
    x, low, high = (np.full(len(rows), start) for start in (score, -1 / odds, odds))
    found, errors = np.empty((2, len(rows)))
    for _ in range(MAX_STEPS):
        t = (x[:, None] - means) * precisions
        scores = ndtri(weights @ ndtr(t).T)
        z, densities = scores[0], np.exp(-0.5 * t * t) * precisions
        slope = densities @ weights[0] * np.exp(z**2 / 2)
        bend = z * slope**2 - (densities * t * precisions) @ weights[0] * np.exp(z**2 / 2)
        miss = z - score
        correction = miss * bend / (2 * slope**2)
        stepped = x - miss / slope / (1 - correction.clip(-0.5, 0.5))
        is_done = (np.abs(miss) < NEAR) & (np.abs(miss * correction) < STRAIGHT)
        found[rows] = np.where(is_done, stepped, x)
        errors[rows] = np.abs(scores - np.where(is_done, z, score)).max(0)
        if is_done.all():
            break
        low, high = np.where(miss < 0, x, low), np.where(miss < 0, high, x)
        x = np.where((low < stepped) & (stepped < high), stepped, (low + high) / 2)
        rows, x, low, high, means, precisions = (a[~is_done] for a in (rows, x, low, high, means, precisions))
    return found, errors
