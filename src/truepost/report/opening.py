"""The opening of a report of several results: one table, the findings, and what the verdicts cover."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from truepost.markup import Element, Heading, Link, Paragraph, TextTable
from truepost.results import Coverage, Result


def opening(sections: Mapping[Result, Heading]) -> Iterator[Element]:
    """Each result comes with the heading of its section."""
    if len(sections) > 1:
        counts = Counter(result.verdict for result in sections)
        listed = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        yield Paragraph(f"Of {len(sections)} results: {listed}.")
    names = {result: result.name for result in sections}
    if len(set(names.values())) < len(names):
        names = {result: f"{name} ({number})" for number, (result, name) in enumerate(names.items(), 1)}
    yield _table(sections, names)
    if any(result.printed_bound is not None for result in sections):
        yield Paragraph("The error bound is in posterior sds for a mean, and relative for an sd.")
    boxed = [result for result in sections if result.findings or result.summary or result.verdict != "pass"]
    yield from (result.verdict_box(sections[result]) for result in boxed)
    yield from _coverage({result: names[result] for result in sections if result not in boxed}, bool(boxed))


def _table(sections: Mapping[Result, Heading], names: Mapping[Result, str]) -> TextTable:
    rows = [
        {
            "result": Link(names[result], heading),
            "verdict": result.qualified_verdict + " (bias allowed)" * result.allow_bias,
            "error bound": "" if result.printed_bound is None else f"{result.printed_bound:g}",
            "draws": f"{seen.chains}\xa0×\xa0{seen.draws:,}" if (seen := result.evidence) else "",
            "sampler": result.run.sampler if result.run else "",
            "covers": ", ".join(result.coverage.variables) if result.coverage else "",
        }
        for result, heading in sections.items()
    ]
    return TextTable.of_records(rows, text_columns=rows[0])


def _coverage(names: Mapping[Result, str], others: bool) -> Iterator[Element]:
    """Results that were tested alike share a sentence. The table has named their variables."""
    groups = defaultdict(list)
    for result, name in names.items():
        coverage = result.coverage or Coverage(())
        lacking = [f"{variable}, which the draws lack" for variable in coverage.left_out]
        groups[", ".join(coverage.tested), "; ".join([*lacking, *coverage.untested])].append(name)
    for (tested, untested), alike in groups.items():
        who = ", ".join(alike) if len(groups) > 1 else "each of the others" if others else "each"
        sentences = [f"Tested in {who}: {tested}."] * bool(tested)
        sentences += [f"Not tested{f' in {who}' * (not tested)}: {untested}."] * bool(untested)
        if sentences:
            yield Paragraph(" ".join(sentences))
