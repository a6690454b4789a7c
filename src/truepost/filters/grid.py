"""The Bayes filter on a grid, for a scalar state. It shows what a Gaussian filter's assumption costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_floats, require_definite
from truepost.exact.filtered import FilteredMoments
from truepost.filters.angles import OUTLIER_SDS, Angles, refuse_whole_turns, wrap
from truepost.filters.model import Function, NoisyFunction, NonlinearModel, nonlinear_model
from truepost.layout import Array
from truepost.linalg import log_determinant
from truepost.posterior.base import white_logpdf

MAX_POINTS = 4097
# The probability that may lie at the grid's ends, or past them.
MAX_EDGE_MASS = 1e-9
# How far the even and the odd points may differ in their sums. For smooth densities the whole grid's
# error is of the order of this to the fourth power.
MAX_ROUGHNESS = 1e-3
MAX_WINDINGS = 1000


@dataclass(frozen=True, eq=False)
class FilteredDensities(FilteredMoments):
    """Besides the moments, the densities at the points of `grid`, each (T, points)."""

    grid: Array
    density: Array
    predicted_density: Array


class _TooNarrow(ValueError):
    def __init__(self, step: int, below: bool, above: bool) -> None:
        super().__init__(f"grid is too narrow: at step {step} the distribution reaches past its ends")
        self.below, self.above = below, above


class _TooCoarse(ValueError):
    def __init__(self, step: int) -> None:
        super().__init__(f"grid is too coarse: at step {step} the density changes much between two points")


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
    angular_series: Sequence[int] | None = None,
    angular_states: Sequence[int] | None = None,
    turn: float | None = None,
    grid: ArrayLike | None = None,
) -> FilteredDensities:
    """Filters the model of `gaussian_filter`, for a scalar state, by quadrature.

        p(x[k] | y[:k])     = ∫ N(x[k]; f(x), Q) p(x | y[:k]) dx
        p(x[k] | y[:k + 1]) ∝ N(y[k]; g(x[k]), R) p(x[k] | y[:k])

    The arguments are those of `gaussian_filter`, and an angle's noise is a wrapped normal. `grid` has evenly
    spaced states; for an angular state they go once round the circle. Left out, it is widened and refined
    until it holds every distribution. A grid that is too narrow or too coarse is refused.
    """
    covariances, prior = (process_cov, observation_cov), (initial_mean, initial_cov)
    angles = angular_series, angular_states, turn
    model = nonlinear_model(y, transition, observation, *covariances, *prior, inputs, angles)
    if (n := len(model.initial_mean)) > 1:
        raise ValueError(f"grid_filter takes a scalar state, but this one has {n} entries")
    require_definite("initial_cov", model.initial_cov)
    require_definite("process_cov", model.transition.cov)
    require_definite("observation_cov", model.observation.cov)
    if grid is not None:
        return _run(model, _as_grid(grid, model.transition.angles))

    low, high = model.initial_mean[0] + np.sqrt(model.initial_cov[0, 0]) * np.array([-8, 8])
    if circle := model.transition.angles:
        low, high = -circle.turn / 2, circle.turn / 2
    points = 257
    while True:
        try:
            grid = np.linspace(low, high, points)
            return _run(model, grid[:-1] if circle else grid)
        except _TooNarrow as error:
            low, high = low - error.below * (high - low) / 2, high + error.above * (high - low) / 2
        except _TooCoarse as error:
            if points == MAX_POINTS:
                raise ValueError(f"{error}, even with {points} points from {low:g} to {high:g}") from None
            points = 2 * points - 1


def _as_grid(value: ArrayLike, angles: Angles) -> Array:
    grid = as_floats("grid", value)
    if grid.ndim != 1 or not 3 <= len(grid) <= MAX_POINTS:
        raise ValueError(f"grid has shape {grid.shape}, but must be a row of 3 to {MAX_POINTS} points")
    if not grid[1] > grid[0] or np.ptp(np.diff(grid)) > 1e-6 * (grid[1] - grid[0]):
        raise ValueError("grid must rise in even steps")
    is_one_turn = math.isclose(len(grid) * (grid[1] - grid[0]), angles.turn, rel_tol=1e-6)
    if angles and (len(grid) % 2 or not is_one_turn):
        raise ValueError(
            "grid must go once round the circle in an even number of points, as does "
            "np.linspace(-turn / 2, turn / 2, 500, endpoint=False)"
        )
    return grid


def _run(model: NonlinearModel, grid: Array) -> FilteredDensities:
    """Each distribution is held as the probabilities of the grid's cells."""
    f, g = model.transition, model.observation
    steps, spacing = len(model.y), (grid[-1] - grid[0]) / (len(grid) - 1)
    predicted, filtered = np.empty((2, steps, len(grid)))
    expected_y = _values(g, 0, grid)
    is_constant = f.inputs is None and f.cov.ndim == 2
    # The predicted distribution is a mixture: `kernel` has one row for each of the `weights`.
    centres, weights, cov = model.initial_mean[None], np.ones(1), model.initial_cov
    log_evidence = 0.0
    for k in range(steps):
        if k < 2 or not is_constant:
            if k > 0:
                centres, cov = _values(f, k - 1, grid), _cov(f, k - 1)
            if np.sqrt(cov[0, 0]) < spacing:
                raise _TooCoarse(k)
            kernel = _transition_densities(grid, centres, cov, f.angles) * spacing
        halves = np.array([weights[start::2] @ kernel[start::2] for start in (0, 1)])
        predicted[k] = halves.sum(0)
        if k > 0:
            _refuse_jump(f, k - 1, grid, centres, weights)
        if not f.angles:
            outside = weights @ (centres[:, 0] < grid[0]), weights @ (centres[:, 0] > grid[-1])
            _require_inside(k, *(predicted[k, [0, -1]] + outside))
        _refuse_undeclared_series(model, k, grid, expected_y, predicted[k])

        log_likelihood = _log_likelihood(model.y[k] - expected_y, _cov(g, k), g.angles)
        with np.errstate(divide="ignore"):
            peak = (log_likelihood + np.log(predicted[k])).max()
        likelihood = np.exp((log_likelihood - peak).clip(max=700))
        total = predicted[k] @ likelihood
        filtered[k] = predicted[k] * likelihood / total
        log_evidence += np.log(total) + peak

        if not f.angles:
            # A surprising observation can draw on the far ends of this distribution, or of the one before.
            ends = filtered[k, [0, -1]]
            if k > 0:
                ends += weights[[0, -1]] * (kernel[[0, -1]] @ likelihood) / total
            _require_inside(k, *ends)
        if predicted[k, filtered[k].argmax()] < 1e-250:
            raise ValueError(f"y at step {k} is so far from its prediction that the densities underflow")
        roughness = np.abs(halves[0] - halves[1]) @ (1 + likelihood / total) / 2 if k > 0 else 0.0
        if max(roughness, abs(filtered[k, ::2].sum() - filtered[k, 1::2].sum())) > MAX_ROUGHNESS:
            raise _TooCoarse(k)
        weights = filtered[k]
    moments = *_moments(grid, filtered, f.angles), *_moments(grid, predicted, f.angles)
    return FilteredDensities(*moments, float(log_evidence), grid, filtered / spacing, predicted / spacing)


def _require_inside(k: int, below: float, above: float) -> None:
    if max(below, above) > MAX_EDGE_MASS:
        raise _TooNarrow(k, bool(below > MAX_EDGE_MASS), bool(above > MAX_EDGE_MASS))


def _refuse_jump(function: NoisyFunction, k: int, grid: Array, values: Array, probabilities: Array) -> None:
    if not function.angles.is_stated:
        is_likely = probabilities[1:, None] > MAX_EDGE_MASS
        starts = (np.abs(np.diff(values, axis=0)) * is_likely).argmax(0)
        function.refuse_jump(k, grid[:, None], values, starts, starts + is_likely[starts, 0])


def _refuse_undeclared_series(
    model: NonlinearModel, k: int, grid: Array, expected_y: Array, predicted: Array
) -> None:
    g = model.observation
    if g.angles.is_stated:
        return
    _refuse_jump(g, k, grid, expected_y, predicted)
    mean = predicted @ expected_y
    sd = np.sqrt(predicted @ np.square(expected_y - mean) + _cov(g, k).diagonal())
    if (np.abs(model.y[k] - mean) > OUTLIER_SDS * sd).any():
        is_now = np.arange(len(model.y))[:, None] == k
        refuse_whole_turns(model.y, np.where(is_now, mean, np.nan), sd, g.angles)


def _values(function: NoisyFunction, k: int, grid: Array) -> Array:
    values = function.values(k, grid[:, None])
    if not np.isfinite(values).all():
        raise ValueError(f"{function.not_finite(k)}, for a state from {grid[0]:g} to {grid[-1]:g}")
    return values


def _cov(function: NoisyFunction, k: int) -> Array:
    return function.cov[k] if function.cov.ndim == 3 else function.cov


def _windings(cov: Array, angles: Angles) -> Array:
    """The whole turns s that matter in the wrapped normal density, Σₛ N(wrapped residual + s; 0, cov)."""
    most = np.zeros(len(cov), dtype=int)
    most[angles.entries] = np.round(9 * np.sqrt(cov.diagonal()[angles.entries]) / angles.turn)
    if np.prod(2.0 * most + 1) > MAX_WINDINGS:
        raise ValueError(f"the noise of {angles.argument} spans too many turns; is turn in the right unit?")
    return angles.turn * np.array([*product(*(range(-count, count + 1) for count in most))])


def _transition_densities(grid: Array, centres: Array, cov: Array, angles: Angles) -> Array:
    """(centre, point). On the circle, an sd of two turns is already uniform to every digit."""
    residuals = grid - centres
    if angles:
        residuals, cov = wrap(residuals, angles.turn), np.minimum(cov, (2 * angles.turn) ** 2)
    terms = (np.exp(np.square(residuals + s) / (-2 * cov)) for s in _windings(cov, angles))
    return sum(terms) / np.sqrt(2 * np.pi * cov)


def _log_likelihood(residuals: Array, R: Array, angles: Angles) -> Array:
    seen = ~np.isnan(residuals[0])
    factor = np.linalg.cholesky(R[np.ix_(seen, seen)])
    shifted = angles.wrapped(residuals) + _windings(R * seen, angles)[:, None] if angles else residuals[None]
    terms = white_logpdf(shifted[..., seen] @ np.linalg.inv(factor).T)
    return np.logaddexp.reduce(terms) - log_determinant(factor)


def _moments(grid: Array, probabilities: Array, angles: Angles) -> tuple[Array, Array]:
    """Of an angle: the direction of E[exp(ix)], and the mean square of the wrapped distance from it."""
    if angles:
        radian = angles.turn / (2 * np.pi)
        mean = wrap(radian * np.angle(probabilities @ np.exp(1j * grid / radian)), angles.turn)
        deviations = wrap(grid - mean[:, None], angles.turn)
    else:
        mean = probabilities @ grid / probabilities.sum(1)
        deviations = grid - mean[:, None]
    return mean[:, None], (probabilities * np.square(deviations)).sum(1)[:, None, None]
