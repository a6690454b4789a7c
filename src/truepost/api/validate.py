"""Solve, sample and check, with further runs until the verdict can be relied on."""

from dataclasses import replace

from truepost.api.check_model import check_model
from truepost.api.models import Model, Statement
from truepost.api.reruns import check_with_reruns, require_options
from truepost.api.sample import entries_in_a_draw, runner, twin_target
from truepost.api.solve import solve
from truepost.results import Result, Run
from truepost.sampling.limits import require_run_fits
from truepost.sampling.methods import Sampler, sampler_name
from truepost.sampling.target import Request
from truepost.twins.pymc import Parameterisation


def validate(
    model: Model,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 1,
    *,
    parameterisation: Parameterisation = "auto",
    alpha: float = 0.01,
    tolerance: float = 0.3,
    max_draws: int | None = None,
    progress: bool = False,
) -> Result:
    """Whether the sampler draws from the model's exact posterior.

    A twin is first held against its model, so that a wrong twin is not blamed on the sampler. An
    inconclusive run is followed by a longer one, and "fail" takes two failed runs.

    Args:
        model: A `Regression`, a `Trajectory`, or a `pm.Model` that `solve` can solve.
        sampler: A method's name, or a function `sampler(logp, grad, start, draws, rng)` that runs one chain
            and returns an array of shape (draws, dim).
        chains: The number of independent chains.
        draws: The length of each chain in the first run, after warm-up.
        seed: The same seed gives the same runs.
        parameterisation: The twin's form; see `to_pymc`. A `pm.Model` is sampled as it is written.
        alpha: A right sampler fails at most alpha² of the time: once in 10,000 by default.
        tolerance: The error that a pass must rule out: in posterior sds for a mean, relative for an sd.
        max_draws: The longest that a chain may grow; by default 16 times `draws`. No run grows past the
            limit on a run's size.
        progress: Whether to show the library's progress bar.

    Returns:
        The verdict, with the findings and the evidence of the last run.

    Raises:
        NotExactError: If the model has no exact posterior.
        ValueError: For bad input, or a run too large to hold in memory.
        RuntimeError: If a user's sampler raises or calls `sys.exit`.
    """
    first, name = Request(chains, draws, seed, progress=progress), sampler_name(sampler)
    require_options(first, alpha, tolerance, max_draws)
    entries = entries_in_a_draw(model)
    require_run_fits(entries, chains, draws)
    exact = solve(model)

    def labelled(result: Result) -> Result:
        run = result.run or Run(name, None, int(seed), rounds=0, seconds=0.0)
        if isinstance(model, Statement):
            result, run = replace(result, model=model), replace(run, parameterisation=parameterisation)
        return replace(result, name=model.name or "PyMC model", alpha=alpha, run=run)

    if isinstance(model, Statement):
        twin_check = check_model(twin_target(model, parameterisation).model, model)
        if twin_check.verdict != "pass":
            return labelled(twin_check)
    run = runner(model, sampler, parameterisation)
    return labelled(
        check_with_reruns(
            run,
            exact,
            first,
            sampler=name,
            alpha=alpha,
            tolerance=tolerance,
            max_draws=max_draws,
            entries=entries,
        )
    )
