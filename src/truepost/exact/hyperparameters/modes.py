"""Finding the modes of the scalars' posterior, and refusing one whose tails are too heavy.

Everything here is in the real coordinates of `Support`, where a step of 1 is about a factor of e.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.family import ScalarDensity
from truepost.exact.hyperparameters.support import Support, to_values
from truepost.layout import Array

# The search reaches this far past the mode and the prior's typical value: a factor of a million.
REACH = 14.0
MAX_CLIMB, MAX_CLIMB_STEPS = 120.0, 150
MAX_SCAN_POINTS = 20_000
MAX_SUMMITS = 400
# This far below the top, in log density, a solver's rounding may pass for a summit.
ABYSS = 1000.0
# A tail that falls more slowly than this, in log density per unit, counts as one that does not fall.
FLAT_SLOPE = 0.02

# A local maximum of a scan: its place, its height, and the scan's spacing there.
type Summit = tuple[Array, float, Array]


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum. `width` is each scalar's sd with the other fixed, and `sd` its marginal one."""

    point: Array
    log_density: float
    width: Array
    sd: Array

    def covers(self, point: Array, log_density: float) -> bool:
        return bool((np.abs(point - self.point) <= self.sd).all()) and log_density <= self.log_density + 0.5


def find_modes(density: ScalarDensity, typical: Array) -> list[Mode]:
    """Climbs from `typical`, and then from every summit of a wide scan. The highest mode comes first."""
    first = _climb(density, *_start(density, typical), np.ones(len(typical)), [])
    assert first is not None
    modes = [first]
    for refinements, (summits, is_settled) in enumerate(_scans(density, first.point, typical)):
        known = len(modes)
        for summit, height, gap in summits:
            mode = _climb(density, summit, height, gap / 2, modes)
            if mode is not None and mode not in modes:
                modes.append(mode)
        # A slanting ridge shows ever more summits to a finer scan, but they all lead to one mode.
        if is_settled or (refinements and len(modes) == known):
            return sorted(modes, key=lambda mode: -mode.log_density)
    raise NotExactError(f"the posterior of {_names(density.supports)} has more modes than can be resolved")


def refuse_heavy_tails(
    density: ScalarDensity, modes: Sequence[Mode], typical: Array, label: Callable[[int], str]
) -> None:
    """Follows rays far out, where a tail that diverges shows even if it starts too low to be integrated."""
    centre = modes[0].point
    radius = REACH + np.abs(np.array([typical, *(mode.point for mode in modes)]) - centre).max()
    rays = _stencil(len(centre))[1:]
    # Where the solver gives out, the ray is judged nearer in.
    while len(rays) and radius > REACH / 2:
        points = centre + rays[:, None] * [[0.85 * radius], [radius]]
        logs, means, sds = density.with_moments(np.vstack([*points, centre]))
        mean, floor = means[-1], sds[-1] ** 2 + (1e-12 * np.abs(means[-1]).max()) ** 2 + np.finfo(float).tiny
        falls = logs[:-1:2] - logs[1::2] - FLAT_SLOPE * 0.15 * radius
        for i in np.flatnonzero(np.isfinite(falls)):
            if falls[i] <= 0:
                raise _improper(density.supports, rays[i])
            pair = slice(2 * i, 2 * i + 2)
            inner, outer = np.log((means[pair] - mean) ** 2 + sds[pair] ** 2 + floor)
            worst = int(np.argmax(outer - inner))
            if (growth := outer[worst] - inner[worst]) >= falls[i]:
                raise NotExactError(
                    f"the posterior {'mean' if growth / 2 >= falls[i] else 'variance'} of {label(worst)} "
                    f"does not exist: the tail is too heavy as {_heading(density.supports, rays[i])}. "
                    "A prior with a lighter tail, such as a half-normal, would give it one"
                )
        rays, radius = rays[np.isnan(falls)], 0.85 * radius


def refuse_perfect_fit(density: ScalarDensity, mode: Mode, typical: Array) -> None:
    """Where the data fit exactly, a noise scale shrinks until rounding passes for noise and stops it."""
    if not (shrunk := mode.point < typical - REACH / 2).any():
        return
    _, (mean,), (sd,) = density.with_moments(mode.point[None])
    if ((sd > 0) & (sd < 16 * np.finfo(float).eps * np.abs(mean))).any():
        raise _improper(density.supports, np.where(shrunk, -1.0, 0.0))


def _start(density: ScalarDensity, typical: Array) -> tuple[Array, float]:
    if np.isfinite(height := density(typical[None])[0]):
        return typical, height
    points = typical + np.array(list(product(np.arange(-48.0, 49, 6), repeat=len(typical))))
    logs = density(points)
    if np.isnan(logs).all():
        density.family.at(to_values(density.supports, typical))  # The solver's own refusal says more.
        raise NotExactError(f"the density is not finite at any value of {_names(density.supports)} tried")
    return points[np.nanargmax(logs)], np.nanmax(logs)


def _climb(
    density: ScalarDensity, start: Array, height: float, step: Array, known: Sequence[Mode]
) -> Mode | None:
    """A pattern search with Newton steps. It needs the mode only to a fraction of an sd.

    A climb that finds no top is refused, unless it ends far below a known mode: that gives None.
    """
    point, stencil = start, _stencil(len(start))
    for _ in range(MAX_CLIMB_STEPS):
        for mode in known:
            if mode.covers(point, height):
                return mode
        trials = point + stencil[1:] * step
        logs = density(trials)
        drop, newton, sd = _fit_quadratic(np.r_[height, logs])
        if newton is not None and np.abs(newton).max() > 0.2:
            trials = np.vstack([trials, point + step * newton / max(1, np.abs(newton).max() / 4)])
            logs = np.r_[logs, density(trials[-1:])]
        logs = np.nan_to_num(logs, nan=-np.inf)
        move = (trials[logs.argmax()] - point) / step
        rose = logs.max() > height + 0.05
        if rose:
            point, height = trials[logs.argmax()], logs.max()
        elif (drop <= 1.5).all():
            width = step / np.sqrt(2 * drop.clip(1e-9))
            return Mode(point, height, width.clip(max=2), np.maximum(step * sd, width).clip(max=2))
        if (np.isnan(drop) & (step < 1e-3)).any() or np.abs(point - start).max() > MAX_CLIMB:
            break
        shrink = np.sqrt(2 * np.nan_to_num(drop, nan=8).clip(0.5, 128))
        onward = rose & (np.abs(move) > 0.99)
        step = np.where(onward, np.minimum(2 * step, 8), np.where(drop <= 1.5, step, step / shrink))
    if any(height < mode.log_density - ABYSS for mode in known):
        return None
    raise _improper(density.supports, np.where(np.abs(point - start) > 1, np.sign(point - start), 0))


def _fit_quadratic(logs: Array) -> tuple[Array, Array | None, Array]:
    """From a stencil, in units of its step: the drop along each axis, the way to the top, and the sds."""
    k = 1 if len(logs) == 3 else 2
    grid = logs.reshape((3,) * k)
    lines = grid[None] if k == 1 else np.array([grid[:, 0], grid[0]])
    drop, gradient = lines[:, 0] - (lines[:, 1] + lines[:, 2]) / 2, (lines[:, 2] - lines[:, 1]) / 2
    curvature = np.diag(2 * drop)
    if k == 2:
        curvature[0, 1] = curvature[1, 0] = (grid[1, 2] + grid[2, 1] - grid[1, 1] - grid[2, 2]) / 4
    if not (np.isfinite(logs).all() and drop[0] > 0 and np.linalg.det(curvature) > 0):
        return drop, None, np.zeros(k)
    cov = np.linalg.inv(curvature)
    return drop, cov @ gradient, np.sqrt(np.abs(np.diag(cov)))


def _scans(density: ScalarDensity, centre: Array, typical: Array) -> Iterator[tuple[list[Summit], bool]]:
    """The local maxima of ever finer scans, and whether their count has settled.

    The density of a scale has basins about as wide as they are far apart, so the spacing grows with the
    distance. A bounded or real scalar, such as a frequency, can have any number: its scan is even, and
    only that is made finer.
    """
    k = len(centre)
    even = [support.ends != 1 for support in density.supports]
    axes = []
    for middle, usual, is_even in zip(centre, typical, even, strict=True):
        far = np.arcsinh(REACH + abs(usual - middle))
        side = int(np.ceil(far / (0.4 if k == 1 else 0.55)))
        axis = middle + np.sinh(np.arange(-side, side + 1) * far / side)
        axes.append(np.union1d(axis, np.linspace(-3, 3, 32 // k)) if is_even else axis)
    previous = None
    while np.prod([len(axis) for axis in axes]) <= MAX_SCAN_POINTS:
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        logs = np.nan_to_num(density(points.reshape(-1, k)), nan=-np.inf).reshape(points.shape[:-1])
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(logs, 1, constant_values=-np.inf), (3,) * k)
        is_summit = (logs == windows.max(tuple(range(k, 2 * k)))) & (logs > -np.finfo(float).max)
        count = (is_summit & ((logs > logs.max() - ABYSS) | (np.abs(points) <= 3).all(-1))).sum()
        if is_summit.sum() > MAX_SUMMITS:
            break
        gaps = np.stack(np.meshgrid(*map(np.gradient, axes), indexing="ij"), axis=-1)
        summits = list(zip(points[is_summit], logs[is_summit], gaps[is_summit], strict=True))
        yield summits, not any(even) or count in (1, previous)
        previous = count
        axes = [np.union1d(a, (a[1:] + a[:-1]) / 2) if e else a for a, e in zip(axes, even, strict=True)]


def _stencil(k: int) -> Array:
    """The origin and its neighbours; it reshapes to (3,) * k, with each axis in the order 0, -1, 1."""
    return np.array(list(product((0.0, -1.0, 1.0), repeat=k)))


def _names(supports: Sequence[Support]) -> str:
    return " and ".join(support.name for support in supports)


def _heading(supports: Sequence[Support], direction: Array) -> str:
    moving = [(s.name, s.upper if d > 0 else s.lower) for s, d in zip(supports, direction, strict=True) if d]
    return " and ".join(f"{name} goes to {end:g}" for name, end in moving) or f"{_names(supports)} varies"


def _improper(supports: Sequence[Support], direction: Array) -> NotExactError:
    return NotExactError(
        f"the posterior is improper, as far as it can be followed: its mass does not fall off as "
        f"{_heading(supports, direction)}. It needs a prior that rules that limit out, or more data"
    )
