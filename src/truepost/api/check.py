"""Hold any draws against any exact posterior."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.api.models import BambiModel, is_bambi
from truepost.api.solve import solve
from truepost.arrays import require_alpha
from truepost.checks.calibration import LOG_EVIDENCE_SHARE
from truepost.checks.diagnostics import diagnose
from truepost.checks.draws import Draws
from truepost.checks.log_evidence import with_log_evidence
from truepost.checks.verdict import Criteria, judge
from truepost.checks.weights import from_logs
from truepost.io.bambi_draws import failure_without_intercepts, intercepts_in_doubt
from truepost.io.output import SamplerOutput, read_output
from truepost.posterior.base import Posterior
from truepost.results import Result
from truepost.results.estimates import Sides


def check(
    draws: Any,
    exact: Posterior | BambiModel,
    alpha: float = 0.01,
    tolerance: float = 0.3,
    *,
    names: Mapping[str, str | None] | None = None,
    allow_bias: bool = False,
    independent: bool = False,
    log_weights: ArrayLike | None = None,
    log_evidence: ArrayLike | None = None,
    log_evidence_se: ArrayLike | None = None,
) -> Result:
    """Whether the draws come from the exact posterior: "pass", "fail" or "inconclusive".

    Args:
        draws: A DataTree, a DataFrame, a dict of (chain, draw, ...) arrays, or one such array, without
            warm-up. Where it holds only some of the variables, those are checked, and the result's
            `coverage` names the others. Weights and a log evidence are known in it by their usual names.
        exact: From `solve`, or any other `Posterior`, or a `bambi.Model`.
        alpha: Right draws fail at most this often, if their chains are stationary and long enough to show
            their slow modes.
        tolerance: A pass bounds every error within this, with 99% confidence: in posterior sds for a mean,
            relative for an sd, and absolute for a correlation.
        names: Maps the draws' names to the model's, or to None for a variable that is to be left aside.
        allow_bias: Fail only an error that is proved to exceed `tolerance`, and not any that is proved.
        independent: The draws are independent, whatever their order suggests. Never say so of MCMC.
        log_weights: (chain, draw), unnormalised. Each chain is an independent run.
        log_evidence: The sampler's estimate of log p(y), from each chain or from all together.
        log_evidence_se: The standard error of each estimate. Without it, their scatter is used.
    """
    posterior = solve(exact) if is_bambi(exact) else exact
    if not isinstance(posterior, Posterior):
        raise ValueError(
            f"exact must be a posterior, from solve, Gaussian or Independent; got {type(exact).__name__}"
        )
    require_rates(alpha, tolerance)
    stated = {"log_weights": log_weights, "log_evidence": log_evidence, "log_evidence_se": log_evidence_se}
    output = read_output(draws, posterior.layout, names, **stated)

    def of_variables(arrays: Mapping[str, np.ndarray]) -> Result:
        outputs = iter([replace(output, arrays=dict(arrays))])
        return check_pieces(outputs, 1, posterior, Criteria(alpha, tolerance, allow_bias), independent)

    result = of_variables(output.arrays)
    if result.verdict == "fail" and intercepts_in_doubt(draws, posterior.layout):
        return failure_without_intercepts(draws, output.arrays, posterior.layout, of_variables)
    return result


def check_pieces(
    outputs: Iterator[SamplerOutput], pieces: int, exact: Posterior, criteria: Criteria, independent: bool
) -> Result:
    """The verdict on a run that comes in so many independent pieces. Only the first is kept."""
    first = next(outputs)
    left_out = tuple(name for name in exact.layout.names if name not in first.arrays)
    tested = exact.marginal(first.arrays) if left_out else exact
    estimates: list[float] = []
    errors: list[float] = []
    divergences: list[int] = []

    def held(output: SamplerOutput) -> Draws:
        _require_like(first, output)
        estimates.extend(output.log_evidence)
        errors.extend(output.log_evidence_se)
        divergences.append(output.divergences or 0)
        draws = Draws(output.arrays, tested.layout, independent=independent or output.independent)
        if draws.total == 0:
            raise ValueError(f"there are no draws: {draws.chains} chains of {draws.length}")
        return draws if output.log_weights is None else draws.weighted(from_logs(output.log_weights), tested)

    draws, alpha = held(first), float(criteria.alpha)
    for_evidence = LOG_EVIDENCE_SHARE * alpha if estimates else 0
    result = judge(draws, map(held, outputs), pieces, tested, replace(criteria, alpha=alpha - for_evidence))

    assert result.coverage is not None
    count = None if first.divergences is None else sum(divergences)
    result = replace(
        result,
        alpha=alpha,
        tolerance=float(criteria.tolerance),
        allow_bias=bool(criteria.allow_bias),
        coverage=replace(result.coverage, left_out=left_out),
        diagnose=partial(diagnose, draws, result.evidence, count),
        sides=Sides(exact, tested.layout, draws.spaced_entries),
    )
    return with_log_evidence(result, estimates, errors, exact, for_evidence) if for_evidence else result


def _require_like(first: SamplerOutput, later: SamplerOutput) -> None:
    (chains, length), (later_chains, later_length) = first.shape, later.shape
    if first.arrays.keys() != later.arrays.keys() or chains != later_chains or 2 * later_length < length:
        raise ValueError(
            f"two runs of one length differ: {chains} x {length:,} draws of {list(first.arrays)}, "
            f"and {later_chains} x {later_length:,} of {list(later.arrays)}"
        )


def require_rates(alpha: float, tolerance: float) -> None:
    require_alpha(alpha)
    if not (isinstance(tolerance, Real) and 0 < tolerance < np.inf):
        raise ValueError(f"tolerance must be a positive number; got {tolerance!r}")
