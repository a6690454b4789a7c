"""The checks that people make by hand. Each says whether it raises an alarm on (chain, draw, entry) draws."""

import numpy as np
from scipy import special

from truepost.layout import Array
from truepost.posterior.base import Posterior


def arviz_recipe(flat: Array, exact: Posterior, alpha: float) -> bool:
    """Every mean and sd within ArviZ's MCSE, with a Bonferroni cut."""
    from arviz_stats.base import array_stats

    # ArviZ has absolute thresholds, so it gets the draws in posterior sds.
    x = np.ascontiguousarray(np.moveaxis((flat - exact.flat_mean) / exact.flat_sd, -1, 0))
    errors = np.array([x.mean((1, 2)), x.std((1, 2)) - 1])
    mcse = np.array([array_stats.mcse(x, method=method) for method in ("mean", "sd")])
    return bool((np.abs(errors) > -special.ndtri(alpha / 2 / errors.size) * mcse).any())


def rtol_check(flat: Array, exact: Posterior) -> bool:
    """Means and sds to rtol=0.1. A mean also gets 0.1 sd, since no draws would match one near zero."""
    mean, sd = exact.flat_mean, exact.flat_sd
    means_close = np.allclose(flat.mean((0, 1)), mean, rtol=0.1, atol=0.1 * sd)
    return not (means_close and np.allclose(flat.std((0, 1)), sd, rtol=0.1, atol=0))
