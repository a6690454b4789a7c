"""A model's fitted values and states, exact beside sampled, with the data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truepost.errors import NotExactError
from truepost.layout import Array, Indices
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory, at_steps
from truepost.results.estimates import LEVELS, Sides, evenly_spaced
from truepost.results.evidence import Moments

MAX_STATES = 6
MAX_STEPS = 600
MAX_POINTS = 600
MAX_INTERVALS = 30
_DRAWS = 4000

# Gives some flat entries as (any number of draws, entries).
Entries = Callable[[Indices], Array]


@dataclass(frozen=True, eq=False)
class FitPanel:
    """Exact and sampled moments along `x`, with the data. What is not known is NaN.

    `ticks` labels each x where that is no number of the user's. `discrete` says that no line joins them.
    The central 95% intervals are (2, len(x)). Files before format version 4 have none.
    """

    x_label: str
    y_label: str
    x: Array
    exact_mean: Array
    exact_sd: Array
    mean: Array
    sd: Array
    data_x: Array
    data_y: Array
    ticks: tuple[str, ...] = ()
    discrete: bool = False
    exact_interval: Array | None = None
    interval: Array | None = None


@np.errstate(all="ignore")
def fits_and_note(
    model: Regression | Trajectory, moments: Moments, sides: Sides
) -> tuple[list[FitPanel], str]:
    """The panels, and what they leave out."""
    if isinstance(model, Regression):
        fits, note = _regression_fits(model, moments, sides)
    else:
        fits, note = _trajectory_fits(model, moments, sides)
    # Panels stand in pairs.
    if len(fits) % 2:
        fits.append(_minus_exact(max(fits, key=lambda fit: fit.data_y.size)))
    return fits, note


def _minus_exact(fit: FitPanel) -> FitPanel:
    """The same about a flat line, where the bands can be told apart and the data are residuals."""
    assert fit.exact_interval is not None and fit.interval is not None
    rising = np.argsort(fit.x)
    return replace(
        fit,
        y_label=f"{fit.y_label} − exact mean",
        exact_mean=np.zeros_like(fit.x),
        mean=fit.mean - fit.exact_mean,
        exact_interval=fit.exact_interval - fit.exact_mean,
        interval=fit.interval - fit.exact_mean,
        data_y=fit.data_y - np.interp(fit.data_x, fit.x[rising], fit.exact_mean[rising]),
    )


def _trajectory_fits(model: Trajectory, moments: Moments, sides: Sides) -> tuple[list[FitPanel], str]:
    T, n = len(model.y), len(model.initial_mean)
    steps, states = evenly_spaced(T, MAX_STEPS), list(model.components[:MAX_STATES])
    first = moments.layout.slices["x"].start + n * steps

    time = [model.time[k] for k in steps] if model.time else steps.tolist()
    numeric = not any(isinstance(label, str) for label in time)
    x = np.array(time if numeric else steps, dtype=float)
    axis: dict[str, Any] = {"x_label": "time" if model.time else "step", "x": x}
    axis["ticks"] = () if numeric else tuple(map(str, time))
    C, d = at_steps(model.stacks.C, steps), at_steps(model.stacks.d, steps)
    y, sees = model.y[steps], (C != 0).any(axis=0)

    fits = []
    intervals = np.reshape(sides.intervals(np.add.outer(states, first).ravel()), (2, 2, len(states), -1))
    for place, j in enumerate(states):
        values = {
            name: getattr(moments, name)[first + j] for name in ("exact_mean", "exact_sd", "mean", "sd")
        }
        values["exact_interval"], values["interval"] = intervals[:, :, place]
        # A series that observes one state alone can be drawn on that state's scale.
        alone = sees[:, j] & (sees.sum(axis=1) == 1)
        name = str(model.states[j]) if model.states else f"x[:, {j}]"
        fits.append(_panel(name, axis | values, x, ((y - d) / C[..., j])[:, alone]))
    if not any(fit.data_y.size for fit in fits):

        def first_series(entries: Entries) -> Array:
            return sum((C[:, 0, j] * entries(first + j) for j in np.flatnonzero(sees[0])), d[None, :, 0])

        name = str(model.series[0]) if model.series else "y" if y.shape[1] == 1 else "y[:, 0]"
        fits.insert(0, _panel(name, axis | _fitted(first_series, moments, sides, steps, 0), x, y[:, :1]))
    notes = [f"{len(steps)} of {T:,} steps, evenly spread"] * (len(steps) < T)
    notes += [f"the first {len(states)} of {n:,} states"] * (len(states) < len(model.components))
    return fits, f"Shown: {'; '.join(notes)}." * bool(notes)


def _regression_fits(model: Regression, moments: Moments, sides: Sides) -> tuple[list[FitPanel], str]:
    """A line, if one column varies. Otherwise the data against their fitted values."""
    X, y = model.X.reshape(-1, model.X.shape[-1]), model.y.ravel()
    observed = np.flatnonzero(~np.isnan(y))
    if not observed.size:
        return [], ""
    if not set(model.gaussian.names) <= set(moments.layout.names):
        return [], "No fit is shown, as the draws lack some of the groups' effects."
    start = {name: place.start for name, place in moments.layout.slices.items()}

    def fitted(rows: Indices, entries: Entries) -> Array:
        effects = (g.X[rows] * entries(start[g.name] + g.index[rows]) for g in model.groups)
        return sum(effects, entries(start["theta"] + np.arange(X.shape[1])) @ X[rows].T)

    varying = np.flatnonzero((X[observed[0]] != X).any(axis=0, where=~np.isnan(y)[:, None]))
    points = observed[evenly_spaced(len(observed), MAX_POINTS)]
    if is_line := len(varying) == 1 and not model.groups:
        x_label = str(model.coefficients[varying[0]]) if model.coefficients else f"X[:, {varying[0]}]"
        data_x = X[points, varying[0]]
    else:
        x_label, data_x = "exact fitted value", fitted(points, lambda i: moments.exact_mean[None, i])[0]
    x, places = np.unique(data_x, return_index=True)
    if not is_line:
        spread = np.searchsorted(x, np.linspace(x[0], x[-1], MAX_INTERVALS))
        kept = np.unique(spread.clip(max=len(x) - 1)) if len(x) > MAX_INTERVALS else slice(None)
        x, places = x[kept], places[kept]
    rows = points[places]
    values = _fitted(lambda e: fitted(rows, e), moments, sides, *np.divmod(rows, y.size // len(model.y)))
    panel = _panel("y", {"x_label": x_label, "x": x, "discrete": not is_line} | values, data_x, y[points])
    notes = [f"{len(points)} of {len(observed):,} observations, evenly spread"] * (
        len(points) < len(observed)
    )
    notes += [f"an interval for {len(rows)} of the fitted values"] * (len(rows) < len(np.unique(data_x)))
    return [panel], f"Shown: {'; '.join(notes)}." * bool(notes)


def _fitted(
    of: Callable[[Entries], Array], moments: Moments, sides: Sides, rows: Indices, series: Indices | int
) -> dict[str, Array]:
    """The moments and intervals of y[rows, series] without its noise: a linear function `of` entries."""
    draws = of(lambda indices: sides.draws(indices, _DRAWS))
    exact = np.full((3, len(rows)), np.nan)
    if hasattr(sides.exact, "fitted"):
        with suppress(NotExactError):
            fit = sides.exact.fitted(rows)
            by_series = np.reshape([fit.sd, *fit.quantile(LEVELS)], (3, len(rows), -1))
            exact = by_series[:, np.arange(len(rows)), series]
    return {
        "exact_mean": of(lambda indices: moments.exact_mean[None, indices])[0],
        "exact_sd": exact[0],
        "exact_interval": exact[1:],
        "mean": of(lambda indices: moments.mean[None, indices])[0],
        "sd": draws.std(axis=0),
        "interval": np.quantile(draws, LEVELS, axis=0),
    }


def _panel(name: str, values: dict[str, Any], data_x: Array, data_y: Array) -> FitPanel:
    """`data_y` has a row for each of `data_x`, and any number of columns."""
    data_x, data_y = np.broadcast_arrays(data_x, data_y.T)
    seen = np.isfinite(data_y)
    return FitPanel(y_label=name, data_x=data_x[seen], data_y=data_y[seen], **values)
