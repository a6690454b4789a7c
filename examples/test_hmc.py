from hmc import hmc

import truepost


def test_hmc_warms_up_and_finds_the_posterior():
    result = truepost.audit(sampler=hmc, targets=["correlated", "skew", "two-modes"], seed=1)
    truepost.testing.assert_passes(result)
