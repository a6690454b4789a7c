"""Every answer of the default method, on models whose numbers span more digits than float64 has."""

import decimal
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import true_steps
from trajectories import EXTREME, extreme_model, random_model
from trajectory_errors import errors

from truepost import NotExactError, Trajectory, solve
from truepost.exact.trajectory import multiprecision


def with_gap(length, m=1, after=10):
    y = np.random.default_rng(0).normal(size=(10 + length + after, m))
    y[10 : 10 + length] = np.nan
    return y


STIFF = Trajectory(
    [3.671875, -0.625, np.nan, -0.15625],
    [[-0.5, -1, 1], [0, 0.5, 0], [0, 0, 0]],
    0,
    [0, -0.5, -1.75],
    1e-10,
    0,
    1e30,
)
GROWING = [[1.5, 0.25], [-0.125, 1.0]]
MODELS = {
    "slow growth over a gap": Trajectory(with_gap(500), 1.1, 1, 1, 1, 0, 1),
    "fast growth over a gap": Trajectory(with_gap(150), 1.5, 1, 1, 1, 0, 1),
    "a gap at the end": Trajectory(with_gap(150, after=0), 1.5, 1, 1, 1, 0, 1),
    "singular noise and inputs": Trajectory(with_gap(100), GROWING, [0, 1], [1, 0], 1, 0, 1, [1, -2]),
    "no process noise": Trajectory(with_gap(100), GROWING, 0, [1, 0], 1, 3, 1, [1, -2]),
    "a noise-free sensor": Trajectory(with_gap(100), GROWING, 1, [1, 0.5], 0, 0, 1),
    "stiff": STIFF,
    "a term that cancels to zero in any units": extreme_model("nilpotent", 117),
}


def assert_all_exact(model, digits=600):
    exact = solve(model)
    found = errors(model, exact, digits)
    assert all(error <= 1e-6 for error in [exact.error, *found.values()]), found


@pytest.mark.parametrize("name", MODELS)
def test_known_hard_models(name):
    assert_all_exact(MODELS[name])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", EXTREME)
def test_random_hard_models(family, seed):
    assert_all_exact(extreme_model(family, seed))


def test_the_stiff_models_sd():
    assert solve(STIFF).sd["x"][0, 1] == pytest.approx(3.88e-5, rel=2e-3)


def assert_smoothed_exactly(model, digits):
    exact, truth = solve(model), true_steps(model, digits)
    sd = np.sqrt(truth.smoothed.cov.diagonal(0, 1, 2))
    assert (np.abs(exact.mean["x"] - truth.smoothed.mean) <= 1e-6 * sd).all()
    assert_allclose(exact.sd["x"], sd, rtol=1e-6)
    assert exact.log_evidence == pytest.approx(truth.log_evidence, abs=1e-6)
    return exact


def test_growth_past_the_range_of_float64_is_smoothed_and_only_the_filter_refused():
    exact = assert_smoothed_exactly(Trajectory(with_gap(120), 1000, 1, 1, 1, 0, 1), 3000)
    with pytest.raises(NotExactError, match="overflows"):
        _ = exact.filtered


def test_a_variance_that_underflows_and_grows_back_is_kept():
    A = np.repeat([1e-10, 1e10], 20)[:, None, None]
    assert_smoothed_exactly(Trajectory([1.0, *[np.nan] * 39, 2.0], A, 0, 1, 1, 0, 1), 1000)


@pytest.mark.parametrize("noise", [[1, 1], [0, 1]])
def test_a_wide_state_over_a_gap_is_its_independent_parts(noise):
    y, A = with_gap(100, m=20), np.kron(np.eye(20), GROWING)
    wide = solve(Trajectory(y, A, noise * 20, np.eye(40)[::2], 1, 0, 1))
    parts = [solve(Trajectory(series, GROWING, noise, [1, 0], 1, 0, 1)) for series in y.T]
    assert_allclose(wide.mean["x"], np.hstack([part.mean["x"] for part in parts]), atol=1e-7)
    assert_allclose(wide.lag_cov[:, :2, :2], parts[0].lag_cov, atol=1e-7)
    assert wide.log_evidence == pytest.approx(sum(part.log_evidence for part in parts), abs=1e-6)


def test_a_model_too_large_for_many_digits_is_refused_at_once():
    A, C = np.kron(np.eye(11), STIFF.transition), np.kron(np.eye(11), STIFF.observation)
    y = np.random.default_rng(0).normal(size=(2000, 11))
    with pytest.raises(NotExactError, match="2,000 steps of 33 states and 11 series are too many"):
        solve(Trajectory(y, A, 0, C, 1e-10, 0, 1e30))


def test_a_long_series_that_grows_without_end_is_refused():
    with pytest.raises(NotExactError, match="check transition"):
        solve(Trajectory(np.full(4000, np.nan), 1e10, 1, 1, 1, 0, 1))


@pytest.mark.parametrize(
    ("A", "Q", "C", "R", "start"),
    [
        ([[1, 1, 0], [0, 0.6, 1], [0, 0, 0]], np.outer([0, 1, 0.3], [0, 1, 0.3]), [1, 1, 0], 0, [1e7, 1, 1]),
        ([[0.5, 1, 0], [0.2, 0, 1], [0, 0, 0]], np.outer([1, 0.3, -0.2], [1, 0.3, -0.2]), [1, 0, 0], 0, 1),
        ([[1, 1], [0, 1]], [0, 0.1], [1, 0], 0, 1e6),
        ([[1, 1], [0, 1]], [0.1, 0], [1, 0], 1, 1e30),
        ([[0.5, 0], [0.2, 0.3]], 0, [1, 1], 1, 1),
    ],
    ids=["ARIMA", "ARMA", "spline", "flat start", "decay"],
)
def test_common_singular_models_are_not_bound_by_the_limit_on_decimals(monkeypatch, A, Q, C, R, start):
    model = Trajectory(np.random.default_rng(0).normal(size=700), A, Q, C, R, 0, start)
    usual = multiprecision.multiprecision_answer(replace(model, y=model.y[:100]), "filtered")
    monkeypatch.setattr(multiprecision, "MAX_OPERATIONS", 0)
    assert_allclose(solve(model).filtered.mean[:100], usual.mean[0], atol=1e-9)


def test_the_users_decimal_settings_change_nothing():
    usual = solve(STIFF)
    with decimal.localcontext(prec=3, traps=[decimal.FloatOperation, decimal.Inexact]):
        assert (solve(STIFF).cov() == usual.cov()).all()


def test_the_density_of_a_diffuse_state_that_is_never_identified():
    """The difference of two levels is independent of their sum, which is one level."""
    y = [1.0, 2.0, 1.5]
    two, one = solve(Trajectory(y, 1, 0.5, [1, 1], 1, 0, 1e30)), solve(Trajectory(y, 1, 1, 1, 1, 0, 2e30))
    difference = -(np.log(2e30) + 3 * np.log(2 * np.pi)) / 2
    assert two.logpdf(two.mean) == pytest.approx(one.logpdf(one.mean) + difference + 3 * np.log(2))


@pytest.mark.parametrize("method", ["kalman", "covariance", "information", "map"])
def test_a_marginal_keeps_the_evidence(method):
    exact = solve(random_model(), method)
    assert exact.marginal(["x"]).log_evidence == exact.log_evidence


@pytest.mark.parametrize("variance", [1, 1e12])
def test_a_total_that_is_conserved_but_for_rounding_is_redundant_after_a_gap(variance):
    exchange = np.array([[2, -1, -1], [-1, 2, -1], [-1, -1, 2]]) / 7
    y = np.column_stack([np.full(101, np.nan), np.random.default_rng(0).normal(size=101)])
    y[0, 0] = 0.3
    once = Trajectory(y, np.eye(3) - exchange / 3, exchange, [[1, 1, 1], [1, 0, 0]], [0, 1], 0, variance)
    y[::50, 0] = 0.3
    assert solve(replace(once, y=y)).log_evidence == pytest.approx(solve(once).log_evidence)
