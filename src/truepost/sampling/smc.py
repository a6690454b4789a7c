"""PyMC's sequential Monte Carlo, which tempers from the prior to the posterior."""

import time

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import reseed_rngs
from pymc.smc.kernels import IMH
from pytensor.tensor.random.type import RandomType

from truepost.sampling.limits import require_dense_fits
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner, Sampled


class _Kernel(IMH):
    def set_rng(self, rng: np.random.Generator) -> None:
        """PyMC's would compile the density again, to reseed generators that only a Simulator has."""
        self.rng = rng


def smc(target: PymcTarget) -> Runner:
    """The stages of `pm.sample_smc`, compiled once. A chain is one population of `draws` particles."""
    model = target.model
    _require_prior_draws(model)
    require_dense_fits("smc", len(target.initial_point))
    kernel = _Kernel(model=model, random_seed=0)
    # PyMC's own population would put every particle at a variable's initval.
    prior = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={},
        default_strategy="prior",
        return_transformed=True,
    )
    draw_prior = pm.compile([], prior)
    rngs = [shared for shared in draw_prior.get_shared() if isinstance(shared.type, RandomType)]
    names = [model.rvs_to_values[free].name for free in model.free_RVs]

    def initialise(particles: int, rng: np.random.Generator) -> None:
        reseed_rngs(rngs, int(rng.integers(2**63)))
        population = zip(*(draw_prior() for _ in range(particles)), strict=True)
        kernel.draws = particles
        kernel.initialize(dict(zip(names, population, strict=True)), rng)

    initialise(2, np.random.default_rng(0))  # compiles

    def run(request: Request) -> Sampled:
        if request.draws <= (dim := len(target.initial_point)):
            raise ValueError(
                f"smc fits a covariance to its particles, so draws must exceed the {dim:,} dimensions; "
                f"got {request.draws:,}"
            )
        began, positions, log_evidences = time.perf_counter(), [], []
        for rng in np.random.default_rng(request.seed).spawn(request.chains):
            initialise(request.draws, rng)
            while kernel.beta < 1:
                kernel.update_beta_and_weights()
                kernel.step()
            positions.append(kernel.tempered_posterior)
            log_evidences.append(kernel.log_marginal_likelihood)
        seconds = time.perf_counter() - began
        tree = target.to_draws(np.array(positions))
        tree["sample_stats"] = xr.Dataset(
            {"log_marginal_likelihood": ("chain", log_evidences)}, {"chain": tree["posterior"]["chain"]}
        )
        return Sampled(tree, seconds)

    return run


def _require_prior_draws(model: pm.Model) -> None:
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise ValueError(f"smc takes continuous variables only, and {discrete[0]} is discrete")
    for free in model.free_RVs:
        try:
            pm.draw(free, mode="FAST_COMPILE", random_seed=0)
        except NotImplementedError:
            raise ValueError(
                f"smc starts from draws of the prior, and {free.name} has a flat prior in this model or form"
            ) from None
