"""The adapter for nutpie's NUTS, at its own default warm-up."""

import time
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import nutpie
import pandas as pd
from nutpie.compile_pymc import CompiledPyMCModel

from truepost.layout import Array
from truepost.sampling.c_functions import density_function, values_function
from truepost.sampling.limits import WARMUP
from truepost.sampling.mcmc import sampled_from
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner, Sampled, usable_start

# nutpie reserves about 50 bytes for each number of its trace, so a longer trace goes through a file.
IN_MEMORY = 20_000_000


def nutpie_nuts(target: PymcTarget, adaptation: Literal["diag", "low_rank"]) -> Runner:
    compiled = _compiled(target)

    def run(request: Request) -> Sampled:
        numbers = request.chains * (request.draws + WARMUP) * target.entries
        with TemporaryDirectory() as folder:
            store = nutpie.zarr_store.LocalStore(folder) if numbers > IN_MEMORY else None
            began = time.perf_counter()
            # Its blocking call would swallow a KeyboardInterrupt, and return what it has.
            tree = nutpie.sample(
                compiled,
                draws=request.draws,
                chains=request.chains,
                cores=request.cores,
                seed=request.seed,
                adaptation=adaptation,
                progress_bar=request.progress,
                zarr_store=store,
                blocking=False,
            ).wait()
            return sampled_from(target, tree, time.perf_counter() - began)

    return run


def _compiled(target: PymcTarget) -> CompiledPyMCModel:
    """As `nutpie.compile_pymc_model` gives, but from cached machine code, and with our starting points."""
    if discrete := [variable.name for variable in target.model.discrete_value_vars]:
        raise ValueError(f"nutpie needs a gradient, and cannot sample the discrete variables {discrete}")
    density, values = density_function(*target.logp_graph), values_function(*target.variables_graph)
    dim = len(target.initial_point)

    def is_finite(position: Array) -> bool:
        arrays = position, np.empty(dim), np.empty(1)
        return not density.ctypes(dim, *map(np.ctypeslib.as_ctypes, arrays), None)

    def start(seed: int) -> Array:
        return usable_start(target.initial_point, is_finite, np.random.default_rng(seed))

    start(0)  # raises here if there is no starting point
    return CompiledPyMCModel(
        compiled_logp_func=density,
        compiled_expand_func=values,
        initial_point_func=start,
        _n_dim=dim,
        n_expanded=target.entries,
        _shapes=target.shapes,
        shape_info=(list(target.names), None, list(target.shapes.values())),
        dims=target.dims,
        _coords={name: pd.Index(labels) for name, labels in target.coords.items()},
        reparameterized_names=[],
        # These serve `with_data`.
        shared_data={},
        shared_var_keys={},
        user_data=np.zeros(()),
        logp_func=None,
        expand_func=None,
    )
