"""The usual diagnostics, which stand beside the verdict and take no part in it."""

from dataclasses import replace

import numpy as np

from truepost.checks.draws import Draws
from truepost.layout import Indices
from truepost.results import Diagnostics, Evidence

_MOST_ENTRIES = 1000
_VALUES_AT_A_TIME = 2**17


def diagnose(draws: Draws, evidence: Evidence | None, divergences: int | None) -> Diagnostics:
    from truepost.checks.rank_diagnostics import rank_diagnostics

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
        with np.errstate(all="ignore"):
            columns.append(rank_diagnostics(np.ascontiguousarray(np.moveaxis(draws.entries(indices), -1, 0))))
    r_hat, bulk, tail = np.concatenate(columns, axis=1)
    worst = r_hat.max(), bulk.min(), tail.min()
    r_hat, bulk, tail = (float(value) if 0 < value < np.inf else None for value in worst)
    entries = len(chosen) if len(chosen) < len(live) else None
    return Diagnostics(r_hat, bulk, tail, divergences, entries, length)


def _slowest(evidence: Evidence, live: Indices) -> Indices:
    """Of very many entries, those whose means and sds mix worst."""
    moments = evidence.moments
    error = np.maximum(moments.mean_mcse, np.sqrt(2) * moments.sd_mcse)[live] / moments.exact_sd[live]
    return np.sort(live[np.argsort(-error)[:_MOST_ENTRIES]])
