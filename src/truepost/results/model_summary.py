"""As much of a model as a report shows: its equations and its fit to the data, small at any size."""

from dataclasses import dataclass

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.results.estimates import Sides
from truepost.results.evidence import Evidence
from truepost.results.fits import FitPanel, fits_and_note
from truepost.results.formulas import typeset


@dataclass(frozen=True, eq=False)
class ModelSummary:
    """`formulas` are LaTeX. Each of `symbols` is a symbol in LaTeX, its name in the model, and its value."""

    kind: str
    formulas: tuple[str, ...] = ()
    symbols: tuple[tuple[str, str, str], ...] = ()
    fits: tuple[FitPanel, ...] = ()
    note: str = ""
    # Files before format version 4 hold these, as plain text, in place of the formulas and the symbols.
    equations: str = ""
    settings: tuple[tuple[str, str], ...] = ()


def summarise(model: Regression | Trajectory, evidence: Evidence | None, sides: Sides | None) -> ModelSummary:
    formulas, symbols = typeset(model)
    fits: list[FitPanel] = []
    note = ""
    if evidence is not None and sides is not None and model.layout.names[0] in sides.layout.names:
        fits, note = fits_and_note(model, evidence.moments, sides)
    return ModelSummary(type(model).__name__.lower(), tuple(formulas), tuple(symbols), tuple(fits), note)
