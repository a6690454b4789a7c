"""Adapters for the libraries' Markov chain samplers, each at its own default warm-up."""

import os
import sys
import time
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.optimization import freeze_model

from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner, Sampled, Target, starting_point

NUMPYRO_WARMUP = 1000


def pymc_nuts(target: PymcTarget) -> Runner:
    return _pymc(target, freeze_model(target.model))


def metropolis(target: PymcTarget) -> Runner:
    model = freeze_model(target.model)
    return _pymc(target, model, step=pm.Metropolis(model=model))


def _pymc(target: PymcTarget, model: pm.Model, step: pm.Metropolis | None = None) -> Runner:
    """A frozen model keeps what it compiles."""
    sample = partial(
        pm.sample,
        model=model,
        step=step,
        nuts_sampler="pymc",  # unless it is named, PyMC takes nutpie
        discard_tuned_samples=False,
        compute_convergence_checks=False,
    )
    sample(draws=1, tune=1, chains=1, random_seed=0, quiet=True)  # compiles

    def run(request: Request) -> Sampled:
        tree = sample(
            draws=request.draws,
            chains=request.chains,
            # PyMC forks for more cores, which can deadlock beside JAX's threads.
            cores=1 if "jaxlib" in sys.modules else request.cores or min(request.chains, os.cpu_count() or 1),
            random_seed=request.seed,
            quiet=not request.progress,
        )
        if tree.posterior.sizes["draw"] < request.draws or tree.posterior.sizes["chain"] < request.chains:
            raise KeyboardInterrupt  # PyMC swallows it, and returns what it has
        return _sampled(target, tree, tree.posterior.attrs["sampling_time"])

    return run


def nutpie_nuts(target: PymcTarget, adaptation: Any = "diag") -> Runner:
    import nutpie

    compiled = nutpie.compile_pymc_model(target.model, var_names=target.names)
    compiled.initial_point_func(0)  # compiles

    def run(request: Request) -> Sampled:
        start = time.perf_counter()
        # Its blocking call would swallow a KeyboardInterrupt, and return what it has.
        tree = nutpie.sample(
            compiled,
            draws=request.draws,
            chains=request.chains,
            cores=request.cores,
            seed=request.seed,
            adaptation=adaptation,
            progress_bar=request.progress,
            blocking=False,
        ).wait()
        return _sampled(target, tree, time.perf_counter() - start)

    return run


def _sampled(target: PymcTarget, tree: xr.DataTree, seconds: float) -> Sampled:
    stats = [tree["sample_stats"], tree["warmup_sample_stats"]]
    gradients = sum(int(group["n_steps"].sum()) for group in stats) if "n_steps" in stats[0] else None
    groups = {"posterior": tree["posterior"].to_dataset()[list(target.names)], "sample_stats": stats[0]}
    return Sampled(xr.DataTree.from_dict(groups), seconds, gradients)


def numpyro_nuts(target: Target) -> Runner:
    try:
        import jax
        from numpyro.infer import NUTS
    except ImportError as error:
        raise ValueError("the sampler numpyro needs truepost's optional extra [numpyro]") from error
    jax.config.update("jax_enable_x64", True)
    starting_point(target, np.random.default_rng(0))  # compiles

    @cache
    def compiled_chain(draws: int) -> tuple[Any, float]:
        # NumPyro's own driver compiles inside its run, where that time cannot be told apart.
        def chain(key: Any, start: Any) -> Any:
            kernel = NUTS(potential_fn=lambda position: -target.logp(position))

            def step(state: Any, _: None) -> Any:
                state = kernel.sample(state, (), {})
                return state, (state.z, state.num_steps, state.diverging)

            first = kernel.init(key, NUMPYRO_WARMUP, start)
            return jax.lax.scan(step, first, length=NUMPYRO_WARMUP + draws)[1]

        start = time.perf_counter()
        compiled = jax.jit(chain).lower(jax.random.PRNGKey(0), target.initial_point).compile()
        return compiled, time.perf_counter() - start

    def run(request: Request) -> Sampled:
        chain, compile_seconds = compiled_chain(request.draws)
        rng = np.random.default_rng(request.seed)
        start = time.perf_counter()
        chains = [
            chain(jax.random.PRNGKey(rng.integers(2**31)), starting_point(target, rng))
            for _ in range(request.chains)
        ]
        positions, steps, diverging = (np.array(part) for part in zip(*chains, strict=True))
        seconds, kept = time.perf_counter() - start, np.s_[:, NUMPYRO_WARMUP:]
        tree = target.to_draws(positions[kept])
        if isinstance(tree, xr.DataTree):
            stats = {"n_steps": steps, "diverging": diverging}
            tree["sample_stats"] = xr.Dataset(
                {name: (("chain", "draw"), stats[name][kept]) for name in stats}
            )
        return Sampled(tree, seconds, int(steps.sum()), {"compile_seconds": compile_seconds})

    return run
