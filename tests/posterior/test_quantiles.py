import numpy as np
import pytest
from scipy import integrate, special, stats

import truepost
from truepost.exact.pairs.families import Dirichlet
from truepost.exact.pairs.wishart import NormalWishart, Wishart

LEVELS = np.array([0.01, 0.3, 0.5, 0.975])
R = np.array([[2, 0.5, -3], [0, 1, 0.2], [0, 0, 0.3]])
POSTERIORS = {
    "Gaussian": lambda: truepost.Gaussian([1, -2], [[4, 1], [1, 0.5]]),
    "trajectory": lambda: truepost.solve(truepost.Trajectory([1.0, 3.0], 1, 1, 1, 1, 0, 1)),
    "Student-t": lambda: POSTERIORS["normal-Wishart of one mean"]().marginal(["mu"]),
    "normal-Wishart of one mean": lambda: NormalWishart(Wishart("T", 6, R), {"mu": (3,)}, R[:1], np.ones(1)),
    "Independent": lambda: truepost.Independent({"p": stats.beta([3, 0.5], 9), "t": stats.cauchy()}),
    "Dirichlet": lambda: Dirichlet("p", np.array([[1, 20, 0.5], [3, 2, 1]])),
    "normal-Wishart": lambda: NormalWishart(Wishart("T", 4, R), {"mu": (2, 3)}, R[:2], np.array([2, 9.0])),
}


@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_each_quantile_has_its_share_of_exact_draws_below_it(make):
    exact, count = make(), 40_000
    draws = exact.layout.flatten(exact.sample(count, seed=1))
    below = (draws[:, None] < exact.layout.flatten(exact.quantile(LEVELS))).sum(0)
    # Over the 200 or so counts of this test, a false alarm once in 5,000 seeds.
    low, high = stats.binom(count, LEVELS[:, None]).interval(1 - 1e-6)
    assert ((low <= below) & (below <= high)).all()


@pytest.mark.parametrize(("nu", "rho"), [(2, 0), (3, -0.6), (5, 0.999), (54, 0.3), (10_000, -0.1)])
def test_a_wisharts_off_diagonal_is_a_normal_given_the_diagonal(nu, rho):
    exact = Wishart("T", nu, np.linalg.cholesky(np.linalg.inv([[1, rho], [rho, 1]])).T)
    for level, t in zip(LEVELS, exact.quantile(LEVELS)["T"][:, 0, 1], strict=True):

        def given(z, t=t):
            diagonal = special.chdtri(nu, special.ndtr(z))
            return np.exp(-z * z / 2) * special.ndtr((t - rho * diagonal) / np.sqrt(diagonal * (1 - rho**2)))

        mass = integrate.quad(given, -7.5, 7.5, epsabs=1e-11, epsrel=0, limit=200)[0] / np.sqrt(2 * np.pi)
        assert mass == pytest.approx(level, abs=1e-9)


def test_the_summary_has_a_labelled_row_for_each_entry():
    table = truepost.Gaussian([1, -2], [4, 0]).summary()
    assert (list(table.index), list(table.columns)) == (["x[0]", "x[1]"], ["mean", "sd", "2.5%", "97.5%"])
    np.testing.assert_allclose(table, [[1, 2, *stats.norm(1, 2).interval(0.95)], [-2, 0, -2, -2]])
    assert list(truepost.Gaussian(0, 1).summary(0.89).columns[2:]) == ["5.5%", "94.5%"]
    assert truepost.Gaussian([[1, 2]], 1).quantile(0.5)["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize("bad", [0, 1, 95, np.nan, "half", [0.5, -0.1]])
def test_a_probability_must_lie_between_0_and_1(bad):
    with pytest.raises(ValueError, match=r"^q "):
        truepost.Gaussian(0, 1).quantile(bad)
    with pytest.raises(ValueError, match=r"^probability "):
        truepost.Gaussian(0, 1).summary(bad)
