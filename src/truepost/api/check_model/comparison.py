"""What the checks of every language share: their outcome, and the statement's side of the comparison."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from truepost.api.models import Statement
from truepost.exact.hyperparameters.priors import log_prior
from truepost.exact.hyperparameters.regression import RegressionConditional
from truepost.exact.regression.groups import GroupedPosterior
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.layout import Array, Layout
from truepost.models.regression import Regression
from truepost.posterior.base import Posterior
from truepost.results import Coverage, Finding, Verdict

type Names = Mapping[str, str | Sequence[str]]

# Where rounding alone may move the posteriors by more sds than this, their agreement shows nothing.
MAX_TOLERANCE = 0.1
# On a log or logit scale: where the hyperparameters are fixed, around the mode, and the search's steps to it.
MOVES = np.array(
    [
        (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
        (-1.3, 0.4, 0.8, -0.5, 1.0, -0.2),
        (0.9, -0.7, 0.3, 1.2, -0.4, -1.0),
        (0.3, 1.1, -1.0, 0.6, -0.9, 0.5),
        (-0.5, -1.2, -0.6, -0.2, 0.4, 1.1),
        (1.2, 0.7, 1.1, -1.1, 0.2, 0.8),
        (-0.8, 0.2, -0.3, 0.9, 1.3, -0.7),
        (0.6, -0.4, -1.3, -0.8, -1.2, -1.3),
    ]
)
STRIDES = (16, 8, 4, 2, 1)
MIN_GAIN = 0.5


@dataclass(frozen=True)
class Agreement:
    verdict: Verdict
    findings: tuple[Finding, ...]
    distance: float = math.inf  # of the worst entry, in sds
    coverage: Coverage | None = None


def single(verdict: Verdict, kind: str, message: str) -> Agreement:
    return Agreement(verdict, (Finding(message, kind, "model"),))


def too_rounded(tolerance: float) -> Agreement:
    message = f"rounding alone may move the posteriors {tolerance:.2g} sd apart, too far to judge"
    return single("inconclusive", "rounding", message)


def prior_differs(model: Statement, title: str, places: list[str], gaps: list[float]) -> Agreement:
    """`gaps` are their log p(y, sds) less the statement's, at the values of the sds that `places` word."""
    return single(
        "fail",
        "scale",
        f"{' or '.join(model.unknowns)}: the prior, or a normalising term, differs; "
        f"{title} favours {places[np.argmax(gaps)]} over {places[np.argmin(gaps)]} "
        f"by {np.ptp(gaps):.3g} too much in log density",
    )


def names_note(taken: Mapping[str, object]) -> Finding:
    return Finding(
        f"the variables were matched as names={taken}; pass names= if that is wrong", "names", "model"
    )


def near_the_mode(
    log_density: Callable[[Array], Array], values_at: Callable[[Array], Array], count: int
) -> Array:
    """Where to fix `count` hyperparameters, as moves from their typical values. Both functions take moves.

    Far from the posterior's mass, rounding would hide a wrong prior. The mode is that of the moves' own
    density, with their Jacobian: an sd's may be highest at zero, where priors of any scale look alike.
    """
    centre = np.zeros(count)
    for length, direction in itertools.product(STRIDES, np.eye(count)):
        moves = centre + np.outer([0, -length, length], direction)
        with np.errstate(all="ignore"):
            log_jacobians = np.log(values_at(moves + 0.5) - values_at(moves - 0.5)).sum(1)
        heights = np.nan_to_num(log_density(moves) + log_jacobians, nan=-np.inf)
        # A density that levels off is not followed.
        centre = moves[(heights + np.array([MIN_GAIN, 0, 0])).argmax()]
    return centre + MOVES[: 2 + count if count else 1, :count]


def log_joint(model: Statement, given: Posterior, sds: Array) -> float:
    """log p(y, sds), up to a constant where the prior of the coefficients or of the start is flat."""
    if not model.unknowns:
        return given.log_evidence or 0.0
    prior = log_prior(tuple(model.unknowns.values()), sds[None])[0]
    if isinstance(given, TrajectoryPosterior | GroupedPosterior):
        return prior + given.log_integral
    if given.log_evidence is not None:
        return prior + given.log_evidence
    assert isinstance(model, Regression)
    return prior + RegressionConditional(model).log_integrals(sds[None])[0]


def require_names(names: Names, wanted: Layout, known: list[str], title: str) -> dict[str, tuple[str, ...]]:
    """The names given, and those that the two models share. `known` are those of the model called `title`."""
    chosen: dict[str, tuple[str, ...]] = {name: (name,) for name in wanted.names if name in known}
    for name, theirs in names.items():
        if name not in wanted.names:
            raise ValueError(
                f"names has the key {name!r}, but the variables to match are {list(wanted.names)}"
            )
        chosen[name] = (theirs,) if isinstance(theirs, str) else tuple(theirs)
        if not chosen[name] or set(chosen[name]) - set(known):
            raise ValueError(f"names maps {name} to {theirs!r}, but {title} has {known}")
    return chosen
