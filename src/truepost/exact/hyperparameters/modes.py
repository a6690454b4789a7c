"""Searches for the mass of p(u | y), and the refusal of tails that are too heavy.

With one or two hyperparameters, `climb_to_modes` climbs uphill from the best points of a grid. `subdivide`
then climbs nothing: it starts from other points, and halves their spacing wherever the density is not
resolved. With more, `climb_from_everywhere` repeats itself from new points until it finds nothing new.

All is in the unconstrained coordinates u, where a step of 1 is about a factor of e. A height is a log
density, and a depth is how far a height lies below the greatest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from truepost.accuracy import EPS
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
# The fewest and the most climbs in a round from scattered points, the most rounds, and the most modes.
SCATTERED_CLIMBS, MAX_ROUNDS, MAX_MODES = (16, 128), 8, 64
# A round has RAYS · 2ᵏ rays, each looked at at these parts of its length.
RAYS, RAY_STOPS = 16, 0.75 ** np.arange(11, -1, -1)
# A mode this far below the heaviest, in log mass, is no reason for another round.
LIGHT_MODE = 20.0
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
# Below this depth, a rise that is tiny beside the depth is the likelihood settling on a floor.
FLOOR_DEPTH = 1e6


class DivergenceError(NotExactError):
    """The posterior's mass, or one of its first two moments, is infinite."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum. `width` is each coordinate's sd with the others fixed, and `sd` its marginal one."""

    point: Array
    height: float
    width: Array
    sd: Array
    correlation: Array

    @property
    def cov(self) -> Array:
        return self.correlation * np.outer(self.sd, self.sd)

    @property
    def log_mass(self) -> float:
        """Up to a constant."""
        return self.height + np.log(self.sd).sum() + np.linalg.slogdet(self.correlation)[1] / 2

    def covers(self, points: Array, heights: Array | float) -> np.ndarray:
        return (np.abs(points - self.point) <= self.sd).all(-1) & (heights <= self.height + 0.5)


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
        unit = np.eye(self.points.shape[1])
        return [Mode(self.points[i], self.heights[i], self.widths[i], self.widths[i], unit) for i in chosen]


def climb_to_modes(density: MarginalDensity) -> tuple[list[Mode], list[Array]]:
    """The first search: its modes, the highest first, and the axes of its grid."""
    modes = _first_mode(density)
    axes, heights = _resolve_oscillations(density, _first_axes(density, modes[0].point))
    k, points = len(axes), _grid(axes)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(heights, 1, constant_values=-np.inf), (3,) * k)
    peaks = np.flatnonzero((heights == around.max(tuple(range(k, 2 * k)))) & np.isfinite(heights))
    spacings = _grid([np.gradient(axis) for axis in axes])
    best = peaks[np.argsort(-heights.flat[peaks])[:MAX_CLIMBS]]
    return climb(density, points[best], spacings[best] / 2, modes), axes


def climb_from_everywhere(
    density: MarginalDensity,
    label: Callable[[int], str],
    rng: np.random.Generator,
    show: Callable[[str], None],
) -> list[Mode]:
    """The modes, the highest first, once two rounds in a row have found no new one that matters.

    A round climbs from Sobol points that cover the prior and the far surroundings of the first mode, from
    where the density rises again on rays out of the modes, and from the `_relatives` of each new mode.
    """
    from scipy.stats import qmc

    modes = heavy = new = _first_mode(density)
    axes, quiet, k = _first_axes(density, modes[0].point), 0, len(density.hyperparameters)
    count, sobol = (
        int(np.clip(density.conditional.search_points // 8, *SCATTERED_CLIMBS)),
        qmc.Sobol(k, rng=rng),
    )
    for _ in range(MAX_ROUNDS):
        places = sobol.random(RAYS * 2**k)
        points = np.column_stack([np.quantile(a, place) for a, place in zip(axes, places.T, strict=True)])
        origins = np.resize([mode.point for mode in heavy], points.shape)
        # Those points lie mostly along the axes, so every other ray takes any direction.
        ways = np.where(
            np.arange(len(points))[:, None] % 2, points - origins, 4 * rng.normal(size=points.shape)
        )
        rays = origins[:, None] + RAY_STOPS[:, None] * ways[:, None]
        heights = density(rays.reshape(-1, k)).reshape(len(rays), -1)
        rises = np.where(np.diff(heights) > 0.05, heights[:, 1:], -np.inf)
        best = np.argsort(-rises.max(1))[: min(count, (rises > -np.inf).any(1).sum())]
        risen = rays[best, rises[best].argmax(1) + 1]
        starts = np.vstack([points[:count], risen, *(_relatives(density, mode) for mode in new)])
        known, modes = modes, climb(density, starts, np.full_like(starts, 0.25), modes)
        heavy = [m for m in modes if m.log_mass > max(other.log_mass for other in modes) - LIGHT_MODE]
        new = [mode for mode in heavy if mode not in known]
        show(f"{len(heavy)} modes so far")
        if (quiet := 0 if new else quiet + 1) == 2:
            return modes
        if len(heavy) > MAX_MODES:
            break
    refuse_heavy_tails(density, modes, label)  # A level tail passes for endless modes.
    raise _unresolved(density)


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


def climb(density: MarginalDensity, starts: Array, steps: Array, known: list[Mode]) -> list[Mode]:
    """`known`, and the new modes above the `starts`, (N, k), the highest first.

    It is a pattern search with Newton steps, and needs each mode only to a fraction of an sd.
    """
    k, modes = starts.shape[1], list(known)
    points, heights = starts, density(starts) if len(starts) else np.empty(0)
    is_going = np.isfinite(heights)
    for remaining in reversed(range(MAX_CLIMB_STEPS)):
        for mode in modes:
            is_going &= ~mode.covers(points, heights)
        if not is_going.any():
            break
        starts, points, heights, steps = (array[is_going] for array in (starts, points, heights, steps))
        trials = points[:, None] + _differences(k) * steps[:, None]
        tried = density(trials.reshape(-1, k)).reshape(len(points), -1)
        drops, newton, covs = _fit_quadratics(heights, tried, k)
        # Newton's step is tried within reach of the stencil, whole, and longer, as a steep wall needs.
        length, whole = np.abs(newton).max(1), np.abs(newton * steps).max(1)
        factors = np.minimum([4 / length, 2 / whole, 8 / whole], [[1], [1], [4]]).T
        leaps = points[:, None] + factors[..., None] * (newton * steps)[:, None]
        is_tried, leapt = length[:, None] > [0.2, 4, 1], np.full(factors.shape, np.nan)
        if is_tried.any():
            leapt[is_tried] = density(leaps[is_tried])
        trials, tried = np.hstack([trials, leaps]), np.nan_to_num(np.hstack([tried, leapt]), nan=-np.inf)
        best = trials[np.arange(len(points)), tried.argmax(1)]
        rose = tried.max(1) > heights + 0.05
        onward = rose[:, None] & (np.abs(best - points) > 0.99 * steps)
        points, heights = np.where(rose[:, None], best, points), np.where(rose, tried.max(1), heights)

        is_going = (rose | ~(drops <= 1.5).all(1)) & (remaining > 0)
        for i in sorted(np.flatnonzero(~is_going), key=lambda i: -heights[i]):
            if not any(mode.covers(points[i], heights[i]) for mode in modes):
                modes.append(_mode(points[i], heights[i], steps[i], drops[i], covs[i]))
        is_lost = (np.isnan(drops) & (steps < 1e-3)).any(1) | (
            np.abs(points - starts).max(1) > MAX_CLIMB_DISTANCE
        )
        for i in np.flatnonzero(is_lost & is_going):
            # Far below a mode, the solver's rounding may pass for a slope.
            if not any(heights[i] < mode.height - 10 * NEGLIGIBLE_DEPTH for mode in modes):
                moved = points[i] - starts[i]
                raise _improper(density, np.where(np.abs(moved) > 1, np.sign(moved), 0), may_be_funnel=k > 2)
        is_going &= ~is_lost
        shrink = np.sqrt(2 * np.nan_to_num(drops, nan=8).clip(0.5, 128))
        steps = np.where(onward, np.minimum(2 * steps, 8), np.where(drops <= 1.5, steps, steps / shrink))
    return sorted(modes, key=lambda mode: -mode.height)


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
        # A fixed jitter gives the likelihood a floor far below the mode, which a ray may still be nearing.
        if (is_deep := (falls <= 0) & (logs[1::2] < logs[-1] - NEGLIGIBLE_DEPTH)).any():
            near, far = (density(centre + rays[is_deep] * (1.7 * radius + more)) for more in (0, 2))
            is_level = np.abs(near - far) <= 2 * FLAT_SLOPE + 1e-12 * np.abs(far)
            is_settling = logs[-1] - far > np.maximum(FLOOR_DEPTH, 1e4 * (far - near))
            falls[np.flatnonzero(is_deep)[~is_level & ((near > far) | is_settling)]] = np.inf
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
    if ((sd > 0) & (sd < 16 * EPS * np.abs(mean))).any():
        raise _improper(density, np.where(shrunk, -1.0, 0.0))


def _budget(density: MarginalDensity) -> int:
    """The most solves that a search spends before it gives up."""
    return min(60_000 + 30 * density.conditional.search_points, 400_000)


def _first_mode(density: MarginalDensity) -> list[Mode]:
    points = density.typical[None]
    if np.isnan(heights := density(points)).all():
        k = points.shape[1]
        points = points + _grid([np.linspace(-48, 48, 17)] * k if k <= 2 else [np.linspace(-8, 8, 3)] * k)
        if np.isnan(heights := density(points)).all():
            density.conditional.at(density.constrain(density.typical))  # The solver's own refusal says more.
            raise NotExactError(f"the density is not finite at any value of {density.names} tried")
    return climb(density, points[[np.nanargmax(heights)]], np.ones_like(points[:1]), [])


def _relatives(density: MarginalDensity, mode: Mode) -> Array:
    """Where a symmetry would put another mode, and the peaks of the lines through this one."""
    value, k = density.constrain(mode.point), len(mode.point)
    signs = [
        (1, -1) if h.lower < -own < h.upper else (1,)
        for h, own in zip(density.hyperparameters, value, strict=True)
    ]
    values = list(value * np.array(list(product(*signs)))[1:])
    for pair in map(list, combinations(range(k), 2)):
        values.append(value.copy())
        values[-1][pair] = value[pair[::-1]]
    found = [density.unconstrain(np.array(values))]
    for is_moved, axis in zip(np.eye(k, dtype=bool), _first_axes(density, mode.point), strict=True):
        line = np.where(is_moved, axis[:, None], mode.point)
        heights = density(line)
        found.append(line[1:-1][(heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])])
    points = np.vstack(found)
    return points[np.isfinite(points).all(1)]


def _differences(k: int) -> Array:
    """The steps that give a gradient and a Hessian: each axis and each sum of two, forward and then back."""
    unit, (first, second) = np.eye(k), np.triu_indices(k, 1)
    forward = np.vstack([unit, unit[first] + unit[second]])
    return np.vstack([forward, -forward])


def _fit_quadratics(heights: Array, around: Array, k: int) -> tuple[Array, Array, Array]:
    """In units of the steps: the drop along each axis, Newton's step, and the covariance, or else zeros."""
    (forward, back), (first, second) = np.hsplit(around, 2), np.triu_indices(k, 1)
    drops, precisions = heights[:, None] - (forward + back) / 2, np.zeros((len(heights), k, k))
    precisions[:, range(k), range(k)] = 2 * drops[:, :k]
    precisions[:, second, first] = drops[:, k:] - drops[:, first] - drops[:, second]
    is_known = np.isfinite(precisions).all((1, 2))[:, None]
    curvatures, directions = np.linalg.eigh(np.where(is_known[..., None], precisions, 0))
    least = 1e-12 * np.abs(curvatures).max(1, keepdims=True) + 1e-100
    # Where the density curves upward, the step still goes uphill.
    covs = directions / np.maximum(np.abs(curvatures), least)[:, None] @ directions.mT
    newton = np.vecdot(covs, np.where(is_known, forward - back, 0)[:, None, :k]) / 2
    return drops[:, :k], newton, covs * (curvatures > least).all(1)[:, None, None]


def _mode(point: Array, height: float, step: Array, drop: Array, cov: Array) -> Mode:
    width, sd = step / np.sqrt(2 * np.nan_to_num(drop, nan=0.5).clip(1e-9)), np.sqrt(cov.diagonal())
    correlation = cov / np.outer(sd, sd) if sd.all() else np.eye(len(sd))
    return Mode(
        point,
        height,
        width.clip(max=MAX_WIDTH),
        np.maximum(step * sd, width).clip(max=MAX_WIDTH),
        correlation,
    )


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


def _improper(density: MarginalDensity, direction: Array, may_be_funnel: bool = False) -> DivergenceError:
    funnel = ". If one hyperparameter is the sd of others, this may be a funnel: write those non-centred"
    return DivergenceError(
        f"the posterior is improper, as far as it can be followed: its mass does not fall off as "
        f"{_heading(density, direction)}. It needs a prior that rules that limit out, or more data"
        + funnel
        * may_be_funnel
    )


def _unresolved(density: MarginalDensity) -> NotExactError:
    return NotExactError(
        f"the posterior of {density.names} is too rough: it has more modes, jumps or narrow ridges than can "
        "be resolved. A narrower prior may leave few enough"
    )
