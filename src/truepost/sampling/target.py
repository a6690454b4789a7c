"""A PyMC model as a sampler sees it: a log density over one flat, unconstrained vector."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import arviz_base
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from truepost.layout import Array


@dataclass(frozen=True)
class Request:
    chains: int
    draws: int
    seed: int
    cores: int | None = None
    progress: bool = False


@dataclass(frozen=True)
class Sampled:
    """Draws and their cost: warm-up included, compilation not. `extras` holds a method's own diagnostics."""

    draws: xr.DataTree
    seconds: float
    gradients: int | None
    extras: dict[str, float] = field(default_factory=dict)


# Each method compiles a Target once, and returns one of these.
Runner = Callable[[Request], Sampled]


class Target:
    """The draws hold `names`: by default, the model's free variables and Deterministics."""

    def __init__(self, model: pm.Model, names: tuple[str, ...] | None = None) -> None:
        if not model.free_RVs:
            raise ValueError("the model has no free variables to sample")
        self.model = model
        self.names = names or tuple(variable.name for variable in model.free_RVs + model.deterministics)

    @cached_property
    def point(self) -> dict[str, Array]:
        return self.model.initial_point(0)

    def of_flat(self, outputs: list[pt.TensorVariable]) -> tuple[list[pt.TensorVariable], pt.TensorVariable]:
        """Graphs of the model's value variables, as graphs of the flat vector; and that vector."""
        return join_nonshared_inputs(self.point, outputs, self.model.value_vars)

    def flatten(self, point: dict[str, Array]) -> Array:
        return np.concatenate([point[value.name].ravel() for value in self.model.value_vars])

    @cached_property
    def log_density(self) -> tuple[pt.TensorVariable, pt.TensorVariable]:
        """The graph of the log density, Jacobians included, and its input."""
        (logp,), flat = self.of_flat([self.model.logp()])
        return rewrite_pregrad(logp), flat

    def compile(self, inputs: list[pt.TensorVariable], outputs: Any) -> Callable[..., Any]:
        """A function of flat vectors. Numba compiles on the first call, which must not count as sampling."""
        compiled = pm.compile(inputs, outputs, trust_input=True, on_unused_input="ignore")
        compiled(*(self.flatten(self.point) for _ in inputs))
        return compiled

    def compile_density(self) -> Callable[[Array], tuple[float, Array]]:
        logp, flat = self.log_density
        compiled = self.compile([flat], [logp, pt.grad(logp, flat)])
        shape = self.flatten(self.point).shape

        def value_and_gradient(position: Array) -> tuple[float, Array]:
            position = np.array(position, dtype=float)
            if position.shape != shape:
                raise ValueError(f"a position has shape {shape}; got {position.shape}")
            value, gradient = compiled(position)
            return float(value), gradient

        return value_and_gradient

    def compile_start(self) -> Callable[[np.random.Generator], Array]:
        """PyMC's own starting point: the prior's support point, with a jitter."""
        jittered = make_initial_point_fn(model=self.model, jitter_rvs=set(self.model.free_RVs))
        jittered(0)  # compiles
        return lambda rng: self.flatten(jittered(int(rng.integers(2**30))))

    def compile_tree(self) -> Callable[..., xr.DataTree]:
        """From positions, (chain, draw, dim), and any sample statistics, to draws of the named variables."""
        outputs, flat = self.of_flat(
            self.model.replace_rvs_by_values([self.model[name] for name in self.names])
        )
        expand = self.compile([flat], outputs)

        def tree(positions: Array, **stats: Array) -> xr.DataTree:
            columns = zip(*(expand(position) for chain in positions for position in chain), strict=True)
            posterior = {
                name: np.reshape(values, (*positions.shape[:2], *values[0].shape))
                for name, values in zip(self.names, columns, strict=True)
            }
            return arviz_base.from_dict(
                {"posterior": posterior} | ({"sample_stats": stats} if stats else {}),
                sample_dims=["chain", "draw"],
                coords={dim: list(labels) for dim, labels in self.model.coords.items() if labels is not None},
                dims={
                    name: list(dims)
                    for name, dims in self.model.named_vars_to_dims.items()
                    if None not in dims
                },
            )

        return tree
