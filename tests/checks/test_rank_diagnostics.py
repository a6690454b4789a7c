import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from truepost.checks.rank_diagnostics import rank_diagnostics


@pytest.mark.parametrize("chains", [1, 2, 5])
@pytest.mark.parametrize("draws", [3, 4, 7, 10, 13, 101, 600])
def test_they_equal_arvizs(chains, draws):
    noise = np.random.default_rng([chains, draws]).standard_normal((6, chains, draws))
    slow = [lfilter([1], [1, -phi], each) for phi, each in zip([0, -0.7, 0.6, 0.99], noise, strict=False)]
    tied, apart = noise[4].round(), noise[5] + np.arange(chains)[:, None]
    gap = np.where(np.arange(draws) == 1, np.nan, noise[0])
    values = np.array([*slow, tied, apart, gap, np.zeros((chains, draws))])
    with np.errstate(all="ignore"):
        theirs = [
            array_stats.rhat(values),
            array_stats.ess(values, method="bulk"),
            array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
        ]
        np.testing.assert_allclose(rank_diagnostics(values), theirs, rtol=1e-9)
