"""One cell of a comparison: one method's run on one model, scored against the exact posterior."""

import time
from dataclasses import asdict, dataclass
from typing import Any, Final, Literal

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from truepost.api.check import check
from truepost.api.models import Model
from truepost.api.sample import runner
from truepost.api.solve import solve
from truepost.io.align import align
from truepost.posterior.base import Posterior
from truepost.results import Verdict
from truepost.sampling.methods import Sampler
from truepost.sampling.target import Request, Runner, Sampled
from truepost.twins.forms import Parameterisation

CONTROL: Final = "exact"
Method = Sampler | Literal["exact"]


@dataclass(frozen=True)
class Score:
    """Errors are root-mean-square, in posterior sds. Each `noise` is the error that chance alone gives.

    `ess` is the smallest over the entries and their centred squares. Seconds are those of one core.
    """

    verdict: Verdict
    finding: str | None
    mean_error: float | None
    mean_noise: float | None
    cov_error: float | None
    cov_noise: float | None
    ess: float | None
    gradients: int | None
    seconds: float
    compile_seconds: float
    exact_seconds: float
    pareto_k: float | None


# A worker keeps its last compiled sampler, for the next seed.
_compiled: dict[str, tuple[Runner, float]] = {}


def score(
    model: Model, method: Method, parameterisation: Parameterisation, request: Request, setup_key: str
) -> dict[str, Any]:
    solve(model)  # loads its kernels, which is compilation
    start = time.perf_counter()
    exact = solve(model)
    _ = exact.mean, exact.sd
    exact_seconds = time.perf_counter() - start

    if setup_key not in _compiled:
        start = time.perf_counter()
        run = _control(exact) if method == CONTROL else runner(model, method, parameterisation)
        _compiled.clear()
        _compiled[setup_key] = run, time.perf_counter() - start
    run, compile_seconds = _compiled[setup_key]
    sampled = run(request)

    result = check(sampled.draws, exact)
    curves = result.evidence and (result.evidence.mean_convergence, result.evidence.cov_convergence)
    errors = [_finite(part[-1]) for curve in curves or () for part in (curve.error, curve.expected)]
    mean_error, mean_noise, cov_error, cov_noise = errors or [None] * 4
    return asdict(
        Score(
            verdict=result.verdict,
            finding=result.findings[0].message if result.findings else None,
            mean_error=mean_error,
            mean_noise=mean_noise,
            cov_error=cov_error,
            cov_noise=cov_noise,
            ess=_finite(smallest_ess(sampled.draws, exact)),
            gradients=sampled.gradients,
            seconds=sampled.seconds,
            compile_seconds=compile_seconds,
            exact_seconds=exact_seconds,
            pareto_k=_finite(sampled.extras.get("pareto_k", np.nan)),
        )
    )


def smallest_ess(draws: xr.DataTree, exact: Posterior) -> float:
    """ArviZ's ESS of the mean: the smallest over the entries and their centred squares."""
    flat = exact.layout.flatten(align(draws, exact.layout))
    varying, smallest = np.flatnonzero(exact.flat_sd != 0), np.inf
    for entries in np.array_split(varying, max(1, min(len(varying), flat.size // 2**20))):  # for their memory
        values = np.moveaxis(flat[..., entries], -1, 0)
        if not np.isfinite(values).all() or (np.ptp(values, axis=-1) == 0).any():
            return np.nan  # ArviZ would count a stuck chain as independent draws
        standard = (values - values.mean((1, 2), keepdims=True)) / values.std((1, 2), keepdims=True)
        smallest = min(smallest, *(array_stats.ess(v, method="mean").min() for v in (standard, standard**2)))
    return float(smallest)


def _control(exact: Posterior) -> Runner:
    exact.sample(1)  # loads its kernels

    def run(request: Request) -> Sampled:
        start = time.perf_counter()
        draws = exact.sample((request.chains, request.draws), request.seed)
        return Sampled(draws, time.perf_counter() - start)

    return run


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
