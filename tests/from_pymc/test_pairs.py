"""Conjugate pairs, as users write them, against parameters worked by hand and SciPy's distributions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import truepost
from truepost.from_pymc.pairs import counts

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered in cast"
)

# A right sampler then fails one of this file's checks less than once in 1,000 seeds.
ALPHA = 5e-5
GROUP, BITS = np.array([0, 1, 1, 0, 1]), np.array([1, 0, 1, 1, 1])
COUNTS, TIMES = np.array([3, 0, 7, 2, 5]), np.array([1.0, 0.5, 2.0, 1.5, 3.0])
Y = np.random.default_rng(0).multivariate_normal([5, -3], [[1, 0.6], [0.6, 2]], 6)
M0, V0 = np.array([4.0, -2.0]), np.array([[0.5, 0.1], [0.1, 0.3]])
inv = pt.linalg.inv


def build(state):
    with pm.Model(coords={"arm": ["control", "treated"]}) as model:
        state()
    return model


def beta(**options):
    return pm.Beta("x", 2, 3, **options)


def gamma(**options):
    return pm.Gamma("x", 2, 3, **options)


def dirichlet(**options):
    return pm.Dirichlet("x", np.array([1, 2, 0.5]), **options)


def wishart():
    return pm.Wishart("T", nu=4, V=V0)


def two_observed():
    x = beta()
    pm.Binomial("a", 10, x, observed=4)
    pm.Bernoulli("b", pm.Deterministic("miss", 1 - x), observed=BITS)


def predicted():
    x = beta()
    pm.Binomial("y", 10, x, observed=4)
    pm.Deterministic("twice", 2 * pm.Binomial("next", 20, x))


def gaps(values):
    return np.where(np.arange(5) == 2, np.nan, values)


SPELLINGS = {
    "binomial": (lambda: pm.Binomial("y", 980, beta(), observed=437), "Beta", 439, 546),
    "uniform": (lambda: pm.Bernoulli("y", pm.Uniform("x"), observed=BITS), "Beta", 5, 2),
    "mu and sigma": (lambda: pm.Bernoulli("y", pm.Beta("x", mu=0.4, sigma=0.2), observed=BITS), "Beta", 6, 4),
    "mu and nu": (lambda: pm.Bernoulli("y", pm.Beta("x", mu=0.4, nu=5), observed=BITS), "Beta", 6, 4),
    "arms": (lambda: pm.Binomial("y", [9, 8], beta(dims="arm"), observed=[0, 8]), "Beta", [2, 10], [12, 3]),
    "indexed data": (
        lambda: pm.Bernoulli("y", beta(shape=3)[pm.Data("g", GROUP)], observed=pm.Data("bits", BITS)),
        *("Beta", [4, 4, 2], [3, 4, 3]),
    ),
    "one-hot": (
        lambda: pm.Bernoulli("y", np.eye(2)[GROUP] @ beta(shape=2), observed=BITS),
        "Beta",
        4,
        [3, 4],
    ),
    "where": (
        lambda: pm.Bernoulli("y", pm.math.switch(GROUP, beta(), pm.Beta("other", 1, 1)), observed=BITS),
        *("Beta", 4, 4),
    ),
    "two observed": (two_observed, "Beta", 7, 13),
    "predicted": (predicted, "Beta", 6, 9),
    "missing": (lambda: pm.Bernoulli("y", beta(shape=2)[GROUP], observed=gaps(BITS)), "Beta", [4, 3], [3, 4]),
    "geometric": (lambda: pm.Geometric("y", beta(), observed=COUNTS + 1), "Beta", 7, 20),
    "negative binomial": (lambda: pm.NegativeBinomial("y", n=2, p=beta(), observed=COUNTS), "Beta", 12, 20),
    "two categories": (
        lambda: pm.Categorical("y", pt.stack([1 - (x := beta()), x]), observed=BITS),
        "Beta",
        6,
        4,
    ),
    "no transform": (lambda: pm.Bernoulli("y", beta(default_transform=None), observed=BITS), "Beta", 6, 4),
    "poisson": (lambda: pm.Poisson("y", gamma(), observed=COUNTS), "Gamma", 19, 8),
    "exposures": (
        lambda: pm.Poisson("y", gamma(shape=5) * TIMES, observed=COUNTS),
        "Gamma",
        2 + COUNTS,
        3 + TIMES,
    ),
    "no exposure": (lambda: pm.Poisson("y", gamma() * np.array([0, 2.0]), observed=[0, 4]), "Gamma", 6, 5),
    "rate per 100": (
        lambda: pm.Poisson("y", pm.Exponential("x", 3, shape=2)[GROUP] * TIMES / 100, observed=COUNTS),
        *("Gamma", [6, 13], [3.025, 3.055]),
    ),
    "gamma by moments": (lambda: pm.Poisson("y", pm.Gamma("x", mu=2, sigma=0.5), observed=3), "Gamma", 19, 9),
    "scale": (lambda: pm.Poisson("y", pm.Exponential("x", scale=3), observed=3), "Gamma", 4, 4 / 3),
    "flat rate": (lambda: pm.Poisson("y", pm.HalfFlat("x"), observed=COUNTS), "Gamma", 18, 5),
    "missing counts": (lambda: pm.Poisson("y", gamma() * TIMES, observed=gaps(COUNTS)), "Gamma", 12, 9),
    "exponential": (lambda: pm.Exponential("y", 2 * gamma(), observed=TIMES), "Gamma", 7, 19),
    "mean time": (lambda: pm.Exponential("y", scale=2 / gamma(), observed=TIMES), "Gamma", 7, 7),
    "missing times": (lambda: pm.Exponential("y", gamma(), observed=gaps(TIMES)), "Gamma", 6, 9),
    "gamma data": (
        lambda: pm.Gamma("y", 1.5, gamma(shape=2)[GROUP], observed=TIMES),
        "Gamma",
        [5, 6.5],
        [5.5, 8.5],
    ),
    "multinomial": (
        lambda: pm.Multinomial("y", 9, dirichlet(), observed=[5, 0, 4]),
        "Dirichlet",
        [6, 2, 4.5],
    ),
    "tables": (
        lambda: pm.Multinomial("y", [3, 4], dirichlet(), observed=[[1, 1, 1], [4, 0, 0]]),
        *("Dirichlet", [6, 3, 1.5]),
    ),
    "categorical": (lambda: pm.Categorical("y", dirichlet(), observed=gaps(BITS)), "Dirichlet", [2, 5, 0.5]),
    "transitions": (
        lambda: pm.Categorical("y", dirichlet(shape=(2, 3))[GROUP], observed=[2, 0, 0, 1, 2]),
        *("Dirichlet", [[1, 3, 1.5], [3, 2, 1.5]]),
    ),
    "reversed": (
        lambda: pm.Multinomial("y", 9, dirichlet()[::-1], observed=[5, 0, 4]),
        "Dirichlet",
        [5, 2, 5.5],
    ),
}


def model_logp(model, values):
    """By PyMC's own evaluation, with no Jacobian."""
    untransformed = pm.model.transform.conditioning.remove_value_transforms(model)
    return untransformed.compile_logp(mode="FAST_COMPILE")(values)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_has_the_parameters_worked_by_hand(spelling):
    state, name, *parameters = SPELLINGS[spelling]
    model = build(state)
    exact = truepost.solve(model)
    assert exact.families["x"].name == name
    for found, expected in zip(exact.families["x"].parameters.values(), parameters, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    if len(exact.layout.names) == len(model.free_RVs) and spelling != "flat rate":
        point = exact.sample((), seed=1)
        assert exact.logpdf(point) + exact.log_evidence == pytest.approx(model_logp(model, point), abs=1e-5)


def solved(spelling):
    return truepost.solve(build(SPELLINGS[spelling][0]))


def test_the_evidence_is_scipys_marginal_distribution():
    assert solved("binomial").log_evidence == pytest.approx(stats.betabinom(980, 2, 3).logpmf(437), abs=1e-10)
    assert solved("predicted").log_evidence == pytest.approx(stats.betabinom(10, 2, 3).logpmf(4), abs=1e-12)
    of_counts = stats.nbinom(2, 3 / (3 + TIMES)).logpmf(COUNTS).sum()
    assert solved("exposures").log_evidence == pytest.approx(of_counts, abs=1e-12)
    of_table = stats.dirichlet_multinomial([1, 2, 0.5], 9).logpmf([5, 0, 4])
    assert solved("multinomial").log_evidence == pytest.approx(of_table, abs=1e-12)
    assert solved("flat rate").log_evidence is None


def test_the_moments_are_those_of_quadrature():
    def integral(power):
        def weighted(x):
            return (
                x**power * stats.gamma(2, scale=1 / 3).pdf(x) * stats.expon(scale=0.5 / x).pdf(TIMES).prod()
            )

        return integrate.quad(weighted, 0, 5, epsabs=0, epsrel=1e-11)[0]

    exact, (total, first, second) = solved("exponential"), map(integral, range(3))
    expected = np.log(total), first / total, np.sqrt(second / total - (first / total) ** 2)
    assert (exact.log_evidence, exact.mean["x"], exact.sd["x"]) == pytest.approx(expected, rel=1e-9)
    table = stats.dirichlet([6, 2, 4.5])
    np.testing.assert_allclose(solved("multinomial").cov(), table.cov(), rtol=1e-12)
    np.testing.assert_allclose(solved("multinomial").mean["x"], table.mean(), rtol=1e-12)


def test_a_named_or_frozen_model_with_gaps_is_read_and_left_alone():
    with pm.Model("trial") as model:
        pm.Poisson("y", gamma(), observed=gaps(COUNTS))
        before = dict(model.named_vars)
        for each in (model, pm.model.transform.optimization.freeze_model(model)):
            assert repr(truepost.solve(each)) == "Conjugate(trial::x ~ Gamma(alpha=12, beta=7))"
    assert model.named_vars == before
    assert all(variable.name == name for name, variable in before.items())


def test_the_answer_names_its_family_and_keeps_the_labels():
    exact = solved("arms")
    assert repr(exact) == "Conjugate(x ~ Beta(alpha=[2, 10], beta=[12, 3]))"
    assert exact.layout.label(1) == "x[treated]"


def normal_wishart(of_mean=lambda T: {"tau": 2 * T}, of_data=lambda T: {"tau": T}, y=Y):
    T = wishart()
    return pm.MvNormal("y", pm.MvNormal("mu", M0, **of_mean(T)), **of_data(T), observed=y)


def textbook(y, m=M0, kappa=2, nu=4, V=V0):
    """Gelman et al., section 3.6."""
    n, shift = len(y), y.mean(0) - m
    scatter = (y - y.mean(0)).T @ (y - y.mean(0)) + kappa * n / (kappa + n) * np.outer(shift, shift)
    return m + n * shift / (kappa + n), kappa + n, nu + n, np.linalg.inv(np.linalg.inv(V) + scatter)


def in_two_parts():
    T = wishart()
    mu = pm.MvNormal("mu", M0, tau=T * 2)
    pm.MvNormal("first", mu, tau=T, observed=Y[0])
    pm.MvNormal("rest", mu + 1, tau=T, observed=pm.Data("data", Y[1:] + 1))


WISHART_SPELLINGS = {
    "tau": normal_wishart,
    "cov": lambda: normal_wishart(
        lambda T: {"cov": inv(T) / 2}, lambda T: {"cov": pm.Deterministic("S", inv(T))}
    ),
    "chol": lambda: normal_wishart(of_data=lambda T: {"chol": pt.linalg.cholesky(inv(T))}),
    "two parts": in_two_parts,
}


@pytest.mark.parametrize("spelling", WISHART_SPELLINGS)
def test_the_normal_wishart_is_the_textbooks(spelling):
    exact = truepost.solve(build(WISHART_SPELLINGS[spelling]))
    assert exact.families["T"].name == "NormalWishart"
    for found, expected in zip(exact.families["mu"].parameters.values(), textbook(Y), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)

    def student(m, kappa, nu, V, more=0):
        return stats.multivariate_t(m, np.linalg.inv(V) * (1 / kappa + more) / (nu - 1), nu - 1)

    before = [(M0, 2, 4, V0), *(textbook(Y[:n]) for n in range(1, len(Y)))]
    evidence = sum(student(*prior, more=1).logpdf(y) for prior, y in zip(before, Y, strict=True))
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-10)
    point, (_, _, nu, V) = exact.sample((), seed=1), textbook(Y)
    assert exact.marginal(["mu"]).logpdf(point) == pytest.approx(student(*textbook(Y)).logpdf(point["mu"]))
    assert exact.marginal(["T"]).logpdf(point) == pytest.approx(stats.wishart(nu, V).logpdf(point["T"]))


def grouped_means():
    T = wishart()
    mu = pm.MvNormal("mu", M0, tau=2 * T, shape=(2, 2))
    pm.MvNormal("y", mu[GROUP], tau=3 * T, observed=Y[:5])


@pytest.mark.parametrize(
    "state",
    [
        grouped_means,
        lambda: pm.MvNormal("y", M0, tau=wishart(), observed=Y),
        lambda: pm.MvNormal("y", pm.Flat("mu", shape=2), tau=wishart(), observed=Y),
    ],
    ids=["groups", "known mean", "flat mean"],
)
def test_other_means_have_pymcs_density_and_their_draws_moments(state):
    model = build(state)
    exact = truepost.solve(model)
    points = [exact.sample((), seed) for seed in range(2)]
    gaps = [model_logp(model, point) - exact.logpdf(point) for point in points]
    assert gaps == pytest.approx([exact.log_evidence or gaps[0]] * 2, abs=1e-5)
    rows = exact.layout.flatten(exact.sample(50_000, seed=1)) - exact.flat_mean
    products = rows[:, :, None] * rows[:, None, :]
    # Five standard errors, on about 50 numbers: a false alarm once in 30,000 seeds.
    assert (np.abs(rows.mean(0)) < 5 * rows.std(0) / np.sqrt(len(rows))).all()
    assert (np.abs(products.mean(0) - exact.cov()) < 5 * products.std(0) / np.sqrt(len(rows))).all()


def every_pair():
    pm.Binomial("successes", [9, 8], pm.Beta("p", 2, 3, dims="arm"), observed=[1, 6])
    pm.Poisson("events", pm.Gamma("rate", 2, 3) * TIMES, observed=gaps(COUNTS))
    pm.Multinomial("table", 9, pm.Dirichlet("shares", np.array([1, 2, 0.5])), observed=[5, 0, 4])
    normal_wishart()


@pytest.fixture(scope="module")
def every():
    return truepost.solve(build(every_pair))


def by_scipy(p=0, rate=0, shares=0, nu=0, kappa=0):
    """Draws of `every_pair`, with these errors in the posterior's parameters."""
    rng, size = np.random.default_rng(1), (4, 1000)
    m, true_kappa, true_nu, V = textbook(Y)
    T = stats.wishart(true_nu + nu, V).rvs(size, rng)
    factor = np.linalg.cholesky(np.linalg.inv((true_kappa + kappa) * T))
    return {
        "p": rng.beta(*np.array([[3, 8], [11, 5]]) + np.reshape(p, (-1, 1)), (*size, 2)),
        "rate": rng.gamma(12 + rate, 1 / 9, size),
        "shares": rng.dirichlet(np.array([6, 2, 4.5]) + shares, size),
        "T": T,
        "mu": m + (factor @ rng.standard_normal((*size, 2, 1)))[..., 0],
    }


def test_own_draws_and_scipys_pass_whole_and_in_part(every):
    assert every.rank == 2 + 1 + 2 + 3 + 2
    assert truepost.check(every.sample((4, 1000), seed=1), every, ALPHA).verdict == "pass"
    draws = by_scipy()
    for names in (list(draws), ["mu", "rate"], ["T"], ["shares"]):
        assert truepost.check({name: draws[name] for name in names}, every, ALPHA).verdict == "pass"


def test_nuts_passes():
    """Without a Wishart, whose gradient takes a minute to compile."""

    def complete():
        pm.Bernoulli("bits", pm.Uniform("p"), observed=BITS)
        pm.Poisson("events", pm.Gamma("rate", 2, 3) * TIMES, observed=COUNTS)
        pm.Categorical("kinds", dirichlet(), observed=GROUP)

    assert truepost.validate(build(complete)).verdict == "pass"


ERRORS = {
    "no logit Jacobian": {"p": -1},
    "no log Jacobian": {"rate": -1},
    "no simplex Jacobian": {"shares": -1},
    "one more success": {"p": [1, 0]},
    "one more event": {"rate": 1},
    "one more in a cell": {"shares": [1, 0, 0]},
    "one degree of freedom": {"nu": -1},
    "no prior weight": {"kappa": -2},
}


@pytest.mark.parametrize("error", ERRORS)
def test_a_dropped_jacobian_or_a_miscount_fails(every, error):
    assert truepost.check(by_scipy(**ERRORS[error]), every).verdict == "fail"


@pytest.mark.parametrize(
    ("name", "change"),
    [("shares", [0.01, 0, 0]), ("shares", [2, -2, 0]), ("T", [[0, 0.01], [0, 0]]), ("T", [[0, 9], [9, 0]])],
    ids=["sum", "negative", "asymmetric", "indefinite"],
)
def test_a_draw_off_the_support_fails(every, name, change):
    draws = by_scipy()
    draws[name][1, 5] += change
    assert "support" in [finding.kind for finding in truepost.check(draws, every).findings]
    assert every.logpdf({name: values[1, 5] for name, values in draws.items()}) == -np.inf


def with_binomial(more, **options):
    def state():
        pm.Binomial("y", 10, x := beta(**options), observed=4)
        more(x)

    return state


def four_columns(mu):
    """Too many for quadrature to take over."""
    pm.MvNormal("y", mu, tau=pm.Wishart("T", nu=6, V=np.eye(4)), observed=np.c_[Y, Y**2])


REFUSALS = {
    "wall": (
        with_binomial(lambda x: pm.Potential("wall", pt.switch(x > 0.999, -np.inf, 0))),
        "wall .Potential",
    ),
    "second use": (with_binomial(lambda x: pm.Normal("z", x, observed=1)), r"z \(Normal\).*all the data"),
    "a rate too": (
        with_binomial(lambda x: pm.Poisson("z", x, observed=1)),
        r"z \(Poisson\).*x \(Beta\).*Gamma",
    ),
    "a prediction that cuts": (with_binomial(lambda x: pm.Binomial("z", 5, 1.01 * x)), r"z \(Binomial\)"),
    "a child": (with_binomial(lambda x: pm.Normal("z", 0, 0.99 - x)), r"z \(Normal\).*every prior"),
    "interval": (
        with_binomial(lambda x: None, default_transform=pm.distributions.transforms.Interval(0, 0.999)),
        "transform",
    ),
    "ordered": (
        lambda: pm.Bernoulli(
            "y", beta(shape=2, transform=pm.distributions.transforms.ordered), observed=[0, 1]
        ),
        "transform",
    ),
    "positive mean": (
        lambda: four_columns(pm.Flat("mu", shape=4, transform=pm.distributions.transforms.log_exp_m1)),
        "transform",
    ),
    "negative weight": (lambda: pm.MvNormal("y", M0, tau=-1 * wishart(), observed=Y), "positive definite"),
    "truncated prior": (
        lambda: pm.Poisson("y", pm.Truncated("x", pm.Gamma.dist(2, 3), upper=50), observed=3),
        r"rate of x \(Truncated\)",
    ),
    "truncated data": (
        lambda: pm.Truncated("y", pm.Poisson.dist(gamma()), lower=1, observed=3),
        "all the data",
    ),
    "narrow uniform": (lambda: pm.Bernoulli("y", pm.Uniform("x", 0, 0.999), observed=0), "from 0 to 1"),
    "scaled": (lambda: pm.Bernoulli("y", 0.9 * beta(), observed=BITS), "probability of x"),
    "squared": (lambda: pm.Bernoulli("y", beta() ** 2, observed=BITS), "probability of x"),
    "logistic": (lambda: pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=BITS), r"a \(Normal\).*Beta"),
    "one share": (lambda: pm.Bernoulli("y", dirichlet()[0], observed=BITS), r"x \(Dirichlet\)"),
    "background": (lambda: pm.Poisson("y", gamma() + 1e-9, observed=3), "known exposure"),
    "sum of rates": (lambda: pm.Poisson("y", gamma(shape=2).sum(), observed=3), "known exposure"),
    "gamma scale": (lambda: pm.Exponential("y", scale=gamma(), observed=TIMES), "rate of x"),
    "hierarchy": (
        lambda: pm.Poisson("y", pm.Gamma("x", pm.Exponential("a", 1), 1), observed=3),
        r"x \(Gamma\).*depends on a \(Exponential\)",
    ),
    "too many successes": (lambda: pm.Binomial("y", 3, beta(), observed=9), "y .*impossible"),
    "negative prior": (lambda: pm.Bernoulli("y", pm.Beta("x", -0.5, 1), observed=BITS), "alpha > 0"),
    "no data": (lambda: pm.Poisson("y", pm.HalfFlat("x", shape=2)[0], observed=3), "improper"),
    "a column": (lambda: pm.Bernoulli("y", beta(shape=5), observed=BITS[:, None]), "one shape"),
    "semi-conjugate": (
        lambda: four_columns(pm.MvNormal("mu", np.zeros(4), np.eye(4))),
        r"mu \(MvNormal\).*tau=kappa",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_is_no_pair_is_refused_in_the_models_terms(case):
    state, reason = REFUSALS[case]
    with pytest.raises(truepost.NotExactError, match=reason):
        truepost.solve(build(state))


def test_the_probe_catches_a_rule_that_miscounts(monkeypatch):
    trials = counts.Exponents._trials
    monkeypatch.setattr(
        counts.Exponents, "_trials", lambda self, rv, p, y, rest: trials(self, rv, p, y + 1, rest)
    )
    with pytest.raises(truepost.NotExactError, match="log density differs"):
        solved("binomial")


def test_right_draws_that_are_rounded_onto_an_edge_do_not_fail():
    rng = np.random.default_rng(1)
    sparse = truepost.solve(
        build(lambda: pm.Multinomial("y", 9, pm.Dirichlet("x", np.full(3, 0.01)), observed=[5, 0, 4]))
    )
    assert (
        truepost.check({"x": rng.dirichlet([5.01, 0.01, 4.01], (4, 1000))}, sparse, ALPHA).verdict != "fail"
    )
    near_one = truepost.solve(build(lambda: pm.Binomial("y", 9, pm.Beta("x", 0.1, 0.1), observed=9)))
    white = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)[:, None]
    assert (near_one.unwhiten(white) == 1).mean() > 0.02
    assert np.mean(near_one.whiten(near_one.unwhiten(white)) ** 2) == pytest.approx(1, abs=0.01)
    vague = truepost.solve(build(lambda: pm.Poisson("y", pm.Gamma("x", 0.001, 0.001), observed=0)))
    assert vague.mean["x"] == pytest.approx(0.001 / 1.001)
    with pytest.raises(truepost.NotExactError, match=r"rounds 4\d% of right draws"):
        truepost.check(vague.sample((4, 1000), seed=1), vague)
