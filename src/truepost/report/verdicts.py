"""The report of one or more results."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from truepost.markup import Code, Element, Formula, Heading, Paragraph, TextTable
from truepost.report.folder import require_replaceable, write_page
from truepost.report.opening import opening
from truepost.report.page import Page
from truepost.report.stored import StoredResult, as_stored, results_to_dict
from truepost.results import Result
from truepost.results.model_summary import ModelSummary
from truepost.results.tables import cells_table, diagnostics_table

_TITLES = {
    "draws": "Draws against the exact posterior",
    "model": "A PyMC model against its model statement",
    "kernel": "Audit of a transition kernel",
    "sampler": "Audit of a sampler",
}
_METHODS = {
    "draws": (
        "The exact posterior is computed without sampling, and the sampler gets nothing from it. The draws "
        "are held against it in their means, variances, covariances and tails: entry by entry, and pooled "
        "after whitening with the exact posterior. Each error is judged against its own Monte Carlo "
        "standard error (MCSE), which allows for autocorrelation. The verdict is fail if the draws "
        "contradict the exact posterior; right draws do so with probability alpha at most, over all the "
        "tests together, provided that the chains are stationary and long enough to show their slow modes. "
        "It is pass if nothing contradicts it and the error bound is within the tolerance, and otherwise "
        "inconclusive. Where truepost ran the sampler, it extends an inconclusive run and confirms a "
        "failure on a fresh one, so that a right sampler fails with probability alpha² at most; the figures "
        "show the last round."
    ),
    "allow_bias": (
        "Where bias is allowed, the verdict is fail only if the error of a mean, an sd or a correlation is "
        "proved to exceed the tolerance, and pass if all are proved to be within it."
    ),
    "model": (
        "The posterior of the PyMC model is read from its graph and held against the closed form of the "
        "model statement, at several values of any unknown noise sds. Nothing is sampled."
    ),
    "kernel": (
        "The kernel is applied once to exact, independent draws from each target. If it leaves the target "
        "invariant, no function of the draws drifts. The audit searches targets and step sizes for a drift, "
        "and bets on it with stakes that depend on earlier transitions only. By Ville's inequality a right "
        "kernel fails with probability alpha at most. A pass does not cover warm-up, or whether a chain "
        "reaches all of the posterior."
    ),
    "sampler": (
        "The sampler runs whole, with its warm-up, on targets whose posteriors are known exactly, and its "
        "draws are held against each. An inconclusive run is extended, and a failure is confirmed on a fresh "
        "run."
    ),
}


def write_report(
    results: Result | Iterable[Result], out_dir: str | os.PathLike[str], *, command: str | None = None
) -> Path:
    """Writes index.html, report.md with its figures, and results.json. Returns the path of the first.

    `results` is one result or several. `out_dir` is the folder, in which an earlier report is replaced.
    `command` is shown as the way to reproduce the results.
    """
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed or not all(isinstance(result, Result) for result in listed):
        raise ValueError("write_report takes a result of check, check_model or validate, or a list of them")
    require_replaceable(out_dir)
    stored = [*map(as_stored, listed)]
    stored_commands = {result.command for result in stored}
    if command is None and len(stored_commands) == 1:
        command = stored_commands.pop()
    return write_page(report_page(stored, command), out_dir, results_to_dict(stored, command))


def drawn(result: Result) -> StoredResult:
    """The result as plain data, with its section drawn: nearly all of a report's work.

    It can be pickled, so workers can draw their own results for one `write_report`.
    """
    stored = as_stored(result)
    section = tuple(_section(stored)) if stored.section is None else stored.section
    return replace(stored, section=section, parts=tuple(map(drawn, stored.parts)))


def report_page(results: Sequence[Result], command: str | None) -> Page:
    """Every verdict first. Then a section for each result."""
    shown = [each for result in map(drawn, results) for each in (result, *result.parts)]
    # An audit of a sampler has no section of its own, but one for each of its parts.
    audits, leaves = [r for r in shown if r.parts], [r for r in shown if r.section or not r.parts]
    several, sections = len(shown) > 1, []
    headings = [
        Heading(f"{number}. " * several + f"{result.name}: {result.qualified_verdict}")
        for number, result in enumerate(leaves, 1)
    ]
    for result, heading in zip(leaves, headings, strict=True):
        if section := [*[result.verdict_box()] * several, *(result.section or ())]:
            sections += [heading, *section]
    elements: list[Element] = [result.verdict_box() for result in (audits if several else shown)]
    if several:
        elements += opening(dict(zip(leaves, headings, strict=True)))
    subjects = dict.fromkeys(result.subject for result in shown)
    title = _TITLES[results[0].subject if len({result.subject for result in results}) == 1 else "draws"]
    topics = [*subjects, *["allow_bias"] * any(result.allow_bias for result in shown)]
    methods = [Heading("Method"), *(Paragraph(_METHODS[topic]) for topic in topics)]
    return Page(title, [*elements, *sections, *methods, *_reproduction(shown, command)])


def _section(result: Result) -> Iterator[Element]:
    if (model := result.model_summary) is not None:
        yield from _model(model)
    if result.evidence is not None:
        from truepost.report.figures import evidence_elements
        from truepost.report.posterior import posterior_elements

        yield from posterior_elements(result, result.evidence)
        yield from evidence_elements(result, result.evidence)
    if result.cells:
        yield Paragraph(
            "A row for each target and step size. Its drift is the most suspect of many, so a z of 3 or so "
            "comes by chance. The last column is the drift, in sds a step, that would have been seen."
        )
        yield cells_table(result.cells)
    if (diagnostics := result.diagnostics) is not None:
        seen = f"the {diagnostics.entries:,} entries that mix worst" if diagnostics.entries else "all entries"
        part = f", in the first {diagnostics.draws:,} draws of each chain" if diagnostics.draws else ""
        if diagnostics.ess_weights is None:
            yield Heading("R-hat and ESS", 3)
            yield Paragraph(f"The worst over {seen}{part}. They take no part in the verdict.")
        else:
            yield Heading("The weights", 3)
            yield Paragraph(f"How uneven they are{part}. Above a Pareto k of 0.7, no average is reliable.")
        yield diagnostics_table(diagnostics)


def _model(model: ModelSummary) -> Iterator[Element]:
    yield Heading("The model", 3)
    if model.equations:
        yield Code(model.equations)
        yield TextTable(("symbol", "value"), model.settings, text_columns=2)
    else:
        yield from map(Formula, model.formulas)
        rows = [(Formula(latex, inline=True), *rest) for latex, *rest in model.symbols]
        yield TextTable(("symbol", "name", "value"), rows, text_columns=3)


def _reproduction(results: Sequence[Result], command: str | None) -> Iterator[Element]:
    yield Heading("To reproduce")
    if command:
        yield Code(command, "sh")
    rows = [_how_made(result) for result in results]
    yield TextTable.of_records(rows, text_columns={"result", "sampler", "parameterisation"})
    for versions in dict.fromkeys(tuple(result.versions.items()) for result in results):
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
