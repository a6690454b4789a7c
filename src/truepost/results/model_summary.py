"""As much of a model as a report shows: its equations and its fit to the data, small at any size."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truepost.layout import Array
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.results.equations import equations, settings
from truepost.results.evidence import Evidence, Moments

MAX_PANELS = 4
MAX_STEPS = 200
MAX_ROWS = 40
MAX_POINTS = 400


@dataclass(frozen=True, eq=False)
class FitPanel:
    """Exact and sampled moments along `x`, with the data. An sd is NaN where the result does not hold it.

    `ticks` labels each x where that is no number of the user's. `discrete` says that no line joins them.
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


@dataclass(frozen=True, eq=False)
class ModelSummary:
    kind: str
    equations: str
    settings: tuple[tuple[str, str], ...]
    fits: tuple[FitPanel, ...] = ()
    note: str = ""


def summarise(model: Regression | Trajectory, evidence: Evidence | None) -> ModelSummary:
    fits: list[FitPanel] = []
    note = ""
    if evidence is not None and model.layout.names[0] in evidence.moments.layout.names:
        with np.errstate(all="ignore"):
            if isinstance(model, Regression):
                fits, note = _regression_fits(model, evidence)
            else:
                fits, note = _state_fits(model, evidence.moments)
    # Panels stand in pairs.
    if len(fits) % 2:
        fits.append(_minus_exact(max(fits, key=lambda fit: fit.data_y.size)))
    if any(np.isnan(fit.exact_sd).all() for fit in fits):
        note = f"{note} Where there are no bands, they need more covariances than the result holds.".strip()
    return ModelSummary(type(model).__name__.lower(), equations(model), settings(model), tuple(fits), note)


def _minus_exact(fit: FitPanel) -> FitPanel:
    """The same about a flat line, where the bands can be told apart."""
    rising = np.argsort(fit.x)
    return replace(
        fit,
        y_label=f"{fit.y_label} − exact mean",
        exact_mean=np.zeros_like(fit.x),
        mean=fit.mean - fit.exact_mean,
        data_y=fit.data_y - np.interp(fit.data_x, fit.x[rising], fit.exact_mean[rising]),
    )


def _evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _state_fits(model: Trajectory, moments: Moments) -> tuple[list[FitPanel], str]:
    flats = (moments.exact_mean, moments.exact_sd, moments.mean, moments.sd, moments.error_sizes())
    *columns, errors = (moments.layout.split(flat)["x"] for flat in flats)
    T, n = errors.shape
    worst_step, worst_state = np.unravel_index(errors.argmax(), errors.shape)
    first = int(np.clip(worst_step - MAX_STEPS // 2, 0, max(T - MAX_STEPS, 0)))
    steps = np.arange(first, min(first + MAX_STEPS, T))
    states = sorted([int(worst_state), *(j for j in range(n) if j != worst_state)][:MAX_PANELS])

    time = [model.time[k] for k in steps] if model.time else steps.tolist()
    numeric = not any(isinstance(label, str) for label in time)
    x = np.array(time if numeric else steps, dtype=float)
    axis: dict[str, Any] = {
        "x_label": "time" if model.time else "step",
        "x": x,
        "ticks": () if numeric else tuple(map(str, time)),
    }
    C, d = (
        stack[steps] if len(stack) > 1 else stack.repeat(len(steps), 0)
        for stack in (model.stacks.C, model.stacks.d)
    )
    y, sees = model.y[steps], (C != 0).any(axis=0)

    fits = []
    for j in states:
        # A series that observes one state alone can be drawn on that state's scale.
        alone = sees[:, j] & (sees.sum(axis=1) == 1)
        name = str(model.states[j]) if model.states else f"x[:, {j}]"
        fits.append(
            _panel(axis, name, [column[steps, j] for column in columns], x, ((y - d) / C[..., j])[:, alone])
        )
    if not any(fit.data_y.size for fit in fits):
        exact, sampled = ((C[:, 0] * columns[i][steps]).sum(axis=1) + d[:, 0] for i in (0, 2))
        unknown = np.full(len(steps), np.nan)
        name = str(model.series[0]) if model.series else "y[:, 0]"
        fits.append(_panel(axis, name, [exact, unknown, sampled, unknown], x, y[:, :1]))
    shown = ((len(steps), T, "steps"), (len(states), n, "states"))
    cut = " and ".join(f"{count} of {total:,} {what}" for count, total, what in shown if count < total)
    return fits, cut and f"Shown: {cut}, around the largest error."


def _regression_fits(model: Regression, evidence: Evidence) -> tuple[list[FitPanel], str]:
    X, y = model.X.reshape(-1, model.X.shape[-1]), model.y.ravel()
    rows = np.flatnonzero(~np.isnan(y))
    if not rows.size:
        return [], ""
    varying = np.flatnonzero((X[rows[0]] != X).any(axis=0, where=~np.isnan(y)[:, None]))
    # With the groups' effects, the fit is no single line.
    groups = model.groups if set(model.gaussian.names) <= set(evidence.moments.layout.names) else ()
    is_line = len(varying) == 1 and not groups
    shown = rows[_evenly_spaced(len(rows), MAX_POINTS if is_line else MAX_ROWS)]
    note = (
        f"Shown: {len(shown)} of {len(rows):,} observations, evenly spread." if len(shown) < len(rows) else ""
    )
    if model.groups and not groups:
        note = f"{note} The fit leaves out the groups' effects, which the draws lack.".strip()
    if is_line:
        j = varying[0]
        grid = np.tile(X[rows[0]], (50, 1))
        grid[:, j] = np.linspace(X[rows, j].min(), X[rows, j].max(), len(grid))
        axis: dict[str, Any] = {
            "x_label": str(model.coefficients[j]) if model.coefficients else f"X[:, {j}]",
            "x": grid[:, j],
        }
        return [_panel(axis, "y", _fitted({"theta": grid}, evidence), X[shown, j], y[shown])], note
    axis = {"x_label": "observation", "x": shown.astype(float), "discrete": True}
    design = {"theta": X[shown]} | {group.name: group.columns(shown) for group in groups}
    return [_panel(axis, "y", _fitted(design, evidence), axis["x"], y[shown])], note


def _fitted(design: dict[str, Array], evidence: Evidence) -> list[Array]:
    """The exact and the sampled mean and sd of X θ, where `design` has the columns of X for each variable."""
    moments, covariances = evidence.moments, evidence.covariances
    X, theta = np.hstack(list(design.values())), np.r_[tuple(moments.layout.slices[name] for name in design)]
    positions = {index: position for position, index in enumerate(covariances.indices.tolist())}
    held = [positions[index] for index in theta if index in positions]
    columns = []
    for mean, cov in ((moments.exact_mean, covariances.exact), (moments.mean, covariances.sampled)):
        variance = (
            ((X @ cov[np.ix_(held, held)]) * X).sum(axis=1) if len(held) == len(theta) else np.nan * X[:, 0]
        )
        columns += [X @ mean[theta], np.sqrt(variance.clip(0))]
    return columns


def _panel(axis: dict[str, Any], name: str, columns: list[Array], data_x: Array, data_y: Array) -> FitPanel:
    """`data_y` has a row for each of `data_x`, and any number of columns."""
    data_x, data_y = np.broadcast_arrays(data_x, data_y.T)
    seen = np.isfinite(data_y)
    moments: dict[str, Any] = dict(zip(("exact_mean", "exact_sd", "mean", "sd"), columns, strict=True))
    return FitPanel(y_label=name, data_x=data_x[seen], data_y=data_y[seen], **moments, **axis)
