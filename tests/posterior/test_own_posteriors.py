import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import truepost


class LogNormal(truepost.Posterior):
    shapes = {"x": (2,), "y": ()}

    def whiten(self, flat):
        return np.log(flat)

    def unwhiten(self, white):
        return np.exp(white)


def test_a_subclass_needs_only_its_two_maps():
    draws = LogNormal().sample((4, 10), seed=0)
    assert {name: x.shape for name, x in draws.items()} == {"x": (4, 10, 2), "y": (4, 10)}
    assert np.isnan(LogNormal().sd["x"]).all()
    with pytest.raises(ValueError, match=r"no marginal of \['x'\]"):
        LogNormal().marginal(["x"])


@pytest.mark.parametrize(
    "frozen", [stats.beta(3, 9), stats.t(2), stats.cauchy(5, 1e-3), stats.gamma([0.5, 40.0], scale=1e9)]
)
def test_independent_maps_both_tails(frozen):
    exact = truepost.Independent({"x": frozen})
    white = np.linspace(-7, 7, 15)[:, None] * np.ones(exact.rank)
    assert_allclose(exact.whiten(exact.unwhiten(white)), white, atol=1e-7)
    assert_allclose(frozen.cdf(exact.unwhiten(white)), stats.norm.cdf(white), rtol=1e-7)


def test_independent_moments_density_and_support():
    exact = truepost.Independent({"p": stats.beta(3, 9), "t": stats.t([2, 4])})
    assert_allclose(exact.flat_mean, [0.25, 0, 0])
    assert_allclose(exact.cov(), np.diag([27 / 144 / 13, np.inf, 2]))
    density = stats.beta(3, 9).logpdf(0.2) + stats.t([2, 4]).logpdf(1).sum()
    assert exact.logpdf({"p": 0.2, "t": [1, 1]}) == pytest.approx(density)
    white = exact.marginal(["p"]).whiten(np.array([[-0.1], [0], [1], [1.1]]))
    assert_array_equal(np.isfinite(white[:, 0]), [False, True, True, False])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (stats.beta, "frozen, continuous"),
        (stats.poisson(3), "frozen, continuous"),
        (stats.multivariate_normal([0, 0]), "univariate"),
        (stats.beta(-1, 2), "not valid parameters"),
    ],
)
def test_independent_refuses_what_it_cannot_whiten(value, message):
    with pytest.raises(ValueError, match=message):
        truepost.Independent({"p": value})
