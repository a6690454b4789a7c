"""The compiled filter and smoother, the plain recursion, and the same in decimals, against each other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_exact, true_trajectory
from trajectories import hard_models, random_model, stiff_models

from truepost.exact.trajectory.fast import FastRun, StateSpace
from truepost.exact.trajectory.multiprecision import multiprecision_answer
from truepost.exact.trajectory.recursion import Step, square_root_filter, square_root_smoother
from truepost.exact.trajectory.whitening import Whitening

MODELS = hard_models() | stiff_models()


def steps_of(model):
    A, u, Q, C, d, R = model.stacks
    for k, seen in enumerate(~np.isnan(model.y)):
        A_k, u_k, Q_k = (A[k - 1], u[k - 1], Q[k - 1]) if k else (None, model.initial_mean, model.initial_cov)
        G, N = np.linalg.cholesky(Q_k).T, np.linalg.cholesky(R[k][np.ix_(seen, seen)]).T
        yield Step(A_k, u_k, G, (model.y[k] - d[k])[seen], C[k][seen], N)


@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_the_kernels_follow_the_plain_recursion(seed, steps, n, m, noise_means):
    model = random_model(seed, steps, n, m, varying=True, gaps=0.3)
    updates = list(square_root_filter(steps_of(model)))
    smoothed = list(square_root_smoother(updates))[::-1]
    plain = {
        "filtered": [(step.m, step.L) for step in updates] + [(step.predicted_m, step.X) for step in updates],
        "smoothed": [(step.mean, step.factor) for step in smoothed],
    }
    for query, states in plain.items():
        fast = FastRun(StateSpace.of(model), query, noise_means).answer()
        assert_allclose(fast.mean.reshape(-1, n), [mean for mean, _ in states], atol=1e-9)
        assert_allclose(fast.cov.reshape(-1, n, n), [L.T @ L for _, L in states], atol=1e-9)
        assert fast.error < 1e-8, "an ordinary model needs one run"


@pytest.mark.parametrize("name", MODELS)
def test_the_recursion_in_decimals_solves_every_hard_model(name):
    answer, truth = multiprecision_answer(MODELS[name], "smoothed"), true_trajectory(MODELS[name])
    whitening = Whitening(answer.chain, np.zeros_like(answer.mean))
    factor = whitening.from_white.apply(np.eye(whitening.rank)) * (answer.sd.ravel() > 0)
    assert_exact(answer.mean.ravel(), factor.T @ factor, truth, 1e-12)
    assert_allclose(whitening.to_white.apply(factor), np.eye(truth.rank), atol=1e-3)
    assert answer.log_evidence == pytest.approx(truth.log_evidence, rel=1e-12)
