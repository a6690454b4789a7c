import numpy as np
import pytest
from simulated import check, right


@pytest.mark.parametrize("draws", [1000, 333])
def test_the_sampled_moments_are_numpys(draws):
    exact, x = right("tracking", draws=draws)
    evidence, flat = check(x, exact).evidence, x.reshape(-1, 200)
    np.testing.assert_allclose(evidence.moments.mean, flat.mean(0))
    np.testing.assert_allclose(evidence.moments.sd, flat.std(0))
    shown = evidence.covariances
    np.testing.assert_allclose(shown.sampled, np.cov(flat[:, shown.indices].T, bias=True), atol=1e-12)
    np.testing.assert_allclose(shown.exact, exact.cov()[np.ix_(shown.indices, shown.indices)], atol=1e-12)


@pytest.mark.parametrize("rho", [-0.5, 0, 0.5, 0.9])
def test_the_errors_are_those_of_an_autoregression(rho):
    exact, x = right("tracking", rho=rho)
    moments = check(x, exact).evidence.moments
    mean_time, square_time = (1 + rho) / (1 - rho), (1 + rho**2) / (1 - rho**2)
    assert np.median(moments.mean_mcse / exact.flat_sd) == pytest.approx(np.sqrt(mean_time / 4000), rel=0.15)
    assert np.median(moments.sd_mcse / exact.flat_sd) == pytest.approx(np.sqrt(square_time / 8000), rel=0.15)


@pytest.mark.parametrize("name", ["mean_convergence", "cov_convergence"])
@pytest.mark.parametrize("target", [2, 20, "tracking"])
def test_a_right_sampler_follows_the_band(target, name):
    runs = (right(target, seed, rho=0.5) for seed in range(30))
    curves = [getattr(check(x, exact).evidence, name) for exact, x in runs]
    assert curves[0].draws[-1] == 4000
    # The band holds 95% of the points. Those of one curve are correlated, so their share is itself noisy.
    assert np.mean([(curve.low < curve.error) & (curve.error < curve.high) for curve in curves]) > 0.82
    assert np.mean([curve.slope for curve in curves]) == pytest.approx(-0.5, abs=0.15)


def test_a_biased_sampler_levels_off_at_its_bias():
    exact, x = right(20, draws=10_000)
    curve = check(x + 0.2 * exact.flat_sd, exact).evidence.mean_convergence
    assert curve.error[-1] == pytest.approx(0.2, abs=0.01)
    assert curve.error[-1] > 10 * curve.high[-1]
    assert abs(curve.slope) < 0.05
    curve = check(exact.flat_mean + 0.8 * (x - exact.flat_mean), exact).evidence.cov_convergence
    assert curve.error[-1] > 10 * curve.high[-1]
    assert abs(curve.slope) < 0.05
