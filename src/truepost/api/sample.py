"""From any kind of model to draws."""

from functools import lru_cache
from typing import Any

import xarray as xr

from truepost.api.models import Statement, require_model
from truepost.arrays import require_counts
from truepost.sampling.methods import Sampler, compile_sampler, sampler_name
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner
from truepost.twins.pymc import to_pymc


def sample(
    model: Any,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 1,
    *,
    parameterisation: str = "auto",
    progress: bool = False,
) -> xr.DataTree:
    """Draws from the twin of a `Regression` or a `Trajectory`, or from a `pm.Model`.

    `sampler` is a method's name, or a function `sampler(logp, grad, start, draws, rng) -> (draws, dim)`.
    A statement is compiled once, and reused by later calls.
    """
    require_counts(chains=chains, draws=draws, seed=seed)
    sampled = runner(model, sampler, parameterisation)(Request(chains, draws, seed, progress=progress))
    attrs = sampled.draws["posterior"].attrs
    attrs.update(sampler=sampler_name(sampler), sampling_time=sampled.seconds, **sampled.extras)
    return sampled.draws


def runner(model: Any, sampler: Sampler, parameterisation: str) -> Runner:
    """The sampler, compiled for the model. A `pm.Model` can change, so only statements are remembered."""
    require_model(model)
    sampler_name(sampler)
    if not isinstance(model, Statement):
        if parameterisation != "auto":
            raise ValueError("a pm.Model is sampled as it is written, and takes no parameterisation")
        return compile_sampler(PymcTarget(model), sampler)
    if callable(sampler):
        return compile_sampler(twin_target(model, parameterisation), sampler)
    return _library_runner(model, sampler, parameterisation)


@lru_cache(maxsize=8)
def twin_target(model: Statement, parameterisation: str) -> PymcTarget:
    return PymcTarget(to_pymc(model, parameterisation), model.layout.names)


@lru_cache(maxsize=8)
def _library_runner(model: Statement, sampler: Sampler, parameterisation: str) -> Runner:
    return compile_sampler(twin_target(model, parameterisation), sampler)
