"""The report of one or more results."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

from truepost.report.folder import require_replaceable, write_page
from truepost.report.page import Block, Code, Figure, Heading, Image, Page, Paragraph, Table
from truepost.report.stored import StoredResult, results_to_dict, sketch_of, versions_of
from truepost.report.summary import MAX_ENTRIES, diagnostics_table, moments_table, outcome
from truepost.results import Evidence, Result

METHOD = (
    "The exact posterior is computed without sampling, and the sampler gets nothing from it. The draws are held "
    "against it in their means, variances, covariances and tails: entry by entry, and pooled after whitening with "
    "the exact posterior. Each error is judged against its own Monte Carlo standard error (MCSE), estimated from "
    "batch means, which allows for autocorrelation. The verdict is fail if the draws contradict the exact "
    "posterior; right draws do so with probability alpha at most, over all the tests together, provided that the "
    "chains are stationary and long enough to show their slow modes. It is pass if nothing contradicts it and "
    "the bound on the errors is within the tolerance, and otherwise inconclusive. Where the posterior is not "
    "Gaussian, the sds that are bounded are those of the whitened draws. Where truepost ran the sampler, it "
    "extends an inconclusive run and confirms a failure on a fresh one, so that a right sampler fails with "
    "probability alpha² at most; the figures show the last round."
)


def write_report(
    results: Result | Iterable[Result], out_dir: str | os.PathLike[str], *, command: str | None = None
) -> Path:
    """Writes index.html, report.md with its figures, and results.json. Returns the path of the first.

    `command` is shown as the way to reproduce the results.
    """
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed or not all(isinstance(result, Result) for result in listed):
        raise ValueError("write_report takes a result of check, check_model or validate, or a list of them")
    require_replaceable(out_dir)
    if (
        command is None
        and len(commands := {r.command if isinstance(r, StoredResult) else None for r in listed}) == 1
    ):
        command = commands.pop()
    return write_page(report_page(listed, command), out_dir, results_to_dict(listed, command))


def report_page(results: Sequence[Result], command: str | None) -> Page:
    anchors = [f"result-{number}" for number in range(1, len(results) + 1)]
    blocks: list[Block] = []
    if len(results) > 1:
        counts = Counter(result.verdict for result in results)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        blocks.append(Paragraph(f"Of {len(results)} results: {tally}."))
    blocks += map(outcome, results, anchors)
    for result, anchor in zip(results, anchors, strict=True):
        blocks += [Heading(f"{result.name}: {result.verdict}", anchor=anchor), *_section(result)]
    return Page("Draws against the exact posterior", [*blocks, *_closing(results, command)])


def _section(result: Result) -> Iterator[Block]:
    sketch = sketch_of(result)
    if sketch is not None:
        yield Code(sketch.equations)
        yield Table(("symbol", "value"), sketch.settings, text_columns=2)
    if result.evidence is None:
        yield Paragraph("No moments were estimated from draws, so there are no figures.")
    else:
        yield from _evidence_blocks(result, result.evidence)
    if result.diagnostics is not None:
        yield Heading("ArviZ's diagnostics", 3)
        yield Paragraph("The worst over all entries. They take no part in the verdict.")
        yield diagnostics_table(result.diagnostics)


def _evidence_blocks(result: Result, evidence: Evidence) -> Iterator[Block]:
    from truepost.report import canvas, plots

    def draw(
        name: str, plot: Callable[..., Any], size: tuple[float, float] = canvas.PANEL, **options: Any
    ) -> Image:
        return canvas.panel(f"{result.name[:30]}: {name}", partial(plot, result, **options), size)

    if (sketch := sketch_of(result)) is not None and sketch.fits:
        yield Heading("The fit", 3)
        yield Figure(
            [draw(f"fit of {fit.y_label}", plots.plot_fit, panel=i) for i, fit in enumerate(sketch.fits)],
            f"The mean with two sds on each side, exact and sampled; the bands leave out the noise of the data. {sketch.note}".strip(),
        )

    size, held = evidence.moments.layout.size, len(evidence.covariances.indices)
    yield Heading("Means and sds", 3)
    yield Paragraph(_about_table(size))
    yield moments_table(evidence.moments)
    width, height = canvas.PANEL
    shape = (width, min(height, 1.1 + 0.25 * size))
    yield Figure(
        [
            draw(f"errors of the {moment}s", plots.plot_errors, shape, moment=moment)
            for moment in ("mean", "sd")
        ],
        "Sampled minus exact. About one right value in twenty is more than two MCSEs off, and neighbours stray together.",
    )

    yield Heading("Covariances", 3)
    yield Figure(
        [
            draw(f"{which} covariance", plots.plot_covariance, (3, 2.6), which=which)
            for which in ("exact", "sampled", "difference")
        ],
        "Both covariances are divided by the exact sds, so the exact one is a correlation. "
        "Columns are in the order of the rows." + f" Shown: {held} of {size:,} entries." * (held < size),
    )
    if len(set(evidence.covariances.worst_pair)) == 1:
        yield Figure([draw("draws", plots.plot_pair)], "Some draws, with the mean and two sds on each side.")
    else:
        yield Figure(
            [
                draw("worst pair", plots.plot_pair),
                draw("worst pair, whitened", plots.plot_pair, whitened=True),
            ],
            "The pair whose correlation is furthest off: some of its draws, and each covariance's ellipses at one "
            "and two sds. Whitened, the exact ones are circles.",
        )

    yield Heading("Convergence", 3)
    yield Figure(
        [draw(f"convergence of the {m}s", plots.plot_convergence, moment=m) for m in ("mean", "covariance")],
        "The root-mean-square error, in units of the exact sds. A right sampler that mixes like this one follows the "
        "95% band, with a slope of about -0.5. A biased one levels off at its bias.",
    )


def _about_table(size: int) -> str:
    about = "z is the error in Monte Carlo standard errors (MCSE)."
    if size <= MAX_ENTRIES:
        return about
    chance = NormalDist().inv_cdf(1 - 0.025 / (2 * size))
    return (
        f"The {MAX_ENTRIES} entries of {size:,} with the largest errors. {about} "
        f"Among so many, chance alone can give a z near {chance:.1f}."
    )


def _closing(results: Sequence[Result], command: str | None) -> Iterator[Block]:
    yield Heading("Method")
    yield Paragraph(METHOD)
    yield Heading("To reproduce")
    if command:
        yield Code(command, "sh")
    rows = [_how_made(result) for result in results]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    text_columns = len({"result", "sampler", "parameterisation"}.intersection(columns))
    yield Table(columns, [[row[name] for name in columns] for row in rows], text_columns)
    for versions in dict.fromkeys(tuple(versions_of(result).items()) for result in results):
        yield Paragraph(f"Versions: {', '.join(' '.join(pair) for pair in versions)}.")


def _how_made(result: Result) -> dict[str, str]:
    run, evidence = result.run, result.evidence
    return {
        "result": result.name,
        "sampler": run.sampler if run else "",
        "parameterisation": (run.parameterisation or "") if run else "",
        "seed": str(run.seed) if run else "",
        "draws": f"{evidence.chains} × {evidence.draws:,}" if evidence else "",
        "rounds": str(run.rounds) if run else "",
        "alpha": f"{result.alpha:.2g}" if result.alpha else "",
        "tolerance": f"{result.tolerance:g}" if result.tolerance else "",
    }
