"""What a check concludes, with all that a report needs to show it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal
from functools import cached_property
from typing import Any, Literal

from truepost.layout import Array, Indices, Layout
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory

Verdict = Literal["pass", "fail", "inconclusive"]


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

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, eq=False)
class Moments:
    """Exact and sampled moments of every entry, (D,) each, in the user's units."""

    layout: Layout
    exact_mean: Array
    exact_sd: Array
    mean: Array
    sd: Array
    mean_mcse: Array
    sd_mcse: Array


@dataclass(frozen=True, eq=False)
class Covariances:
    """Exact and sampled covariances among a few dozen flat `indices`, the worst pair among them."""

    indices: Indices
    exact: Array
    sampled: Array
    mcse: Array
    worst_pair: tuple[int, int]  # positions in `indices`; equal where D is 1
    worst_pair_draws: Array  # (a few hundred, 2)


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """Root-mean-square error in posterior sds against the number of draws, beside a right sampler's."""

    draws: Array
    error: Array
    expected: Array
    low: Array
    high: Array
    slope: float | None  # on log axes; -0.5 for a right sampler


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the draws showed."""

    chains: int
    draws: int  # in each chain
    moments: Moments
    covariances: Covariances
    mean_convergence: ErrorCurve
    cov_convergence: ErrorCurve


@dataclass(frozen=True)
class Diagnostics:
    """ArviZ's diagnostics, the worst over all entries. They take no part in the verdict.

    Where there are very many entries, they cover only so many `entries`: those that mix worst.
    """

    r_hat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    divergences: int | None
    entries: int | None = None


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

    def sentences(self) -> list[str]:
        """What was tested, and what was not. Every form of a verdict shows these."""
        covered = ": ".join(filter(None, (", ".join(self.variables), ", ".join(self.tested))))
        parts = {
            "Covers": covered,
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
    diagnose: Callable[[], Diagnostics] | None = field(default=None, repr=False)

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        """R-hat, ESS and divergences, computed when first asked for."""
        return None if self.diagnose is None else self.diagnose()

    def __str__(self) -> str:
        head = f"{self.name}: {self.verdict}"
        if self.coverage and self.coverage.left_out:
            head += f", for {', '.join(self.coverage.variables)} only"
        if self.verdict == "pass" and self.bound is not None:
            head += f", with errors of at most {rounded_up(self.bound):f} posterior sd"
        covered = [f"  {sentence}" for sentence in self.coverage.sentences()] if self.coverage else []
        return "\n".join([head, *(f"  - {finding}" for finding in self.findings), *covered])

    def __repr__(self) -> str:
        return f"<Result of {self}>"

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        from truepost.report import result_to_dict

        return result_to_dict(self)

    def to_dataframe(self) -> Any:
        """A pandas table of the exact and sampled moments, one row an entry."""
        from truepost.report import result_to_dataframe

        return result_to_dataframe(self)

    def _repr_html_(self) -> str:
        from truepost.report import result_to_html

        return result_to_html(self)
