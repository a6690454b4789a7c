"""Two independent searches for the mass of p(u | y), and the refusal of tails that are too heavy.

`climb_to_modes` climbs uphill from the best points of a grid. `subdivide` climbs nothing: it starts from
other points, and halves their spacing wherever the density is not resolved. All is in the unconstrained
coordinates u, where a step of 1 is about a factor of e. A height is a log density, and a depth is how far a
height lies below the greatest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import MarginalDensity, distinct_rows
from truepost.layout import Array, Indices

# The searches reach this far past the first mode and the prior's typical value: a factor of a million.
RANGE = 14.0
# The fewest and the most points an axis that cover the prior at first.
PRIOR_POINTS = 12, 2048
# A likelihood with this many peaks on a line oscillates. It is then resolved wherever the log prior is less
# than PRIOR_DEPTH below its typical value.
FEWEST_PEAKS, POINTS_A_PERIOD, PRIOR_DEPTH = 4, 3, 30.0
MAX_CLIMBS, MAX_CLIMB_STEPS, MAX_CLIMB_DISTANCE = 4, 150, 120.0
# Below this depth nothing adds to a moment, however broad it is and however far away.
NEGLIGIBLE_DEPTH = 100.0
# A point is resolved if log(DEPTH_OFFSET + depth) is within RESOLVED of the line through its neighbours.
# At a Gaussian mode that takes a spacing of 1.4 sds.
DEPTH_OFFSET, RESOLVED = 8.0, 0.12
# How many times a bend is followed without showing a well. It may be a trench or a cliff, which hold no mass.
PATIENCE = 2
MAX_WIDTH = 2.0
# A tail that falls more slowly than this, in log density per unit, counts as one that does not fall.
FLAT_SLOPE = 0.02


class DivergenceError(NotExactError):
    """The posterior's mass, or one of its first two moments, is infinite."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum. `width` is each coordinate's sd with the others fixed, and `sd` its marginal one."""

    point: Array
    height: float
    width: Array
    sd: Array

    @property
    def log_mass(self) -> float:
        """Up to a constant."""
        return self.height + np.log(self.sd).sum()

    def covers(self, point: Array, height: float) -> bool:
        return bool((np.abs(point - self.point) <= self.sd).all()) and height <= self.height + 0.5


@dataclass(frozen=True, eq=False)
class Ridges:
    """N points, each a maximum along at least one axis: the modes, and the ridges that run from them.

    `widths`, (N, k), is the sd along such an axis. Along any other it is such that the Gaussian integral,
    √(2π) width, is the points' spacing. `is_peak`, (N, k), tells which is which.
    """

    points: Array
    heights: Array
    widths: Array
    is_peak: np.ndarray

    @property
    def log_masses(self) -> Array:
        return self.heights + np.log(np.sqrt(2 * np.pi) * self.widths).sum(1)

    def as_modes(self, chosen: Indices) -> list[Mode]:
        return [Mode(self.points[i], self.heights[i], self.widths[i], self.widths[i]) for i in chosen]


def climb_to_modes(density: MarginalDensity) -> tuple[list[Mode], list[Array]]:
    """The first search: its modes, the highest first, and the axes of its grid."""
    modes = climb(density, *_start(density), np.ones(len(density.hyperparameters)), [])
    axes, heights = _resolve_oscillations(density, _first_axes(density, modes[0].point))
    k, points = len(axes), _grid(axes)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(heights, 1, constant_values=-np.inf), (3,) * k)
    peaks = np.flatnonzero((heights == around.max(tuple(range(k, 2 * k)))) & np.isfinite(heights))
    spacings = _grid([np.gradient(axis) for axis in axes])
    for peak in peaks[np.argsort(-heights.flat[peaks])[:MAX_CLIMBS]]:
        modes = climb(density, points[peak], heights.flat[peak], spacings[peak] / 2, modes)
    return modes, axes


def subdivide(density: MarginalDensity, axes: list[Array], mode: Mode) -> Ridges:
    """The second search, which starts midway between the points of the first. `mode` is the best so far.

    A mode of width w shows from far outside it, for at a distance r the depth is (r / w)² / 2. So the log of
    the depth has a logarithmic well there, however small w is, while it is nearly straight on a tail.
    Halving the spacing wherever it bends therefore closes in on every such well, and follows every ridge for
    as long as the ridge could rise to matter.
    """
    k = len(axes)
    stencil = np.vstack([np.zeros(k), -np.eye(k), np.eye(k)])
    # Places and spacings count the first search's points, so that halving them is exact.
    places = _grid([np.arange(1.5, len(axis) - 2) for axis in axes])
    spacings, patience, found, spent = np.ones_like(places), np.full(len(places), PATIENCE), [], 0
    best, top, allowance = mode.point, mode.height, 3 * len(places) + 1000
    while len(places):
        wanted, owner = distinct_rows((places + stencil[:, None] * spacings).reshape(-1, k))
        if (spent := spent + len(wanted)) > _budget(density) or spacings.min() < 2.0**-40:
            raise _unresolved(density)
        points = np.column_stack([np.interp(wanted[:, i], range(len(axes[i])), axes[i]) for i in range(k)])
        heights = density(points)[owner].reshape(2 * k + 1, -1)
        points = points[owner].reshape(2 * k + 1, -1, k)
        if (heights > top).any():
            best, top = points.reshape(-1, k)[np.nanargmax(heights)], np.nanmax(heights)
        gaps = np.abs(points[1:] - points[0]).sum(2).reshape(2, k, -1)

        log_depths = np.log(DEPTH_OFFSET + top - heights)
        is_rough = np.abs(_bend(log_depths, gaps)) > RESOLVED
        is_well = is_rough & (log_depths[1:].reshape(2, k, -1).min(0) > log_depths[0] + RESOLVED / 2)
        patience = np.where(is_well.any(0), PATIENCE, patience - 1)
        split = is_rough.any(0) & (patience >= 0)
        if spent > allowance:
            # A ridge of the likelihood may run on for ever. Where that gets costly, the prior ends it.
            prior = density.prior(np.vstack([points[0], best]))
            split &= prior[:-1] > prior[-1] - NEGLIGIBLE_DEPTH

        is_peak = heights[0] >= heights[1:].reshape(2, k, -1).max(0)
        kept = is_peak.any(0) & ~split & (heights[0] > top - NEGLIGIBLE_DEPTH)
        sds = np.sqrt(gaps.prod(0) / (2 * _bend(heights, gaps).clip(1e-300))).clip(max=MAX_WIDTH)
        widths = np.where(is_peak, sds, gaps.mean(0) / np.sqrt(2 * np.pi))
        found.append((points[0, kept], heights[0, kept], widths.T[kept], is_peak.T[kept]))
        places, spacings, patience = _halved(
            places[split], spacings[split], patience[split], is_rough.T[split]
        )
    points, heights, widths, is_peak = map(np.concatenate, zip(*found, strict=True))
    kept = heights > top - NEGLIGIBLE_DEPTH
    return Ridges(points[kept], heights[kept], widths[kept], is_peak[kept])


def climb(
    density: MarginalDensity, start: Array, height: float, step: Array, known: list[Mode]
) -> list[Mode]:
    """`known`, and the mode above `start` if it is new, the highest first.

    It is a pattern search with Newton steps, and needs the mode only to a fraction of an sd.
    """
    point, stencil, width, sd = start, _stencil(len(start)), step, step
    for _ in range(MAX_CLIMB_STEPS):
        if any(mode.covers(point, height) for mode in known):
            return known
        trials = point + stencil[1:] * step
        heights = density(trials)
        drop, newton, sd = _fit_quadratic(stencil, np.r_[height, heights])
        width, sd = step / np.sqrt(2 * np.nan_to_num(drop, nan=0.5).clip(1e-9)), step * sd
        if newton is not None and np.abs(newton).max() > 0.2:
            trials = np.vstack([trials, point + step * newton / max(1, np.abs(newton).max() / 4)])
            heights = np.r_[heights, density(trials[-1:])]
        heights = np.nan_to_num(heights, nan=-np.inf)
        move = (trials[heights.argmax()] - point) / step
        if rose := heights.max() > height + 0.05:
            point, height = trials[heights.argmax()], heights.max()
        elif (drop <= 1.5).all():
            break
        if (np.isnan(drop) & (step < 1e-3)).any() or np.abs(point - start).max() > MAX_CLIMB_DISTANCE:
            # Far below a mode, the solver's rounding may pass for a slope.
            if any(height < mode.height - 10 * NEGLIGIBLE_DEPTH for mode in known):
                return known
            raise _improper(density, np.where(np.abs(point - start) > 1, np.sign(point - start), 0))
        shrink = np.sqrt(2 * np.nan_to_num(drop, nan=8).clip(0.5, 128))
        onward = rose & (np.abs(move) > 0.99)
        step = np.where(onward, np.minimum(2 * step, 8), np.where(drop <= 1.5, step, step / shrink))
    mode = Mode(point, height, width.clip(max=MAX_WIDTH), np.maximum(sd, width).clip(max=MAX_WIDTH))
    return sorted([*known, mode], key=lambda mode: -mode.height)


def refuse_heavy_tails(density: MarginalDensity, modes: Sequence[Mode], label: Callable[[int], str]) -> None:
    """Follows rays far out, where a tail that diverges shows even if it starts too low to be integrated."""
    centre = modes[0].point
    radius = RANGE + np.abs(np.array([density.typical, *(mode.point for mode in modes)]) - centre).max()
    rays = _stencil(len(centre))[1:]
    # Where the solver gives out, the ray is judged nearer in.
    while len(rays) and radius > RANGE / 2:
        points = centre + rays[:, None] * [[0.85 * radius], [radius]]
        logs, means, sds = density.with_moments(np.vstack([*points, centre]))
        mean, floor = means[-1], sds[-1] ** 2 + (1e-12 * np.abs(means[-1]).max()) ** 2 + np.finfo(float).tiny
        falls = logs[:-1:2] - logs[1::2] - FLAT_SLOPE * 0.15 * radius
        for i in np.flatnonzero(np.isfinite(falls)):
            if falls[i] <= 0:
                raise _improper(density, rays[i])
            pair = slice(2 * i, 2 * i + 2)
            inner, outer = np.log((means[pair] - mean) ** 2 + sds[pair] ** 2 + floor)
            worst = int(np.argmax(outer - inner))
            if (growth := outer[worst] - inner[worst]) >= falls[i]:
                raise DivergenceError(
                    f"the posterior {'mean' if growth / 2 >= falls[i] else 'variance'} of {label(worst)} "
                    f"does not exist: the tail is too heavy as {_heading(density, rays[i])}. "
                    "A prior with a lighter tail, such as a half-normal, would give it one"
                )
        rays, radius = rays[np.isnan(falls)], 0.85 * radius


def refuse_perfect_fit(density: MarginalDensity, mode: Mode) -> None:
    """Where the data fit exactly, a noise scale shrinks until rounding passes for noise and stops it."""
    if not (shrunk := mode.point < density.typical - RANGE / 2).any():
        return
    _, (mean,), (sd,) = density.with_moments(mode.point[None])
    if ((sd > 0) & (sd < 16 * np.finfo(float).eps * np.abs(mean))).any():
        raise _improper(density, np.where(shrunk, -1.0, 0.0))


def _budget(density: MarginalDensity) -> int:
    """The most solves that a search spends before it gives up."""
    return min(60_000 + 30 * density.conditional.search_points, 400_000)


def _start(density: MarginalDensity) -> tuple[Array, float]:
    typical = density.typical
    if np.isfinite(height := density(typical[None])[0]):
        return typical, height
    points = typical + _grid([np.arange(-48.0, 49, 6)] * len(typical))
    heights = density(points)
    if np.isnan(heights).all():
        density.conditional.at(density.constrain(typical))  # The solver's own refusal says more.
        raise NotExactError(f"the density is not finite at any value of {density.names} tried")
    return points[np.nanargmax(heights)], np.nanmax(heights)


def _fit_quadratic(stencil: Array, heights: Array) -> tuple[Array, Array | None, Array]:
    """In units of the stencil's step: the drop along each axis, the Newton step, and the marginal sds."""
    k = stencil.shape[1]
    before, after = heights[np.outer([1, 2], 3 ** np.arange(k)[::-1])]
    drop, is_corner = heights[0] - (before + after) / 2, np.abs(stencil).sum(1) == 2
    precision = -(stencil[is_corner].T * heights[is_corner]) @ stencil[is_corner] / 4
    np.fill_diagonal(precision, 2 * drop)
    if not (np.isfinite(precision).all() and np.linalg.eigvalsh(precision)[0] > 1e-12 * drop.max()):
        return drop, None, np.zeros(k)
    cov = np.linalg.inv(precision)
    return drop, cov @ (after - before) / 2, np.sqrt(np.abs(np.diag(cov)))


def _first_axes(density: MarginalDensity, mode: Array) -> list[Array]:
    """On each axis, points that thin out with the distance from the mode, and quantiles of √prior."""
    typical, k = density.typical, len(mode)
    count = int(np.clip(density.conditional.search_points ** (1 / k), *PRIOR_POINTS))
    axes = []
    for axis, direction in enumerate(np.eye(k)):
        far = np.arcsinh(RANGE + abs(typical[axis] - mode[axis]))
        ladder = mode[axis] + np.sinh(np.linspace(-far, far, 2 * int(far / 0.45) + 3))
        offsets = 1e-3 * np.sinh(np.linspace(-1, 1, 201) * np.arcsinh(RANGE / 1e-3))
        prior = density.prior(typical + offsets[:, None] * direction)
        # The cap keeps a flat prior, which grows without end in u, from drawing every point to its far end.
        weights = np.nan_to_num(np.exp((prior - prior[100]).clip(max=0) / 2))
        cdf = np.cumulative_sum((weights[1:] + weights[:-1]) * np.diff(offsets), include_initial=True)
        quantiles = np.interp((np.arange(count) + 0.382) / count * cdf[-1], cdf, offsets)
        axes.append(np.union1d(ladder, typical[axis] + quantiles))
    return axes


def _resolve_oscillations(density: MarginalDensity, axes: list[Array]) -> tuple[list[Array], Array]:
    """Adds points until the likelihood's oscillations are resolved. Returns the grid's heights too.

    The peak of a frequency shows from no further than its side lobes, so only this finds it and its aliases.
    """

    def on_grid(function: Callable[[Array], Array], axes: list[Array]) -> Array:
        return function(_grid(axes)).reshape([len(axis) for axis in axes])

    heights, usual = on_grid(density, axes), density.prior(density.typical[None])[0]
    while True:
        prior = on_grid(density.prior, axes)
        likelihood = np.where(prior > usual - PRIOR_DEPTH, heights - prior, np.nan)
        too_wide = [_too_wide(points, np.moveaxis(likelihood, axis, -1)) for axis, points in enumerate(axes)]
        axis = int(np.argmax([gaps.mean() for gaps in too_wide]))
        if not too_wide[axis].any():
            return axes, np.where(np.isnan(heights), -np.inf, heights)
        new = ((axes[axis][1:] + axes[axis][:-1]) / 2)[too_wide[axis]]
        if (
            heights.size * (1 + len(new) / len(axes[axis])) > _budget(density) / 2
            or np.isin(new, axes[axis]).any()
        ):
            raise _unresolved(density)
        more = on_grid(density, [new if i == axis else old for i, old in enumerate(axes)])
        axes[axis], order = np.unique(np.r_[axes[axis], new], return_index=True)
        heights = np.concatenate([heights, more], axis).take(order, axis)


def _too_wide(points: Array, lines: Array) -> np.ndarray:
    """Which gaps between `points` are too wide for the peaks of the line that has most, if it oscillates."""
    lines = lines.reshape(-1, len(points))
    middle, higher, lower = (
        lines[:, 1:-1],
        *(f(lines[:, :-2], lines[:, 2:]) for f in (np.maximum, np.minimum)),
    )
    rounding = 1e-3 + 1e-6 * (np.nanmax(lines, initial=-np.inf) - middle)
    is_peak = (middle > higher) & (middle > lower + rounding)
    line = is_peak.sum(1).argmax()
    peaks, is_known = points[1:-1][is_peak[line]], np.isfinite(lines[line])
    if len(peaks) < FEWEST_PEAKS:
        return np.zeros(len(points) - 1, bool)
    # Points too far apart may show a long period by chance, so each takes the shortest near it.
    shortest = np.lib.stride_tricks.sliding_window_view(np.pad(np.diff(peaks), 2, "edge"), 5).min(1)
    periods = np.interp((points[1:] + points[:-1]) / 2, (peaks[1:] + peaks[:-1]) / 2, shortest)
    return (np.diff(points) > periods / POINTS_A_PERIOD) & (is_known[1:] | is_known[:-1])


def _bend(values: Array, gaps: Array) -> Array:
    """How far the stencil's middle lies above the line through its two neighbours on each axis, (k, N)."""
    before, after = values[1:].reshape(gaps.shape)
    return values[0] - (before * gaps[1] + after * gaps[0]) / gaps.sum(0)


def _halved(
    places: Array, spacings: Array, patience: Indices, is_rough: np.ndarray
) -> tuple[Array, Array, Indices]:
    """Each place and its new neighbours, at half the spacing along the axes that are rough there."""
    spacings = np.where(is_rough, spacings / 2, spacings)
    moved = places + _stencil(places.shape[1])[:, None] * (spacings * is_rough)
    both = np.concatenate([moved, np.broadcast_to(spacings, moved.shape)], axis=2)
    distinct, owner = distinct_rows(both.reshape(-1, both.shape[2]))
    inherited = np.zeros(len(distinct), np.intp)
    np.maximum.at(inherited, owner, np.tile(patience, len(moved)))
    places, spacings = np.hsplit(distinct, 2)
    return places, spacings, inherited


def _grid(axes: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _stencil(k: int) -> Array:
    """The origin and its neighbours, with each axis in the order 0, -1, 1."""
    return np.array(list(product((0.0, -1.0, 1.0), repeat=k)))


def _heading(density: MarginalDensity, direction: Array) -> str:
    moving = zip(density.hyperparameters, direction, strict=True)
    ends = [f"{h.name} goes to {h.upper if sign > 0 else h.lower:g}" for h, sign in moving if sign]
    return " and ".join(ends) or f"{density.names} varies"


def _improper(density: MarginalDensity, direction: Array) -> DivergenceError:
    return DivergenceError(
        f"the posterior is improper, as far as it can be followed: its mass does not fall off as "
        f"{_heading(density, direction)}. It needs a prior that rules that limit out, or more data"
    )


def _unresolved(density: MarginalDensity) -> NotExactError:
    return NotExactError(
        f"the posterior of {density.names} is too rough: it has more modes, jumps or narrow ridges than can "
        "be resolved. A narrower prior may leave few enough"
    )
