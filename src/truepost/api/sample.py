"""From any kind of model to draws."""

from functools import lru_cache
from typing import TYPE_CHECKING

import xarray as xr

from truepost.api.models import BambiModel, Model, PyMCModel, Statement, as_sampled, require_model
from truepost.arrays import require_counts
from truepost.sampling.limits import require_run_fits
from truepost.sampling.methods import (
    NATIVE_METHODS,
    Sampler,
    compile_sampler,
    require_installed,
    sampler_name,
)
from truepost.sampling.stan import StanTarget, stan_nuts
from truepost.sampling.target import Request, Runner
from truepost.twins.forms import Parameterisation, require_twin
from truepost.twins.numpyro import to_numpyro
from truepost.twins.stan import to_stan

if TYPE_CHECKING:
    from truepost.sampling.numpyro_target import NumpyroTarget
    from truepost.sampling.pymc_target import PymcTarget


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
        model: A `pm.Model` or `bambi.Model`; or a `Regression` or `Trajectory`, whose twin in the sampler's
            own language is compiled once and reused.
        sampler: A method's name; a PyMC step class, or a `functools.partial` of one; or a function
            `sampler(logp, grad, start, draws, rng)` that runs one chain and returns an array (draws, dim).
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
        return _own_target(model).entries
    require_twin(model)
    return model.layout.size


def runner(model: Model, sampler: Sampler, parameterisation: str) -> Runner:
    """The sampler, compiled for the model. A `pm.Model` can change, so only twins are remembered."""
    if not isinstance(model, Statement):
        if parameterisation != "auto":
            raise ValueError("a pm.Model is sampled as it is written, and takes no parameterisation")
        return compile_sampler(_own_target(model), sampler)
    return (_twin_runner if callable(sampler) else _remembered_runner)(model, sampler, parameterisation)


def native_twin(model: Statement, sampler: Sampler, parameterisation: str) -> "NumpyroTarget | StanTarget":
    """The twin that one of the `NATIVE_METHODS` runs."""
    require_installed(sampler)
    return (_stan_target if sampler == "stan" else _numpyro_target)(model, parameterisation)


def pymc_twin(model: Statement, sampler: Sampler, parameterisation: str) -> "PymcTarget":
    """The twin that any other sampler runs. The tuned one has no prior for SMC to draw from."""
    is_smc = (sampler, parameterisation) == ("smc", "auto")
    return twin_target(model, "non-centred" if is_smc else parameterisation)


def _twin_runner(model: Statement, sampler: Sampler, parameterisation: str) -> Runner:
    if sampler not in NATIVE_METHODS:
        return compile_sampler(pymc_twin(model, sampler, parameterisation), sampler)
    twin = native_twin(model, sampler, parameterisation)
    return stan_nuts(twin, model.layout) if isinstance(twin, StanTarget) else compile_sampler(twin, sampler)


_remembered_runner = lru_cache(maxsize=8)(_twin_runner)


@lru_cache(maxsize=8)
def twin_target(model: Statement, parameterisation: Parameterisation) -> "PymcTarget":
    from truepost.sampling.pymc_target import PymcTarget
    from truepost.twins.pymc import to_pymc

    return PymcTarget(to_pymc(model, parameterisation), model.layout.names)


@lru_cache(maxsize=8)
def _numpyro_target(model: Statement, parameterisation: Parameterisation) -> "NumpyroTarget":
    from truepost.sampling.numpyro_target import NumpyroTarget

    return NumpyroTarget(to_numpyro(model, parameterisation), model.layout)


@lru_cache(maxsize=8)
def _stan_target(model: Statement, parameterisation: Parameterisation) -> StanTarget:
    twin = to_stan(model, parameterisation)
    return StanTarget(twin.code, twin.data, twin.parts)


def _own_target(model: PyMCModel | BambiModel) -> "PymcTarget":
    from truepost.sampling.pymc_target import PymcTarget

    return PymcTarget(as_sampled(model))
