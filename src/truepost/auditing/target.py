"""A log density for a sampler to work on, beside the exact posterior that it describes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from truepost.layout import Array
from truepost.posterior.base import Posterior

# An array of NumPy, JAX, PyTorch or PyTensor; and the module that holds its functions.
Tensor = Any
Namespace = Any


class Density(Protocol):
    """Written once against the array API, for x of shape (..., dim)."""

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor: ...
    def gradient(self, xp: Namespace, x: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False, repr=False)
class AuditTarget:
    """What a sampler is given, `dim`, `logp` and `grad`, and the `exact` posterior that it is held against.

    A target is hashable, so it can be a static argument of `jax.jit`. The audit's step sizes are multiples
    of `scale`, and `cost` says how many times fewer transitions it spends here than on a small, easy target.
    """

    name: str
    exact: Posterior
    density: Density
    scale: float
    cost: int = 1

    @cached_property
    def dim(self) -> int:
        return self.exact.rank

    def logp(self, x: Tensor) -> Tensor:
        """The log density, (..., dim) to (...), in the array library of x."""
        return self._evaluate(self.density.log_density, x)

    def grad(self, x: Tensor) -> Tensor:
        """The gradient of `logp`, (..., dim) to (..., dim)."""
        return self._evaluate(self.density.gradient, x)

    @property
    def initial_point(self) -> Array:
        """Whole samplers start around the origin, which says nothing of the exact answer."""
        return np.zeros(self.dim)

    def to_draws(self, positions: Array) -> dict[str, Array]:
        """From (chain, draw, dim) to the named draws that `check` takes."""
        return self.exact.layout.split(positions)

    def _evaluate(self, function: Callable[[Namespace, Tensor], Tensor], x: Tensor) -> Tensor:
        if type(x).__module__.startswith("pytensor"):
            return function(_pytensor_namespace(), x)
        if isinstance(x, np.ndarray | np.generic) or not is_array_api_obj(x):
            xp, x = np, np.asarray(x, dtype=float)
        else:
            xp, x = array_namespace(x), 1.0 * x  # whole numbers become floats
        if x.shape[-1:] != (self.dim,):
            raise ValueError(f"a position of {self.name} has shape (..., {self.dim}); got {tuple(x.shape)}")
        with np.errstate(all="ignore"):  # -inf and NaN are answers
            return function(xp, x)

    def __repr__(self) -> str:
        return f"AuditTarget({self.name!r}, dim={self.dim})"


def like(xp: Namespace, x: Tensor, constant: Array) -> Tensor:
    """A constant in the library, the precision and the device of x."""
    if xp is np or isinstance(xp, SimpleNamespace):
        return constant
    return xp.asarray(constant, dtype=x.dtype, device=device(x))


@cache
def _pytensor_namespace() -> Namespace:
    """PyTensor has all of the array API that the densities use, but for one name."""
    import pytensor.tensor as pt

    return SimpleNamespace(**vars(pt) | {"concat": pt.concatenate})
