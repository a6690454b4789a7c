"""The statement of a model that is Gaussian once one or two scalars are fixed."""

from collections.abc import Callable
from dataclasses import dataclass

from truepost.layout import Array, Layout
from truepost.models.hyperparameter import Hyperparameter

Scalar = Hyperparameter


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
