from functools import partial

import numpy as np
import pytest
from hyperparameter_oracles import (
    Linear,
    Stated,
    gauss_legendre,
    half_cauchy,
    one_way,
    one_way_given,
    solve,
)
from pymc_models import build, centred_schools, non_centred_schools
from scipy import stats
from scipy.special import logsumexp

import truepost
from truepost import NotExactError
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import Hyperparameter

Y = np.random.default_rng(1).normal(size=(5, 3)) + 0.7 * np.arange(-2, 3)[:, None]
LOG_PRIOR = partial(half_cauchy, 1.0)


@pytest.fixture(scope="module")
def two():
    return solve(one_way(Y, LOG_PRIOR))


def grid(*cuts):
    """The hyperparameters' posterior on a brute-force grid whose panels end at the cuts."""
    rules = [gauss_legendre(np.arange(-30, 13, 3.0), np.arange(-3, 3, 0.5), np.log(cut)) for cut in cuts]
    values = np.exp(np.stack(np.meshgrid(*(u for u, _ in rules), indexing="ij"), axis=-1).reshape(-1, 2))
    logs, means, variances = one_way_given(Y, *values.T)
    logs += LOG_PRIOR(values) + np.add.outer(*(u + log_weights for u, log_weights in rules)).ravel()
    return values, np.exp(logs - logsumexp(logs)), means, variances


def test_scores_are_the_marginal_and_then_the_conditional_cdf(two):
    taus, sigmas = np.array([1e-5, 0.1, 0.8, 2, 20]), np.array([1.2, 0.45, 1, 3, 0.7])
    white = two.whiten(np.column_stack([taus, sigmas, np.zeros((5, 5))]))
    values, weights, _, _ = grid(taus, sigmas)
    np.testing.assert_allclose(white[:, 0], stats.norm.ppf(weights @ (values[:, :1] < taus)), atol=1e-4)
    alone = two.marginal(["sigma"]).whiten(sigmas[:, None])[:, 0]
    np.testing.assert_allclose(alone, stats.norm.ppf(weights @ (values[:, 1:] < sigmas)), atol=1e-4)
    for tau, sigma, score in zip(taus, sigmas, white[:, 1], strict=True):
        u, log_weights = gauss_legendre(np.arange(-5, 8, 0.25), [np.log(sigma)])
        line = np.column_stack([np.full(len(u), tau), np.exp(u)])
        logs = one_way_given(Y, *line.T)[0] + LOG_PRIOR(line) + u + log_weights
        below = np.exp(logsumexp(logs[line[:, 1] < sigma]) - logsumexp(logs))
        assert score == pytest.approx(stats.norm.ppf(below), abs=1e-4)


def test_each_draw_is_whitened_given_its_own_hyperparameters(two):
    white = np.random.default_rng(2).normal(size=(2, 200, 7))
    flat = two.unwhiten(white).reshape(-1, 7)
    logs, means, variances = one_way_given(Y, *flat[:, :2].T)
    rest = (flat[:, 2:] - means) / np.sqrt(variances)
    np.testing.assert_allclose(rest, white.reshape(-1, 7)[:, 2:], atol=1e-9)
    np.testing.assert_allclose(two.whiten(flat)[:, 2:], rest, atol=1e-9)
    logs += LOG_PRIOR(flat[:, :2]) + (stats.norm.logpdf(rest) - np.log(variances) / 2).sum(1)
    np.testing.assert_allclose(two.flat_logpdf(flat) + two.log_evidence, logs, atol=1e-4)


def test_draws_have_the_stated_moments():
    exact = truepost.solve(build(centred_schools))
    shifts = exact.layout.flatten(exact.sample(100_000, seed=1)) - exact.flat_mean
    for terms, expected in ((shifts, 0), (shifts * shifts[:, :1], exact.cov()[0])):
        # Five standard errors on twenty moments: a false alarm once in 80,000 seeds.
        assert (np.abs(terms.mean(0) - expected) < 5 * terms.std(0) / np.sqrt(len(terms))).all()


def test_hyperparameters_outside_their_support_and_far_inside_it(two):
    flat = np.zeros((5, 7))
    flat[:, :2] = [[-1, 1], [1, 0], [1e-30, 1], [1e30, 1], [1, 1e-30]]
    white = two.whiten(flat)
    assert white[0, 0] == white[1, 1] == -np.inf
    assert np.isfinite(white[2:]).all()
    assert white[2, 0] < -10 < 10 < white[3, 0]
    assert white[4, 1] < -100
    assert two.flat_logpdf(flat[:2]).tolist() == [-np.inf, -np.inf]


def test_a_marginal_with_the_hyperparameters_stays_jointly_white():
    exact = truepost.solve(build(non_centred_schools))
    for names in (["tau"], ["tau", "theta"], ["mu", "tau"], ["mu", "tau", "theta"]):
        part = exact.marginal(names)
        layout, indices = exact.layout.select(names)
        white = part.whiten(layout.flatten(exact.sample(4000, seed=3)))
        assert part.jointly_white
        assert stats.kstest((white**2).sum(1), stats.chi2(layout.size).cdf).pvalue > 1e-5
        np.testing.assert_allclose(part.cov(), exact.cov_block(indices), rtol=1e-9)
        np.testing.assert_allclose(part.whiten(part.unwhiten(white)), white, atol=1e-6)


def test_a_marginal_without_a_hyperparameter_goes_entry_by_entry(two):
    _, weights, means, variances = grid([1], [1])
    effects = two.flat_mean[2:] + two.flat_sd[2:] * np.array([[-3.5], [-1], [0.2], [3]])
    given = stats.norm(means, np.sqrt(variances))
    part = two.marginal(["effect"])
    assert not part.jointly_white
    expected = [stats.norm.ppf(weights @ given.cdf(effect)) for effect in effects]
    np.testing.assert_allclose(part.whiten(effects), expected, atol=1e-3)
    np.testing.assert_allclose(part.unwhiten(part.whiten(effects)), effects, atol=1e-7)
    assert part.flat_logpdf(effects[1]) == pytest.approx(
        np.log(weights @ given.pdf(effects[1]).prod(1)), abs=1e-3
    )

    with_sigma, draws = two.marginal(["sigma", "effect"]), two.sample(50, seed=1)
    white = with_sigma.whiten(with_sigma.layout.flatten(draws))
    assert with_sigma.hyperparameters == ("sigma",)
    np.testing.assert_allclose(white[:, 1:], part.whiten(draws["effect"]))
    np.testing.assert_allclose(with_sigma.unwhiten(white)[:, 0], draws["sigma"])


def test_an_entry_that_the_hyperparameter_fixes_is_not_judged_without_it():
    """The observations pin a to s, so that on the nodes a's CDF is a staircase."""
    layout = Layout((Variable("a", (1,)),))
    statement = Stated(
        Layout((Variable("s", ()), *layout.variables)),
        (Hyperparameter("s"),),
        lambda values: stats.norm.logpdf(values[:, 0]),
        lambda values: Linear(layout, np.eye(1), np.eye(1), np.array(values), 1e-3),
    )
    with pytest.raises(NotExactError, match=r"a\[0\] is too closely tied to s"):
        solve(statement).marginal(["a"]).whiten(np.zeros(1))
