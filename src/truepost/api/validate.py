"""Solve, sample and check, with further runs until the verdict can be relied on."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from truepost.api.check import check, require_rates
from truepost.api.check_model import check_model
from truepost.api.models import Statement
from truepost.api.sample import runner, twin_target
from truepost.api.solve import solve
from truepost.arrays import require_counts
from truepost.results import Finding, Result, Run, Verdict
from truepost.sampling.custom import UserSampler
from truepost.sampling.methods import sampler_name
from truepost.sampling.target import Request

MAX_RUNS = 5
# By default a run grows to at most this many times its first length, and to at most this many numbers.
MAX_GROWTH = 16
MAX_NUMBERS = 2**27
# No right sampler gives these by chance, so a later run cannot excuse them.
IMPOSSIBLE = {"not finite", "support"}


def validate(
    model: Any,
    sampler: str | UserSampler = "nutpie",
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
    require_counts(chains=chains, draws=draws, seed=seed, max_draws=draws if max_draws is None else max_draws)
    if max_draws is not None and max_draws < draws:
        raise ValueError(f"max_draws ({max_draws}) must be at least draws ({draws})")
    require_rates(alpha, tolerance)
    record = Run(sampler_name(sampler), None, int(seed), rounds=0, seconds=0.0)
    exact = solve(model)
    about: dict[str, Any] = {"name": model.name or "PyMC model", "alpha": alpha}
    if isinstance(model, Statement):
        about["model"], record = model, replace(record, parameterisation=parameterisation)
        twin_check = check_model(twin_target(model, parameterisation).model, model)
        if twin_check.verdict != "pass":
            return replace(twin_check, run=record, **about)

    run = runner(model, sampler, parameterisation)
    if max_draws is None:
        max_draws = max(draws, min(MAX_GROWTH * draws, MAX_NUMBERS // (chains * exact.layout.size)))
    level = alpha / math.sqrt(math.comb(MAX_RUNS, 2))
    verdicts: list[Verdict] = []
    for run_seed in np.random.SeedSequence(seed).generate_state(MAX_RUNS):
        sampled = run(Request(chains, draws, int(run_seed), progress=progress))
        result = check(sampled.draws, exact, alpha=level, tolerance=tolerance)
        verdicts.append(result.verdict)
        record = replace(record, rounds=len(verdicts), seconds=record.seconds + sampled.seconds)
        if settled(verdicts) or any(finding.kind in IMPOSSIBLE for finding in result.findings):
            return replace(result, run=record, **about)
        if result.verdict == "inconclusive" and "fail" not in verdicts:
            if result.draws_needed is None:  # more draws would not help
                return replace(result, run=record, **about)
            if draws == max_draws:
                break
        if result.verdict != "pass":
            draws = min(max_draws, max(2 * draws, math.ceil(1.5 * (result.draws_needed or 0))))

    spent = Finding(f"the budget is spent after runs that ended {', '.join(verdicts)}", "budget")
    return replace(result, verdict="inconclusive", findings=(*result.findings, spent), run=record, **about)


def settled(verdicts: list[Verdict]) -> bool:
    """Whether the last verdict stands. After a lone failure, a pass too must be seen twice."""
    last = verdicts[-1]
    return last != "inconclusive" and verdicts.count(last) >= (2 if "fail" in verdicts else 1)
