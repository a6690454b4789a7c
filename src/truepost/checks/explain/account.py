"""What the wordings share."""

from dataclasses import dataclass

import numpy as np

from truepost.checks.run import Run
from truepost.checks.significance import Signal
from truepost.checks.words import listed
from truepost.layout import Array


@dataclass(frozen=True)
class Account:
    """A finding, with the size of its error in about posterior sds."""

    size: float
    message: str
    kind: str
    p_value: float


def among(signals: list[Signal], *kinds: str, whitened: bool | None = None) -> list[Signal]:
    return [signal for signal in signals if signal.kind in kinds and whitened in (None, signal.whitened)]


def least_p(signals: list[Signal]) -> float:
    return min(signal.p_value for signal in signals)


def loadings(run: Run, coordinate: int) -> Array:
    """How far each entry moves, in sds, along one whitened coordinate."""
    exact = run.exact
    centre, moved = exact.unwhiten(np.outer([0.0, 1.0], np.arange(exact.rank) == coordinate))
    return (moved - centre) / np.where(exact.flat_sd > 0, exact.flat_sd, 1)


def coordinate_name(run: Run, index: int, whitened: bool) -> str:
    exact = run.exact
    if not whitened:
        return exact.layout.label(index)
    if index < len(exact.scalars):
        return exact.scalars[index]
    moved = np.abs(loadings(run, index))
    leader = exact.layout.label(int(moved.argmax()))
    if (moved > 1e-6).sum() > 1:
        leader = f"a combination led by {leader}"
    return leader + (f", given {listed(exact.scalars)}" if exact.scalars and exact.jointly_white else "")
