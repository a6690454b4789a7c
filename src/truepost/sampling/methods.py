"""Every inference method, by name."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

from truepost.sampling.target import Runner, Target
from truepost.sampling.user import UserSampler, function_name, user_sampler

SamplerName = Literal[
    "nutpie",
    "nutpie-low-rank",
    "pymc",
    "numpyro",
    "metropolis",
    "advi",
    "full-rank-advi",
    "laplace",
    "importance",
]
Sampler = SamplerName | UserSampler
METHODS: tuple[SamplerName, ...] = get_args(SamplerName)


def sampler_name(sampler: Sampler) -> str:
    """The name to record; a ValueError if this is no sampler."""
    if callable(sampler):
        return function_name(sampler)
    if not isinstance(sampler, str) or sampler not in METHODS:
        raise ValueError(f"sampler must be a function or one of {list(METHODS)}; got {sampler!r}")
    return sampler


def compile_sampler(target: Target, sampler: Sampler) -> Runner:
    """The sampler, ready to run on the target. A user's function loads no library."""
    if callable(sampler):
        return user_sampler(target, sampler)
    from truepost.sampling import approximations, mcmc
    from truepost.sampling.pymc_target import PymcTarget, through_pymc

    if sampler == "numpyro":
        return mcmc.numpyro_nuts(target)
    adapters: dict[SamplerName, Callable[[PymcTarget], Runner]] = {
        "nutpie": partial(mcmc.nutpie_nuts, adaptation="diag"),
        "nutpie-low-rank": partial(mcmc.nutpie_nuts, adaptation="low_rank"),
        "pymc": mcmc.pymc_nuts,
        "metropolis": mcmc.metropolis,
        "advi": partial(approximations.advi, full_rank=False),
        "full-rank-advi": partial(approximations.advi, full_rank=True),
        "laplace": approximations.laplace,
        "importance": approximations.importance,
    }
    return through_pymc(adapters[sampler], target)
