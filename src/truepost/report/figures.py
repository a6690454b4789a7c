"""The part of a report that audits one result's draws: its figures, with their captions."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from truepost.markup import Element, Heading, Paragraph
from truepost.report import plots
from truepost.report.canvas import PANEL, panel
from truepost.report.page import Figure, Image
from truepost.results import Evidence, Result
from truepost.results.tables import MAX_ENTRIES, moments_table


def evidence_elements(result: Result, evidence: Evidence) -> Iterator[Element]:
    yield from _moments(result, evidence)
    if not np.isfinite(evidence.moments.exact_sd).any():
        return
    yield from _covariances(result, evidence)
    yield Heading("The sampler's convergence", 3)
    yield Figure(
        [
            draw(result, f"convergence of the {moment}s", plots.plot_convergence, moment=moment)
            for moment in ("mean", "covariance")
        ],
        "The root-mean-square error, in units of the exact sds. A right sampler that mixes like this one "
        "follows the 95% band, with a slope of about -0.5. A biased one levels off at its bias.",
    )


def draw(
    result: Result, name: str, plot: Callable[..., Any], size: tuple[float, float] = PANEL, **options: Any
) -> Image:
    return panel(f"{result.name[:30]}: {name}", partial(plot, result, **options), size)


def _moments(result: Result, evidence: Evidence) -> Iterator[Element]:
    size = evidence.moments.layout.size
    about = "z is the error in Monte Carlo standard errors (MCSE)."
    if size > MAX_ENTRIES:
        chance = NormalDist().inv_cdf(1 - 0.025 / (2 * size))
        about = (
            f"The {MAX_ENTRIES} entries of {size:,} with the largest errors come first. {about} "
            f"Among so many, chance alone can give a z near {chance:.1f}."
        )
    yield Heading("The sampler's means and sds", 3)
    yield Paragraph(about)
    yield moments_table(evidence.moments)
    if not (has_sd := np.isfinite(evidence.moments.exact_sd)).all():
        yield Paragraph(
            f"The posterior has no finite sd for {(~has_sd).sum():,} of {size:,} entries. Errors are drawn "
            "in exact sds, so those entries are in no figure of errors or covariances."
        )
        if not has_sd.any():
            return
    shape = (PANEL[0], min(PANEL[1], 1.1 + 0.25 * size))
    yield Figure(
        [draw(result, f"errors of the {m}s", plots.plot_errors, shape, moment=m) for m in ("mean", "sd")],
        "Sampled minus exact. About one right value in twenty is more than two MCSEs off, and correlated "
        "entries stray together.",
    )


def _covariances(result: Result, evidence: Evidence) -> Iterator[Element]:
    size, held = evidence.moments.layout.size, len(evidence.covariances.indices)
    yield Heading("The sampler's covariances", 3)
    yield Figure(
        [
            draw(result, f"covariance, {which}", plots.plot_covariance, (3, 2.6), which=which)
            for which in ("exact", "sampled", "difference")
        ],
        "Both covariances are divided by the exact sds, so the exact one is a correlation. Columns are in "
        "the order of the rows." + (f" Shown: {held} of {size:,} entries." if held < size else ""),
    )
    pair = evidence.covariances.indices[list(evidence.covariances.worst_pair)]
    if not np.isfinite(evidence.moments.exact_sd[pair]).all():
        return
    if pair[0] == pair[1]:
        yield Figure(
            [draw(result, "draws", plots.plot_pair)], "Some draws, with the mean and two sds each side."
        )
        return
    yield Figure(
        [
            draw(result, "worst pair", plots.plot_pair),
            draw(result, "worst pair, whitened", plots.plot_pair, whitened=True),
        ],
        "The pair whose correlation is furthest off: some of its draws, and each covariance's ellipses at "
        "one and two sds. Whitened, the exact ones are circles.",
    )
