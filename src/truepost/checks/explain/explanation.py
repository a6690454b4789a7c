"""What the wordings share."""

from dataclasses import dataclass

import numpy as np

from truepost.checks.significance import Rejection
from truepost.checks.summary import Summary
from truepost.checks.words import listed
from truepost.layout import Array


@dataclass(frozen=True)
class Explanation:
    """A finding, with the size of its error in about posterior sds."""

    size: float
    message: str
    kind: str
    p_value: float


def among(rejections: list[Rejection], *kinds: str, whitened: bool | None = None) -> list[Rejection]:
    return [r for r in rejections if r.kind in kinds and whitened in (None, r.whitened)]


def least_p(rejections: list[Rejection]) -> float:
    return min(r.p_value for r in rejections)


def loadings(summary: Summary, coordinate: int) -> Array:
    """How far each entry moves, in sds, along one whitened coordinate."""
    exact = summary.exact
    centre, moved = exact.unwhiten(np.outer([0.0, 1.0], np.arange(exact.rank) == coordinate))
    return (moved - centre) * summary.marginals.inverse_scale


def coordinate_name(summary: Summary, index: int, whitened: bool) -> str:
    exact = summary.exact
    if not whitened:
        return exact.layout.label(index)
    if index < len(exact.hyperparameters):
        return exact.hyperparameters[index]
    moved = np.abs(loadings(summary, index))
    leader = exact.layout.label(int(moved.argmax()))
    if (moved > 1e-6).sum() > 1:
        leader = f"a combination led by {leader}"
    return leader + (
        f", given {listed(exact.hyperparameters)}" if exact.hyperparameters and exact.jointly_white else ""
    )
