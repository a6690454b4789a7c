"""Every inference method, by name."""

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
    from truepost.sampling.pymc_target import as_pymc

    match sampler:
        case "nutpie":
            return mcmc.nutpie_nuts(as_pymc(target), "diag")
        case "nutpie-low-rank":
            return mcmc.nutpie_nuts(as_pymc(target), "low_rank")
        case "pymc":
            return mcmc.pymc_nuts(as_pymc(target))
        case "numpyro":
            return mcmc.numpyro_nuts(target)
        case "metropolis":
            return mcmc.metropolis(as_pymc(target))
        case "advi" | "full-rank-advi":
            return approximations.advi(as_pymc(target), full_rank=sampler == "full-rank-advi")
        case "laplace":
            return approximations.laplace(as_pymc(target))
        case "importance":
            return approximations.importance(as_pymc(target))
