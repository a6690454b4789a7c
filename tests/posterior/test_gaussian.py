import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from trajectories import random_cov

from truepost import Gaussian
from truepost.layout import Layout, Variable


@pytest.mark.parametrize("rank", [1, 3, 5])
@pytest.mark.parametrize("units", [np.ones(5), np.geomspace(1e-9, 1e9, 5)])
def test_rank_and_whitening_are_free_of_units(rank, units):
    factor = np.random.default_rng(rank).normal(size=(5, rank))
    exact = Gaussian(np.zeros(5), factor @ factor.T * np.outer(units, units))
    assert exact.rank == rank
    white = exact.whiten(factor.T * units)
    assert_allclose(white @ white.T, np.eye(rank), atol=1e-10)
    assert_allclose(exact.unwhiten(white) / units, factor.T, atol=1e-10)


@pytest.mark.parametrize(
    "cov", [random_cov(np.random.default_rng(0), 4, rank) for rank in (2, None)] + [np.diag([1, 0, 2, 3])]
)
def test_the_density(cov):
    exact = Gaussian([[1, 2], [3, 4]], cov)
    x = exact.sample(5, seed=0)["x"]
    assert_allclose(exact.logpdf(x), multivariate_normal([1, 2, 3, 4], cov, True).logpdf(x.reshape(5, 4)))


def test_a_bad_condition_is_not_taken_for_a_low_rank():
    """A random walk from a start of variance 2³⁰: every number here is exact."""
    steps = np.arange(200)
    exact = Gaussian(np.zeros(200), 2.0**30 + np.minimum.outer(steps, steps))
    assert exact.rank == 200
    assert_allclose(exact.whiten(steps), np.minimum(steps, 1), atol=1e-6)
    assert exact.flat_logpdf(np.zeros(200)) == pytest.approx(-100 * np.log(2 * np.pi) - 15 * np.log(2))


def test_a_fixed_entry_does_not_move():
    exact = Gaussian([1, 2, 3], [[0, 0, 0], [0, 1, 1], [0, 1, 1]])
    assert (exact.rank, exact.flat_sd[0]) == (1, 0)
    assert_array_equal(exact.sample(4, seed=0)["x"][:, 0], 1)


def test_a_marginal():
    layout, cov = Layout((Variable("a", ()), Variable("b", (2,)))), random_cov(np.random.default_rng(0), 3)
    part = Gaussian([1, 2, 3], cov, layout=layout, log_evidence=-4.5).marginal(["b"])
    assert part.log_evidence == -4.5
    assert_array_equal(part.mean["b"], [2, 3])
    assert_array_equal(part.cov(), cov[1:, 1:])
