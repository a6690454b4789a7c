"""The part of a report that says what one result's posterior is, exact beside sampled."""

from collections.abc import Iterator

import numpy as np

from truepost.layout import Layout
from truepost.markup import Element, Folded, Heading, Paragraph
from truepost.report import plots
from truepost.report.canvas import PANEL, WIDE
from truepost.report.figures import draw
from truepost.report.page import Figure
from truepost.results import Evidence, Result
from truepost.results.estimates import Estimates
from truepost.results.model_summary import ModelSummary
from truepost.results.tables import estimates_table

MAX_OPEN = 12
MAX_OPEN_COEFFICIENTS = 40
MAX_PLOTTED = 4


def posterior_elements(result: Result, evidence: Evidence) -> Iterator[Element]:
    estimates, model = result.estimates, result.model_summary
    if estimates is not None or (model is not None and model.fits):
        yield Heading("The posterior", 3)
    if estimates is not None:
        yield from _tables(estimates, evidence)
        yield from _marginals(result, estimates, evidence.moments.layout)
    if model is not None:
        yield from _fit(result, model)


def _marginals(result: Result, estimates: Estimates, layout: Layout) -> Iterator[Element]:
    if names := [layout.label(density.index) for density in estimates.densities]:
        size = (PANEL[0] if len(names) in (1, 2, 4) else 3, 2.4)
        yield Figure(
            [draw(result, f"density of {name}", plots.plot_density, size, entry=name) for name in names],
            "The exact marginal density, over the histogram of the draws.",
        )
    if vectors := [v for v in layout.variables if len(v.shape) == 1 and v.size > MAX_OPEN][:MAX_PLOTTED]:
        size = WIDE if max(vector.size for vector in vectors) > 40 else PANEL
        yield Figure(
            [
                draw(result, f"intervals of {v.name}", plots.plot_intervals, size, variable=v.name)
                for v in vectors
            ],
            "Each entry's mean and 95% interval.",
        )


def _fit(result: Result, model: ModelSummary) -> Iterator[Element]:
    if model.fits:
        bands = "two sds on each side" if model.fits[0].interval is None else "its 95% interval"
        size = WIDE if model.kind == "trajectory" and len(model.fits[0].x) > 100 else PANEL
        yield Figure(
            [draw(result, fit.y_label, plots.plot_fit, size, panel=i) for i, fit in enumerate(model.fits)],
            f"The mean with {bands}, without the noise of the data. {model.note}".strip(),
        )
    elif model.note:
        yield Paragraph(model.note)


def _tables(estimates: Estimates, evidence: Evidence) -> Iterator[Element]:
    """One of the short variables and the coefficients, and a folded one for each of the others."""
    moments, short, folded = evidence.moments, [], []
    for variable in moments.layout.variables:
        place = moments.layout.slices[variable.name]
        rows = np.flatnonzero((estimates.indices >= place.start) & (estimates.indices < place.stop))
        if variable.size <= (MAX_OPEN_COEFFICIENTS if variable.name == "theta" else MAX_OPEN):
            short += rows.tolist()
        elif rows.size:
            shown = f"{rows.size} of {variable.size:,} entries, evenly spread"
            summary = f"{variable.name}: {shown if rows.size < variable.size else f'{rows.size} entries'}"
            folded.append(Folded(summary, [estimates_table(estimates, moments, rows.tolist())]))
    if short or folded:
        total = evidence.chains * evidence.draws
        part = f" The sampled ones are from {estimates.draws:,} of the {total:,} draws."
        yield Paragraph(
            "Intervals run from the 2.5% to the 97.5% quantile." + part * (estimates.draws < total)
        )
    if short:
        yield estimates_table(estimates, moments, short)
    yield from folded
