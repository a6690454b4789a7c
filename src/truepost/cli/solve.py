"""`truepost solve`: what a model's exact posterior says."""

import math
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import truepost
from truepost.arrays import require_counts
from truepost.cli.terminal import Printout, lines
from truepost.io.catalogue import load
from truepost.layout import Array, Indices
from truepost.markup import TextTable
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior, interval_levels, summary_header
from truepost.posterior.prediction import Forecast
from truepost.results.equations import priors
from truepost.results.strict_json import plain

# Past these, only the ends of a variable are printed: for coefficients, and for states, effects or forecasts.
MOST_COEFFICIENTS, MOST_ROWS = 400, 100
# The steps that are then printed at the start of a component, and at its end.
FIRST_STEPS, LAST_STEPS = 4, 12
# In a list of flat entries, it stands for those left out.
LEFT_OUT = -1


def add_options(add: Callable[..., Any]) -> None:
    add("--forecast", type=int, metavar="N", help="also forecast a series' next N steps")
    add("--probability", type=float, default=0.95, metavar="P", help="the mass of each central interval")
    add(
        "--method",
        help="textbook, kalman, covariance, information or map; for a regression, textbook, batch "
        "or recursive",
    )


def solve(arguments: Namespace) -> Printout:
    """Print a model's exact posterior means, sds and intervals, and the prior that it used."""
    model, levels = load(arguments.model), interval_levels(arguments.probability)
    if arguments.forecast is not None:
        require_counts(**{"--forecast": arguments.forecast})
        if isinstance(model, Regression):
            raise ValueError(f"--forecast is for a series, and {model.name} is a regression")
    exact: Any = truepost.solve(model, arguments.method)
    ahead = exact.forecast(arguments.forecast) if arguments.forecast else None

    def text() -> str:
        evidence = "none under a flat prior" if exact.log_evidence is None else f"{exact.log_evidence:.10g}"
        closing = lines(*(f"prior: {prior}" for prior in priors(model)), f"log evidence: {evidence}")
        tables = [
            _posterior_table(model, exact, levels),
            *([_forecast_table(ahead, levels)] if ahead else []),
        ]
        return "\n\n".join([*tables, closing])

    def data() -> Any:
        lower, upper = map(exact.layout.split, exact.flat_quantiles(levels, np.arange(exact.layout.size)))
        found = {"name": model.name, "mean": exact.mean, "sd": exact.sd, "log_evidence": exact.log_evidence}
        found |= {
            "prior": priors(model),
            "probability": arguments.probability,
            "lower": lower,
            "upper": upper,
        }
        return plain(
            found | {"error": exact.error} | ({"forecast": _forecast_data(ahead, levels)} if ahead else {})
        )

    return Printout(text, data)


def _posterior_table(model: Regression | Trajectory, exact: Posterior, levels: Array) -> str:
    """The sds, and then the coefficients and effects, or each component through time."""
    places = {name: np.r_[place] for name, place in exact.layout.slices.items()}
    sections = [np.concatenate([places[name] for name in model.unknowns])] if model.unknowns else []
    if isinstance(model, Regression):
        sections.append(_ends(places["theta"], MOST_COEFFICIENTS))
        sections += [_ends(places[group.name], MOST_ROWS) for group in model.groups]
    else:
        components = places["x"].reshape(len(model.y), -1).T[list(model.components)]
        sections += [_ends(own, MOST_ROWS // len(components), FIRST_STEPS, LAST_STEPS) for own in components]
    entries = np.concatenate(sections)
    columns = exact.flat_mean[entries], exact.flat_sd[entries], *exact.flat_quantiles(levels, entries.clip(0))
    return _table("entry", levels, sections, exact.layout.label, columns, exact.is_gaussian)


def _forecast_table(ahead: Forecast, levels: Array) -> str:
    """Each series through time."""
    y = ahead.observation
    series = np.arange(y.variable.size).reshape(y.variable.shape).T
    sections = [_ends(own, MOST_ROWS) for own in series]
    columns = [column.ravel()[np.concatenate(sections)] for column in (y.mean, y.sd, *y.quantile(levels))]
    return _table("forecast", levels, sections, y.variable.label, columns, False)


def _forecast_data(ahead: Forecast, levels: Array) -> dict[str, Any]:
    found: dict[str, Any] = {key: {} for key in ("mean", "sd", "lower", "upper")}
    for name, part in (("y", ahead.observation), ("x", ahead)):
        for key, values in zip(found, (part.mean, part.sd, *part.quantile(levels)), strict=True):
            found[key][name] = values
    return {"time": ahead.variable.coords["time"], **found, "error": ahead.error}


def _ends(entries: Indices, most: int, first: int | None = None, last: int | None = None) -> Indices:
    first, last = first or most // 2, last or most // 2
    if len(entries) <= max(most, first + last + 1):
        return entries
    return np.r_[entries[:first], LEFT_OUT, entries[-last:]]


def _table(
    title: str,
    levels: Array,
    sections: Sequence[Indices],
    label: Callable[[int], str],
    columns: Sequence[Array],
    full_means: bool,
) -> str:
    """`columns` has the numbers of the sections' entries in turn. An empty line follows each section."""
    numbers, rows = zip(*columns, strict=True), []
    for section in sections:
        for entry, (mean, sd, *ends) in zip(section, numbers, strict=False):
            if entry == LEFT_OUT:
                rows.append(["(--json has all)", *["..."] * len(columns)])
                continue
            shown = f"{mean:.10g}" if full_means else _rounded(mean, sd)
            rows.append([label(entry), shown, *(_rounded(value, sd) for value in (sd, *ends))])
        rows.append([""] * (1 + len(columns)))
    return TextTable((title, *summary_header(levels)), rows[:-1]).text()


def _rounded(value: float, sd: float) -> str:
    """To the decimal place of the sd's fourth digit."""
    if not (0 < sd < math.inf and value):
        return f"{value:.10g}"
    place = math.floor(math.log10(sd)) - 3
    if -10 <= place <= 6:
        return f"{value:z.{max(-place, 0)}f}"
    return f"{value:.{min(max(math.floor(math.log10(abs(value))) - place, 0), 16)}e}"
