"""What every sampler is given, and what it gives back. Nothing here needs PyMC."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from truepost.layout import Array

# PyMC's jitter first. Then narrower ones for a small support, and wider ones for a support nearby.
JITTERS = np.repeat([1, 0.5, 2, 0.25, 4, 0.1, 1e-2, 1e-4, 1e-8, 0], 20)


class Target(Protocol):
    """A log density over one flat vector of shape (dim,). It says nothing of the exact answer."""

    @property
    def initial_point(self) -> Array:
        """(dim,). Chains start around it."""

    def logp(self, position: Any, /) -> Any:
        """The log density, up to a constant, at a NumPy array, a JAX array or a PyTensor vector."""

    def grad(self, position: Any, /) -> Any:
        """The gradient of `logp`."""

    def to_draws(self, positions: Array, /) -> Any:
        """From (chain, draw, dim) to draws of the user's variables, in a form that `check` takes."""


@dataclass(frozen=True)
class Request:
    """One run of a sampler. `draws` is for each chain, after warm-up."""

    chains: int
    draws: int
    seed: int
    cores: int | None = None
    progress: bool = False


@dataclass(frozen=True)
class Sampled:
    """Draws and their cost: warm-up included, compilation not. `extras` holds a method's own diagnostics."""

    draws: Any
    seconds: float
    gradients: int | None = None
    extras: dict[str, float] = field(default_factory=dict)


# An adapter compiles its method for a Target once, and returns one of these. No run affects a later one.
Runner = Callable[[Request], Sampled]


def starting_point(
    target: Target, rng: np.random.Generator, *, jitter: bool = True, gradient: bool = True
) -> Array:
    """The initial point plus uniform jitter, drawn again until the log density is finite.

    With `gradient`, that must be finite too. Without `jitter`, the initial point itself is tried first.
    """

    def is_finite(start: Array) -> bool:
        return np.isfinite(target.logp(start)) and (not gradient or np.isfinite(target.grad(start)).all())

    return usable_start(target.initial_point, is_finite, rng, jitter)


def usable_start(
    centre: Array, is_finite: Callable[[Array], bool], rng: np.random.Generator, jitter: bool = True
) -> Array:
    with np.errstate(all="ignore"):
        for width in JITTERS if jitter else [0, *JITTERS]:
            start = centre + width * rng.uniform(-1, 1, len(centre))
            if is_finite(start):
                return start
    raise ValueError(
        f"the log density or its gradient is not finite at any of {len(JITTERS)} starting points around "
        "the initial point; in a pm.Model, give an initval inside the support"
    )
