"""Adapters for PyMC's Markov chain samplers, each at its own default warm-up."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.optimization import freeze_model
from pymc.step_methods.arraystep import GradientSharedStep, PopulationArrayStepShared

from truepost.layout import Array
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner, Sampled, starting_point
from truepost.sampling.user import crashes_of


def pymc_nuts(target: PymcTarget) -> Runner:
    return _pymc(target, freeze_model(target.model), None)


def metropolis(target: PymcTarget) -> Runner:
    model = freeze_model(target.model)
    return _pymc(target, model, pm.Metropolis(model=model))


def step_method(target: PymcTarget, step_class: Callable[..., Any]) -> Runner:
    """Any of PyMC's step classes, or a user's own, for all the variables that it takes by default."""
    with crashes_of("the step method"):
        with freeze_model(target.model) as model:
            step = step_class()
        sample = _pymc(target, model, step)
    return crashes_of("the step method")(sample)


def _pymc(target: PymcTarget, frozen: pm.Model, step: Any) -> Runner:
    """`pm.sample` with this step method, or else with NUTS. A frozen model keeps what it compiles."""
    untuned = step and step.sampling_state
    uses_gradient = step is None or isinstance(step, GradientSharedStep)

    def start(rng: np.random.Generator) -> dict[str, Array] | None:
        if frozen.discrete_value_vars:  # they take no jitter
            return None
        return target.as_initvals(starting_point(target.uncompiled, rng, gradient=uses_gradient))

    def sample(request: Request, tune: int | None = None) -> Sampled:
        if step:
            step.sampling_state = untuned  # a run leaves the step tuned, and its tuning switched off
        rng = np.random.default_rng(request.seed)
        tree = pm.sample(
            request.draws,
            tune=tune,
            chains=request.chains,
            model=frozen,
            var_names=target.names,
            step=step,
            nuts_sampler="pymc",  # unless it is named, PyMC takes nutpie
            init="adapt_diag",  # the default, less its own jitter
            initvals=[start(rng) for _ in range(request.chains)],
            discard_tuned_samples=False,
            compute_convergence_checks=False,
            # PyMC forks for more cores, which can deadlock beside JAX's threads.
            cores=1 if "jaxlib" in sys.modules else request.cores or min(request.chains, os.cpu_count() or 1),
            random_seed=request.seed,
            quiet=not request.progress,
        )
        if tree.posterior.sizes["draw"] < request.draws or tree.posterior.sizes["chain"] < request.chains:
            raise KeyboardInterrupt  # PyMC swallows it, and returns what it has
        return sampled_from(target, tree, tree.posterior.attrs["sampling_time"])

    fewest_chains = 3 if isinstance(step, PopulationArrayStepShared) else 1
    sample(Request(fewest_chains, draws=1, seed=0, cores=1), tune=1)  # compiles
    return sample


def sampled_from(target: PymcTarget, tree: xr.DataTree, seconds: float) -> Sampled:
    """Keeps the named variables and the statistics of each draw, in memory."""
    stats, warmup_stats = (
        tree[group].to_dataset() if group in tree.children else xr.Dataset()  # a step may keep none
        for group in ("sample_stats", "warmup_sample_stats")
    )
    stats = stats[[name for name in stats if "unconstrained_parameter" not in stats[name].dims]]
    groups = {"posterior": tree["posterior"].to_dataset()[list(target.names)], "sample_stats": stats}
    for name, group in groups.items():
        positions = {dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords}
        groups[name] = group.assign_coords(positions).load()
    gradients = int(stats["n_steps"].sum() + warmup_stats["n_steps"].sum()) if "n_steps" in stats else None
    return Sampled(xr.DataTree.from_dict(groups), seconds, gradients)
