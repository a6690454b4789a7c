from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_exact, true_regression

import truepost
from truepost import NotExactError, Regression


def extreme_regression(seed):
    """Repeated or nearly repeated columns, diffuse or singular priors, sharp noises and large levels."""
    rng = np.random.default_rng(seed)
    rows, d = rng.integers(1, 9), rng.integers(1, 6)
    X = rng.normal(size=(rows, d))
    if rng.random() < 0.5:
        X = np.round(4 * X) / 4 * (rng.random((rows, d)) < 0.7)
    if rng.random() < 0.5:
        X[:, -1] = X[:, 0] + rng.choice([0, 1e-12, 1e-6]) * rng.normal(size=rows)
    factor = np.round(4 * rng.normal(size=(rng.integers(1, d + 2), d)))
    shape = factor.T @ factor if rng.random() < 0.4 else np.diag(rng.choice([0, 1, 1, 1, 1e-6], d))
    sd = 10.0 ** rng.choice([0, -3, -5], rows if rng.random() < 0.5 else None)
    level = rng.choice([1, 1, 1e6])
    y = X @ (level * rng.normal(size=d)) + rng.normal(size=rows) * (sd if rng.random() < 0.7 else 1)
    return Regression(X, y, sd, level * rng.integers(2) * np.ones(d), 2.0 ** rng.choice([0, 40, 60]) * shape)


@given(seed=st.integers(0, 10**6), method=st.sampled_from(["batch", "recursive"]))
def test_extreme_regressions_are_right_or_refused(seed, method):
    model = extreme_regression(seed)
    try:
        exact = truepost.solve(model, method)
    except NotExactError:
        return
    assert_exact(exact.flat_mean, exact.cov(), true_regression(model))


@given(seed=st.integers(0, 10**6))
def test_extreme_regressions_row_by_row_are_right_or_refused(seed):
    model = extreme_regression(seed)
    exact = truepost.solve(replace(model, X=model.X[:0], y=model.y[:0], noise_sd=1))
    try:
        for row in zip(model.X, model.y, np.broadcast_to(model.noise_sd, model.y.shape), strict=True):
            exact = exact.update(*row)
    except NotExactError:
        return
    assert_exact(exact.flat_mean, exact.cov(), true_regression(model))


def sharp_and_collinear():
    """Only the prior tells the last column from the first, and one ulp in X would move the mean 1e-3 sd."""
    rng = np.random.default_rng(0)
    t = rng.normal(size=8)
    return Regression(np.c_[t, np.ones(8), t], 3 * t + 1e-3 * rng.normal(size=8), 1e-5, 0, 1e12)


def test_updates_and_history_are_refined_too():
    model = sharp_and_collinear()
    history = truepost.solve(model, "recursive").history
    exact = truepost.solve(replace(model, X=model.X[:0], y=model.y[:0]))
    for k in range(len(model.y)):
        truth = true_regression(replace(model, X=model.X[: k + 1], y=model.y[: k + 1]))
        exact.update(model.X[0], 1e3 * k)  # A branch must leave the trunk as it was.
        exact = exact.update(model.X[k], model.y[k])
        assert_exact(exact.flat_mean, exact.cov(), truth)
        assert_exact(history.mean[k], history.cov[k], truth)


@pytest.mark.parametrize("correlation", [1, 1 - 2.0**-40])
def test_a_prior_is_as_narrow_as_it_is_stated(correlation):
    """The data measure the prior's narrow direction, and lie far from it."""
    cov = np.array([[9, 21 * correlation], [21 * correlation, 49]])
    model = Regression([[7, -3], [1, 0]], [1e-2, 2], [1e-5, 1], prior_cov=cov)
    exact, truth = truepost.solve(model), true_regression(model)
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-7)


def test_what_refinement_cannot_reach_is_refused():
    with pytest.raises(NotExactError, match="too ill-conditioned"):
        truepost.solve(replace(sharp_and_collinear(), prior_cov=1e80))
