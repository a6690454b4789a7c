"""Angles: wrapping them, following them across the cut, and noticing those that nobody declared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Indices

# In radians and in degrees.
USUAL_TURNS = (2 * np.pi, 360.0)
# A right model has an innovation beyond this many sds once in 500 million steps.
OUTLIER_SDS = 6


@dataclass(frozen=True, eq=False)
class Angles:
    """The entries of a vector that are angles. `is_stated` is False if the user said nothing of them."""

    argument: str
    entries: Indices
    turn: float
    is_stated: bool

    def __bool__(self) -> bool:
        return len(self.entries) > 0

    def wrapped(self, vectors: Array) -> Array:
        """With each angle along the last axis in [-turn / 2, turn / 2)."""
        vectors = vectors.copy()
        vectors[..., self.entries] = wrap(vectors[..., self.entries], self.turn)
        return vectors

    def undeclared(self, entry: int, evidence: str, turn: float) -> ValueError:
        unit = "" if turn == self.turn else f" and turn={turn:g}"
        return ValueError(
            f"{evidence}. If it is an angle, pass {self.argument}=[{entry}]{unit}; "
            f"if not, pass {self.argument}=[]"
        )


def as_angles(argument: str, entries: Sequence[int] | None, size: int, turn: float | None) -> Angles:
    turn = 2 * np.pi if turn is None else turn
    if not 0 < turn < np.inf:
        raise ValueError(f"turn must be positive: 2π for radians, or 360 for degrees; got {turn!r}")
    listed = [] if entries is None else np.ravel(entries).tolist()
    if not all(type(i) is int and -size <= i < size for i in listed):
        raise ValueError(f"{argument} must list positions from 0 to {size - 1}; got {entries!r}")
    return Angles(argument, np.unique(np.array(listed, dtype=np.intp) % size), turn, entries is not None)


def wrap(angle: Array, turn: float) -> Array:
    return angle - turn * np.floor(angle / turn + 0.5)


def continued(function: Callable[[Array], Array], mean: Array, offsets: Array, angles: Angles) -> Array:
    """function(mean + offsets), with each angle on the branch that is continuous with function(mean).

    Along each ray the distance doubles, and the angle's change is taken nearest to twice the last change.
    Unlike wrapping once about the mean, that leaves a linear function linear however wide the offsets are.
    """
    centre, change = function(mean[None])[:, angles.entries], np.zeros(1)
    for fraction in 2.0 ** np.arange(-10, 1):
        values = function(mean + fraction * offsets)
        change = 2 * change + wrap(values[:, angles.entries] - centre - 2 * change, angles.turn)
    values = values.copy()
    values[:, angles.entries] = centre + change
    return values


def jump_between(function: Callable[[Array], Array], ends: Array, values: Array, entry: int) -> float | None:
    """The whole turn by which an entry of the function jumps between two points, if it does. By bisection."""
    (a, b), (at_a, at_b) = ends, values[:, entry].tolist()
    turn = min(USUAL_TURNS, key=lambda turn: abs(abs(at_b - at_a) / turn - 1))
    for _ in range(30):
        if not 0.5 < abs(at_b - at_a) / turn < 1.5:
            return None
        middle = (a + b) / 2
        at_middle = float(function(middle[None])[0, entry])
        if abs(at_middle - at_a) > abs(at_b - at_middle):
            b, at_b = middle, at_middle
        else:
            a, at_a = middle, at_middle
    return turn if abs(abs(at_b - at_a) / turn - 1) < 1e-3 else None


def refuse_whole_turns(y: Array, predicted: Array, sd: Array, angles: Angles) -> None:
    """An innovation far out in sds, but near a whole turn, in a series that stays within an angle's range.

    The arrays are (T, m), with NaN where nothing was observed.
    """
    innovations = y - predicted
    if angles.is_stated or not (is_outlier := np.abs(innovations) > OUTLIER_SDS * sd).any():
        return
    for turn in dict.fromkeys((angles.turn, *USUAL_TURNS)):
        # A user may have unwrapped the data or the prediction, but then not both.
        y_is_bounded, prediction_is_bounded = (~(np.abs(x) > 1.1 * turn).any(0) for x in (y, predicted))
        turns = np.abs(np.round(innovations / turn))
        miss = np.abs(wrap(innovations, turn))
        is_whole = (miss < turn / 8) & ((turns == 1) | ((turns > 1) & (miss < 3 * sd)))
        for k, j in np.argwhere(is_outlier & is_whole & (y_is_bounded | prediction_is_bounded))[:1]:
            off = f"series {j} of y is {y[k, j]:g} at step {k}, where {predicted[k, j]:g} was predicted"
            raise angles.undeclared(j, f"{off}: they differ by a whole turn", turn)
