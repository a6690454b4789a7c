"""Runs a sampler again until the verdict can be relied on. Nothing here needs PyMC."""

import math
from dataclasses import replace

import numpy as np

from truepost.api.check import check, require_rates
from truepost.arrays import require_counts
from truepost.posterior.base import Posterior
from truepost.results import Finding, Result, Run, Verdict
from truepost.sampling.limits import longest_run, require_run_fits
from truepost.sampling.target import Request, Runner

MAX_RUNS = 5
# By default a run grows to at most this many times its first length.
MAX_GROWTH = 16
# No right sampler gives these by chance, so a later run cannot excuse them.
IMPOSSIBLE = {"not finite", "support"}


def check_with_reruns(
    run: Runner,
    exact: Posterior,
    first: Request,
    *,
    sampler: str,
    alpha: float = 0.01,
    tolerance: float = 0.3,
    max_draws: int | None = None,
    entries: int | None = None,
) -> Result:
    """Checks the draws of `run` against `exact`, and asks for longer runs while the verdict is open.

    "fail" takes two failed runs. The runs are independent and each is checked at the level
    α / √P, for the P pairs among MAX_RUNS, so a right sampler fails with probability at most
    P (α / √P)² = α². `sampler` is the name to record, and `entries` is the size of one draw, if it
    holds more than the variables of `exact`.
    """
    require_options(first, alpha, tolerance, max_draws)
    draws, seconds, entries = first.draws, 0.0, entries or exact.layout.size
    require_run_fits(entries, first.chains, draws)
    max_draws = min(max_draws or MAX_GROWTH * draws, longest_run(entries, first.chains))
    level = alpha / math.sqrt(math.comb(MAX_RUNS, 2))
    verdicts: list[Verdict] = []
    for seed in np.random.SeedSequence(first.seed).generate_state(MAX_RUNS):
        sampled = result = None  # frees the last run's draws
        sampled = run(replace(first, draws=draws, seed=int(seed)))
        result = check(sampled.draws, exact, alpha=level, tolerance=tolerance)
        verdicts.append(result.verdict)
        seconds += sampled.seconds
        result = replace(result, alpha=alpha, run=Run(sampler, None, int(first.seed), len(verdicts), seconds))
        if settled(verdicts) or any(finding.kind in IMPOSSIBLE for finding in result.findings):
            return result
        if result.verdict == "inconclusive" and "fail" not in verdicts:
            if result.draws_needed is None:  # more draws would not help
                return result
            if draws == max_draws:
                break
        if result.verdict != "pass":
            draws = min(max_draws, max(2 * draws, math.ceil(1.5 * (result.draws_needed or 0))))

    assert result is not None
    spent = Finding(f"the budget is spent after runs that ended {', '.join(verdicts)}", "budget")
    return replace(result, verdict="inconclusive", findings=(*result.findings, spent))


def settled(verdicts: list[Verdict]) -> bool:
    """Whether the last verdict stands. After a lone failure, a pass too must be seen twice."""
    last = verdicts[-1]
    return last != "inconclusive" and verdicts.count(last) >= (2 if "fail" in verdicts else 1)


def require_options(first: Request, alpha: float, tolerance: float, max_draws: int | None) -> None:
    require_counts(chains=first.chains, draws=first.draws, seed=first.seed)
    require_rates(alpha, tolerance)
    if max_draws is not None:
        require_counts(max_draws=max_draws)
        if max_draws < first.draws:
            raise ValueError(f"max_draws ({max_draws}) must be at least draws ({first.draws})")
