"""The default method against 80-digit conditioning."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact, true_trajectory
from scipy.stats import multivariate_normal
from trajectories import hard_models, in_units, random_cov, random_model, stiff_models, without

from truepost import Trajectory
from truepost.exact.methods import solve_known

HARD = hard_models()
MODELS = HARD | stiff_models()


@cache
def solved(name):
    return solve_known(MODELS[name]), true_trajectory(MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_moments_and_evidence(name):
    exact, truth = solved(name)
    steps, n = exact.mean["x"].shape
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert_exact(exact.flat_mean, exact.cov_block(np.arange(steps * n)), truth)
    assert_allclose(exact.flat_sd, truth.sd, rtol=1e-6)
    assert exact.rank == truth.rank
    assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-10, abs=1e-6)

    blocks, sd, k = truth.cov.reshape(steps, n, steps, n), truth.sd.reshape(steps, n, 1), np.arange(steps)
    assert (np.abs(exact.step_cov - blocks[k, :, k]) <= 1e-6 * sd * sd.mT).all()
    assert (np.abs(exact.lag_cov - blocks[k[:-1], :, k[1:]]) <= 1e-6 * sd[:-1] * sd[1:].mT).all()
    assert (np.abs(exact.cov_between(-1, 0) - blocks[-1, :, 0]) <= 1e-6 * sd[-1] * sd[0].T).all()


@pytest.mark.parametrize("name", HARD)
def test_white_numbers_map_to_the_posterior_and_back(name):
    exact, truth = solved(name)
    # Long arms keep the mean's own rounding out of the differences.
    arm = 1e12
    points = exact.unwhiten(arm * np.eye(exact.rank))
    factor = (points - exact.flat_mean) / arm
    assert_exact(exact.flat_mean, factor.T @ factor, truth)
    assert_allclose(exact.whiten(points) / arm, np.eye(exact.rank), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_the_noises_in_use_are_those_that_whitening_finds(name):
    chain = solved(name)[0]._chain
    n, is_found = chain.L.shape[1], chain.inverse.any(2)
    assert_array_equal(chain.is_used, np.vstack([is_found[1:, n:], is_found[-1, :n]]))


@pytest.mark.parametrize(
    "name", ["all varying", "deficient process noise", "noise-free combination", "known start"]
)
def test_the_density_is_per_unit_volume_of_the_support(name):
    exact, truth = solved(name)
    x = exact.sample((2, 3), seed=0)["x"]
    assert exact.logpdf(x[0, 0] + 0.01) == -np.inf or exact.rank == x[0, 0].size
    values, vectors = (part[..., -truth.rank :] for part in np.linalg.eigh(truth.cov))
    along = (x.reshape(2, 3, -1) - truth.mean) @ vectors
    assert_allclose(exact.logpdf(x), -(along**2 / values + np.log(2 * np.pi * values)).sum(-1) / 2, rtol=1e-8)


@given(
    seed=st.integers(0, 10**6),
    steps=st.integers(1, 5),
    n=st.integers(1, 3),
    m=st.integers(1, 3),
    varying=st.booleans(),
    deficits=st.tuples(*[st.integers(0, 3)] * 3),
)
def test_random_singular_models(seed, steps, n, m, varying, deficits):
    rng = np.random.default_rng(seed)
    sizes = {"initial_cov": n, "process_cov": n, "transition": n}
    singular = {
        k: random_cov(rng, v, max(v - d, 0)) for (k, v), d in zip(sizes.items(), deficits, strict=True)
    }
    model = random_model(seed, steps, n, m, varying=varying, gaps=0.3, **singular)
    exact, truth = solve_known(model), true_trajectory(model)
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert exact.rank == truth.rank


@given(
    seed=st.integers(0, 10**6),
    powers=st.lists(st.integers(-9, 9), min_size=5, max_size=5),
    rank=st.integers(0, 3),
)
def test_a_change_of_units_changes_no_answer(seed, powers, rank):
    model = random_model(seed, gaps=0.3, process_cov=random_cov(np.random.default_rng(seed), 3, rank))
    state, series = 10.0 ** np.array(powers[:3]), 10.0 ** np.array(powers[3:])
    plain, scaled = solve_known(model), solve_known(in_units(model, state, series))
    assert scaled.rank == plain.rank
    assert_allclose(scaled.mean["x"] / state, plain.mean["x"], atol=1e-9)
    assert_allclose(scaled.step_cov / np.outer(state, state), plain.step_cov, atol=1e-9)
    jacobian = (~np.isnan(model.y) * np.log(series)).sum()
    assert scaled.log_evidence + jacobian == pytest.approx(plain.log_evidence)
    if plain.rank == 18:
        peaks = scaled.flat_logpdf(scaled.flat_mean), plain.flat_logpdf(plain.flat_mean)
        assert peaks[0] + 6 * np.log(state).sum() == pytest.approx(peaks[1])


def test_the_filtered_moments_are_the_posterior_without_the_later_observations():
    model = random_model(varying=True, gaps=0.2)
    filtered = solve_known(model).filtered
    for k in range(6):
        now, before = (solve_known(without(model, *range(start, 6))) for start in (k + 1, k))
        assert_allclose(filtered.mean[k], now.mean["x"][k])
        assert_allclose(filtered.cov[k], now.step_cov[k])
        assert_allclose(filtered.predicted_mean[k], before.mean["x"][k])
        assert_allclose(filtered.predicted_cov[k], before.step_cov[k])


def test_filtered_means_keep_a_large_level():
    exact = solved("large level")[0]
    assert_array_equal(exact.filtered.mean[-1], exact.mean["x"][-1])
    assert_allclose(exact.filtered.predicted_mean[1:], exact.filtered.mean[:-1] @ [[1, 0], [1, 1]], atol=1e-6)


def test_a_forecast_is_the_posterior_of_unobserved_steps():
    whole = without(random_model(steps=7, varying=True), 4, 5, 6)
    motion, sensor = (
        ("transition", "process_cov", "inputs"),
        ("observation", "observation_cov", "observation_offset"),
    )
    cuts = dict.fromkeys(motion, 3) | dict.fromkeys(sensor, 4)
    exact = solve_known(
        replace(whole, y=whole.y[:4], **{k: getattr(whole, k)[:cut] for k, cut in cuts.items()})
    )
    ahead, truth = (
        exact.forecast(3, **{k: getattr(whole, k)[cut:] for k, cut in cuts.items()}),
        solve_known(whole),
    )
    assert_allclose(ahead.mean, truth.mean["x"][4:])
    assert_allclose(ahead.cov, truth.step_cov[4:])
    C = whole.observation[6]
    assert_allclose(ahead.observation_mean[2], C @ ahead.mean[2] + whole.observation_offset[6])
    assert_allclose(ahead.observation_cov[2], C @ ahead.cov[2] @ C.T + whole.observation_cov[6])
    with pytest.raises(ValueError, match="transition varies by step"):
        exact.forecast(3)


def test_a_random_walk_forecast_widens_by_the_process_variance():
    exact = solve_known(Trajectory([1.0, 2.0], 1, 0.5, 1, 0.25, 0, 1))
    assert_allclose(exact.forecast(3).observation_cov.ravel(), exact.step_cov[-1, 0] + [0.75, 1.25, 1.75])


def test_covariances_at_every_lag_of_a_long_walk():
    exact, rng = solve_known(Trajectory(np.full(1001, np.nan), 1, 1, 1, 1, 0, 1)), np.random.default_rng(0)
    first, second = rng.integers(1001, size=(2, 500))
    assert_allclose(exact.pair_cov(first, second), 1 + np.minimum(first, second))
    with pytest.raises(ValueError, match="step 1001 is outside"):
        exact.cov_between(0, 1001)


def test_a_variance_that_underflows_spoils_nothing():
    y = np.random.default_rng(0).normal(size=700)
    long, short = (
        solve_known(Trajectory(y[:steps], [[0.5, 0], [0.2, 0.3]], 0, [1, 1], 1, 0, 1)) for steps in (700, 80)
    )
    assert_allclose(long.step_cov[0], short.step_cov[0], rtol=1e-12)
    assert long.rank == 2


@pytest.mark.parametrize("variance", [1, 1e12])
def test_a_conserved_total_is_read_once(variance):
    steps, exchange = 300, np.array([[2, -1, -1], [-1, 2, -1], [-1, -1, 2]]) / 7
    y = np.column_stack([np.full(steps, 0.3), np.random.default_rng(0).normal(size=steps)])
    model = Trajectory(y, np.eye(3) - exchange / 3, exchange, [[1, 1, 1], [1, 0, 0]], [0, 1], 0, variance)
    y[1:, 0] = np.nan
    always, once = solve_known(model), solve_known(replace(model, y=y))
    sd = once.sd["x"][:, :, None]
    assert (np.abs(always.step_cov - once.step_cov) <= 1e-9 * sd * sd.mT).all()
    assert always.log_evidence == pytest.approx(once.log_evidence)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_last_series_of_a_redundant_set_is_the_one_left_out(order):
    model, order = HARD["repeat among correlated sensors"], list(order)
    y, R = model.y[0, order], model.observation_cov[np.ix_(order, order)]
    evidence = solve_known(replace(model, y=y[None], observation_cov=R)).log_evidence
    assert evidence == pytest.approx(multivariate_normal(cov=R[:2, :2]).logpdf(y[:2]))


@pytest.mark.parametrize("variance", [1, 1e12])
def test_a_diffuse_prior_that_the_observations_narrow_is_exact(variance):
    model = Trajectory(np.arange(5.0), [[1, 1], [0, 1]], 1, [1, 0], 1e-10, 0, [1e12, variance])
    exact = solve_known(model)
    assert_exact(exact.flat_mean, exact.cov(), true_trajectory(model))


def test_whitening_is_smooth_in_the_noise():
    white = np.random.default_rng(0).normal(size=18)
    points = [
        solve_known(random_model(observation_cov=sd**2)).unwhiten(white) for sd in np.geomspace(0.005, 2, 40)
    ]
    assert np.abs(np.diff(points, 2, axis=0)).max() < 0.1


def test_observations_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match=r"y\[2, 0\] is impossible"):
        solve_known(Trajectory([1, 2, 3.001], [[1, 1], [0, 1]], 0, [1, 0], 0, 0, 1))


def test_rounding_about_a_known_zero_is_no_contradiction():
    y = [[-4.5, -0.5625], [0.3, 0.0375], [2, 0.25]]
    exact = solve_known(Trajectory(y, 0.7, 0, [[1.3], [0.1]], np.outer([0.8, 0.1], [0.8, 0.1]), 0, 1))
    assert_allclose(exact.flat_mean, 0, atol=1e-14)


def test_a_forecast_of_what_is_read_needs_no_identified_state():
    """Two levels with a diffuse prior, of which only the sum is read, are one level."""
    y = [1.0, 2.0, 1.5]
    two = solve_known(Trajectory(y, 1, [0.01, 0.02], [1, 1], 0.01, 0, 1e12)).forecast(2)
    one = solve_known(Trajectory(y, 1, 0.03, 1, 0.01, 0, 2e12)).forecast(2)
    assert_allclose(two.observation_cov, one.observation_cov)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        solve_known(Trajectory(np.full(4, np.nan), 1e60, 1, 1, 1, 0, 1))


def test_a_posterior_pickles():
    exact = solved("noise-free sensor")[0]
    draws = exact.sample(3, seed=1)["x"]
    assert_array_equal(pickle.loads(pickle.dumps(exact)).logpdf(draws), exact.logpdf(draws))


def test_a_small_job_loads_neither_numba_nor_scipy():
    code = """if True:
        import sys, truepost
        truepost.solve(truepost.Trajectory([1.0] * 100, 1, 1, 1, 1, 0, 1)).sd
        assert not {"numba", "scipy"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
