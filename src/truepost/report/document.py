"""The report of one or more results."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from truepost.report.folder import require_replaceable, write_page
from truepost.report.page import Block, Code, Heading, Page, Paragraph, Table
from truepost.report.stored import StoredResult, results_to_dict, sketch_of, versions_of
from truepost.report.summary import diagnostics_table, outcome
from truepost.results import Result

METHOD = (
    "The exact posterior is computed without sampling, and the sampler gets nothing from it. The draws are "
    "held against it in their means, variances, covariances and tails: entry by entry, and pooled after "
    "whitening with the exact posterior. Each error is judged against its own Monte Carlo standard error "
    "(MCSE), estimated from batch means, which allows for autocorrelation. The verdict is fail if the draws "
    "contradict the exact posterior; right draws do so with probability alpha at most, over all the tests "
    "together, provided that the chains are stationary and long enough to show their slow modes. It is pass "
    "if nothing contradicts it and the error bound is within the tolerance, and otherwise inconclusive. "
    "Where the posterior is not Gaussian, the sds that are bounded are those of the whitened draws. Where "
    "truepost ran the sampler, it extends an inconclusive run and confirms a failure on a fresh one, so that "
    "a right sampler fails with probability alpha² at most; the figures show the last round."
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
    stored_commands = {result.command if isinstance(result, StoredResult) else None for result in listed}
    if command is None and len(stored_commands) == 1:
        command = stored_commands.pop()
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
        from truepost.report.figures import evidence_blocks

        yield from evidence_blocks(result, result.evidence, sketch)
    if (diagnostics := result.diagnostics) is not None:
        seen = f"the {diagnostics.entries:,} entries that mix worst" if diagnostics.entries else "all entries"
        yield Heading("ArviZ's diagnostics", 3)
        yield Paragraph(f"The worst over {seen}. They take no part in the verdict.")
        yield diagnostics_table(diagnostics)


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
