"""Forecasts, predictions and fitted values, against answers that share no code with them."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import truepost
from truepost.exact.hyperparameters import prediction

LEVELS = np.array([0.025, 0.5, 0.9])
HALF_NORMAL = {"prior": "half-normal", "scale": 1}
RNG = np.random.default_rng(3)
Y = RNG.normal(size=24).cumsum() + np.tile([1.0, 0, -2, 1], 6) + 0.5 * RNG.normal(size=24)
TABLE = pd.DataFrame({"day": RNG.normal(size=30), "diet": ["a", "b", "c"] * 10, "who": np.arange(30) // 6})
RESPONSE = TABLE.day + (TABLE.diet == "b") + RNG.normal(size=5)[TABLE.who] + 0.5 * RNG.normal(size=30)


def assert_same(found, mean, sd, quantiles, tolerance):
    assert np.abs((found.mean - mean) / sd).max() <= tolerance
    assert np.abs(found.sd / sd - 1).max() <= tolerance
    assert np.abs((found.quantile(LEVELS) - quantiles) / sd).max() <= 10 * tolerance


def assert_mixture(found, weights, means, variances, tolerance):
    """Of normals, whose moments have the weights' axis first."""
    mean = np.tensordot(weights, means, 1)
    sd = np.sqrt(np.tensordot(weights, (means - mean) ** 2 + variances, 1))
    assert np.abs([(found.mean - mean) / sd, found.sd / sd - 1]).max() <= tolerance
    for level, x in zip(LEVELS, found.quantile(LEVELS), strict=True):
        below = np.tensordot(weights, special.ndtr((x - means) / np.sqrt(variances)), 1)
        assert_allclose(special.ndtri(below), special.ndtri(level), atol=10 * tolerance)


def test_a_known_forecast_is_statsmodels():
    theirs = UnobservedComponents(Y, "lltrend", seasonal=4, use_exact_diffuse=True)
    theirs = theirs.smooth(np.square([0.5, 0.8, 0.1, 0.2]))
    sds = {"observation_sd": 0.5, "level_sd": 0.8, "slope_sd": 0.1, "seasonal_sd": 0.2}
    exact, ahead = truepost.solve(truepost.structural(Y, period=4, **sds)), theirs.get_forecast(9)
    ours = exact.forecast(9)
    expected = np.column_stack([ahead.predicted_mean, ahead.se_mean, ahead.conf_int(alpha=0.1)])
    assert_allclose(ours.observation.summary(0.9), expected, rtol=1e-7)
    assert list(ours.summary().index[[0, 9]]) == ["y[+1, 0]", "x[+1, level]"]
    smoothed = theirs.get_prediction(information_set="smoothed", signal_only=True)
    assert_allclose(exact.fitted().mean[:, 0], smoothed.predicted_mean, atol=1e-7)
    assert_allclose(exact.fitted([5, -1]).sd[:, 0], smoothed.se_mean[[5, -1]], rtol=1e-7)
    assert_allclose(exact.fitted().observation.var, exact.fitted().var + 0.25)


@pytest.mark.parametrize("slope_sd", [0.1, HALF_NORMAL])
def test_a_forecast_is_the_posterior_with_gaps_appended(slope_sd):
    sds, steps = {"level_sd": HALF_NORMAL, "slope_sd": slope_sd, "observation_sd": HALF_NORMAL}, 4
    exact = truepost.solve(truepost.structural(Y[:12], **sds))
    longer = truepost.solve(truepost.structural(np.r_[Y[:12], np.full(steps, np.nan)], **sds))
    ahead, x = exact.forecast(steps), (longer.mean["x"], longer.sd["x"], longer.quantile(LEVELS)["x"])
    tolerance = ahead.error + longer.error
    assert_same(ahead, *(own[..., 12:, :] for own in x), tolerance)
    assert_same(exact.fitted(), *(own[..., :12, :1] for own in x), tolerance)
    assert_allclose(ahead.cov, longer.step_cov[12:], rtol=10 * tolerance)
    noise = longer.mean["observation_sd"] ** 2 + longer.sd["observation_sd"] ** 2
    assert_allclose(ahead.observation_cov, longer.step_cov[12:, :1, :1] + noise, rtol=10 * tolerance)
    assert_allclose(pickle.loads(pickle.dumps(ahead)).summary(), ahead.summary())


@pytest.mark.parametrize("count", [5, 12])
def test_a_far_forecast_of_a_walk_seen_exactly_is_student_t(count):
    """Under a flat prior on the sd, n observations leave n - 2 degrees of freedom."""
    model = truepost.Trajectory(Y[:count], 1, {"prior": "flat"}, 1, 0, initial_cov=None)
    exact, df = truepost.solve(model), count - 2
    ahead = exact.forecast(500).observation
    t = stats.t(df, Y[count - 1], np.sqrt(np.arange(1, 501) * np.sum(np.diff(Y[:count]) ** 2) / df)[:, None])
    assert_same(ahead, t.mean(), t.std(), t.ppf(LEVELS[:, None, None]), ahead.error)
    assert ahead.error <= 1e-5
    assert_allclose(exact.fitted().quantile(0.9)[:, 0], Y[:count])
    assert not exact.fitted().observation.sd.any()


def test_a_model_whose_forecast_has_no_variance_is_refused():
    with pytest.raises(truepost.NotExactError, match="variance of process_sd does not exist"):
        truepost.solve(truepost.Trajectory(Y[:4], 1, {"prior": "flat"}, 1, 0, initial_cov=None))


def test_a_rough_forecast_gets_nodes_of_its_own(monkeypatch):
    exact = truepost.solve(truepost.load("nile-unknown").first(20))
    good, rule = exact.forecast(3), exact.quadrature
    exact.quadrature = replace(rule, weights=rule.weights * np.linspace(0.9, 1.1, len(rule.weights)))
    monkeypatch.setattr(prediction, "MOST_HELD", 2000)
    assert_same(exact.forecast(3), good.mean, good.sd, good.quantile(LEVELS), 1e-5)


@pytest.mark.parametrize("method", [None, "kalman"])
def test_future_terms_name_their_sds(method):
    gaps = np.linspace(1, 2, 9)[:, None, None]

    def walk(y, times):
        terms = [{"name": "a", "times": times, **HALF_NORMAL}, 0.1]
        return truepost.solve(truepost.Trajectory(y, 1, terms, 1, 1, 0, 10), method)

    exact, longer = walk(Y[:7], gaps[:6]), walk(np.r_[Y[:7], [np.nan] * 3], gaps)
    ahead = exact.forecast(3, process_cov=[{"name": "a", "times": gaps[6:]}, 0.1])
    assert_same(ahead, longer.mean["x"][7:], longer.sd["x"][7:], longer.quantile(LEVELS)["x"][:, 7:], 1e-5)
    for future, message in [
        (None, "varies by step"),
        (1.0, "what they multiply"),
        ({"name": "b"}, r"\['a'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            exact.forecast(3, **({"process_cov": future} if future else {}))
    for steps in (0, 1.5, 10**9):
        with pytest.raises(ValueError, match="steps"):
            exact.forecast(steps)


def test_a_sum_of_states_that_cancel_keeps_its_digits():
    two = truepost.solve(truepost.Trajectory(Y, 1, [0.5, 0.5], [1, 1], 0.01, 0, 1e14)).fitted()
    one = truepost.solve(truepost.Trajectory(Y, 1, 1, 1, 0.01, 0, 2e14))
    assert_same(two, one.mean["x"], one.sd["x"], one.quantile(LEVELS)["x"], 1e-6)


@pytest.mark.parametrize("method", [None, "quadrature"])
def test_a_conjugate_prediction_is_student_t(method):
    weights, prior = np.linspace(1, 3, 30), {"prior": "conjugate", "shape": 2, "scale": 1}
    coded = {"categorical": ["diet"], "intercept": True}
    model = truepost.Regression(TABLE[["day", "diet"]], RESPONSE, prior, 0, 4, weights=weights, **coded)
    X, y, rows = (
        model.X * np.sqrt(weights)[:, None],
        model.y * np.sqrt(weights),
        np.array([[1, 2, 0, 1], [1, 0, 0, 0]]),
    )
    P = np.linalg.inv(X.T @ X + np.eye(4) / 4)
    mean, df = P @ X.T @ y, 34
    scale, spread = (2 + y @ (y - X @ mean)) / df, np.vecdot(rows @ P, rows)
    new = truepost.solve(model, method).predict({"day": [2, 0], "diet": ["c", "a"]}, weights=[0.1, 5])
    for found, noise in [(new, 0), (new.observation, 1 / np.array([0.1, 5]))]:
        t = stats.t(df, rows @ mean, np.sqrt(scale * (spread + noise)))
        assert_same(found, t.mean(), t.std(), t.ppf(LEVELS[:, None]), 1e-6)


@pytest.mark.parametrize("is_known", [True, False])
def test_groups_with_seen_and_unseen_levels_against_a_dense_grid(is_known):
    groups = [
        {"by": TABLE.who, "sd": 0.8 if is_known else HALF_NORMAL},
        {"by": TABLE.who, "X": TABLE.day, "sd": 0.3},
    ]
    noise = 0.5 if is_known else HALF_NORMAL
    exact = truepost.solve(
        truepost.Regression(TABLE[["day"]], RESPONSE, noise, 0, 9, intercept=True, groups=groups)
    )
    new = pd.DataFrame({"day": [0.0, 1.5, -2], "who": [4, 0, 77]})
    day, who = np.r_[TABLE.day, new.day], np.r_[TABLE.who, new.who]

    # The same model as a Gaussian process, on a plain grid in the logs of the sds.
    axes = ([0.5], [0.8]) if is_known else (np.geomspace(0.15, 2, 40), np.geomspace(1e-4, 7, 90))
    sigma, tau = (axis.reshape(-1, 1, 1) for axis in np.meshgrid(*axes))
    K = 9 * (1 + np.outer(day, day)) + (who == who[:, None]) * (tau**2 + 0.09 * np.outer(day, day))
    S = K[:, :30, :30] + sigma**2 * np.eye(30)
    gains, y = K[:, :, :30] @ np.linalg.inv(S), RESPONSE.to_numpy()
    means, variances = gains @ y, np.linalg.diagonal(K - gains @ K[:, :30])
    logs = (np.log(sigma * tau) - (sigma**2 + tau**2) / 2).ravel() - (
        np.linalg.slogdet(S)[1] + np.linalg.solve(S, y) @ y
    ) / 2
    weights, found = special.softmax(logs), exact.predict(new)
    assert_mixture(found, weights, means[:, 30:], variances[:, 30:], 1e-5)
    assert_mixture(found.observation, weights, means[:, 30:], variances[:, 30:] + sigma[:, 0] ** 2, 1e-5)
    assert_mixture(exact.fitted(), weights, means[:, :30], variances[:, :30], 1e-5)
    plain = exact.predict([1, -2], groups=[{"by": None}, {"by": None, "X": -2}])
    assert_allclose(plain.summary(), found.summary().iloc[[2, 5]], rtol=1e-6)
    for arguments, message in [
        ({"X": {"day": [1.0]}}, "a column 'who'"),
        ({"X": {"day": [1.0], "who": ["4"]}}, "no level '4'"),
        ({"X": [[1, 0]], "groups": [{"by": [1]}]}, "a dict for each"),
        ({"X": [[1, 0]], "groups": [{"by": [1]}, {"by": [1]}]}, "must be a dict with"),
        ({"X": [[1, 0]], "groups": [{"by": [1, 2]}, {"by": 1, "X": 0}]}, "differ in shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            exact.predict(**arguments)


@pytest.mark.parametrize("noise", [{"noise_sd": HALF_NORMAL}, {"noise_cov": [[1, 0.5], [0.5, 4]]}])
def test_fitted_values_have_the_shape_of_y_and_its_gaps(noise):
    X, y = np.random.default_rng(0).normal(size=(6, 2, 3)), np.r_[np.nan, Y[:11]].reshape(6, 2)
    exact = truepost.solve(truepost.Regression(X, y, prior_cov=9, **noise))
    fit = exact.fitted()
    assert_allclose(fit.mean, X @ exact.mean["theta"] + 0 * y)
    assert (np.isnan(fit.quantile(0.1)) == np.isnan(y)).all()
    assert_allclose(exact.fitted([4]).observation.sd, fit.observation.sd[[4]])
    assert exact.fitted([]).quantile([0.1, 0.9]).shape == (2, 0, 2)
    if "noise_sd" in noise:
        with pytest.raises(truepost.NotExactError, match="overflows"):
            exact.predict(np.full(3, 1e200))
    with pytest.raises(ValueError, match="among the model's 6 rows"):
        exact.fitted([6])
