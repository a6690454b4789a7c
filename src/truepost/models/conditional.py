"""The statement of a model that is Gaussian once one or two scalars are fixed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from truepost.layout import Array, Layout


@dataclass(frozen=True)
class Scalar:
    """A variable of shape () on the real line, a half line or an interval.

    The search for its posterior starts from `typical`, a value inside the support such as the prior's
    median. On the real line, where a value says nothing of the units, `spread` is the prior's rough width.
    """

    name: str
    lower: float = -math.inf
    upper: float = math.inf
    typical: float = 0.0
    spread: float = 1.0

    def __post_init__(self) -> None:
        if not self.lower < self.typical < self.upper:
            raise ValueError(f"{self.name}: {self.typical} lies outside ({self.lower}, {self.upper})")


@dataclass(frozen=True, eq=False)
class Conditional:
    """p(s, x, y) = p(s) p(x, y | s), where x is Gaussian given the k scalars s.

    `layout` holds every variable, the scalars among them, in any order. `log_prior` maps (K, k) values to
    (K,), on the scalars' own scale. `proper` is false if any prior is flat, so that there is no evidence.
    p(x, y | s) is left to a `GaussianFamily`.
    """

    layout: Layout
    scalars: tuple[Scalar, ...]
    log_prior: Callable[[Array], Array]
    proper: bool = True

    def __post_init__(self) -> None:
        if len(self.scalars) not in (1, 2):
            raise ValueError(f"quadrature takes one or two scalars; got {[s.name for s in self.scalars]}")
