"""A PyMC model as a Target, and any Target as a PyMC model for the samplers that need one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import arviz_base
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from array_api_compat import is_jax_array
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from truepost.layout import Array
from truepost.sampling.target import Target


class PymcTarget:
    """The model's density over its unconstrained coordinates, Jacobians included.

    The draws hold `names`: by default, the model's free variables and Deterministics. Each function is
    compiled when it is first called.
    """

    def __init__(self, model: pm.Model, names: tuple[str, ...] | None = None) -> None:
        if not model.free_RVs:
            raise ValueError("the model has no free variables to sample")
        self.model = model
        self.names = names or tuple(variable.name for variable in model.free_RVs + model.deterministics)

    @cached_property
    def initial_point(self) -> Array:
        return np.concatenate([self._point[value.name].ravel() for value in self.model.value_vars])

    def logp(self, position: Any) -> Any:
        return self._jax_logp(position) if is_jax_array(position) else float(self._evaluate(position)[0])

    def grad(self, position: Any) -> Any:
        if is_jax_array(position):
            import jax

            return jax.grad(self._jax_logp)(position)
        return self._evaluate(position)[1]

    def hessian(self, position: Array) -> Array:
        return np.array([self._hessian_times(position, unit) for unit in np.eye(len(position))])

    def to_draws(self, positions: Array) -> xr.DataTree:
        posterior = {
            name: np.empty((*positions.shape[:2], *value.shape), value.dtype)
            for name, value in zip(self.names, self._variables(self.initial_point), strict=True)
        }
        for index in np.ndindex(positions.shape[:2]):
            for draws, value in zip(posterior.values(), self._variables(positions[index]), strict=True):
                draws[index] = value
        return arviz_base.from_dict(
            {"posterior": posterior},
            sample_dims=["chain", "draw"],
            coords={dim: list(labels) for dim, labels in self.model.coords.items() if labels is not None},
            dims={
                name: list(dims) for name, dims in self.model.named_vars_to_dims.items() if None not in dims
            },
        )

    def _evaluate(self, position: Any) -> list[Array]:
        position = np.array(position, dtype=float)
        if position.shape != self.initial_point.shape:
            raise ValueError(f"a position has shape {self.initial_point.shape}; got {position.shape}")
        return self._logp_and_grad(position)

    @cached_property
    def _point(self) -> dict[str, Array]:
        return self.model.initial_point(0)

    @cached_property
    def _logp_graph(self) -> tuple[pt.TensorVariable, pt.TensorVariable]:
        (logp,), flat = join_nonshared_inputs(self._point, [self.model.logp()], self.model.value_vars)
        return rewrite_pregrad(logp), flat

    @cached_property
    def _logp_and_grad(self) -> Callable[[Array], list[Array]]:
        logp, flat = self._logp_graph
        return _compile([flat], [logp, pt.grad(logp, flat)])

    @cached_property
    def _jax_logp(self) -> Callable[[Any], Any]:
        from pymc.sampling.jax import get_jaxified_graph

        logp, flat = self._logp_graph
        function = get_jaxified_graph([flat], [logp])
        return lambda position: function(position)[0]

    @cached_property
    def _hessian_times(self) -> Callable[[Array, Array], Array]:
        logp, flat = self._logp_graph
        direction = flat.type()
        return _compile([flat, direction], pt.grad(pt.grad(logp, flat) @ direction, flat))

    @cached_property
    def _variables(self) -> Callable[[Array], list[Array]]:
        variables = self.model.replace_rvs_by_values([self.model[name] for name in self.names])
        outputs, flat = join_nonshared_inputs(self._point, variables, self.model.value_vars)
        return _compile([flat], outputs)


def _compile(inputs: list[pt.TensorVariable], outputs: Any) -> Callable[..., Any]:
    return pm.compile(inputs, outputs, trust_input=True, on_unused_input="ignore")


def as_pymc(target: Target) -> PymcTarget:
    if not isinstance(target, PymcTarget):
        raise ValueError("this method needs a PyMC model")
    return target
