"""ArviZ's diagnostics, which stand beside the verdict and take no part in it."""

from dataclasses import replace

import numpy as np

from truepost.checks.draws import Draws
from truepost.layout import Indices
from truepost.results import Diagnostics, Evidence

_MOST_ENTRIES = 1000
_VALUES_AT_A_TIME = 2**20


def diagnose(draws: Draws, evidence: Evidence | None, divergences: int | None) -> Diagnostics:
    from arviz_stats.base import array_stats

    length = draws.length if evidence and draws.length < evidence.draws else None
    nothing = Diagnostics(None, None, None, divergences, draws=length)
    if draws.weights is not None:  # R-hat and the others take no weights
        return replace(nothing, ess_weights=draws.weights.ess, pareto_k=draws.weights.pareto_k)
    if evidence is None:
        return nothing
    live, columns = np.flatnonzero(evidence.moments.exact_sd != 0), []
    chosen = _slowest(evidence, live)
    for indices in np.array_split(
        chosen, min(len(chosen) * draws.total // _VALUES_AT_A_TIME + 1, len(chosen))
    ):
        # ArviZ has absolute thresholds, so it is given the draws in their own sds.
        mean, sd = evidence.moments.mean[indices], evidence.moments.sd[indices]
        values = (draws.entries(indices) - mean) / np.where(sd > 0, sd, 1)
        values = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        with np.errstate(all="ignore"):
            r_hat = array_stats.rhat(values) if draws.chains > 1 else np.full(len(indices), np.nan)
            bulk = array_stats.ess(values, method="bulk")
            columns.append([r_hat, bulk, array_stats.ess(values, method="tail", prob=(0.05, 0.95))])
    r_hat, bulk, tail = np.concatenate(columns, axis=1)
    worst = r_hat.max(), bulk.min(), tail.min()
    r_hat, bulk, tail = (float(value) if 0 < value < np.inf else None for value in worst)
    entries = len(chosen) if len(chosen) < len(live) else None
    return Diagnostics(r_hat, bulk, tail, divergences, entries, length)


def _slowest(evidence: Evidence, live: Indices) -> Indices:
    """ArviZ takes a millisecond an entry, so of very many it gets those whose means and sds mix worst."""
    moments = evidence.moments
    error = np.maximum(moments.mean_mcse, np.sqrt(2) * moments.sd_mcse)[live] / moments.exact_sd[live]
    return np.sort(live[np.argsort(-error)[:_MOST_ENTRIES]])
