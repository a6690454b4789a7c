"""Answers that other people's programs computed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother
from trajectories import random_model

from truepost import Trajectory, load
from truepost.exact.methods import solve_known


@pytest.mark.parametrize("method", ["kalman", "covariance", "information", "map"])
def test_the_nile(method):
    """The figures are those printed in Fulton (2017)."""
    y = nile.load().data["volume"]
    exact = solve_known(Trajectory(y, 1, 1469.1, 1, 15099, 0, 1e6), method)
    first = solve_known(Trajectory(y[:1], 1, 1469.1, 1, 15099, 0, 1e6), method)
    found = (
        exact.mean["x"][0, 0],
        exact.step_cov[0, 0, 0],
        exact.filtered.mean[-1, 0],
        exact.filtered.cov[-1, 0, 0],
    )
    assert found == pytest.approx((1107.20389814, 4015.96493689, 798.37029261, 4032.15794181), abs=5.1e-9)
    assert exact.log_evidence - first.log_evidence == pytest.approx(-632.537695048, abs=5.1e-10)


def test_kfas_with_partly_missing_rows(reference):
    y = (
        pd.read_csv(reference / "kfas/macrodata.csv")[["realgdp", "realcons", "realinv"]]
        .diff()[1:]
        .to_numpy(copy=True)
    )
    y[:50, 0] = y[119:130, 0] = y[19:70, 1] = y[39:90, 2] = y[119:130, 2] = np.nan
    exact = solve_known(Trajectory(y, 1, 1, 1, 1, 0, 1e6))
    kfas = pd.read_csv(reference / "kfas/results_smoothing_R.csv")
    assert_allclose(exact.mean["x"], kfas.filter(like="alphahat"), rtol=1e-9)
    assert_allclose(np.linalg.det(exact.step_cov), kfas["detV"], rtol=1e-5)
    assert exact.log_evidence == pytest.approx(-205310.9767, abs=5e-5)


def test_kfas_with_a_noise_free_sensor(reference):
    y = pd.read_csv(reference / "kfas/results_wpi1_ar3_stata.csv")["wpi"].diff()[1:].to_numpy(copy=True)
    y[9:20] = np.nan
    transition = [[0.5270715, 0.0952613, 0.2580355], [1, 0, 0], [0, 1, 0]]
    start = toeplitz([1.58276997, 1.24351589, 1.12706975])
    exact = solve_known(Trajectory(y, transition, [0.5307459, 0, 0], [1, 0, 0], 0, 0, start))
    kfas = pd.read_csv(reference / "kfas/results_smoothing3_R.csv")
    assert_allclose(exact.mean["x"], kfas.filter(like="alphahat"), atol=1e-8)
    assert_allclose(np.linalg.det(exact.step_cov), kfas["detV"], atol=1e-8)
    assert exact.log_evidence == pytest.approx(-130.0310409, abs=5e-8)


def peer_of(model):
    (steps, m), n = model.y.shape, len(model.initial_mean)
    peer = KalmanSmoother(m, n, n, tolerance=0)
    peer.bind(model.y.copy())
    names = "transition", "state_intercept", "state_cov", "design", "obs_intercept", "obs_cov"
    for name, stack in zip(names, model.stacks, strict=True):
        peer[name] = np.moveaxis(
            np.concatenate([stack, stack[-1:]])[:steps] if len(stack) > 1 else stack, 0, -1
        ).copy()
    peer["selection"] = np.eye(n)
    return peer


DIFFUSE = {
    "nile": replace(load("nile"), initial_cov=None),
    "gas": load("gas").given(slope_sd=0.003, seasonal_sd=0.06, observation_sd=0.04),
    "gas, read exactly": load("gas").given(slope_sd=0.003, seasonal_sd=0.06, observation_sd=0.0),
    "with gaps": random_model(1, 40, 4, 2, gaps=0.15, initial_cov=None, observation_cov=[1, 2]),
}


@pytest.mark.parametrize("name", DIFFUSE)
def test_statsmodels_exact_diffuse_initialisation(name):
    model, peer = DIFFUSE[name], peer_of(DIFFUSE[name])
    peer.initialize("diffuse")
    theirs, exact = peer.smooth(), solve_known(model)
    sd, first = exact.sd["x"].max(), theirs.nobs_diffuse - 1
    assert_allclose(exact.mean["x"], theirs.smoothed_state.T, atol=1e-7 * sd, rtol=0)
    assert_allclose(exact.step_cov, theirs.smoothed_state_cov.T, atol=1e-7 * sd**2, rtol=0)
    assert np.isnan(exact.filtered.mean[:first]).all()
    assert_allclose(exact.filtered.mean[first:], theirs.filtered_state.T[first:], atol=1e-7 * sd, rtol=0)
    assert_allclose(exact.filtered.cov[first:], theirs.filtered_state_cov.T[first:], atol=1e-7 * sd**2)
    # Durbin and Koopman's diffuse likelihood keeps the prior's factor of 1 / √2π for each state.
    constant = len(model.initial_mean) * np.log(2 * np.pi) / 2
    assert exact.log_integral - constant == pytest.approx(theirs.llf_obs.sum(), abs=1e-7)


@pytest.mark.parametrize(("steps", "n", "m"), [(150, 5, 3), (3000, 4, 2), (40, 19, 25)])
def test_statsmodels(steps, n, m):
    model = random_model(1, steps, n, m, varying=True, gaps=0.15)
    peer = peer_of(model)
    peer.initialize_known(model.initial_mean.copy(), model.initial_cov.copy())
    theirs, exact = peer.smooth(), solve_known(model)
    assert_allclose(exact.mean["x"], theirs.smoothed_state.T, atol=1e-8)
    assert_allclose(exact.step_cov, theirs.smoothed_state_cov.T, atol=1e-8)
    assert_allclose(exact.lag_cov, theirs.smoothed_state_autocov.T[:-1], atol=1e-8)
    assert exact.log_evidence == pytest.approx(theirs.llf_obs.sum(), rel=1e-10)
