"""A result in words and tables, for the report, the notebook and pandas."""

import math
from typing import TYPE_CHECKING

import numpy as np

from truepost.report.page import Outcome, Table
from truepost.report.sketch import error_sizes
from truepost.results import Diagnostics, Moments, Result, rounded_up

if TYPE_CHECKING:
    import pandas as pd

MAX_ENTRIES = 8
MAX_SCALARS = 4


def outcome(result: Result, anchor: str = "") -> Outcome:
    return Outcome(result.name, result.verdict, _sentence(result), list(map(str, result.findings)), anchor)


def _sentence(result: Result) -> str:
    if any(finding.source == "model" for finding in result.findings):
        if result.verdict != "fail":
            return "The model's log density could not be held against the model statement."
        return "The fault is in the model: its log density is not that of the model statement."
    evidence = result.evidence
    if evidence is None and result.verdict == "pass":
        return "The model's log density is that of the model statement. No draws were judged."
    draws = "The draws"
    if evidence is not None:
        draws = f"The {evidence.chains} × {evidence.draws:,} draws"
    draws += f" from {result.run.sampler}" if result.run else ""
    sentence = {
        "pass": f"{draws} agree with the exact posterior.",
        "fail": f"{draws} contradict the exact posterior.",
        "inconclusive": f"{draws} are not enough for a verdict.",
    }[result.verdict]
    if result.bound is not None and math.isfinite(result.bound):
        bound = float(rounded_up(result.bound))
        sentence += f" The error bound is {bound:g} sd for a mean, {100 * bound:g}% for an sd."
    return sentence


def _shown_entries(moments: Moments) -> list[int]:
    """All entries if they are few, and otherwise the worst first, then a few scalars such as noise sds."""
    if moments.layout.size <= MAX_ENTRIES:
        return list(range(moments.layout.size))
    worst = np.argsort(-error_sizes(moments), kind="stable")[:MAX_ENTRIES].tolist()
    scalars = [moments.layout.slices[v.name].start for v in moments.layout.variables if not v.shape]
    return list(dict.fromkeys(worst + scalars[:MAX_SCALARS]))


def moments_table(moments: Moments) -> Table:
    rows = [
        (
            moments.layout.label(index),
            *_compared(moments.exact_mean[index], moments.mean[index], moments.mean_mcse[index]),
            *_compared(moments.exact_sd[index], moments.sd[index], moments.sd_mcse[index]),
        )
        for index in _shown_entries(moments)
    ]
    return Table(("entry", "exact mean", "sampled ± MCSE", "z", "exact sd", "sampled ± MCSE", "z"), rows)


def _compared(exact: float, sampled: float, mcse: float) -> tuple[str, str, str]:
    """Both values down to the second digit of the Monte Carlo error, and their distance in those errors."""
    if not (0 < mcse < math.inf and math.isfinite(sampled)):
        return f"{exact:.6g}", f"{sampled:.6g}", ""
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


def diagnostics_table(diagnostics: Diagnostics) -> Table:
    columns = {
        "largest R-hat": (diagnostics.r_hat, ".3f"),
        "smallest bulk ESS": (diagnostics.ess_bulk, ",.0f"),
        "smallest tail ESS": (diagnostics.ess_tail, ",.0f"),
        "divergences": (diagnostics.divergences, ","),
    }
    cells = [format(v, form) if v is not None and math.isfinite(v) else "n/a" for v, form in columns.values()]
    return Table(list(columns), [cells], text_columns=0)


def result_to_html(result: Result) -> str:
    """The verdict, the findings and the worst entries, for a notebook."""
    table = "" if result.evidence is None else moments_table(result.evidence.moments).html()
    # The classes keep a notebook from reading dollars in users' names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{outcome(result).html()}{table}</div>'


def result_to_dataframe(result: Result) -> "pd.DataFrame":
    """A row for each entry, with its exact and sampled moments. No rows where no draws were judged."""
    import pandas as pd

    names = ["exact_mean", "mean", "mean_mcse", "mean_z", "exact_sd", "sd", "sd_mcse", "sd_z"]
    if result.evidence is None:
        return pd.DataFrame(columns=names, index=pd.Index([], name="entry"), dtype=float)
    moments = result.evidence.moments
    labels = [variable.label(i) for variable in moments.layout.variables for i in range(variable.size)]
    columns = {name: getattr(moments, name) for name in names if not name.endswith("_z")}
    frame = pd.DataFrame(columns, index=pd.Index(labels, name="entry"))
    for moment in ("mean", "sd"):
        frame[f"{moment}_z"] = (frame[moment] - frame[f"exact_{moment}"]) / frame[f"{moment}_mcse"]
    return frame[names]
