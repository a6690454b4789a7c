"""Every inference method, by name. A library is loaded only when one of its methods is compiled."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, cast, get_args

from truepost.sampling.cmdstan import cmdstan_home
from truepost.sampling.target import Runner, Target
from truepost.sampling.user import NamedFunction, UserSampler, function_name, user_sampler

if TYPE_CHECKING:
    from truepost.sampling.pymc_target import PymcTarget

SamplerName = Literal[
    "nutpie",
    "nutpie-low-rank",
    "pymc",
    "numpyro",
    "blackjax",
    "stan",
    "metropolis",
    "smc",
    "advi",
    "full-rank-advi",
    "laplace",
    "importance",
]
# A PyMC step class, such as pm.Slice, or a partial of one.
StepClass = type | partial[object]
Sampler = SamplerName | UserSampler | StepClass
METHODS: tuple[SamplerName, ...] = get_args(SamplerName)
# Each has an optional extra of its name, which brings these packages.
JAX_METHODS = {"numpyro": ("numpyro",), "blackjax": ("blackjax", "numpyro")}
# These sample a statement through a twin in their own language.
NATIVE_METHODS = (*JAX_METHODS, "stan")


def sampler_name(sampler: Sampler) -> str:
    """The name to record; a ValueError if this is no sampler."""
    if callable(sampler):
        return function_name(sampler)
    if not isinstance(sampler, str) or sampler not in METHODS:
        raise ValueError(
            f"sampler must be a function, a PyMC step class (not an instance) or one of {list(METHODS)}; "
            f"got {sampler!r}"
        )
    return sampler


def require_installed(sampler: Sampler) -> None:
    """A ValueError that says what to install, if the sampler cannot run here."""
    if sampler == "stan":
        cmdstan_home()
    elif isinstance(sampler, str) and not all(map(find_spec, JAX_METHODS.get(sampler, ()))):
        raise ValueError(f"the sampler {sampler} needs truepost's optional extra [{sampler}]")


def compile_sampler(target: Target, sampler: Sampler) -> Runner:
    """The sampler, ready to run on the target."""
    if callable(sampler) and not _is_step_class(sampler):
        return user_sampler(target, cast(UserSampler, sampler))
    if sampler == "stan":
        raise ValueError(
            "stan samples only the Stan twin of a Regression or a Trajectory; "
            "it cannot run a PyMC model or an audit's target"
        )
    require_installed(sampler)
    if sampler in ("numpyro", "blackjax"):
        from truepost.sampling import jax_nuts

        return (jax_nuts.numpyro_nuts if sampler == "numpyro" else jax_nuts.blackjax_nuts)(target)

    from truepost.sampling import approximations, mcmc, smc
    from truepost.sampling.pymc_target import through_pymc

    if callable(sampler):
        return through_pymc(partial(mcmc.step_method, step_class=sampler), target)
    adapters: dict[SamplerName, Callable[[PymcTarget], Runner]] = {
        "nutpie": partial(_nutpie_nuts, adaptation="diag"),
        "nutpie-low-rank": partial(_nutpie_nuts, adaptation="low_rank"),
        "pymc": mcmc.pymc_nuts,
        "metropolis": mcmc.metropolis,
        "smc": smc.smc,
        "advi": partial(approximations.advi, full_rank=False),
        "full-rank-advi": partial(approximations.advi, full_rank=True),
        "laplace": approximations.laplace,
        "importance": approximations.importance,
    }
    return through_pymc(adapters[sampler], target)


def _nutpie_nuts(target: "PymcTarget", adaptation: Literal["diag", "low_rank"]) -> Runner:
    """nutpie loads ArviZ and pyplot, which PyMC's own samplers need not wait for."""
    from truepost.sampling.nutpie_nuts import nutpie_nuts

    return nutpie_nuts(target, adaptation)


def _is_step_class(sampler: object) -> bool:
    if isinstance(sampler, NamedFunction):
        return _is_step_class(sampler.function)
    if isinstance(sampler, partial):
        return _is_step_class(sampler.func)
    bases = sampler.__mro__ if isinstance(sampler, type) else ()
    return any(base.__module__.startswith("pymc.step_methods") for base in bases)
