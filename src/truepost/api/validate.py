"""Solve, sample and check, with further runs until the verdict can be relied on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from truepost.api.models import Model, Statement, name_of
from truepost.api.procedure import Procedure, procedure_runner
from truepost.api.reruns import check_with_reruns, require_options
from truepost.api.solve import solve
from truepost.posterior.base import Posterior
from truepost.results import Result, Run
from truepost.sampling.limits import require_run_fits
from truepost.sampling.methods import Sampler, sampler_name
from truepost.sampling.target import Request
from truepost.sampling.user import function_name
from truepost.twins.forms import Parameterisation


def validate(
    model: Model | Posterior,
    sampler: Sampler = "nutpie",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 1,
    *,
    run: Procedure | None = None,
    parameterisation: Parameterisation = "auto",
    alpha: float = 0.01,
    tolerance: float = 0.3,
    allow_bias: bool = False,
    independent: bool = False,
    names: Mapping[str, str | None] | None = None,
    max_draws: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Whether the sampler draws from the model's exact posterior.

    A twin is first held against its model, so that a wrong twin is not blamed on the sampler. An
    inconclusive run is followed by a longer one, and "fail" takes two failed runs.

    Args:
        model: A `Regression`, a `Trajectory`, or a `pm.Model` or `bambi.Model` that `solve` can solve.
            With `run`, it may also be any exact posterior.
        sampler: A method's name, a PyMC step class, or a function `sampler(logp, grad, start, draws, rng)`
            that runs one chain and returns an array of shape (draws, dim).
        chains: The number of independent chains.
        draws: The length of each chain in the first run, after warm-up.
        seed: The same seed gives the same runs.
        run: In place of a sampler, `run(model, chains, draws, seed)`, which returns anything that `check`
            takes. It is called again, with new seeds and more draws, until the verdict is settled.
        parameterisation: The twin's form; see `to_pymc`. A `pm.Model` is sampled as it is written.
        alpha: A right sampler fails at most alpha² of the time: once in 10,000 by default.
        tolerance: The error that a pass must rule out: in posterior sds for a mean, relative for an sd.
            The run grows until it does. A long one is drawn in pieces, so its memory does not grow.
        allow_bias: Fail only an error that is proved to exceed `tolerance`, as for `check`.
        independent: The draws are independent, as for `check`.
        names: Maps the names that `run` returns to the model's, as for `check`.
        max_draws: The most draws for each chain. By default 16 times `draws`, and below a tolerance of 0.3
            that times (0.3 / tolerance)².
        progress: True shows the library's progress bar, and counts the draws of a run in pieces. By
            default only that count is shown, on stderr.

    Returns:
        The verdict, with the findings and the evidence of the last run.

    Raises:
        NotExactError: If the model has no exact posterior.
        ValueError: For bad input, or a first run too large to hold in memory.
        RuntimeError: If a user's sampler raises or calls `sys.exit`.
    """
    first = Request(chains, draws, seed, progress=bool(progress))
    require_options(first, alpha, tolerance, max_draws)
    settle = partial(
        check_with_reruns,
        first=first,
        alpha=alpha,
        tolerance=tolerance,
        allow_bias=allow_bias,
        independent=independent,
        names=names,
        max_draws=max_draws,
        progress=progress is not False,
    )
    if run is not None:
        if not callable(run):
            raise ValueError(f"run must be a function (model, chains, draws, seed); got {run!r}")
        if sampler != "nutpie" or parameterisation != "auto":
            raise ValueError("run takes the place of the sampler and its twin, so give neither of those")
        exact = model if isinstance(model, Posterior) else solve(model)
        adapted = procedure_runner(run, model, exact, names)
        return _labelled(settle(adapted, exact, sampler=function_name(run)), model)
    if isinstance(model, Posterior):
        raise ValueError(
            "a posterior has no twin to sample; give run=, which takes (model, chains, draws, seed)"
        )

    # These load the sampler's library, which `run` does without.
    from truepost.api.check_twin import check_twin
    from truepost.api.sample import entries_in_a_draw, runner

    name, entries = sampler_name(sampler), entries_in_a_draw(model)
    require_run_fits(entries, chains, draws)
    exact = solve(model)
    result = check_twin(model, sampler, parameterisation) if isinstance(model, Statement) else None
    if result is None or result.verdict == "pass":
        result = settle(runner(model, sampler, parameterisation), exact, sampler=name, entries=entries)
    made = result.run or Run(name, None, int(seed), rounds=0, seconds=0.0)
    form = parameterisation if isinstance(model, Statement) else None
    return _labelled(replace(result, alpha=alpha, run=replace(made, parameterisation=form)), model)


def _labelled(result: Result, model: Model | Posterior) -> Result:
    if isinstance(model, Posterior):
        return replace(result, name=type(model).__name__)
    return replace(result, name=name_of(model), model=model if isinstance(model, Statement) else None)
