"""Every inference method, by name."""

from collections.abc import Callable
from functools import partial

from truepost.sampling import approximations, mcmc
from truepost.sampling.custom import UserSampler, user_sampler
from truepost.sampling.target import Runner, Target

METHODS: dict[str, Callable[[Target], Runner]] = {
    "nutpie": mcmc.nutpie_nuts,
    "nutpie-low-rank": partial(mcmc.nutpie_nuts, adaptation="low_rank"),
    "pymc": mcmc.pymc_nuts,
    "numpyro": mcmc.numpyro_nuts,
    "metropolis": mcmc.metropolis,
    "advi": approximations.advi,
    "full-rank-advi": partial(approximations.advi, full_rank=True),
    "laplace": approximations.laplace,
    "importance": approximations.importance,
}


def sampler_name(sampler: str | UserSampler) -> str:
    """The name to record; a ValueError if this is no sampler."""
    if callable(sampler):
        function = sampler.func if isinstance(sampler, partial) else sampler
        named = function if hasattr(function, "__qualname__") else type(function)
        return f"{named.__module__}:{named.__qualname__}"
    if not isinstance(sampler, str) or sampler not in METHODS:
        raise ValueError(f"sampler must be a function or one of {list(METHODS)}; got {sampler!r}")
    return sampler


def compile_sampler(target: Target, sampler: str | UserSampler) -> Runner:
    return user_sampler(target, sampler) if callable(sampler) else METHODS[sampler](target)
