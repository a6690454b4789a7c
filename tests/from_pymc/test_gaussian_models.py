import numpy as np
import pytest
from pymc_models import GAUSSIAN, build

import truepost

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def brute_force(model, layout):
    """Moments and log integral from differences of the log density that PyMC itself compiles."""
    outputs = model.replace_rvs_by_values([model[name] for name in layout.names])
    function = model.compile_fn([model.logp(), *outputs], inputs=model.value_vars, mode="FAST_COMPILE")
    free, _ = layout.select(rv.name for rv in model.free_RVs)

    def at(flat):
        logp, *values = function(free.split(flat))
        return logp, np.concatenate([np.ravel(value) for value in values])

    units = np.eye(free.size)
    base, offset = at(0 * units[0])
    up, images = map(np.array, zip(*map(at, units), strict=True))
    precision = np.zeros_like(units)
    for i, j in zip(*np.triu_indices(free.size), strict=True):
        precision[i, j] = precision[j, i] = up[i] + up[j] - base - at(units[i] + units[j])[0]
    slope, cov, G = up - base + np.diag(precision) / 2, np.linalg.inv(precision), (images - offset).T
    log_integral = base + slope @ cov @ slope / 2 + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    return offset + G @ cov @ slope, G @ np.linalg.cholesky(cov), log_integral


@pytest.mark.parametrize("name", GAUSSIAN)
def test_equals_brute_force(name):
    model = build(GAUSSIAN[name])
    exact = truepost.solve(model)
    assert exact.layout.names == tuple(v.name for v in model.free_RVs + model.deterministics)
    mean, factor, log_integral = brute_force(model, exact.layout)
    cov = factor @ factor.T
    np.testing.assert_allclose(exact.flat_mean, mean, atol=1e-8)
    np.testing.assert_allclose(exact.flat_sd, np.sqrt(np.diag(cov)), atol=1e-8)
    np.testing.assert_allclose(exact.cov(), cov, atol=1e-8)
    np.testing.assert_allclose(exact.pair_cov(*np.indices(cov.shape)), cov, atol=1e-8)
    assert exact.log_integral == pytest.approx(log_integral, abs=1e-5)

    white = np.eye(exact.rank)
    np.testing.assert_allclose(exact.whiten(exact.unwhiten(white)), white, atol=1e-8)
    own_factor = (exact.unwhiten(white) - mean).T
    np.testing.assert_allclose(own_factor @ own_factor.T, cov, atol=1e-7)
    peak = -np.linalg.slogdet(2 * np.pi * factor.T @ factor)[1] / 2
    assert exact.flat_logpdf(exact.flat_mean) == pytest.approx(peak, abs=1e-6)
