"""The Bayes filter on a grid, for a scalar state. It shows what a Gaussian filter's assumption costs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_floats, require_definite
from truepost.exact.beliefs import Beliefs
from truepost.filters.nonlinear import Function, Nonlinear, Stage, nonlinear
from truepost.layout import Array
from truepost.linalg import log_determinant
from truepost.posterior.base import white_logpdf

MAX_POINTS = 4097
# The share of a belief that may lie at the grid's ends, or past them.
MAX_EDGE_MASS = 1e-9
# How far the even and the odd points may differ in their sums. For smooth densities the whole grid's
# error is of the order of this to the fourth power.
MAX_ROUGHNESS = 1e-3


@dataclass(frozen=True, eq=False)
class GridBeliefs(Beliefs):
    """Besides the moments, the densities at the points of `grid`, each (T, points)."""

    grid: Array
    density: Array
    predicted_density: Array


class _TooNarrow(ValueError):
    def __init__(self, step: int, below: bool, above: bool) -> None:
        super().__init__(f"grid is too narrow: at step {step} the belief reaches past its ends")
        self.below, self.above = below, above


class _TooCoarse(ValueError):
    def __init__(self, step: int) -> None:
        super().__init__(f"grid is too coarse: at step {step} the belief changes much between two points")


def grid_filter(
    y: ArrayLike,
    transition: Function,
    observation: Function,
    process_cov: ArrayLike,
    observation_cov: ArrayLike,
    initial_mean: ArrayLike,
    initial_cov: ArrayLike,
    inputs: ArrayLike | None = None,
    *,
    grid: ArrayLike | None = None,
) -> GridBeliefs:
    """Filters the model of `gaussian_filter` by quadrature, whatever the shape of the beliefs.

    `grid` has evenly spaced states. Left out, it is widened and refined until it holds every belief.
    A grid that is too narrow or too coarse is refused.
    """
    model = nonlinear(
        y, transition, observation, process_cov, observation_cov, initial_mean, initial_cov, inputs
    )
    if len(model.initial_mean) > 1:
        raise ValueError(
            f"grid_filter takes a scalar state, but this one has {len(model.initial_mean)} entries"
        )
    require_definite("initial_cov", model.initial_cov)
    require_definite("process_cov", model.motion.cov)
    require_definite("observation_cov", model.sensor.cov)
    if grid is not None:
        return _run(model, _as_grid(grid))

    low, high = model.initial_mean[0] + np.sqrt(model.initial_cov[0, 0]) * np.array([-8, 8])
    points = 257
    while True:
        try:
            return _run(model, np.linspace(low, high, points))
        except _TooNarrow as error:
            low, high = low - error.below * (high - low) / 2, high + error.above * (high - low) / 2
        except _TooCoarse as error:
            if points == MAX_POINTS:
                raise ValueError(f"{error}, even with {points} points from {low:g} to {high:g}") from None
            points = 2 * points - 1


def _as_grid(value: ArrayLike) -> Array:
    grid = as_floats("grid", value)
    if grid.ndim != 1 or not 3 <= len(grid) <= MAX_POINTS:
        raise ValueError(f"grid has shape {grid.shape}, but must be a row of 3 to {MAX_POINTS} points")
    if not grid[1] > grid[0] or np.ptp(np.diff(grid)) > 1e-6 * (grid[1] - grid[0]):
        raise ValueError("grid must rise in even steps")
    return grid


def _run(model: Nonlinear, grid: Array) -> GridBeliefs:
    """The beliefs are held as the probabilities of the grid's cells."""
    steps, spacing = len(model.y), (grid[-1] - grid[0]) / (len(grid) - 1)
    predicted, corrected = np.empty((2, steps, len(grid)))
    readings = _values(model.sensor, 0, grid)
    is_constant = model.motion.inputs is None and model.motion.cov.ndim == 2
    # The predicted belief is a mixture: `moves` has one row for each of the `weights`.
    centres, weights, variance = model.initial_mean, np.ones(1), model.initial_cov[0, 0]
    log_evidence = 0.0
    for k in range(steps):
        if k < 2 or not is_constant:
            if k > 0:
                centres, variance = _values(model.motion, k - 1, grid)[:, 0], _cov(model.motion, k - 1)[0, 0]
            if np.sqrt(variance) < spacing:
                raise _TooCoarse(k)
            moves = _normal_densities(grid, centres, variance) * spacing
        halves = np.array([weights[start::2] @ moves[start::2] for start in (0, 1)])
        predicted[k] = halves.sum(0)
        outside = weights @ (centres < grid[0]), weights @ (centres > grid[-1])
        _require_inside(k, *(predicted[k, [0, -1]] + outside))

        log_likelihood = _log_likelihood(model.y[k], readings, _cov(model.sensor, k))
        with np.errstate(divide="ignore"):
            peak = (log_likelihood + np.log(predicted[k])).max()
        likelihood = np.exp((log_likelihood - peak).clip(max=700))
        total = predicted[k] @ likelihood
        corrected[k] = predicted[k] * likelihood / total
        log_evidence += np.log(total) + peak

        # A surprising reading can draw on the far ends of this belief, or of the one before.
        ends = corrected[k, [0, -1]]
        if k > 0:
            ends += weights[[0, -1]] * (moves[[0, -1]] @ likelihood) / total
        _require_inside(k, *ends)
        if predicted[k, corrected[k].argmax()] < 1e-250:
            raise ValueError(f"y at step {k} is so far from its prediction that the densities underflow")
        roughness = np.abs(halves[0] - halves[1]) @ (1 + likelihood / total) / 2 if k > 0 else 0.0
        if max(roughness, abs(corrected[k, ::2].sum() - corrected[k, 1::2].sum())) > MAX_ROUGHNESS:
            raise _TooCoarse(k)
        weights = corrected[k]
    moments = *_moments(grid, corrected), *_moments(grid, predicted)
    return GridBeliefs(*moments, float(log_evidence), grid, corrected / spacing, predicted / spacing)


def _require_inside(k: int, below: float, above: float) -> None:
    if max(below, above) > MAX_EDGE_MASS:
        raise _TooNarrow(k, bool(below > MAX_EDGE_MASS), bool(above > MAX_EDGE_MASS))


def _values(stage: Stage, k: int, grid: Array) -> Array:
    values = stage.values(k, grid[:, None])
    if not np.isfinite(values).all():
        raise ValueError(f"{stage.not_finite(k)}, for a state from {grid[0]:g} to {grid[-1]:g}")
    return values


def _cov(stage: Stage, k: int) -> Array:
    return stage.cov[k] if stage.cov.ndim == 3 else stage.cov


def _normal_densities(grid: Array, centres: Array, variance: float) -> Array:
    return np.exp(np.square(grid - centres[:, None]) / (-2 * variance)) / np.sqrt(2 * np.pi * variance)


def _log_likelihood(y: Array, readings: Array, R: Array) -> Array:
    seen = ~np.isnan(y)
    factor = np.linalg.cholesky(R[np.ix_(seen, seen)])
    return white_logpdf((y - readings)[:, seen] @ np.linalg.inv(factor).T) - log_determinant(factor)


def _moments(grid: Array, probabilities: Array) -> tuple[Array, Array]:
    mean = probabilities @ grid / probabilities.sum(1)
    variance = (probabilities * np.square(grid - mean[:, None])).sum(1)
    return mean[:, None], variance[:, None, None]
