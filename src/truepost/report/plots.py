"""The report's plots. Each draws `result` on the axes `ax`, by default the current, and returns them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import BboxImage
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox

from truepost.accuracy import EPS
from truepost.layout import Array
from truepost.report.canvas import DATA, EXACT, SAMPLED, label, set_ticks
from truepost.report.entry_axis import label_entries, series_by_series
from truepost.results import Evidence, Result
from truepost.results.estimates import Estimates

MAX_LABELLED = 12
MAX_WRITTEN = 4

# The sampled line has long gaps, so that both show where they coincide.
_EXACT_LINE: dict[str, Any] = {"color": EXACT, "lw": 1.5}
_SAMPLED_LINE: dict[str, Any] = {"color": SAMPLED, "lw": 1.6, "ls": (0, (3.5, 3.5))}
_DRAWS: dict[str, Any] = {"color": "#8c8c8c", "marker": ".", "ls": "", "ms": 3.5, "mew": 0, "label": "draws"}


def plot_errors(result: Result, ax: Axes | None = None, *, moment: Literal["mean", "sd"] = "mean") -> Axes:
    """Each entry's sampled `moment` against the exact one, with two Monte Carlo errors."""
    moments = _evidence(result).moments
    _require("moment", moment, ("mean", "sd"))
    ax = _axes(ax)
    scale = _inverse(moments.exact_sd) * (1 if moment == "mean" else 100)
    error = _drawable((getattr(moments, moment) - getattr(moments, f"exact_{moment}")) * scale)
    margin = _drawable(2 * getattr(moments, f"{moment}_mcse") * scale)
    words = "error of the mean, in exact sds" if moment == "mean" else "error of the sd, in %"
    if len(error) <= MAX_LABELLED:
        entries = np.arange(len(error))
        ax.axvline(0, color=EXACT, label="exact")
        ax.hlines(entries, error - margin, error + margin, color=SAMPLED)
        ax.plot(error, entries, "o", ms=4, color=SAMPLED, label="sampled ± 2 MCSE")
        set_ticks(ax.yaxis, entries, [label(moments.layout.label(i), 22) for i in entries.tolist()])
        ax.set(xlabel=words, ylim=(len(error) - 0.5, -0.5))
        ax.xaxis.set_major_locator(MaxNLocator(5))
    else:
        order = series_by_series(moments.layout)
        entries = np.arange(len(order))
        band: dict[str, Any] = {"color": EXACT, "alpha": 0.2, "lw": 0, "label": "exact ± 2 MCSE"}
        groups = np.array_split(entries, min(len(entries), 400))
        centres, margins = np.array([(g.mean(), margin[order[g]].mean()) for g in groups]).T
        ax.fill_between(centres, -margins, margins, **band)
        ax.axhline(0, color=EXACT, lw=0.8, zorder=3)
        dots: dict[str, Any] = {"marker": ".", "ls": "", "mew": 0, "color": SAMPLED}
        ax.plot(entries, error[order], ms=np.clip(70 / np.sqrt(len(order)), 1, 5), **dots)
        # One fault among thousands of entries must not be a speck.
        largest = np.argsort(-np.abs(error[order]))[:50]
        ax.plot(largest, error[order[largest]], ms=5, label="sampled", **dots)
        ax.set(ylabel=words)
        label_entries(ax.xaxis, moments.layout, order, 3)
    return _legend(ax)


def plot_pair(result: Result, ax: Axes | None = None, *, whitened: bool = False) -> Axes:
    """Draws of the worst pair, with the exact and the sampled ellipses at one and two sds.

    `whitened` takes the coordinates in which the exact ellipses are circles. Of one entry alone, the
    empirical distribution is drawn.
    """
    evidence, ax = _evidence(result), _axes(ax)
    moments, covariances = evidence.moments, evidence.covariances
    pair = list(covariances.worst_pair)
    entries, draws = covariances.indices[pair], _drawable(covariances.worst_pair_draws).T
    names = [label(moments.layout.label(index), 32) for index in entries]
    means = [mean[entries, None] for mean in (moments.exact_mean, moments.mean)]
    covs = [cov[np.ix_(pair, pair)] for cov in (covariances.exact, covariances.sampled)]
    looks: list[dict[str, Any]] = [_EXACT_LINE | {"label": "exact"}, _SAMPLED_LINE | {"label": "sampled"}]
    if pair[0] == pair[1]:
        ax.plot(np.sort(draws[0]), np.linspace(0, 1, draws.shape[1]), color=DATA, label="draws")
        for mean, cov, look in zip(means, covs, looks, strict=True):
            ax.vlines(_drawable(mean[0] + np.sqrt(cov[0, 0]) * np.array([-2, 0, 2])), 0, 1, **look)
        ax.set(xlabel=names[0], ylabel="share of draws below")
    else:
        points = [draws, *(mean + _ellipses(cov) for mean, cov in zip(means, covs, strict=True))]
        if whitened:
            points = [_whitened(xy - means[0], covs[0]) for xy in points]
            names = [f"{names[0]}, in sds", "the other given this, in sds"]
            ax.set_aspect("equal", "datalim")
        for xy, look in zip(points, [_DRAWS, *looks], strict=True):
            ax.plot(*_drawable(xy), **look)
        ax.set(xlabel=names[0], ylabel=names[1])
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return _legend(ax)


def plot_fit(result: Result, ax: Axes | None = None, *, panel: int = 0) -> Axes:
    """The fitted values, or one state's trajectory, with the data and both 95% intervals.

    `panel` counts the panels of the fit, in the order in which the report shows them.
    """
    model = result.model_summary
    if model is None or not model.fits:
        raise ValueError("the fit needs a result that holds draws and a Regression or a Trajectory")
    _require("panel", panel, tuple(range(len(model.fits))))
    ax, fit = _axes(ax), model.fits[panel]
    sides = _band(fit.exact_mean, fit.exact_sd, fit.exact_interval), _band(fit.mean, fit.sd, fit.interval)
    words = " ± 2 sd" if fit.interval is None else ", 95%"
    draw = _draw_intervals if fit.discrete or len(fit.x) == 1 else _draw_bands
    draw(ax, fit.x, *sides, words * bool(np.isfinite(sides[0][1:]).any()))
    if fit.data_y.size:
        size = 4.5 if fit.data_y.size < 120 else 3
        ax.plot(fit.data_x, fit.data_y, ".", ms=size, mew=0, color=DATA, label="data", zorder=1.5)
    if fit.ticks:
        _name_some(ax, fit.x, fit.ticks)
    ax.set(xlabel=label(fit.x_label), ylabel=label(fit.y_label, 32))
    return _legend(ax)


def plot_density(result: Result, ax: Axes | None = None, *, entry: str | None = None) -> Axes:
    """The exact density of a hyperparameter or other single number, over the histogram of its draws.

    `entry` is its name; by default the first's.
    """
    layout = _evidence(result).moments.layout
    densities = {layout.label(density.index): density for density in _estimates(result).densities}
    entry = next(iter(densities), "") if entry is None else entry
    _require("entry", entry, tuple(densities))
    ax, density = _axes(ax), densities[entry]
    edges, heights = _drawable(density.edges), np.nan_to_num(_drawable(density.heights))
    if heights.size and np.isfinite(edges).all():
        ax.stairs(heights, edges, fill=True, color=SAMPLED, alpha=0.4, lw=0, label="draws")
        ax.set_xlim(edges[0] - 0.03 * np.ptp(edges), edges[-1] + 0.03 * np.ptp(edges))
    else:
        ax.vlines(edges, 0, 1, transform=ax.get_xaxis_transform(), color=SAMPLED, label="draws")
    if density.x.size:
        ax.plot(density.x, density.exact, label="exact", **_EXACT_LINE)
    # A density may have no bound at the edge of its support.
    ax.set(xlabel=label(entry, 28), ylim=(0, min(ax.get_ylim()[1], 3 * heights.max(initial=0) or np.inf)))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    set_ticks(ax.yaxis, [], [])
    ax.spines["left"].set_visible(False)
    return _legend(ax)


def plot_intervals(result: Result, ax: Axes | None = None, *, variable: str) -> Axes:
    """The exact and the sampled mean and 95% interval of each entry of a `variable`."""
    moments, estimates = _evidence(result).moments, _estimates(result)
    _require("variable", variable, moments.layout.names)
    ax, place = _axes(ax), moments.layout.slices[variable]
    held = (estimates.indices >= place.start) & (estimates.indices < place.stop)
    if not (entries := estimates.indices[held]).size:
        raise ValueError(f"the result holds the intervals of {variable!r} in its fit: use plot_fit")
    exact = _drawable(np.vstack([moments.exact_mean[entries], estimates.exact_interval[:, held]]))
    sampled = _drawable(np.vstack([moments.mean[entries], estimates.interval[:, held]]))
    _draw_intervals(ax, np.arange(len(entries), dtype=float), exact, sampled, ", 95%")
    names = [moments.layout.label(index)[len(variable) + 1 : -1] for index in entries.tolist()]
    _name_some(ax, np.arange(len(entries)), names)
    ax.set(ylabel=label(variable, 32))
    return _legend(ax)


def plot_covariance(
    result: Result, ax: Axes | None = None, *, which: Literal["exact", "sampled", "difference"] = "difference"
) -> Axes:
    """`which` covariance, in units of the exact sds; or their difference, in Monte Carlo errors."""
    evidence = _evidence(result)
    _require("which", which, ("exact", "sampled", "difference"))
    ax, covariances, layout = _axes(ax), evidence.covariances, evidence.moments.layout
    if which == "difference":
        values, limit = (covariances.sampled - covariances.exact) * _inverse(covariances.mcse), 5
    else:
        scale = _inverse(evidence.moments.exact_sd[covariances.indices])
        values, limit = getattr(covariances, which) * scale * scale[:, None], 1
    order = np.argsort(np.argsort(series_by_series(layout))[covariances.indices])
    colours = "PuOr_r" if which == "difference" else "RdBu_r"
    values = _drawable(values[np.ix_(order, order)])
    ax.imshow(values, colours, vmin=-limit, vmax=limit, interpolation="nearest")
    if len(values) <= MAX_WRITTEN:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            text = f"{value:z.2f}" if abs(value) < 10 else f"{value:.2g}"
            colour = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, text, color=colour, size="small", ha="center", va="center")
    _colour_scale(ax, colours, limit)
    label_entries(ax.yaxis, layout, covariances.indices[order], 8)
    ax.tick_params(labelsize="x-small", length=2)
    ax.set(xticks=[], title="difference, in MCSEs" if which == "difference" else which)
    ax.spines[:].set_visible(True)
    return ax


def plot_convergence(
    result: Result, ax: Axes | None = None, *, moment: Literal["mean", "covariance"] = "mean"
) -> Axes:
    """The error of a `moment` against the number of draws on log axes, with the band of a right sampler."""
    evidence = _evidence(result)
    _require("moment", moment, ("mean", "covariance"))
    ax, curve = _axes(ax), evidence.mean_convergence if moment == "mean" else evidence.cov_convergence
    error, expected, low, high = (
        np.where(values > EPS, _drawable(values), np.nan)
        for values in (curve.error, curve.expected, curve.low, curve.high)
    )
    ax.fill_between(curve.draws, low, high, color=EXACT, alpha=0.2, lw=0)
    ax.plot(curve.draws, expected, color=EXACT, label="right sampler, 1/√N")
    slope = "" if curve.slope is None or not np.isfinite(curve.slope) else f", slope {curve.slope:z.2f}"
    ax.plot(curve.draws, error, "o--", ms=3, color=SAMPLED, label=f"sampled{slope}")
    ax.set(xlabel="draws, N", ylabel=f"RMS error of the {moment}s")
    if np.isfinite([error, expected]).any():
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            decades = np.ptp(np.log10(axis.get_view_interval()))
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2 else (1,)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.9g}"))
        ax.minorticks_off()
    return _legend(ax)


def _name_some(ax: Axes, x: np.ndarray, names: Sequence[str]) -> None:
    """As many evenly spaced places on the x axis as their names have room for."""
    texts = [label(name, 14) for name in names]
    characters = 14 * ax.bbox.width / ax.figure.dpi
    step = math.ceil(len(texts) * (max(map(len, texts)) + 3) / characters)
    if step > 12:  # Whole years, of months or of quarters.
        step = 12 * math.ceil(step / 12)
    set_ticks(ax.xaxis, x[::step], texts[::step])


def _colour_scale(ax: Axes, colours: str, limit: float) -> None:
    """Below the axes. A colour bar would be second axes, and cost as much as the first."""
    place = TransformedBbox(Bbox.from_bounds(0, -0.08, 1, 0.05), ax.transAxes)
    ax.add_artist(BboxImage(place, cmap=colours, data=np.arange(256)[None], clip_on=False))
    for x, value, align in ((0, -limit, "left"), (0.5, 0, "center"), (1, limit, "right")):
        text = f"{value:g}".replace("-", "−")
        ax.text(x, -0.1, text, transform=ax.transAxes, size="small", ha=align, va="top")


def _draw_bands(ax: Axes, x: Array, exact: Array, sampled: Array, words: str) -> None:
    """Each side is (3, len(x)): the mean, and the ends of its band."""
    ax.fill_between(x, *exact[1:], color=EXACT, alpha=0.2, lw=0)
    thin: dict[str, Any] = {"lw": 0.9} if len(x) > 100 else {}
    ax.plot(x, exact[0], label=f"exact{words}", **_EXACT_LINE | thin)
    ax.plot(x, sampled[0], label=f"sampled{words}", **_SAMPLED_LINE | thin)
    ax.plot(x, sampled[1:].T, "--", color=SAMPLED, lw=0.5 if thin else 0.7)


def _draw_intervals(ax: Axes, x: Array, exact: Array, sampled: Array, words: str) -> None:
    """The same, as bars that stand side by side."""
    aside = (np.ptp(x) or 1) * min(0.006, 0.2 / len(x))
    for at, (mean, *ends), colour, name in (
        (x - aside, exact, EXACT, "exact"),
        (x + aside, sampled, SAMPLED, "sampled"),
    ):
        ax.vlines(at, *ends, color=colour, lw=min(1.2, 60 / len(x)))
        ax.plot(at, mean, "o", ms=3.2 if len(x) <= 40 else 2, mew=0, color=colour, label=name + words)
    if len(x) == 1:
        set_ticks(ax.xaxis, x, [f"{x[0]:g}"])
        ax.margins(x=2)


def _band(mean: Array, sd: Array, interval: Array | None) -> Array:
    """Earlier files hold no intervals."""
    return _drawable(np.vstack([mean, mean + np.outer([-2, 2], sd) if interval is None else interval]))


def _sds_and_correlation(cov: Array) -> tuple[Array, float]:
    sd = np.sqrt(np.diag(cov).clip(0))
    return sd, np.clip(np.nan_to_num(cov[0, 1] * _inverse(sd).prod()), -1, 1)


def _ellipses(cov: Array) -> Array:
    """(2, points): the rings at one and two sds, parted by a NaN. A singular covariance gives a line."""
    sd, correlation = _sds_and_correlation(cov)
    angle = np.append(np.linspace(0, 2 * np.pi, 120), np.nan)
    ring = sd[:, None] * np.cos([angle, angle + np.arccos(correlation)])
    return np.hstack([ring, 2 * ring])


def _whitened(centred: Array, cov: Array) -> Array:
    sd, correlation = _sds_and_correlation(cov)
    first, second = centred * _inverse(sd)[:, None]
    # Where one entry fixes the other, what is left of it is rounding, and stays unscaled.
    rest = 1 - correlation**2
    return np.array([first, (second - correlation * first) / (np.sqrt(rest) if rest > 1e-12 else 1)])


def _inverse(values: Array) -> Array:
    """NaN for zero, so that an entry which the model fixes is left blank."""
    return 1 / np.where(values > 0, values, np.nan)


def _drawable(values: Array) -> Array:
    """Matplotlib skips NaN, but overflows on a chain that has run away."""
    return np.where(np.abs(values) < 1e150, values, np.nan)


def _legend(ax: Axes) -> Axes:
    """Above the axes, where it can hide nothing."""
    spacing = {"borderaxespad": 0.1, "columnspacing": 1, "handlelength": 2, "handletextpad": 0.4}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1.0), ncols=3, frameon=False, **spacing)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def _evidence(result: Result) -> Evidence:
    if result.evidence is None:
        raise ValueError(f"the result for {result.name!r} judged no draws, so there is nothing to plot")
    # An infinite moment is left blank, like one that does not exist.
    moments, covariances = result.evidence.moments, result.evidence.covariances
    sd = _finite(moments.exact_sd)
    blank = np.isnan(sd[covariances.indices])
    return replace(
        result.evidence,
        moments=replace(moments, exact_mean=_finite(moments.exact_mean), exact_sd=sd),
        covariances=replace(covariances, exact=np.where(blank | blank[:, None], np.nan, covariances.exact)),
    )


def _estimates(result: Result) -> Estimates:
    if result.estimates is None:
        raise ValueError(
            f"the result for {result.name!r} is from a file that holds no intervals or densities"
        )
    return result.estimates


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _require(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}")
