import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_exact, true_regression, true_trajectory
from trajectories import hard_models, random_cov

import truepost
from truepost import NotExactError, Regression, Trajectory


def assert_true(exact, truth):
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert_allclose(exact.flat_sd, truth.sd, rtol=1e-6)
    assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-6, abs=1e-6)


def with_gaps(rng, shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))


@given(seed=st.integers(0, 10**6), steps=st.integers(1, 5), n=st.integers(1, 3), m=st.integers(1, 2))
def test_the_filter_and_smoother(seed, steps, n, m):
    rng = np.random.default_rng(seed)
    model = Trajectory(
        with_gaps(rng, (steps, m)),
        transition=rng.normal(size=(steps - 1, n, n)),
        process_cov=random_cov(rng, n),
        observation=rng.normal(size=(m, n)),
        observation_cov=random_cov(rng, m, steps=(steps,)),
        initial_mean=rng.normal(size=n),
        initial_cov=random_cov(rng, n),
        inputs=rng.normal(size=n),
        observation_offset=rng.normal(size=(steps, m)),
    )
    exact, default = truepost.solve(model, method="textbook"), truepost.solve(model)
    assert_true(exact, true_trajectory(model))
    assert_allclose(exact.lag_cov, default.lag_cov, atol=1e-8)
    assert_allclose(exact.filtered.predicted_cov, default.filtered.predicted_cov, atol=1e-8)


@given(seed=st.integers(0, 10**6), rows=st.integers(0, 6), correlated=st.booleans())
def test_the_regression(seed, rows, correlated):
    rng = np.random.default_rng(seed)
    noise = {"noise_cov": random_cov(rng, 2)} if correlated else {"noise_sd": rng.uniform(0.1, 2, (rows, 2))}
    prior = {"prior_mean": rng.normal(size=3), "prior_cov": random_cov(rng, 3)}
    model = Regression(rng.normal(size=(rows, 2, 3)), with_gaps(rng, (rows, 2)), **noise, **prior)
    assert_true(truepost.solve(model, method="textbook"), true_regression(model))


@pytest.mark.parametrize("name", ["line", "longley", "nile", "robot", "tracking"])
def test_it_solves_the_catalogue(name):
    model = truepost.load(name)
    exact, default = truepost.solve(model, method="textbook"), truepost.solve(model)
    assert (np.abs(exact.flat_mean - default.flat_mean) <= 1e-6 * default.flat_sd).all()


def test_states_that_the_data_fix_have_no_variance():
    model = hard_models()["all states read exactly"]
    assert_true(truepost.solve(model, method="textbook"), true_trajectory(model))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Trajectory([1.0, 2.0, 4.0], 1, 1, 1, 1e-10, 0, 1e12), "rounding moves"),
        (Trajectory([1.0, 2.0], 1, 0, 1, 1, 0, 0), "singular"),
        (Regression([[1, 1], [1, 1 + 1e-7]], [1, 2], 1e-3, prior_cov=None), "rounding moves"),
    ],
)
def test_what_costs_the_equations_their_digits_is_refused(model, reason):
    with pytest.raises(NotExactError, match=reason):
        truepost.solve(model, method="textbook")
    truepost.solve(model)
