"""The rules for the joint moments of x and g(x), which are all that Gaussian filters differ in.

A rule takes g, a step, and the mean and upper Cholesky factor U of x, whose covariance is UᵀU. It returns the
mean of g(x), and two arrays G and X with equally many rows, such that [G X]ᵀ [G X] is the covariance of g(x)
and x together. See Särkkä, Bayesian Filtering and Smoothing (2013), chapters 5 and 6.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import numpy as np

from truepost.accuracy import EPS
from truepost.filters.model import NoisyFunction
from truepost.layout import Array, Seed

type JointMoments = tuple[Array, Array, Array]
type MomentRule = Callable[[NoisyFunction, int, Array, Array], JointMoments]
RuleName = Literal["linearized", "unscented", "cubature", "gauss-hermite", "monte-carlo"]

MAX_POINTS = 1_000_000


def choose_rule(name: str, n: int, kappa: float | None, order: int, samples: int, seed: Seed) -> MomentRule:
    match name:
        case "linearized":
            return linearized
        case "unscented":
            return sigma_point_rule(*unscented(n, max(3 - n, 0) if kappa is None else kappa))
        case "cubature":
            return sigma_point_rule(*unscented(n, 0))
        case "gauss-hermite":
            return sigma_point_rule(*gauss_hermite(n, order))
        case "monte-carlo":
            if not n < samples <= MAX_POINTS:
                raise ValueError(f"samples must be above the state's size and at most {MAX_POINTS:,}")
            return partial(monte_carlo, np.random.default_rng(seed), samples)
    raise ValueError(f"moments must be one of {list(get_args(RuleName))}; got {name!r}")


def linearized(g: NoisyFunction, k: int, mean: Array, U: Array) -> JointMoments:
    """The extended Kalman filter: g(x) ≈ g(mean) + J (x - mean)."""
    if g.jacobian is not None:
        return g.values(k, mean), U.dot(g.jacobian_at(k, mean).T), U
    # Central differences along the rows of U. The step weighs the mean's rounding against the curvature.
    sd = np.abs(U).max(0)
    mean_in_sds = np.divide(np.abs(mean), sd, out=np.ones_like(sd), where=sd > 0).max(initial=1)
    step = min(EPS * mean_in_sds, 1) ** (1 / 3)
    offsets = step * np.concatenate([np.zeros_like(U[:1]), U, -U])
    centre, changes = g.average(k, mean, offsets, weights=np.eye(1, len(offsets))[0])
    return centre, (changes[1 : len(U) + 1] - changes[len(U) + 1 :]) / (2 * step), U


def sigma_point_rule(points: Array, weights: Array) -> MomentRule:
    """E[g(x)] ≈ Σ wᵢ g(mean + Uᵀ zᵢ), where the points zᵢ with weights wᵢ stand in for N(0, I)."""
    sqrt_weights = np.sqrt(weights)[:, None]

    def rule(g: NoisyFunction, k: int, mean: Array, U: Array) -> JointMoments:
        offsets = points.dot(U)
        centre, deviations = g.average(k, mean, offsets, weights)
        return centre, sqrt_weights * deviations, sqrt_weights * offsets

    return rule


def unscented(n: int, kappa: float) -> tuple[Array, Array]:
    """The points 0 and ±√(n + κ) along each axis. At κ = 0 it is the cubature rule."""
    if not 0 <= kappa < np.inf:
        raise ValueError(f"kappa is {kappa}, but a negative weight can make a covariance negative")
    points = np.sqrt(n + kappa) * np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])
    weights = np.append(kappa, np.full(2 * n, 0.5)) / (n + kappa)
    return points[weights > 0], weights[weights > 0]


def gauss_hermite(n: int, order: int) -> tuple[Array, Array]:
    """A grid of orderⁿ points, exact for polynomials of degree below 2·order in each state."""
    if not 2 <= order <= 200 or order**n > MAX_POINTS:
        raise ValueError(
            f"order must be from 2 to 200, and give at most {MAX_POINTS:,} points; got {order} for a state "
            f'of {n}. moments="cubature" needs only {2 * n} points'
        )
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.array(list(itertools.product(range(order), repeat=n)))
    return nodes[grid], (weights / weights.sum())[grid].prod(1)


def monte_carlo(
    rng: np.random.Generator, samples: int, g: NoisyFunction, k: int, mean: Array, U: Array
) -> JointMoments:
    offsets = rng.standard_normal((samples, len(U))) @ U
    centre, deviations = g.average(k, mean, offsets, np.full(samples, 1 / samples))
    scale = 1 / np.sqrt(samples - 1)
    return centre, scale * deviations, scale * (offsets - offsets.mean(0))
