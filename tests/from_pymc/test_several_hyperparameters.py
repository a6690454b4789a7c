"""Vectors, covariances and products of Gaussians as hyperparameters, each against its own brute force."""

from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hyperparameter_oracles import Truth, gauss_legendre, mix
from pymc_models import X, Y, build
from scipy import special, stats

import truepost
from truepost.api.solve_pymc import solve_pymc
from truepost.from_pymc.parse import parse_model
from truepost.models.hyperparameter import CovarianceVariable

rng = np.random.default_rng(0)
GROUPS = rng.integers(6, size=(4, 60))
CROSSED = rng.normal(size=60) + np.linspace(-1.5, 1.5, 6)[GROUPS[1]]


def on_a_grid(log_density, *edges):
    """The hyperparameters' moments by a product of Gauss-Legendre rules."""
    rules = [gauss_legendre(np.array(own, float)) for own in edges]
    values = np.stack(np.meshgrid(*(v for v, _ in rules), indexing="ij"), -1).reshape(-1, len(edges))
    return mix(log_density(*values.T) + sum(np.ix_(*(w for _, w in rules))).ravel(), values, 0)


def gaussian(residuals, covs):
    solved = np.linalg.solve(covs, residuals[..., None])[..., 0]
    return -(np.linalg.slogdet(2 * np.pi * covs)[1] + np.vecdot(solved, residuals)) / 2


def assert_matches(exact, names, truth):
    means, sds = (np.hstack([part[name] for name in names]) for part in (exact.mean, exact.sd))
    assert np.abs(np.r_[means - truth.mean, sds - truth.sd] / np.tile(truth.sd, 2)).max() <= exact.error
    assert abs(exact.log_evidence - truth.log_norm) <= exact.error


def test_a_vector_of_sds_with_priors_of_their_own():
    def model():
        s = pm.HalfNormal("s", [1.0, 0.5, 2.0], dims="part")
        mean = pm.Normal("a", 0, s[0], shape=2)[np.arange(6) % 2] + s[1] * (X @ pm.Normal("b", shape=3))
        pm.Normal("y", mean, pt.sqrt(s[2] ** 2 + 0.25), observed=Y)

    def log_density(*s):
        parts = [np.kron(np.ones((3, 3)), np.eye(2)), X @ X.T, np.eye(6)]
        prior = stats.halfnorm.logpdf(np.transpose(s), scale=[1, 0.5, 2]).sum(1)
        return prior + gaussian(Y, np.tensordot(np.square(s), parts, (0, 0)) + np.eye(6) / 4)

    exact = truepost.solve(build(model, coords={"part": ["pairs", "slopes", "noise"]}))
    assert set(exact.hyperparameters) == {"s[pairs]", "s[slopes]", "s[noise]"}
    assert_matches(exact, ["s"], on_a_grid(log_density, [0, 0.5, 2, 7], [0, 0.3, 1, 3.5], [0, 1, 3, 12]))


def test_a_vector_of_one_is_a_scalar():
    one, scalar = (
        truepost.solve(
            build(
                lambda shape=shape: pm.Normal(
                    "y", pm.Normal("m"), pm.HalfNormal("s", shape=shape), observed=Y
                )
            )
        )
        for shape in (1, ())
    )
    assert one.mean["s"].shape == (1,)
    np.testing.assert_allclose([one.flat_mean, one.flat_sd], [scalar.flat_mean, scalar.flat_sd], atol=1e-9)
    assert truepost.check(one.sample((4, 500), seed=1), one, alpha=1e-5).verdict == "pass"


@pytest.mark.parametrize("holds", ["packed factor", "matrix", "correlation factor"])
def test_a_covariance_s_entries_and_jacobian(holds):
    variable = CovarianceVariable("c", (), (), 3, holds)
    values = np.array([[0.5, 2, 1.5, 0.3, -0.6, 0.8]])[:, 3 * (holds == "correlation factor") :]
    np.testing.assert_allclose(variable.values(variable.entries(values)), values)
    free = {"packed factor": range(6), "matrix": [0, 3, 4, 6, 7, 8], "correlation factor": [3, 6, 7]}[holds]
    steps = 1e-6 * np.eye(values.size)
    slopes = (variable.entries(values + steps) - variable.entries(values - steps))[:, free] / 2e-6
    assert variable.log_jacobian(values) == pytest.approx(np.linalg.slogdet(slopes)[1])
    assert np.isnan(variable.values(-variable.entries(values))).all()


@pytest.mark.parametrize("centred", [True, False])
def test_varying_intercepts_and_slopes_with_an_lkj_prior(centred):
    group, Z = np.arange(6) % 3, np.c_[np.ones(6), X[:, 0]]

    def model():
        L, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist([1.0, 0.5]))
        b = pm.MvNormal("b", 0, chol=L, shape=(3, 2)) if centred else pm.Normal("z", shape=(3, 2)) @ L.T
        pm.Normal("y", (b[group] * Z).sum(1), 0.7, observed=Y)

    def log_density(first, second, angle):
        rho = np.sin(angle)
        cov = np.array([[first**2, rho * first * second], [rho * first * second, second**2]]).T
        prior = (
            stats.halfnorm.logpdf(first)
            + stats.halfnorm.logpdf(second, scale=0.5)
            + np.log(0.75 * np.cos(angle) ** 3)
        )
        return prior + gaussian(Y, Z @ cov @ Z.T * np.equal.outer(group, group) + 0.49 * np.eye(6))

    edges = [0, 0.7, 2, 7], [0, 1, 3.5], [-np.pi / 2, 0, np.pi / 2]
    truth, exact = on_a_grid(log_density, *edges), truepost.solve(build(model))
    first, second, angle = (
        v.ravel() for v in np.meshgrid(*(gauss_legendre(np.array(e, float))[0] for e in edges), indexing="ij")
    )
    entries = np.c_[first, second * np.sin(angle), second * np.cos(angle)]
    assert_matches(exact, ["L"], mix(np.log(truth.weights) + truth.log_norm, entries, 0))
    assert truepost.check(exact.sample((4, 500), seed=1), exact, alpha=1e-5).verdict == "pass"


def test_a_wishart_precision_equals_its_conjugate_update():
    rows = Y.reshape(3, 2)
    exact = solve_pymc(
        build(lambda: pm.MvNormal("y", 0, tau=pm.Wishart("T", nu=4, V=np.eye(2)), observed=rows))
    )
    conjugate = stats.wishart(7, np.linalg.inv(np.eye(2) + rows.T @ rows))
    sd = np.sqrt(conjugate.var())
    assert (
        np.abs(np.array([exact.mean["T"] - conjugate.mean(), exact.sd["T"] - sd]) / sd).max() <= exact.error
    )
    draws = conjugate.rvs((4, 500), random_state=1)
    assert exact.logpdf({"T": draws[0, 0]}) == pytest.approx(conjugate.logpdf(draws[0, 0]), abs=exact.error)
    assert truepost.check({"T": draws}, exact, alpha=1e-5).verdict == "pass"


@pytest.mark.parametrize("n", [2, 3])
def test_an_lkj_correlation_has_its_prior_s_moments(n):
    exact = solve_pymc(build(lambda: pm.LKJCorr("C", n=n, eta=2)))
    squares, a = exact.mean["C"] ** 2 + exact.sd["C"] ** 2, 1 + n / 2
    np.testing.assert_allclose(squares[1:, 0], 1 / (2 * a + 1), atol=exact.error)
    assert exact.mean["C"][1, 1] == pytest.approx(
        special.beta(0.5, a + 0.5) / special.beta(0.5, a), abs=exact.error
    )
    assert not exact.sd["C"][0].any()
    assert truepost.check(exact.sample((4, 500), seed=1), exact, alpha=1e-5).verdict == "pass"


def test_a_product_is_gaussian_given_its_smaller_factor():
    t, F = np.linspace(0, 1, 6), np.c_[X, X**2]

    def model():
        trend = pm.Normal("a", 1, 0.5) + pm.Normal("b", 0, 0.5) * t
        pm.Normal("y", trend * (1 + F @ pm.Normal("c", 0, 0.1, shape=6)), pm.Gamma("s", 8, 8), observed=Y)

    def log_density(a, b, s):
        trend = a[:, None] + b[:, None] * t
        covs = trend[:, None] * trend[..., None] * (F @ F.T) / 100 + s[:, None, None] ** 2 * np.eye(6)
        prior = stats.norm.logpdf(np.c_[a - 1, b], scale=0.5).sum(1) + stats.gamma.logpdf(s, 8, scale=1 / 8)
        return prior + gaussian(Y - trend, covs)

    truth = on_a_grid(log_density, [-3, 0, 1, 4], [-3.5, -0.7, 0.7, 3.5], [0.1, 1, 2, 5])
    assert_matches(truepost.solve(build(model)), "abs", truth)


SERIES = np.convolve(rng.normal(size=41), [1, 0.5], "valid")


@pytest.mark.parametrize("has_mean", [True, False])
def test_arma(has_mean):
    def model():
        mu = pm.Normal("mu") if has_mean else 0.0
        phi, theta = pm.Normal("phi", 0, 0.5), pm.Uniform("theta", -1, 1)
        ahead = SERIES[1:] - mu - phi * SERIES[:-1]
        errors = pytensor.scan(
            lambda new, old, c: new - c * old, [ahead], [pt.zeros(())], [theta], return_updates=False
        )
        pm.Normal("y", SERIES[1:] - errors, 1.0, observed=SERIES[1:])

    def log_density(phi, theta):
        errors, sums = np.zeros((2, len(phi))), np.zeros((2, 2, len(phi)))
        for before, now in pairwise(SERIES):
            errors = np.array([now - phi * before, has_mean + 0 * phi]) - theta * errors
            sums += errors[:, None] * errors
        squares = (
            sums[0, 0] - sums[0, 1] ** 2 / (1 + sums[1, 1]) + np.log1p(sums[1, 1]) + 39 * np.log(2 * np.pi)
        )
        return stats.norm.logpdf(phi, 0, 0.5) - np.log(2) - squares / 2

    truth = on_a_grid(log_density, np.linspace(-2, 2, 17), np.linspace(-1, 1, 17))
    assert_matches(truepost.solve(build(model)), ["phi", "theta"], truth)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_an_imputed_predictor_is_gaussian_given_its_slope():
    def model():
        x = pm.Normal("x", pm.Normal("m"), pm.HalfNormal("s"), observed=np.where(Y > 0, np.nan, X[:, 0]))
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("noise"), observed=Y)

    assert set(parse_model(build(model)).variables.names) == {"s", "b", "noise"}


def crossed(k):
    def model():
        s = pm.HalfNormal("s", shape=k)
        effects = sum(pm.Normal(f"a{i}", 0, s[i], shape=6)[GROUPS[i]] for i in range(k - 1))
        pm.Normal("y", effects, s[-1], observed=CROSSED)

    return build(model)


@pytest.mark.parametrize("k", [3, 5])
def test_check_passes_right_draws_and_fails_a_wrong_jacobian_and_a_truncated_funnel(k):
    exact = truepost.solve(crossed(k))
    pool = exact.sample(10_000, seed=1)

    def verdict(is_kept):
        draws = {name: own[is_kept][:2000].reshape(4, 500, -1) for name, own in pool.items()}
        return truepost.check(draws, exact, alpha=1e-5).verdict

    s, chance = pool["s"], np.random.default_rng(1).random(10_000)
    assert verdict(slice(None)) == "pass"
    # Without its Jacobian the density of s[1] is divided by s[1], which rejection gives above a tiny sd.
    least = np.quantile(s[:, 1], 0.02)  # s[1] is far from zero
    assert verdict(chance < least / s[:, 1]) == "fail"
    assert verdict(s[:, 0] > np.quantile(s[:, 0], 0.1)) == "fail"


def test_three_rates_that_can_be_swapped_have_six_modes_and_one_mean():
    t = np.geomspace(0.01, 20, 40)
    y = np.exp(-np.outer(t, [0.2, 1.5, 10])).sum(1) + 0.01 * np.random.default_rng(0).normal(size=40)

    def model():
        pm.Normal("y", pt.exp(-t[:, None] * pm.LogNormal("k", 0, 2, shape=3)).sum(1), 0.01, observed=y)

    def log_density(*k):
        fitted = np.exp(-t[:, None, None] * k).sum(1).T
        return stats.lognorm.logpdf(k, 2).sum(0) + stats.norm.logpdf(y, fitted, 0.01).sum(1)

    one = on_a_grid(log_density, *np.outer([0.2, 1.5, 10], [0.88, 0.97, 1.03, 1.14]))
    mean, sd = one.mean.mean(), np.sqrt(one.mean.var() + np.mean(one.sd**2))
    exact = truepost.solve(build(model))
    assert_matches(exact, ["k"], Truth(np.full(3, mean), np.full(3, sd), one.log_norm + np.log(6), None))


def test_a_gaussian_process_with_two_length_scales():
    def model():
        kernel = pm.gp.cov.Matern32(2, pm.Gamma("l", 6, 4, shape=2))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X[:, :2], Y, sigma=0.5, jitter=0)

    def log_density(*scales):
        r = np.sqrt(3 * np.power(scales, -2.0).T @ np.square(X[:, None, :2] - X[:, :2]).mT).transpose(1, 0, 2)
        return stats.gamma.logpdf(scales, 6, scale=1 / 4).sum(0) + gaussian(
            Y, (1 + r) * np.exp(-r) + np.eye(6) / 4
        )

    assert_matches(truepost.solve(build(model)), ["l"], on_a_grid(log_density, *[[0, 0.5, 1.5, 4, 10]] * 2))
