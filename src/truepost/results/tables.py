"""The tables of a result's evidence."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from truepost.markup import TextTable
from truepost.results.estimates import Estimates
from truepost.results.evidence import AuditCell, Diagnostics, Moments

if TYPE_CHECKING:
    import pandas as pd

MAX_ENTRIES = 8
MAX_SINGLE_NUMBERS = 4


def _shown_entries(moments: Moments) -> list[int]:
    """All entries if they are few. Otherwise the worst, and then a few single numbers such as noise sds."""
    if moments.layout.size <= MAX_ENTRIES:
        return list(range(moments.layout.size))
    # Copies, such as the lags of a seasonal effect, count once.
    distinct: dict[str, int] = {}
    for i in np.argsort(-moments.error_sizes(), kind="stable")[:1000].tolist():
        distinct.setdefault(f"{moments.exact_mean[i]:.9g} {moments.mean[i]:.9g} {moments.sd[i]:.6g}", i)
    worst = list(distinct.values())[:MAX_ENTRIES]
    singles = [moments.layout.slices[v.name].start for v in moments.layout.variables if not v.shape]
    return list(dict.fromkeys(worst + singles[:MAX_SINGLE_NUMBERS]))


def moments_table(moments: Moments) -> TextTable:
    rows = [
        (
            moments.layout.label(index),
            *_compared(moments.exact_mean[index], moments.mean[index], moments.mean_mcse[index]),
            *_compared(moments.exact_sd[index], moments.sd[index], moments.sd_mcse[index]),
        )
        for index in _shown_entries(moments)
    ]
    return TextTable(("entry", "exact mean", "sampled ± MCSE", "z", "exact sd", "sampled ± MCSE", "z"), rows)


def estimates_table(estimates: Estimates, moments: Moments, places: Sequence[int]) -> TextTable:
    """A row for each of some `places` among the estimates' indices."""
    rows = []
    for place, index in zip(places, estimates.indices[list(places)], strict=True):
        exact = moments.exact_mean[index], moments.exact_sd[index], *estimates.exact_interval[:, place]
        sampled = moments.mean[index], moments.sd[index], *estimates.interval[:, place]
        rows.append((moments.layout.label(index), *_summarised(exact, sampled)))
    sides = ((f"{side} mean", "sd", "95% interval") for side in ("exact", "sampled"))
    return TextTable(("entry", *itertools.chain(*sides)), rows)


def _summarised(*sides: tuple[float, ...]) -> Iterator[str]:
    """Each side's mean, sd and interval, down to a digit worth 0.1% to 1% of the first interval's width."""
    width = next((high - low for *_, low, high in sides if 0 < high - low < math.inf), 0)

    def shown(value: float) -> str:
        if not (width and math.isfinite(value)):
            return _number(value, ".6g")
        return _to_digit(value, math.floor(math.log10(width)) - 2)

    for mean, sd, low, high in sides:
        yield from (shown(mean), shown(sd), f"{shown(low)} to {shown(high)}" if low <= high else "n/a")


def _compared(exact: float, sampled: float, mcse: float) -> tuple[str, str, str]:
    """Both values down to the second digit of the Monte Carlo error, and their distance in those errors."""
    if not (0 < mcse < math.inf and math.isfinite(sampled) and math.isfinite(exact)):
        return _number(exact, ".6g"), _number(sampled, ".6g"), ""
    last = math.floor(math.log10(mcse)) - 1
    z = (sampled - exact) / mcse
    distance = f"{z:+z.1f}" if abs(z) < 1e4 else f"{z:+.0e}"
    return _to_digit(exact, last), f"{_to_digit(sampled, last)} ± {_to_digit(mcse, last)}", distance


def _to_digit(value: float, last: int) -> str:
    """Down to the digit worth 10**last."""
    if -7 <= last <= 5 and abs(value) < 1e12:
        return f"{value:z,.{max(-last, 0)}f}"
    if value == 0:
        return "0"
    first = math.floor(math.log10(abs(value)))
    return f"{value:.{min(max(first - last, 0), 15)}e}"


def diagnostics_table(diagnostics: Diagnostics) -> TextTable:
    columns = {
        "largest R-hat": (diagnostics.r_hat, ".3f"),
        "smallest bulk ESS": (diagnostics.ess_bulk, ",.0f"),
        "smallest tail ESS": (diagnostics.ess_tail, ",.0f"),
    }
    if diagnostics.ess_weights is not None:
        columns = {"ESS of the weights": (diagnostics.ess_weights, ",.0f")}
        columns["Pareto k"] = (diagnostics.pareto_k, ".2f")
    columns["divergences"] = (diagnostics.divergences, ",")
    return TextTable(list(columns), [[_number(*column) for column in columns.values()]], text_columns=0)


def cells_table(cells: Sequence[AuditCell]) -> TextTable:
    header = ("target", "most suspect drift", "z", "step size", "dim", "transitions", "moved", "detectable")
    rows = [
        (
            cell.target,
            cell.drift,
            _number(cell.z, "z.1f"),
            f"{cell.step_size:.3g}",
            cell.dim,
            f"{cell.transitions:,}",
            _number(cell.moved, ".0%"),
            _number(cell.detectable_drift, ".2g"),
        )
        for cell in cells
    ]
    return TextTable(header, rows, text_columns=2)


def _number(value: float | None, form: str) -> str:
    return format(value, form) if value is not None and math.isfinite(value) else "n/a"


def moments_frame(moments: Moments | None) -> "pd.DataFrame":
    import pandas as pd

    names = ["exact_mean", "mean", "mean_mcse", "mean_z", "exact_sd", "sd", "sd_mcse", "sd_z"]
    if moments is None:
        return pd.DataFrame(columns=names, index=pd.Index([], name="entry"), dtype=float)
    labels = [variable.label(i) for variable in moments.layout.variables for i in range(variable.size)]
    columns = vars(moments) | dict(zip(("mean_z", "sd_z"), moments.z(), strict=True))
    return pd.DataFrame({name: columns[name] for name in names}, index=pd.Index(labels, name="entry"))
