"""Runs a sampler again until the verdict can be relied on. Nothing here needs PyMC."""

import gc
import math
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from truepost.api.check import check_pieces, require_rates
from truepost.arrays import require_counts
from truepost.checks.verdict import Criteria
from truepost.io.output import SamplerOutput, read_output
from truepost.posterior.base import Posterior
from truepost.progress import progress_line
from truepost.results import Finding, Result, Run, Verdict
from truepost.sampling.limits import STATISTICS, longest_run, require_run_fits
from truepost.sampling.target import Request, Runner

MAX_RUNS = 5
# By default a run grows to at most this many times its first length, at this tolerance or a wider one.
MAX_GROWTH, USUAL_TOLERANCE = 16, 0.3
# A longer run is drawn in pieces of so many numbers, or of so many times the first length if that is more.
PIECE_NUMBERS, PIECE_GROWTH = 2**23, 4
# Past this size, a run is worth the tenths of a second that it takes to collect garbage.
COLLECTED_NUMBERS = 2**22
# No right sampler gives these by chance, so a later run cannot excuse them.
IMPOSSIBLE = {"not finite", "support"}


def check_with_reruns(
    run: Runner,
    exact: Posterior,
    first: Request,
    *,
    sampler: str,
    alpha: float = 0.01,
    tolerance: float = USUAL_TOLERANCE,
    allow_bias: bool = False,
    independent: bool = False,
    names: Mapping[str, str | None] | None = None,
    max_draws: int | None = None,
    entries: int | None = None,
    progress: bool = False,
) -> Result:
    """Checks the draws of `run` against `exact`, and asks for longer runs while the verdict is open.

    "fail" takes two failed runs. The runs are independent and each is checked at the level
    α / √P, for the P pairs among MAX_RUNS, so a right sampler fails with probability at most
    P (α / √P)² = α². Each run's length is fixed before it starts. `sampler` is the name to record, and
    `entries` is the size of one draw, if it holds more than the variables of `exact`.
    """
    require_options(first, alpha, tolerance, max_draws)
    draws, entries = first.draws, entries or exact.layout.size
    require_run_fits(entries, first.chains, draws)
    max_draws = max_draws or math.ceil(MAX_GROWTH * draws * max(USUAL_TOLERANCE / tolerance, 1) ** 2)
    piece = max(PIECE_GROWTH * draws, PIECE_NUMBERS // (first.chains * (entries + STATISTICS)))
    whole, piece = (min(n, longest_run(entries, first.chains)) for n in (MAX_GROWTH * draws, piece))
    criteria = Criteria(alpha / math.sqrt(math.comb(MAX_RUNS, 2)), tolerance, allow_bias)
    seconds = yields = 0.0

    def outputs(draws: int, pieces: int, seed: int) -> Generator[SamplerOutput, None, None]:
        nonlocal seconds, yields
        request = replace(first, draws=draws // pieces, progress=first.progress and pieces == 1)
        seeds = [seed, *np.random.SeedSequence(seed).generate_state(pieces - 1).tolist()]
        with progress_line(request.draws * pieces, "draws a chain", progress and pieces > 1) as show:
            for done, each in enumerate(seeds):
                show(done * request.draws, f"run {len(verdicts) + 1} of {sampler}")
                sampled = run(replace(request, seed=each))
                output = sampled.draws  # a procedure's has been read
                if not isinstance(output, SamplerOutput):
                    output = read_output(output, exact.layout, names)
                # A sampler such as a nested one gives more or fewer draws than it is asked for.
                yields = output.shape[1] / request.draws
                seconds += sampled.seconds
                yield output
                if request.chains * request.draws * (entries + STATISTICS) > COLLECTED_NUMBERS:
                    # A DataTree's nodes refer to each other, so it would stay until a rare full collection.
                    del sampled, output
                    gc.collect()

    verdicts: list[Verdict] = []
    for seed in np.random.SeedSequence(first.seed).generate_state(MAX_RUNS).tolist():
        result = None  # frees the last run's draws
        pieces = 1 if draws <= whole else math.ceil(draws / piece)
        with closing(outputs(draws, pieces, seed)) as made:
            result = check_pieces(made, pieces, exact, criteria, independent)
        verdicts.append(result.verdict)
        result = replace(result, alpha=alpha, run=Run(sampler, None, int(first.seed), len(verdicts), seconds))
        if settled(verdicts) or any(finding.kind in IMPOSSIBLE for finding in result.findings):
            return result
        if result.verdict == "inconclusive" and "fail" not in verdicts:
            if result.draws_needed is None:  # more draws would not help
                return result
            if draws == max_draws:
                break
        # A short run is cheap, and gets a margin. A failure in pieces is confirmed at the same length.
        needed = math.ceil((result.draws_needed or 0) / yields)
        if result.verdict == "inconclusive" or (result.verdict == "fail" and pieces == 1):
            draws = min(max_draws, max(2 * draws, needed, min(math.ceil(1.5 * needed), whole)))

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
