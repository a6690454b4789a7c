"""Solve, sample and check, with further runs until the verdict can be relied on."""

from dataclasses import replace
from typing import Any

from truepost.api.check_model import check_model
from truepost.api.models import Statement
from truepost.api.reruns import check_with_reruns, require_options
from truepost.api.sample import runner, twin_target
from truepost.api.solve import solve
from truepost.results import Result, Run
from truepost.sampling.methods import Sampler, sampler_name
from truepost.sampling.target import Request


def validate(
    model: Any,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 1,
    *,
    parameterisation: str = "auto",
    alpha: float = 0.01,
    tolerance: float = 0.3,
    max_draws: int | None = None,
    progress: bool = False,
) -> Result:
    """Whether the sampler draws from the model's exact posterior.

    A twin is first held against its statement, so that a wrong model is not blamed on the sampler. An
    inconclusive run is followed by a longer one, of up to `max_draws` a chain, and "fail" takes two
    failed runs. Runs are independent and each is checked at alpha / √pairs, for the number of pairs
    among MAX_RUNS, so a right sampler fails at most alpha² of the time: once in 10,000 by default.
    """
    first, name = Request(chains, draws, seed, progress=progress), sampler_name(sampler)
    require_options(first, alpha, tolerance, max_draws)
    exact = solve(model)
    about: dict[str, Any] = {"name": model.name or "PyMC model", "alpha": alpha}
    form = None
    if isinstance(model, Statement):
        about["model"], form = model, parameterisation
        twin_check = check_model(twin_target(model, parameterisation).model, model)
        if twin_check.verdict != "pass":
            return replace(twin_check, run=Run(name, form, int(seed), rounds=0, seconds=0.0), **about)

    run = runner(model, sampler, parameterisation)
    result = check_with_reruns(
        run, exact, first, sampler=name, alpha=alpha, tolerance=tolerance, max_draws=max_draws
    )
    return replace(result, run=result.run and replace(result.run, parameterisation=form), **about)
