from dataclasses import replace

import mpmath
import numpy as np
import pytest
from scipy import stats

import truepost

PRIOR = {"prior": "conjugate", "shape": 2.5, "scale": 0.7}
MEAN, COV = np.array([0.3, -1, 2]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]])


def model_of(rows=12, unit=1.0, prior_cov=COV):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, 3))
    y = X @ [1, 2, 3] + 0.4 * rng.normal(size=rows)
    return truepost.Regression(X, unit * y, PRIOR | {"scale": 0.7 * unit**2}, unit * MEAN, prior_cov)


def joint_t(X):
    """The observations' distribution before any data."""
    return stats.multivariate_t(X @ MEAN, 0.7 / 2.5 * (X @ COV @ X.T + np.eye(len(X))), df=5)


@pytest.mark.parametrize("method", ["batch", "recursive", "textbook"])
def test_the_posterior_is_the_textbooks(method):
    model = model_of()
    X, y, prior = model.X, model.y, np.linalg.inv(COV)
    precision = prior + X.T @ X
    mean = np.linalg.solve(precision, prior @ MEAN + X.T @ y)
    variance = stats.invgamma(
        2.5 + 6, scale=0.7 + (y @ y + MEAN @ prior @ MEAN - mean @ precision @ mean) / 2
    )

    exact = truepost.solve(model, method)
    np.testing.assert_allclose(exact.mean["theta"], mean, rtol=1e-12)
    np.testing.assert_allclose(exact.cov()[:3, :3], variance.mean() * np.linalg.inv(precision), rtol=1e-11)
    assert exact.mean["noise_sd"] == pytest.approx(variance.expect(np.sqrt), rel=1e-8)
    assert exact.mean["noise_sd"] ** 2 + exact.sd["noise_sd"] ** 2 == pytest.approx(
        variance.mean(), rel=1e-12
    )
    assert exact.log_evidence == pytest.approx(joint_t(X).logpdf(y), abs=1e-11)


def test_bayes_rule_holds_at_any_point():
    model = model_of()
    exact, theta, sd = truepost.solve(model), np.array([0.5, 2.5, 2.0]), 0.9
    prior = stats.invgamma.logpdf(sd**2, 2.5, scale=0.7) + np.log(2 * sd)
    prior += stats.multivariate_normal.logpdf(theta, MEAN, sd**2 * COV)
    joint = prior + stats.norm.logpdf(model.y, model.X @ theta, sd).sum()
    assert exact.logpdf({"theta": theta, "noise_sd": sd}) + exact.log_evidence == pytest.approx(joint)


def test_the_predictive_is_a_ratio_of_evidences():
    model = model_of()
    X, y = model.X, model.y
    prediction = truepost.solve(replace(model, X=X[:-1], y=y[:-1])).predict(X[-1])
    assert prediction.logpdf(y[-1]) == pytest.approx(joint_t(X).logpdf(y) - joint_t(X[:-1]).logpdf(y[:-1]))
    np.testing.assert_allclose(prediction.cdf(prediction.interval(0.9)), [0.05, 0.95])
    with pytest.raises(ValueError, match="between 0 and 1"):
        prediction.interval(95)


@pytest.mark.parametrize(
    ("rows", "unit", "prior_cov"),
    [
        (1, 1, COV),
        (5, 1, None),
        (12, 1e9, COV),
        (12, 1e-9, None),
        (12, 1, [1, 0, 1e12]),
        (12, 1, 0.0),
        (200_000, 1, COV),
    ],
)
def test_quadrature_equals_the_closed_form(rows, unit, prior_cov):
    model = model_of(rows, unit, prior_cov)
    closed, summed = truepost.solve(model), truepost.solve(model, "quadrature")
    sd = np.where(closed.flat_sd > 0, closed.flat_sd, 1)
    miss = np.abs([summed.flat_mean - closed.flat_mean, summed.flat_sd - closed.flat_sd] / sd).max()
    assert miss <= min(1e-8, summed.error)
    assert np.abs((summed.cov() - closed.cov()) / np.outer(sd, sd)).max() < 1e-8
    assert summed.log_evidence == (
        None if prior_cov is None else pytest.approx(closed.log_evidence, abs=1e-8)
    )
    predictions = [exact.predict(model.X[:3]).observation_var for exact in (closed, summed)]
    np.testing.assert_allclose(*predictions, rtol=1e-8)

    flat = closed.unwhiten(1.5 * np.random.default_rng(1).normal(size=(500, closed.rank)))
    np.testing.assert_allclose(summed.whiten(flat)[:, 0], closed.whiten(flat)[:, 0], atol=1e-6)
    np.testing.assert_allclose(summed.flat_logpdf(flat), closed.flat_logpdf(flat), atol=1e-7)


@pytest.mark.parametrize("method", ["batch", "quadrature"])
def test_far_tails_keep_their_digits(method):
    closed, exact = truepost.solve(model_of()), truepost.solve(model_of(), method)
    sds = np.array([1e-9, 1e-3, 0.05, 20, 1e4, 1e9])
    scores = exact.whiten(np.column_stack([np.ones((6, 3)), sds]))[:, 0]
    for sd, score in zip(sds, scores, strict=True):
        x = closed.scale / sd**2
        tail = mpmath.gammainc(closed.shape, *((x, mpmath.inf) if sd < 1 else (0, x)), regularized=True)
        assert (score < 0) == (sd < 1)
        assert stats.norm.logsf(abs(score)) == pytest.approx(float(mpmath.log(tail)), rel=1e-5)


@pytest.mark.parametrize("method", ["batch", "quadrature"])
def test_an_sd_outside_its_support_has_no_density(method):
    exact = truepost.solve(model_of(), method)
    flat = np.array([[1, 2, 3, -1.0], [1, 2, 3, 0], [1, 2, 3, np.inf]])
    assert exact.whiten(flat)[:, 0].tolist() == [-np.inf, -np.inf, np.inf]
    assert exact.flat_logpdf(flat[:2]).tolist() == [-np.inf, -np.inf]


def test_the_coefficients_alone_are_student_t():
    exact = truepost.solve(model_of(3))
    theta, summed = exact.marginal(["theta"]), truepost.solve(model_of(3), "quadrature").marginal(["theta"])
    shape = theta.cov() * (exact.df - 2) / exact.df
    draws = exact.sample(20_000, seed=1)["theta"]
    expected = stats.multivariate_t(theta.flat_mean, shape, df=exact.df).logpdf(draws)
    np.testing.assert_allclose(theta.logpdf(draws), expected)
    np.testing.assert_allclose(summed.logpdf(draws[:500]), expected[:500], atol=1e-5)

    white = theta.whiten(draws)
    np.testing.assert_allclose(theta.unwhiten(white), draws, atol=1e-9)
    assert stats.kstest((white**2).sum(1), stats.chi2(3).cdf).pvalue > 1e-5
    assert 50 < theta.whiten(theta.flat_mean + np.array([1e100, 0, 0]))[0] < np.inf

    each = stats.t.cdf((draws - theta.flat_mean) / np.sqrt(np.diag(shape)), exact.df)
    assert not summed.jointly_white
    np.testing.assert_allclose(summed.whiten(draws), stats.norm.ppf(each), atol=1e-4)


def test_the_sd_alone_is_inverse_gamma():
    for exact in (closed := truepost.solve(model_of()), truepost.solve(model_of(), "quadrature")):
        sd, variance = exact.marginal(["noise_sd"]), stats.invgamma(closed.shape, scale=closed.scale)
        assert sd.logpdf(0.5) == pytest.approx(variance.logpdf(0.25))
        assert stats.norm.cdf(sd.whiten(np.array([0.5]))) == pytest.approx(variance.cdf(0.25))


def test_gaps_are_left_out():
    model = model_of()
    gappy = replace(model, y=np.where(np.arange(12) < 4, np.nan, model.y))
    short = replace(model, X=model.X[4:], y=model.y[4:])
    for method in ("batch", "recursive", "textbook", "quadrature"):
        assert truepost.solve(gappy, method).log_evidence == pytest.approx(joint_t(short.X).logpdf(short.y))


def test_a_variance_that_does_not_exist_is_refused():
    model = replace(model_of(1), noise_sd=PRIOR | {"shape": 0.5})
    for method in ("batch", "quadrature"):
        with pytest.raises(truepost.NotExactError, match=r"variance of .* does not exist"):
            truepost.solve(model, method)
