import json
import pickle
import zipfile

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc_models import X, Y, build, centred_schools, non_centred_schools
from scipy import integrate, stats

import truepost


def by_one_integral(prior, cov, lower, upper):
    """The hyperparameter's mean, and the log evidence, where Y ~ N(0, cov(s))."""

    def density(s):
        return prior(s) * stats.multivariate_normal.pdf(Y, cov=cov(s)) * np.array([1, s])

    mass, first = integrate.quad_vec(density, lower, upper, epsrel=1e-7, epsabs=0)[0]
    return first / mass, np.log(mass)


PRIORS = {
    "half-normal": (lambda: pm.HalfNormal("s", 2), stats.halfnorm(scale=2)),
    "half-cauchy": (lambda: pm.HalfCauchy("s", 2), stats.halfcauchy(scale=2)),
    "exponential": (lambda: pm.Exponential("s", 2), stats.expon(scale=0.5)),
    "gamma": (lambda: pm.Gamma("s", 3, 2), stats.gamma(3, scale=0.5)),
    "inverse gamma": (lambda: pm.InverseGamma("s", 3, 2), stats.invgamma(3, scale=2)),
    "log-normal": (lambda: pm.LogNormal("s", 0, 0.5), stats.lognorm(0.5)),
    "weibull": (lambda: pm.Weibull("s", 2, 3), stats.weibull_min(2, scale=3)),
    "beta": (lambda: pm.Beta("s", 2, 3), stats.beta(2, 3)),
    "uniform": (lambda: pm.Uniform("s", 2, 5), stats.uniform(2, 3)),
    "truncated normal": (lambda: pm.TruncatedNormal("s", 1, 1, lower=0.5), stats.truncnorm(-0.5, np.inf, 1)),
    "truncated": (lambda: pm.Truncated("s", pm.Cauchy.dist(0, 2), lower=0), stats.halfcauchy(scale=2)),
    "normal": (lambda: pm.Normal("s", 1, 0.5), stats.norm(1, 0.5)),
    "student-t": (lambda: pm.StudentT("s", 5, mu=1, sigma=0.5), stats.t(5, 1, 0.5)),
    "logistic": (lambda: pm.Logistic("s", 1, 0.5), stats.logistic(1, 0.5)),
    "gumbel": (lambda: pm.Gumbel("s", 1, 0.5), stats.gumbel_r(1, 0.5)),
}


def assert_matches(model, prior, cov):
    exact = truepost.solve(model)
    mean, log_evidence = by_one_integral(prior.pdf, cov, *prior.support())
    assert exact.mean["s"] == pytest.approx(mean, abs=1e-5 * exact.sd["s"])
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-5)


@pytest.mark.parametrize("name", PRIORS)
def test_each_prior(name):
    declare, prior = PRIORS[name]
    model = build(lambda: pm.Normal("y", declare() * (X @ pm.Normal("b", shape=3)), 0.7, observed=Y))
    assert_matches(model, prior, lambda s: s**2 * X @ X.T + 0.49 * np.eye(6))


LAGS = np.subtract.outer(np.arange(6), np.arange(6))
DISTANCES = np.abs(X[:, :1] - X[:, 0])


def autoregression(s):
    return pm.AR("x", s[None], 1.0, init_dist=pm.Normal.dist(0, 1 / pt.sqrt(1 - s**2)), shape=6)


def scan(s):
    z = pm.Normal("z", shape=6)
    return pytensor.scan(lambda z, x, s: s * x + z, [z], [pt.zeros(())], [s], return_updates=False)


def weights_that_change_sign(s):
    x = pm.Normal("x", shape=6)
    pm.Potential("tilt", (s - 0.5) / 2 * (x**2).sum())
    return x


def matern(s):
    r = np.sqrt(3) * DISTANCES / s
    return (1 + r) * np.exp(-r) + 1e-6 * np.eye(6)


USES = {
    "autoregression": (autoregression, lambda s: s ** np.abs(LAGS) / (1 - s**2)),
    "scan": (scan, lambda s: np.tril(s ** np.abs(LAGS)) @ np.triu(s ** np.abs(LAGS))),
    "autoregression of either sign": (
        lambda s: autoregression(2 * s - 1),
        lambda s: (2 * s - 1) ** np.abs(LAGS) / (4 * s * (1 - s)),
    ),
    "whitened curve": (
        lambda s: pm.MvNormal("x", pm.Normal("a") * pt.exp(-s * X[:, 0]), 0.5 ** np.abs(LAGS)),
        lambda s: np.exp(-s * (X[:, :1] + X[:, 0])) + 0.5 ** np.abs(LAGS),
    ),
    "sum of precisions": (lambda s: pm.Normal("x", tau=1 + s, shape=6), lambda s: np.eye(6) / (1 + s)),
    "zero sum": (lambda s: pm.ZeroSumNormal("x", s, shape=6), lambda s: s**2 * (np.eye(6) - 1 / 6)),
    "zero sums on two axes": (
        lambda s: pm.ZeroSumNormal("x", s, shape=(2, 3), n_zerosum_axes=2).ravel(),
        lambda s: s**2 * np.kron(np.eye(2) - 1 / 2, np.eye(3) - 1 / 3),
    ),
    "precision": (lambda s: pm.Normal("x", tau=s, shape=6), lambda s: np.eye(6) / s),
    "logarithm": (lambda s: pm.Normal("x", 0, pt.exp(s), shape=6), lambda s: np.exp(2 * s) * np.eye(6)),
    "covariance": (lambda s: pm.MvNormal("x", cov=s + np.eye(6)), lambda s: s + np.eye(6)),
    "length scale": (lambda s: pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, s)).prior("x", X[:, :1]), matern),
}


@pytest.mark.parametrize("name", USES)
def test_each_use_of_a_hyperparameter(name):
    latent, cov = USES[name]
    model = build(lambda: pm.Normal("y", latent(pm.Beta("s", 3, 3)), 0.7, observed=Y))
    assert_matches(model, stats.beta(3, 3), lambda s: cov(s) + 0.49 * np.eye(6))


def test_a_square_whose_weight_changes_sign():
    model = build(lambda: pm.Normal("y", weights_that_change_sign(pm.Beta("s", 3, 3)), 0.7, observed=Y))
    prior = stats.beta(3, 3)
    mean, _ = by_one_integral(
        lambda s: prior.pdf(s) / (1.5 - s) ** 3, lambda s: (1 / (1.5 - s) + 0.49) * np.eye(6), 0, 1
    )
    assert truepost.solve(model).mean["s"] == pytest.approx(mean, abs=2e-6)


@pytest.mark.parametrize("sd", [lambda s: 0.7, lambda s: s], ids=["known sd", "sd s"])
def test_many_rows_whose_offsets_depend_on_a_hyperparameter(sd):
    rng = np.random.default_rng(0)
    tall, y = rng.normal(size=(40, 3)), rng.normal(1, size=40)

    def model():
        s = pm.Gamma("s", 3, 2)
        pm.Normal("y", s + tall @ pm.Normal("b", shape=3), sd(s), observed=y)

    def density(s):
        likelihood = stats.multivariate_normal.pdf(y - s, cov=tall @ tall.T + sd(s) ** 2 * np.eye(40))
        return stats.gamma.pdf(s, 3, scale=0.5) * likelihood * np.array([1, s])

    exact, (mass, first) = truepost.solve(build(model)), integrate.quad_vec(density, 0.1, 4, epsabs=0)[0]
    assert exact.mean["s"] == pytest.approx(first / mass, abs=1e-5 * exact.sd["s"])
    assert exact.log_evidence == pytest.approx(np.log(mass), abs=1e-5)


def test_many_rows_and_no_gaussian_variable():
    y = np.random.default_rng(0).normal(size=50)
    exact = truepost.solve(build(lambda: pm.Normal("y", 0, tau=pm.Gamma("tau", 3, 2), observed=y)))
    conjugate = stats.gamma(3 + 25, scale=1 / (2 + y @ y / 2))
    assert (exact.mean["tau"], exact.sd["tau"]) == pytest.approx(
        (conjugate.mean(), conjugate.std()), rel=1e-5
    )


def test_a_transform_narrows_the_support():
    def model():
        s = pm.Normal("s", 0, 2, transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", s * pm.Normal("x", shape=6), 0.7, observed=Y)

    mean, _ = by_one_integral(stats.halfnorm(scale=2).pdf, lambda s: (s**2 + 0.49) * np.eye(6), 0, np.inf)
    assert truepost.solve(build(model)).mean["s"] == pytest.approx(mean, abs=1e-5)


def test_an_sd_has_no_mass_below_zero_whatever_its_prior():
    model = build(lambda: pm.Normal("y", pm.Normal("x", shape=6), pm.Normal("s", 0, 2), observed=Y))
    mean, log_evidence = by_one_integral(stats.norm(0, 2).pdf, lambda s: (s**2 + 1) * np.eye(6), 0, np.inf)
    exact = truepost.solve(model)
    assert (exact.mean["s"], exact.log_evidence) == pytest.approx((mean, log_evidence), abs=1e-5)


def test_a_zero_sum_array_is_conditioned_on_its_subspace():
    def model():
        pm.Normal("y", pm.Normal("m") + pm.ZeroSumNormal("x", 2, shape=6), observed=Y)

    exact, centring = truepost.solve(build(model)), np.eye(6) - 1 / 6
    np.testing.assert_allclose(exact.mean["x"], 0.8 * centring @ Y, atol=1e-12)
    np.testing.assert_allclose(exact.marginal(["x"]).cov(), 0.8 * centring, atol=1e-12)
    white = np.random.default_rng(0).normal(size=6)
    np.testing.assert_allclose(exact.whiten(exact.unwhiten(white)), white)


@pytest.mark.parametrize(("x", "width"), [(np.linspace(-1, 2, 5), 0.7), (np.linspace(0, 10, 300), 10)])
def test_a_log_sd_that_is_linear_in_a_predictor(x, width):
    """Its two hyperparameters lie along a slanting ridge, beside which the density plunges."""
    y = np.random.default_rng(0).normal(1, np.exp(0.1 * x))

    def model():
        sd = pt.exp(pm.Normal("a", 0, width) + pm.Normal("b", 0, width) * x)
        pm.Normal("y", pm.Flat("m"), sd, observed=y)

    exact = truepost.solve(build(model))
    axes = [exact.mean[name] + exact.sd[name] * np.linspace(-10, 10, 81) for name in "ab"]
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    precisions = np.exp(-2 * (points[:, :1] + points[:, 1:] * x))
    total = precisions.sum(1)
    squares = precisions * (y - (precisions @ y / total)[:, None]) ** 2
    logs = ((np.log(precisions) - squares).sum(1) - np.log(total) - (points**2).sum(1) / width**2) / 2
    mean = np.average(points, 0, np.exp(logs - logs.max()))
    assert (np.abs(exact.flat_mean[:2] - mean) < 1e-4 * exact.flat_sd[:2]).all()
    assert truepost.check(exact.sample((4, 500), seed=0), exact, alpha=1e-4).verdict == "pass"


@pytest.mark.parametrize("name", ["uniform", "truncated normal", "truncated"])
def test_a_posterior_outlives_the_freezing_of_its_model_s_constants(name):
    """Samplers make the constants of the graph read-only when they compile it."""
    model = build(lambda: pm.Normal("y", pm.Normal("m"), PRIORS[name][0](), observed=Y))
    exact = truepost.solve(model)
    for variable in pytensor.graph.traversal.ancestors(model.basic_RVs):
        if isinstance(variable, pt.TensorConstant):
            variable.data.setflags(write=False)
    assert np.isfinite(exact.logpdf(exact.sample(5, seed=0))).all()


def test_a_gaussian_process_s_posterior_can_be_pickled():
    latent, _ = USES["length scale"]
    exact = truepost.solve(build(lambda: pm.Normal("y", latent(pm.Gamma("s", 2, 1)), observed=Y)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(exact)).cov(), exact.cov())


def test_two_hyperparameters_equal_the_trajectory_s_own_method():
    model = truepost.load("nile-unknown")
    own, parsed = truepost.solve(model), truepost.solve(truepost.to_pymc(model, "centred"))
    for name in model.layout.names:
        assert np.abs((parsed.mean[name] - own.mean[name]) / own.sd[name]).max() < 2e-4
        np.testing.assert_allclose(parsed.sd[name], own.sd[name], rtol=2e-4)


def test_eight_schools_is_the_same_centred_or_not():
    centred, other = (truepost.solve(build(f)) for f in (centred_schools, non_centred_schools))
    other = pickle.loads(pickle.dumps(other)).marginal(centred.layout.names)
    np.testing.assert_allclose(other.flat_mean, centred.flat_mean, rtol=1e-6)
    np.testing.assert_allclose(other.cov(), centred.cov(), rtol=1e-5, atol=1e-6)
    assert other.log_evidence == pytest.approx(centred.log_evidence, abs=1e-7)
    assert truepost.check(other.sample((4, 1000), seed=0), centred, alpha=1e-4).verdict == "pass"


def posteriordb(reference, name):
    data = json.loads((reference / "posteriordb" / f"{name.split('-')[0]}.data.json").read_text())
    d = {key: np.array(value) for key, value in data.items()}
    with pm.Model() as model:
        if name.startswith("sblrc"):
            mean, y, sigma = d["X"] @ pm.Normal("beta", 0, 10, shape=5), d["y"], pm.HalfNormal("sigma", 10)
        elif name.startswith("kidiq"):
            beta = pm.Flat("beta", shape=2)
            mean, y, sigma = beta[0] + beta[1] * d["mom_iq"], d["kid_score"], pm.HalfCauchy("sigma", 2.5)
        elif name.startswith("mesquite"):
            beta, volume = pm.Flat("beta", shape=2), d["diam1"] * d["diam2"] * d["canopy_height"]
            mean, y, sigma = beta[0] + beta[1] * np.log(volume), np.log(d["weight"]), pm.HalfFlat("sigma")
        else:
            mean = pm.Normal("alpha", 9.31290322580645, 100) + pm.Normal("beta", 0, 1 / 30) * d["x"]
            y, sigma = d["y"], pm.HalfFlat("sigma")
        pm.Normal("y", mean, sigma, observed=y)
    return truepost.solve(model)


MESQUITE = "mesquite-logmesquite_logvolume"


@pytest.mark.parametrize(
    "name", ["sblrc-blr", "kidiq-kidscore_momiq", MESQUITE, "kilpisjarvi_mod-kilpisjarvi"]
)
def test_posteriordb_agrees_within_three_of_stan_s_errors(reference, name):
    exact = posteriordb(reference, name)
    for moment, ours in (("mean", exact.flat_mean), ("mean_squared", exact.flat_mean**2 + exact.flat_sd**2)):
        stan = json.loads((reference / "posteriordb" / f"{name}.{moment}_value.json").read_text())
        assert (np.abs(ours - stan[f"{moment}_value"]) < 3 * np.array(stan["mcse_mean"])).all()


def test_stan_s_draws_of_mesquite_do_not_fail(reference):
    with zipfile.ZipFile(reference / "posteriordb" / f"{MESQUITE}.draws.json.zip") as archive:
        chains = json.loads(archive.read(archive.namelist()[0]))
    flat = np.array([[chain[name] for name in ("beta[1]", "beta[2]", "sigma")] for chain in chains]).mT
    draws = {"beta": flat[..., :2], "sigma": flat[..., 2]}
    assert truepost.check(draws, posteriordb(reference, MESQUITE)).verdict == "pass"
