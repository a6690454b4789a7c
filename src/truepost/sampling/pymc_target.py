"""A PyMC model as a Target, and any Target as a PyMC model for the samplers that need one."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import arviz_base
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from array_api_compat import is_jax_array
from pymc.blocking import DictToArrayBijection
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from truepost.layout import Array
from truepost.sampling.target import Request, Runner, Sampled, Target


def _compiled(inputs: Any, outputs: Any, mode: str | None = None) -> Callable[..., Any]:
    return pm.compile(inputs, outputs, mode=mode, trust_input=True, on_unused_input="ignore")


def _interpreted(inputs: Any, outputs: Any) -> Callable[..., Any]:
    """Python cannot run every graph, such as a sum of over 32 terms. Those are compiled after all."""
    in_python, compiled = (
        _compiled(inputs, outputs, "FAST_COMPILE"),
        cache(lambda: _compiled(inputs, outputs)),
    )

    def function(*values: Array) -> Any:
        try:
            return in_python(*values)
        except NotImplementedError:
            return compiled()(*values)

    return function


class PymcTarget:
    """The model's density over its unconstrained coordinates, Jacobians included.

    The draws hold `names`: by default, the model's free variables and Deterministics. Each function is
    compiled when it is first called, unless it is run `in_python`.
    """

    def __init__(self, model: pm.Model, names: tuple[str, ...] = (), in_python: bool = False) -> None:
        if not model.free_RVs:
            raise ValueError("the model has no free variables to sample")
        self.model = model
        self.names = names or tuple(variable.name for variable in model.free_RVs + model.deterministics)
        self._compile = _interpreted if in_python else _compiled

    @cached_property
    def uncompiled(self) -> "PymcTarget":
        """The same density, run in Python: quicker for the few calls that find a starting point."""
        return PymcTarget(self.model, tuple(free.name for free in self.model.free_RVs), in_python=True)

    @cached_property
    def initial_point(self) -> Array:
        return DictToArrayBijection.map(self._point).data.astype(float)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = [variable.type.shape for variable in self._variable_graphs]
        if any(None in shape for shape in shapes):
            graphs = [pt.as_tensor(variable.shape) for variable in self._variable_graphs]
            shapes = _interpreted(self.model.value_vars, graphs)(*self._point.values())
        return {name: tuple(map(int, shape)) for name, shape in zip(self.names, shapes, strict=True)}

    @property
    def entries(self) -> int:
        """How many numbers one draw holds."""
        return sum(map(math.prod, self.shapes.values()))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(dims) for name, dims in self.model.named_vars_to_dims.items() if None not in dims}

    @property
    def coords(self) -> dict[str, list[Any]]:
        lengths = self.model.dim_lengths
        return {
            dim: list(range(int(lengths[dim].eval())) if labels is None else labels)
            for dim, labels in self.model.coords.items()
        }

    def as_initvals(self, position: Array) -> dict[str, Array]:
        """The free variables at a position, by name."""
        return dict(zip(self.uncompiled.names, self.uncompiled._variables(position), strict=True))

    def logp(self, position: Any) -> Any:
        if is_jax_array(position):
            return self._jax_logp(position)
        return float(self._logp(self._checked(position)))

    def grad(self, position: Any) -> Any:
        if is_jax_array(position):
            import jax

            return jax.grad(self._jax_logp)(position)
        return self._grad(self._checked(position))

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
            coords=self.coords,
            dims={name: list(dims) for name, dims in self.dims.items()},
        )

    def _checked(self, position: Any) -> Array:
        position = np.array(position, dtype=float)
        if position.shape != self.initial_point.shape:
            raise ValueError(f"a position has shape {self.initial_point.shape}; got {position.shape}")
        return position

    @cached_property
    def _point(self) -> dict[str, Array]:
        return self.model.initial_point(0)

    @cached_property
    def logp_graph(self) -> tuple[pt.TensorVariable, pt.TensorVariable]:
        """The flat vector, and the log density as a function of it."""
        (logp,), flat = join_nonshared_inputs(self._point, [self.model.logp()], self.model.value_vars)
        return flat, rewrite_pregrad(logp)

    @cached_property
    def _logp(self) -> Callable[[Array], Array]:
        flat, logp = self.logp_graph
        return self._compile([flat], logp)

    @cached_property
    def _grad(self) -> Callable[[Array], Array]:
        flat, logp = self.logp_graph
        return self._compile([flat], pt.grad(logp, flat))

    @cached_property
    def _jax_logp(self) -> Callable[[Any], Any]:
        import jax

        if not jax.config.jax_enable_x64:  # the next import would switch it on in mid-trace
            raise ValueError('a PyMC density needs jax.config.update("jax_enable_x64", True)')
        from pymc.sampling.jax import get_jaxified_graph

        flat, logp = self.logp_graph
        # The first call may be inside a trace, which the graph's constants outlive.
        with jax.ensure_compile_time_eval():
            function = get_jaxified_graph([flat], [logp])
        return lambda position: function(position)[0]

    @cached_property
    def _hessian_times(self) -> Callable[[Array, Array], Array]:
        flat, logp = self.logp_graph
        direction = flat.type()
        return self._compile([flat, direction], pt.grad(pt.grad(logp, flat) @ direction, flat))

    @cached_property
    def _variable_graphs(self) -> list[pt.TensorVariable]:
        return self.model.replace_rvs_by_values([self.model[name] for name in self.names])

    @cached_property
    def variables_graph(self) -> tuple[pt.TensorVariable, list[pt.TensorVariable]]:
        outputs, flat = join_nonshared_inputs(self._point, self._variable_graphs, self.model.value_vars)
        return flat, outputs

    @cached_property
    def _variables(self) -> Callable[[Array], list[Array]]:
        flat, outputs = self.variables_graph
        return self._compile([flat], outputs)


def through_pymc(adapter: Callable[[PymcTarget], Runner], target: Target) -> Runner:
    """Lets an adapter that needs a `pm.Model` run on any target, whose density becomes a Potential."""
    if isinstance(target, PymcTarget):
        return adapter(target)
    with pm.Model(model=None) as model:
        position = pm.Flat("position", shape=len(target.initial_point), initval=target.initial_point)
        pm.Potential("log_density", target.logp(position))
    run_model = adapter(PymcTarget(model))

    def run(request: Request) -> Sampled:
        sampled = run_model(request)
        return replace(sampled, draws=target.to_draws(sampled.draws["posterior"]["position"].to_numpy()))

    return run
