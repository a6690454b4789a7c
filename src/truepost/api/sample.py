"""From any kind of model to draws."""

from functools import lru_cache
from typing import cast

import xarray as xr

from truepost.api.models import Model, Statement, as_sampled, require_model
from truepost.arrays import require_counts
from truepost.sampling.limits import require_run_fits
from truepost.sampling.methods import Sampler, compile_sampler, sampler_name
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner
from truepost.twins.forms import Parameterisation, require_twin
from truepost.twins.pymc import to_pymc


def sample(
    model: Model,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 1,
    *,
    parameterisation: Parameterisation = "auto",
    progress: bool = False,
) -> xr.DataTree:
    """Draws from a model's posterior, by a sampler that is told nothing of the exact answer.

    Args:
        model: A `pm.Model`, or a `Regression` or `Trajectory`, whose PyMC twin is compiled once and reused.
        sampler: A method's name, or a function `sampler(logp, grad, start, draws, rng)` that runs one chain
            and returns an array of shape (draws, dim).
        chains: The number of independent chains.
        draws: The length of each chain, after warm-up.
        seed: The same seed gives the same draws.
        parameterisation: The twin's form; see `to_pymc`. A `pm.Model` is sampled as it is written.
        progress: Whether to show the library's progress bar.

    Returns:
        The draws in "posterior", whose attributes name the sampler, and any "sample_stats".

    Raises:
        ValueError: For bad input, or a run too large to hold in memory.
        RuntimeError: If a user's sampler raises or calls `sys.exit`.
    """
    require_counts(chains=chains, draws=draws, seed=seed)
    name = sampler_name(sampler)
    require_run_fits(entries_in_a_draw(model), chains, draws)
    sampled = runner(model, sampler, parameterisation)(Request(chains, draws, seed, progress=progress))
    sampled.draws["posterior"].attrs.update(sampler=name, sampling_time=sampled.seconds, **sampled.extras)
    return sampled.draws


def entries_in_a_draw(model: Model) -> int:
    """How many numbers a sampler stores for each draw; a ValueError if the model cannot be sampled."""
    require_model(model)
    if not isinstance(model, Statement):
        return PymcTarget(as_sampled(model)).entries
    require_twin(model)
    return model.layout.size


def runner(model: Model, sampler: Sampler, parameterisation: str) -> Runner:
    """The sampler, compiled for the model. A `pm.Model` can change, so only twins are remembered."""
    if not isinstance(model, Statement):
        if parameterisation != "auto":
            raise ValueError("a pm.Model is sampled as it is written, and takes no parameterisation")
        return compile_sampler(PymcTarget(as_sampled(model)), sampler)
    if callable(sampler):
        return compile_sampler(twin_target(model, parameterisation), sampler)
    return _library_runner(model, sampler, parameterisation)


@lru_cache(maxsize=8)
def twin_target(model: Statement, parameterisation: str) -> PymcTarget:
    return PymcTarget(to_pymc(model, cast(Parameterisation, parameterisation)), model.layout.names)


@lru_cache(maxsize=8)
def _library_runner(model: Statement, sampler: Sampler, parameterisation: str) -> Runner:
    return compile_sampler(twin_target(model, parameterisation), sampler)
