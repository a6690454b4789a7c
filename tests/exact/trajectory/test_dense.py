"""The dense methods, against each other and against 80-digit conditioning."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_exact, true_trajectory
from trajectories import hard_models, random_model, stiff_models, without

from truepost import NotExactError
from truepost.exact.methods import solve_known

DENSE = ("covariance", "information", "map")
HARD = hard_models() | stiff_models()


@given(
    seed=st.integers(0, 10**6),
    steps=st.integers(1, 7),
    n=st.integers(1, 4),
    m=st.integers(1, 3),
    varying=st.booleans(),
)
def test_the_methods_agree(seed, steps, n, m, varying):
    model = random_model(seed, steps, n, m, varying=varying, gaps=0.3)
    kalman = solve_known(model, "kalman")
    for exact in (solve_known(model, method) for method in DENSE):
        assert_allclose(exact.mean["x"], kalman.mean["x"], atol=1e-7)
        assert_allclose(exact.step_cov, kalman.step_cov, atol=1e-7)
        assert_allclose(exact.lag_cov, kalman.lag_cov, atol=1e-7)
        assert_allclose(exact.cov_between(-1, 0), kalman.cov_between(-1, 0), atol=1e-7)
        assert exact.log_evidence == pytest.approx(kalman.log_evidence, abs=1e-7)


@pytest.mark.parametrize("name", HARD)
def test_on_hard_input_a_method_is_right_or_refuses(name):
    truth = true_trajectory(HARD[name])
    for method in DENSE:
        try:
            exact = solve_known(HARD[name], method)
        except NotExactError as error:
            assert "leave out `method`" in str(error)
            continue
        assert_exact(exact.flat_mean, exact.cov(), truth)
        assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-6, abs=1e-12)
        assert exact.rank == truth.rank


@pytest.mark.parametrize(
    ("name", "method"),
    [("noise-free sensor", "covariance"), ("no process noise", "covariance"), ("diffuse", "information")]
    + [(name, method) for name in ("mixed units", "all missing") for method in DENSE],
)
def test_a_method_takes_what_its_equations_allow(name, method):
    assert_allclose(solve_known(HARD[name], method).flat_sd, solve_known(HARD[name]).flat_sd)


def test_the_lifted_prior_is_the_posterior_without_data():
    model = random_model(varying=True)
    prior, unobserved = solve_known(model).lifted_prior, solve_known(without(model, *range(6)))
    assert_allclose(prior.mean, unobserved.flat_mean)
    assert_allclose(prior.cov, unobserved.cov())
    assert_allclose(prior.A[6:9, :3], model.transition[1] @ model.transition[0])
    assert_allclose(prior.A @ prior.A_inverse, np.eye(18), atol=1e-12)


@pytest.mark.parametrize("method", DENSE)
def test_a_large_model_is_refused(method):
    with pytest.raises(ValueError, match=r'past the limit of 2,000; use method="kalman"'):
        solve_known(random_model(steps=100_000), method)


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match=r"method must be one of .*'kalman'"):
        solve_known(random_model(), "batch")
