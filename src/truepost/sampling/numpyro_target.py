"""A NumPyro model as a Target, and as a Program. JAX must be working in 64 bits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy

from truepost.layout import Array, Layout, Variable
from truepost.sampling.program import Evaluation, labelled_draws
from truepost.sampling.target import starting_point

# Draws are converted in blocks of one size, so that no length of run needs compiling.
BLOCK = 100


class NumpyroTarget:
    """The density that NumPyro's NUTS samples: over unconstrained coordinates, Jacobians included.

    `model` takes no arguments. The draws hold the variables of `layout`.
    """

    title = "the NumPyro model"

    def __init__(self, model: Callable[[], object], layout: Layout | None = None) -> None:
        self.model = model
        shapes: dict[str, tuple[int, ...]] = {}
        parameters: list[Variable] = []

        def read_sites() -> None:
            started = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
            for name, site in handlers.trace(started).get_trace().items():
                is_free = site["type"] == "sample" and not site["is_observed"]
                if is_free or site["type"] == "deterministic":
                    shapes[name] = jnp.shape(site["value"])
                if is_free and site["fn"].support.is_discrete:
                    raise ValueError(f"{name} is discrete, so the model has no gradient")
                if is_free:
                    parameters.append(
                        Variable(name, biject_to(site["fn"].support).inverse_shape(shapes[name]))
                    )

        jax.eval_shape(read_sites)
        if not parameters:
            raise ValueError("it has no free sample site")
        self.parameters = Layout(tuple(parameters))
        self.variables = Layout(tuple(Variable(name, shape) for name, shape in shapes.items()))
        self.layout = layout or self.variables
        self.initial_point = np.zeros(self.parameters.size)
        self._at = jax.jit(lambda at: (*jax.value_and_grad(self._logp)(at), self._flat(at, self.variables)))
        self._draws = jax.jit(jax.vmap(lambda at: self._flat(at, self.layout)))

    def logp(self, position: Any) -> Any:
        return self._logp(position) if isinstance(position, jax.Array) else float(self._at(position)[0])

    def grad(self, position: Array) -> Array:
        return np.asarray(self._at(position)[1])

    def to_draws(self, positions: Array) -> xr.DataTree:
        rows = positions.reshape(-1, self.parameters.size)
        flat = np.empty((len(rows), self.layout.size))
        for first in range(0, len(rows), BLOCK):
            block = rows[first : first + BLOCK]
            converted = np.asarray(self._draws(np.resize(block, (BLOCK, rows.shape[1]))))
            flat[first : first + BLOCK] = converted[: len(block)]
        values = self.layout.split(flat.reshape(*positions.shape[:2], -1))
        return labelled_draws(self.layout, values, "numpyro")

    @cached_property
    def start(self) -> Array:
        return starting_point(self, np.random.default_rng(0))

    def evaluate(self, points: Array) -> Evaluation | None:
        log_density, gradient, values = map(np.array, zip(*map(self._at, points), strict=True))
        if not (np.isfinite(log_density).all() and np.isfinite(gradient).all()):
            return None
        return Evaluation(points, log_density, gradient, values)

    def _logp(self, position: Any) -> Any:
        return -potential_energy(handlers.seed(self.model, 0), (), {}, self.parameters.split(position))

    def _flat(self, position: Any, layout: Layout) -> Any:
        sites = self.parameters.split(position)
        values = constrain_fn(handlers.seed(self.model, 0), (), {}, sites, return_deterministic=True)
        return jnp.concatenate([jnp.ravel(values[name]) for name in layout.names])
