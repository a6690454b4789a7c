import pytest
from hmc import hmc

import truepost


@pytest.mark.parametrize("name", truepost.catalogue())
def test_hmc_draws_from_the_true_posterior(name):
    result = truepost.validate(truepost.load(name), sampler=hmc)
    truepost.testing.assert_passes(result)
