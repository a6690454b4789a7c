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
    "unknown noise": lambda: truepost.solve(truepost.load("nile-unknown").first(6)),
    "conjugate": lambda: truepost.solve(truepost.load("line-conjugate")),
}
POSTERIORS |= {
    name: lambda name=name: truepost.target(name).exact
    for name in (
        "funnel",
        "bounded-nan",
        "bounded",
        "skew",
        "banana",
        "heavy-tails",
        "two-modes",
        "sharp-funnel",
    )
}


@pytest.mark.parametrize("make", POSTERIORS.values(), ids=POSTERIORS)
def test_each_quantile_has_its_share_of_exact_draws_below_it(make):
    exact, count = make(), 40_000
    draws = exact.layout.flatten(exact.sample(count, seed=1))
    below = (draws[:, None] < exact.layout.flatten(exact.quantile(LEVELS))).sum(0)
    # Over the 300 or so counts of this test, a false alarm once in 3,000 seeds.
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


@pytest.mark.parametrize(
    ("name", "mean", "sd"),
    [
        ("sharp-funnel", lambda z: 0, lambda z: np.exp(1.5 * z)),
        ("banana", lambda z: 0.7 * (z * z - 1), lambda z: 1),
    ],
)
def test_a_target_that_is_gaussian_given_its_first_entry(name, mean, sd):
    levels = [1e-6, *LEVELS]
    for level, x in zip(levels, truepost.target(name).exact.quantile(levels)["x"][:, 1], strict=True):

        def given(z, x=x):
            return np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * special.ndtr((x - mean(z)) / sd(z))

        assert integrate.quad(given, -12, 12, epsabs=0, epsrel=1e-9)[0] == pytest.approx(level, rel=1e-5)


def test_the_summary_of_chosen_entries():
    exact = POSTERIORS["unknown noise"]()
    chosen = exact.summary(entries=["observation_sd", 2, -2])
    assert list(chosen.index) == ["observation_sd", exact.layout.label(2), "process_sd"]
    np.testing.assert_allclose(chosen, exact.summary().loc[chosen.index])
    for bad in (["sigma"], [8], [0.5]):
        with pytest.raises(ValueError, match="got"):
            exact.summary(entries=bad)


def test_the_marginal_density_is_scipys():
    x, density = truepost.Independent({"p": stats.beta([2, 3], 9)}).marginal_density(1)
    np.testing.assert_allclose(density, stats.beta(3, 9).pdf(x), rtol=2e-3)
