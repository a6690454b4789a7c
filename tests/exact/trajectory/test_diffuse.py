"""A flat start, against the oracles and against what a proper prior cannot give."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_exact, true_trajectory
from scipy.stats import multivariate_normal
from trajectories import extreme_model, hard_models, in_units, random_model, without
from trajectory_errors import errors

import truepost
from truepost import NotExactError, Trajectory
from truepost.exact.trajectory import diffuse

UNIDENTIFIED = (
    "one step",
    "one step, varying",
    "all missing",
    "zero transition",
    "diffuse, never identified",
)
HARD = {name: replace(model, initial_cov=None) for name, model in hard_models().items()}
HARD["late"] = without(
    random_model(steps=40, n=2, m=1, transition=[[1, 1], [0, 1]], initial_cov=None), *range(30)
)
HARD["decayed"] = Trajectory([np.nan] * 60 + [1, 2], 0.5, 1, 1, 1, initial_cov=None)
HARD["explosive"] = Trajectory([1] + [np.nan] * 60 + [2], np.diag([1, 1.5]), 1, [1, 1], 1, initial_cov=None)
HARD["far units"] = in_units(random_model(m=2), [1e-40, 1, 1e40], [1e30, 1e-30])
HARD["far units"] = replace(HARD["far units"], initial_cov=None)


@pytest.mark.parametrize("name", HARD)
def test_every_answer_is_the_oracles(name):
    if name in UNIDENTIFIED:
        with pytest.raises(NotExactError, match="do not identify the flat start"):
            truepost.solve(HARD[name])
        return
    exact = truepost.solve(HARD[name])
    assert max((found := errors(HARD[name], exact)).values()) < 1e-6, found
    assert exact.log_evidence is exact.filtered.log_evidence is None


@pytest.mark.parametrize("method", ["kalman", "information", "map"])
@pytest.mark.parametrize("name", ["all varying", "partly missing", "ends missing", "scalar"])
def test_the_whole_covariance_by_each_method(name, method):
    exact, truth = truepost.solve(HARD[name], method), true_trajectory(replace(HARD[name], initial_cov=1e30))
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert_exact(exact.flat_mean, exact.cov_block(np.arange(len(truth.mean))), truth)
    draws = exact.layout.flatten(exact.sample(3, seed=1))
    assert_allclose(exact.flat_logpdf(draws), multivariate_normal(truth.mean, truth.cov).logpdf(draws))
    assert exact.log_evidence is None


@pytest.mark.parametrize("wider", [3, 1e4])
def test_the_stand_in_leaves_no_trace(monkeypatch, wider):
    model = HARD["all varying"]
    usual = truepost.solve(model)
    monkeypatch.setattr(diffuse, "WIDER", wider)
    other = truepost.solve(replace(model, initial_mean=1e6))
    assert_allclose(other.flat_mean, usual.flat_mean, atol=1e-10)
    assert_allclose(other.cov(), usual.cov(), atol=1e-10)


def test_the_filter_starts_once_the_data_identify_the_start():
    filtered = truepost.solve(
        Trajectory([1, np.nan, 5, 6], [[1, 1], [0, 1]], 0, [1, 0], 1, initial_cov=None)
    ).filtered
    assert np.isnan(filtered.mean[:2]).all()
    assert np.isnan(filtered.predicted_cov[:3]).all()
    assert_allclose([filtered.mean[2], filtered.predicted_mean[3]], [[5, 2], [7, 2]])


@pytest.mark.parametrize("noise", [1, {"prior": "half-normal", "scale": 1}])
def test_what_the_data_leave_flat_is_named(noise):
    def refusal(y, A, C):
        with pytest.raises(NotExactError, match="do not identify") as caught:
            truepost.solve(Trajectory(y, A, 1, C, noise, initial_cov=None, states="abc"))
        return str(caught.value)

    y, turn = np.arange(500.0), np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    assert "combination of x[0, a] and x[0, c]" in refusal(y, np.diag([1, 0.5, 1]), [1, 1, 1])
    assert "depends on x[0, b]" in refusal(y, [[1, 0, 1], [0, 1, 0], [0, 0, 1]], [1, 0, 0])
    assert "fewer observations (2) than states (3)" in refusal(y[:2], turn, [1, 0, 0])
    for rates in [1, 0.9, 0.5], [0.5, 0.9, 1]:
        assert "combination" in refusal(y, turn @ np.diag(rates) @ turn.T, turn @ [1, 1, 0])


def test_what_needs_a_prior_covariance_says_so():
    for method in "textbook", "covariance":
        with pytest.raises(NotExactError, match="a flat start has none"):
            truepost.solve(HARD["scalar"], method)
    with pytest.raises(ValueError, match="with a flat start"):
        _ = truepost.solve(HARD["scalar"]).lifted_prior


@pytest.mark.parametrize(
    "family", ["stiff", "polynomial", "far from zero", "nearly singular", "varying noises"]
)
def test_extreme_models_are_right_or_truly_unidentified(family):
    solved = 0
    for seed in range(6):
        model = replace(extreme_model(family, seed), initial_cov=None)
        try:
            exact = truepost.solve(model)
        except NotExactError:
            assert truepost.solve(replace(model, initial_cov=1e60)).sd["x"][0].max() > 1e25
            continue
        assert max((found := errors(model, exact)).values()) < 1e-6, (seed, found)
        solved += 1
    assert solved
