"""A verdict with its grounds, and its forms: text, a notebook's HTML, a dict and a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from decimal import ROUND_CEILING, Context, Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from truepost.markup import Element, Heading, VerdictBox, renderer
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.results.estimates import Estimates, Sides, estimate
from truepost.results.evidence import AuditCell, Diagnostics, Evidence
from truepost.results.model_summary import ModelSummary, summarise
from truepost.results.strict_json import plain
from truepost.results.tables import cells_table, moments_frame, moments_table
from truepost.results.versions import installed_versions

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["pass", "fail", "inconclusive"]

_OF_DRAWS = {
    "pass": "agree with the exact posterior",
    "fail": "contradict the exact posterior",
    "inconclusive": "are not enough for a verdict",
}
_OF_BIASED_DRAWS = _OF_DRAWS | {
    "pass": "are within the tolerance of the exact posterior",
    "fail": "are not within the tolerance of the exact posterior",
}
_OF_MODEL = {
    "pass": "The model has the posterior of the model statement. No draws were judged.",
    "fail": "The fault is in the model: its log density is not that of the model statement.",
    "inconclusive": "The model's log density could not be held against the model statement.",
}


def rounded_up(bound: float) -> Decimal:
    """To two digits, so that what is printed is still a bound."""
    return Context(prec=2, rounding=ROUND_CEILING).create_decimal(str(bound))


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or that stands in the way of a verdict, in the user's words."""

    message: str
    kind: str
    source: Literal["model", "sampler"] = "sampler"
    p_value: float | None = None
    reproduce: str | None = None  # a Python call that shows it again

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Run:
    """How `validate` got its draws."""

    sampler: str
    parameterisation: str | None
    seed: int
    rounds: int
    seconds: float


@dataclass(frozen=True)
class Coverage:
    """What a verdict speaks for. Nothing else is implied."""

    variables: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # the posterior's variables that the draws lack
    tested: tuple[str, ...] = ()  # such as "means", "sds", "all correlations"
    untested: tuple[str, ...] = ()  # such as "the sd of nu, which does not exist"

    def sentences(self, of_targets: bool = False) -> list[str]:
        """What was tested, and what was not. An audit's `variables` are its targets."""
        covered = ": ".join(filter(None, (", ".join(self.variables), ", ".join(self.tested))))
        parts = {
            "Covers the targets" if of_targets else "Covers": covered,
            "Left out, as the draws lack them:": ", ".join(self.left_out),
            "Not tested:": "; ".join(self.untested),
        }
        return [f"{opening} {listed}." for opening, listed in parts.items() if listed]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A verdict and its grounds.

    `bound` is the error that the draws rule out: in posterior sds for a mean, relative for an sd.
    `draws_needed` is about how many draws a chain would settle an inconclusive verdict.
    `evidence` is None where no draws could be judged, as after a model fault.
    `coverage` says which variables and moments the verdict speaks for, and `subject` what was judged.
    With `allow_bias`, errors within the tolerance were no ground to fail.

    An audit words its own `summary`. That of a kernel has `cells`, one for each target and step size, and
    that of a sampler has `parts`, one result for each target.
    """

    verdict: Verdict
    findings: tuple[Finding, ...]
    bound: float | None = None
    draws_needed: int | None = None
    alpha: float | None = None
    tolerance: float | None = None
    evidence: Evidence | None = None
    name: str = "draws"
    model: Regression | Trajectory | None = None
    run: Run | None = None
    coverage: Coverage | None = None
    subject: Literal["draws", "model", "kernel", "sampler"] = "draws"
    summary: str | None = None
    cells: tuple[AuditCell, ...] = ()
    parts: tuple["Result", ...] = ()
    allow_bias: bool = False
    diagnose: Callable[[], Diagnostics] | None = field(default=None, repr=False)
    sides: Sides | None = field(default=None, repr=False)

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        """R-hat, ESS and divergences, computed when first asked for."""
        return None if self.diagnose is None else self.diagnose()

    @cached_property
    def estimates(self) -> Estimates | None:
        """Intervals and densities, computed when first asked for. A trajectory's states are in its fit."""
        if self.evidence is None or self.sides is None:
            return None
        return estimate(self.sides, ["x"] * isinstance(self._statement, Trajectory))

    @cached_property
    def model_summary(self) -> ModelSummary | None:
        return None if self._statement is None else summarise(self._statement, self.evidence, self.sides)

    @property
    def _statement(self) -> Regression | Trajectory | None:
        """`check` is not told the model, but a posterior that was solved from one knows it."""
        exact = self.sides and self.sides.exact
        solved = None if getattr(exact, "is_updated", False) else getattr(exact, "model", None)
        return self.model or (solved if isinstance(solved, Regression | Trajectory) else None)

    @property
    def versions(self) -> dict[str, str]:
        return installed_versions()

    @property
    def printed_bound(self) -> Decimal | None:
        """The bound as every form of the result shows it. None where there is no finite one."""
        return rounded_up(self.bound) if self.bound is not None and math.isfinite(self.bound) else None

    @property
    def qualified_verdict(self) -> str:
        """Such as "pass", or "pass, for theta only" where other variables were left out."""
        if self.coverage is None or not self.coverage.left_out:
            return self.verdict
        return f"{self.verdict}, for {', '.join(self.coverage.variables)} only"

    def verdict_box(self, details: Heading | None = None) -> VerdictBox:
        """The verdict in full sentences. Every form of the result is made from this."""
        findings = [(finding.message, finding.reproduce) for finding in self.findings]
        coverage = self.coverage.sentences(self.subject in ("kernel", "sampler")) if self.coverage else []
        headline = f"{self.name}: {self.qualified_verdict}"
        return VerdictBox(
            self.verdict, headline, self.summary or self._grounds(), findings, coverage, details
        )

    def _grounds(self) -> str:
        if self.subject == "model" or any(finding.source == "model" for finding in self.findings):
            return _OF_MODEL[self.verdict]
        draws = "The draws"
        if self.evidence is not None:
            chains = f"{self.evidence.chains} chain{'s' * (self.evidence.chains != 1)}"
            draws += f" ({chains} of {self.evidence.draws:,})"
        draws += f" from {self.run.sampler}" if self.run else ""
        grounds = f"{draws} {(_OF_BIASED_DRAWS if self.allow_bias else _OF_DRAWS)[self.verdict]}."
        if (bound := self.printed_bound) is not None:
            percent = float(100 * bound)
            unit, first, second = (
                ("sd", "a mean", "an sd") if self._has_sds else ("scale", "a centre", "a scale")
            )
            grounds += f" The error bound is {bound:g} {unit} for {first}, {percent:g}% for {second}."
        return grounds

    @property
    def _has_sds(self) -> bool:
        """If not, the bound is on robust measures of centre and scale."""
        return self.evidence is None or any(map(math.isfinite, self.evidence.moments.exact_sd))

    def __str__(self) -> str:
        box = self.verdict_box()
        head = box.headline
        if self.summary:
            head += f". {self.summary}"
        elif self.verdict == "pass" and self.printed_bound is not None:
            unit = "sd" if self._has_sds else "scale"
            head += f", with errors of at most {self.printed_bound:g} posterior {unit}"
        return box.text(head)

    def __repr__(self) -> str:
        return f"<Result of {self}>"

    def _repr_html_(self) -> str:
        elements: list[Element] = [self.verdict_box()]
        if self.evidence is not None:
            elements.append(moments_table(self.evidence.moments))
        if self.cells:
            elements.append(cells_table(self.cells))
        shown = renderer().render("\n\n".join(element.markdown() for element in elements))
        # The classes keep a notebook from reading dollars in users' names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{shown}</div>'

    def to_dict(self) -> dict[str, Any]:
        """Ready for strict JSON: a number that is not finite becomes None."""
        apart = ("model", "diagnose", "sides", "evidence", "parts")
        names = [f.name for f in fields(Result) if f.name not in apart]
        values = {name: getattr(self, name) for name in ("name", *names, "diagnostics", "versions")}
        values |= {"model": self.model_summary, "estimates": self.estimates, "evidence": self.evidence}
        return dict(plain(values), parts=[part.to_dict() for part in self.parts])

    def to_dataframe(self) -> "pd.DataFrame":
        """The exact and sampled moments, one row an entry. No rows where no draws were judged."""
        return moments_frame(None if self.evidence is None else self.evidence.moments)
