"""The page of the power study."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from truepost.markup import Element, Heading, Markdown, Paragraph, TextTable
from truepost.report.folder import write_page
from truepost.report.page import Page
from truepost.report.stored import FORMAT_VERSION, read_document, structure
from truepost.results.strict_json import plain
from truepost.studies.power import PowerRow, PowerStudy, Rate

_ABOUT = """
How often `truepost.check` raises a false alarm, and how often it catches a fault, at `alpha={alpha:g}`.
Runs are 4 chains of 1,000 draws unless a case says otherwise. Each rate is a count, with its 95% interval.
`truepost power --repeats {repeats} --seed {seed}` writes this page, in about {minutes:g} CPU-minutes.

- **ArviZ recipe:** every mean and sd within ArviZ's MCSE, with a Bonferroni cut at the same `alpha`. It is
  slow, so it sees only the first repeats. Neither peer applies where the posterior gives no moments.
- **`rtol=0.1`:** every mean and sd within 10%. A mean is also allowed 0.1 sd, or none near zero would match.
"""
_GROUPS = {
    "simulated": "Right draws: simulated chains. The 200-D posterior is that of tracking.",
    "unknown noise": "Right draws: simulated chains of posteriors that are not Gaussian.",
    "real samplers": "Right draws: real samplers. NUTS is nutpie at its defaults.",
    "no moments": "Right draws: simulated chains of posteriors whose moments do not exist or are not given.",
    "other samplers": "Right draws: other families of samplers, each written out in full.",
    "past the limits": "Right draws that hide their dependence, for which no false-alarm rate is promised.",
    "stored": "Right draws, rounded as files round them.",
    "weighted": "Right draws with weights. SMC and nested sampling also give their log evidence.",
    "bias allowed": "Errors that equal the tolerance of 0.2, so that inconclusive is the right verdict.",
    "wrong weights": "Weighted samplers with faults.",
    "planted": "Faults planted in simulated chains, whose autocorrelation is 0.5 unless stated.",
    "broken samplers": "Real samplers with real faults.",
    "never a pass": "Draws that must never pass.",
}


def write_power(study: PowerStudy, out_dir: str | os.PathLike[str]) -> Path:
    """Writes index.html, report.md and results.json. Returns the first's path."""
    return write_page(Page("Error rates of the check", list(_blocks(study))), out_dir, power_to_dict(study))


def read_power(path: str | os.PathLike[str]) -> PowerStudy:
    """The study in a report of this release or an earlier one. `write_power` writes it again.

    `path` is the report's results.json, or its folder.
    """

    def build(document: dict[str, Any]) -> PowerStudy:
        study = document["power"]
        # The name that this group has in the files of early releases.
        rows = [
            row | {"group": "never a pass"} if row["group"] == "degenerate" else row for row in study["rows"]
        ]
        return structure(study | {"rows": rows}, PowerStudy)

    return read_document(path, "power", build)


def power_to_dict(study: PowerStudy) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "power": plain(study)}


def power_summary(study: PowerStudy) -> TextTable:
    """One row for each group of cases."""
    rows = []
    for group, members in _grouped(study).items():
        columns = (
            [getattr(row, name) for row in members] for name in ("fail", "inconclusive", "arviz", "rtol")
        )
        fail, *others = (Rate.pooled(column) for column in columns)
        worst = max(map(_unwanted, members), key=lambda rate: rate.count / rate.repeats)
        rows.append([group, members[0].expect, _rate(fail), _count(worst), *map(_percent, others)])
    header = ["cases", "wanted", "fail", "unwanted, worst case", "inconclusive", "ArviZ recipe", "rtol=0.1"]
    return TextTable(header, rows, text_columns=2)


def _unwanted(row: PowerRow) -> Rate:
    fail, repeats = row.fail.count, row.fail.repeats
    counts = {"fail": repeats - fail, "no pass": repeats - fail - row.inconclusive.count}
    return Rate.of(counts.get(row.expect, fail), repeats)


def _blocks(study: PowerStudy) -> Iterator[Element]:
    about = {"alpha": study.alpha, "repeats": study.repeats, "seed": study.seed}
    yield Markdown(_ABOUT.format(minutes=float(f"{study.cpu_seconds / 60:.2g}"), **about))
    yield power_summary(study)
    if right := [row for row in study.rows if row.expect == "no fail"]:
        usual, strict = Rate.pooled(row.fail for row in right), Rate.pooled(row.strict_fail for row in right)
        yield Paragraph(
            f"False alarms in all: {_rate(usual)}. At alpha={study.strict_alpha:g}: {_rate(strict)}."
        )
    for key, error in study.errors.items():
        yield Paragraph(f"Not measured: {key}. {error}")
    for group, rows in _grouped(study).items():
        yield Heading(group.capitalize())
        yield Paragraph(_GROUPS[group])
        yield _table(rows)


def _grouped(study: PowerStudy) -> dict[str, list[PowerRow]]:
    groups = dict.fromkeys(row.group for row in study.rows)
    return {group: [row for row in study.rows if row.group == group] for group in groups}


def _table(rows: Sequence[PowerRow]) -> TextTable:
    worded = rows[0].expect in ("fail", "no pass")
    header = ["case", *["commonest finding"] * worded, "fail", "inconclusive", "ArviZ recipe", "rtol=0.1"]
    cells = [
        [
            row.name,
            *[row.finding or ""] * worded,
            *map(_rate, (row.fail, row.inconclusive, row.arviz, row.rtol)),
        ]
        for row in rows
    ]
    return TextTable(header, cells, text_columns=1 + worded)


def _count(rate: Rate) -> str:
    return f"{rate.count:,}/{rate.repeats:,}"


def _percent(rate: Rate) -> str:
    return f"{rate.count / rate.repeats:.1%}" if rate.repeats else ""


def _rate(rate: Rate) -> str:
    if not rate.repeats:
        return ""
    places = 1 if rate.repeats < 5000 else 3
    return f"{_count(rate)} ({100 * rate.low:.{places}f}–{100 * rate.high:.{places}f}%)"
