"""The rules for the joint moments of x and g(x), which are all that Gaussian filters differ in.

A rule takes a step, and the mean and root L of x, with LᵀL its covariance. It returns the mean of g(x), and
two arrays G and X with equally many rows, such that [G X]ᵀ [G X] is the covariance of g(x) and x together.
"""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from truepost.filters.nonlinear import Stage
from truepost.layout import Array, Seed

type Moments = tuple[Array, Array, Array]
type Rule = Callable[[Stage, int, Array, Array], Moments]

RULES = ("linearized", "unscented", "cubature", "gauss-hermite", "monte-carlo")
MAX_POINTS = 1_000_000


def choose_rule(name: str, n: int, kappa: float | None, order: int, samples: int, seed: Seed) -> Rule:
    match name:
        case "linearized":
            return linearized
        case "unscented":
            return weighted(*unscented(n, max(3 - n, 0) if kappa is None else kappa))
        case "cubature":
            return weighted(*unscented(n, 0))
        case "gauss-hermite":
            return weighted(*gauss_hermite(n, order))
        case "monte-carlo":
            if not n < samples <= MAX_POINTS:
                raise ValueError(f"samples must be above the state's size and at most {MAX_POINTS:,}")
            return partial(monte_carlo, np.random.default_rng(seed), samples)
    raise ValueError(f"moments must be one of {list(RULES)}; got {name!r}")


def linearized(stage: Stage, k: int, mean: Array, L: Array) -> Moments:
    """The extended Kalman filter: g(x) ≈ g(mean) + J (x - mean)."""
    if stage.jacobian is not None:
        return stage.values(k, mean), L.dot(stage.slopes(k, mean).T), L
    # Central differences along the rows of L. The step weighs the mean's rounding against the curvature.
    sd = np.abs(L).max(0)
    coarseness = np.divide(np.abs(mean), sd, out=np.ones_like(sd), where=sd > 0).max(initial=1)
    step = min(np.finfo(float).eps * coarseness, 1) ** (1 / 3)
    values = stage.values(k, mean + step * np.concatenate([np.zeros_like(L[:1]), L, -L]))
    return values[0], (values[1 : len(L) + 1] - values[len(L) + 1 :]) / (2 * step), L


def weighted(points: Array, weights: Array) -> Rule:
    """The rule that stands in for N(0, I) by some points."""
    roots = np.sqrt(weights)[:, None]

    def rule(stage: Stage, k: int, mean: Array, L: Array) -> Moments:
        offsets = points.dot(L)
        values = stage.values(k, mean + offsets)
        centre = weights.dot(values)
        return centre, roots * (values - centre), roots * offsets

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
    rng: np.random.Generator, samples: int, stage: Stage, k: int, mean: Array, L: Array
) -> Moments:
    offsets = rng.standard_normal((samples, len(L))) @ L
    values = stage.values(k, mean + offsets)
    centre, scale = values.mean(0), 1 / np.sqrt(samples - 1)
    return centre, scale * (values - centre), scale * (offsets - offsets.mean(0))
