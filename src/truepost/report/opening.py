"""The opening of a report of several results: one table, the findings, and what the verdicts cover."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from truepost.markup import Element, Heading, Link, Paragraph, TextTable
from truepost.results import Coverage, Result


def opening(sections: Mapping[Result, Heading]) -> Iterator[Element]:
    """Each result comes with the heading of its section."""
    if len(sections) > 1:
        counts = Counter(result.verdict for result in sections)
        listed = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        yield Paragraph(f"Of {len(sections)} results: {listed}.")
    yield _table(sections)
    if any(result.printed_bound is not None for result in sections):
        yield Paragraph("The error bound is in posterior sds for a mean, and relative for an sd.")
    boxed = [result for result in sections if result.findings or result.summary or result.verdict != "pass"]
    yield from (result.verdict_box(sections[result]) for result in boxed)
    yield from _coverage([result for result in sections if result not in boxed], bool(boxed))


def _table(sections: Mapping[Result, Heading]) -> TextTable:
    rows = [
        {
            "result": Link(result.name, heading),
            "verdict": result.qualified_verdict + " (bias allowed)" * result.allow_bias,
            "error bound": "" if result.printed_bound is None else f"{result.printed_bound:g}",
            "draws": f"{seen.chains}\xa0×\xa0{seen.draws:,}" if (seen := result.evidence) else "",
            "sampler": result.run.sampler if result.run else "",
            "covers": ", ".join(result.coverage.variables) if result.coverage else "",
        }
        for result, heading in sections.items()
    ]
    return TextTable.of_records(rows, text_columns=rows[0])


def _coverage(results: Sequence[Result], others: bool) -> Iterator[Element]:
    """Results that were tested alike share a sentence. The table has named their variables."""
    names = defaultdict(list)
    for result in results:
        coverage = result.coverage or Coverage(())
        lacking = [f"{name}, which the draws lack" for name in coverage.left_out]
        names[", ".join(coverage.tested), "; ".join([*lacking, *coverage.untested])].append(result.name)
    for (tested, untested), alike in names.items():
        who = ", ".join(alike) if len(names) > 1 else "each of the others" if others else "each"
        sentences = [f"Tested in {who}: {tested}."] * bool(tested)
        sentences += [f"Not tested{f' in {who}' * (not tested)}: {untested}."] * bool(untested)
        if sentences:
            yield Paragraph(" ".join(sentences))
