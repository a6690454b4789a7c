"""The page of a comparison of methods."""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.axes import Axes

from truepost.markup import Code, Element, Heading, Markdown, Paragraph, TextTable
from truepost.report.canvas import DATA, EXACT, SAMPLED, label, panel, set_ticks
from truepost.report.folder import write_page
from truepost.report.page import Figure, Page
from truepost.report.stored import FORMAT_VERSION, read_document, structure
from truepost.studies.compare import Comparison, ComparisonRow

_LEGEND = """
Errors are root-mean-square over the entries, in posterior sds. Beside each, in brackets, is the error that
chance alone gives at that run's efficiency: a right method is near it, and an approximation stays above it.

ESS is the smallest over the entries and their centred squares. Times are those of one core, with warm-up
and without compilation; Stan's include writing every iteration to a text file. The time to an accuracy is
projected at 1/√N, and only for a run that passed. Methods that passed come first, the fastest at the top.
The control, `exact`, draws from the closed form.
"""


def write_comparison(
    comparison: Comparison, out_dir: str | os.PathLike[str], *, command: str | None = None
) -> Path:
    """Writes index.html, report.md and results.json. Returns the first's path."""
    elements: list[Element] = [
        Paragraph(f"Each method ran {comparison.chains} chains of {comparison.draws:,} draws."),
        Markdown(_LEGEND),
    ]
    for model, shown in comparison_tables(comparison).items():
        rows = _ranked(comparison, model)
        elements += [Heading(model), shown]
        if scores := [row.score for row in rows if row.score]:
            seconds = median(score.exact_seconds for score in scores)
            size = (4.5, 1.0 + 0.22 * len(scores))
            images = [
                panel(f"{model}: error of the {moment}", partial(plot_errors, rows, moment), size)
                for moment in ("mean", "covariance")
            ]
            elements += [Paragraph(f"The closed form took {_number(1000 * seconds)} ms."), Figure(images)]
        for row in rows:
            k = row.score.pareto_k if row.score else None
            finding = row.score.finding if row.score else None
            notes = [row.error, finding, None if k is None else f"Pareto k is {k:.2f}"]
            if any(notes):
                elements.append(Paragraph(f"{_title(row, rows)}: {'; '.join(filter(None, notes))}"))
    versions, command = comparison.versions, command or comparison.command
    elements += [Heading("To reproduce"), *([Code(command, "sh")] if command else [])]
    elements.append(Paragraph(", ".join(f"{name} {version}" for name, version in versions.items())))
    data = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "versions": versions,
        **comparison.to_dict(),
    }
    return write_page(Page("Inference methods against the exact posterior", elements), out_dir, data)


def read_comparison(path: str | os.PathLike[str]) -> Comparison:
    """The comparison in a report of this release or an earlier one. `write_comparison` draws it again.

    `path` is the report's results.json, or its folder.
    """

    def build(document: dict[str, Any]) -> Comparison:
        # A stored row has its score's keys among its own.
        rows = [row | {"score": row if row["status"] == "finished" else None} for row in document["rows"]]
        return structure(document | {"rows": rows}, Comparison)

    return read_document(path, "rows", build)


def comparison_tables(comparison: Comparison) -> dict[str, TextTable]:
    header = ["method", "verdict", "mean error", "cov. error", "ESS/s", "ESS/grad."]
    header += [f"s to {comparison.accuracy:g} sd", "run s", "compile s"]
    tables = {}
    for model in dict.fromkeys(row.model for row in comparison.rows):
        rows = _ranked(comparison, model)
        cells = [(_title(row, rows), *_cells(row, comparison.accuracy)) for row in rows]
        tables[model] = TextTable(header, cells, text_columns=2)
    return tables


def plot_errors(rows: Sequence[ComparisonRow], moment: str, ax: Axes) -> None:
    """Each method's error of the "mean" or the "covariance", beside the error that chance alone gives."""
    scored = [(row, row.score) for row in rows if row.score]
    pairs = [
        (s.mean_error, s.mean_noise) if moment == "mean" else (s.cov_error, s.cov_noise) for _, s in scored
    ]
    errors, noises = ([value or math.nan for value in column] for column in zip(*pairs, strict=True))
    places = range(len(scored))
    ax.hlines(places, noises, errors, color=DATA, linewidth=0.6)
    ax.plot(noises, places, "|", color=EXACT, markersize=9, markeredgewidth=1.6, label="chance alone")
    ax.plot(errors, places, "o", color=SAMPLED, markersize=4, label="measured")
    set_ticks(ax.yaxis, places, [label(_title(row, rows)) for row, _ in scored])
    ax.set(xlabel=f"error of the {moment} (posterior sds)", ylim=(len(scored) - 0.5, -0.5))
    if not all(map(math.isnan, errors)):
        shown = [value for value in errors + noises if not math.isnan(value)]
        low, high = math.floor(math.log10(min(shown) / 1.1)), math.ceil(math.log10(max(shown) * 1.1))
        ax.set(xscale="log", xlim=(10.0**low, 10.0**high))
        ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def _ranked(comparison: Comparison, model: str) -> list[ComparisonRow]:
    def rank(row: ComparisonRow) -> tuple[float, float]:
        errors = (row.score.mean_error, row.score.cov_error) if row.score else (None,)
        return row.seconds_to(1) or math.inf, max(math.inf if error is None else error for error in errors)

    return sorted((row for row in comparison.rows if row.model == model), key=rank)


def _title(row: ComparisonRow, rows: Sequence[ComparisonRow]) -> str:
    """The method, and whatever else tells this row from the others."""
    parts = [row.method]
    if row.parameterisation not in (None, "auto"):
        parts.append(str(row.parameterisation))
    if len({other.seed for other in rows}) > 1:
        parts.append(f"seed {row.seed}")
    return ", ".join(parts)


def _cells(row: ComparisonRow, accuracy: float) -> list[str]:
    if (score := row.score) is None:
        return [row.status, *["-"] * 7]
    speeds = (row.ess_per_second, row.ess_per_gradient, row.seconds_to(accuracy))
    return [
        score.verdict,
        f"{_number(score.mean_error)} ({_number(score.mean_noise)})",
        f"{_number(score.cov_error)} ({_number(score.cov_noise)})",
        *map(_number, (*speeds, score.seconds, score.compile_seconds)),
    ]


def _number(value: float | None) -> str:
    """To two digits."""
    if value is None:
        return "-"
    return f"{float(f'{value:.2g}'):,.0f}" if 10 <= value < 1e9 else f"{value:.2g}"
