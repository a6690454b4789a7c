"""ArviZ's diagnostics, which stand beside the verdict and take no part in it."""

import numpy as np

from truepost.checks.draws import Draws
from truepost.posterior.base import Posterior
from truepost.results import Diagnostics

_ENTRIES_AT_A_TIME = 256


def diagnose(draws: Draws, exact: Posterior, divergences: int | None) -> Diagnostics:
    from arviz_stats.base import array_stats

    live, columns = np.flatnonzero(exact.flat_sd > 0), []
    for indices in np.array_split(live, len(live) // _ENTRIES_AT_A_TIME + 1):
        # ArviZ has absolute thresholds, so it is given the draws in posterior sds.
        values = (draws.entries(indices) - exact.flat_mean[indices]) / exact.flat_sd[indices]
        values = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        with np.errstate(all="ignore"):
            r_hat = array_stats.rhat(values) if draws.chains > 1 else np.full(len(indices), np.nan)
            bulk = array_stats.ess(values, method="bulk")
            columns.append([r_hat, bulk, array_stats.ess(values, method="tail", prob=(0.05, 0.95))])
    r_hat, bulk, tail = np.concatenate(columns, axis=1)
    worst = r_hat.max(initial=0), bulk.min(initial=np.inf), tail.min(initial=np.inf)
    r_hat, bulk, tail = (float(value) if 0 < value < np.inf else None for value in worst)
    return Diagnostics(r_hat, bulk, tail, divergences)
