"""The short cut for wide states is right, or it declines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import true_steps, true_trajectory
from trajectories import EXTREME, extreme_model, hard_models, random_cov, random_model, stiff_models

from truepost import Trajectory
from truepost.exact.methods import solve_known
from truepost.exact.trajectory import posterior
from truepost.exact.trajectory.answer import Answer
from truepost.exact.trajectory.fast import StateSpace
from truepost.exact.trajectory.tridiagonal import tridiagonal_answer

PLAIN = ["all varying", "partly missing", "ends missing", "all missing", "diffuse", "mixed units"]
MODELS = hard_models() | stiff_models()
MODELS |= {
    "faint process noise": random_model(process_cov=1e-12),
    "nearly deficient noise": random_model(
        process_cov=random_cov(np.random.default_rng(0), 3, rank=1) + 1e-11 * np.eye(3)
    ),
    "far from zero": random_model(inputs=1e11),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_answer_is_exact(name):
    moments = tridiagonal_answer(StateSpace.of(MODELS[name]))
    if moments is None:
        assert name not in PLAIN
        return
    (means, covs, log_evidence, *_), truth = moments, true_trajectory(MODELS[name])
    k, sd = np.arange(len(means)), truth.sd.reshape(*means.shape, 1)
    assert (np.abs(means.ravel() - truth.mean) <= 1e-7 * truth.sd).all()
    assert (np.abs(covs - truth.cov.reshape(means.shape * 2)[k, :, k]) <= 1e-7 * sd * sd.mT).all()
    assert log_evidence == pytest.approx(truth.log_evidence, rel=1e-11, abs=1e-7)


@pytest.mark.parametrize("family", EXTREME)
def test_no_answer_to_an_extreme_model_is_further_off_than_it_says(family):
    for seed in range(4):
        model = extreme_model(family, seed)
        if answer := tridiagonal_answer(StateSpace.of(model)):
            truth = true_steps(model, 600)
            true = Answer(truth.smoothed.mean, truth.smoothed.cov, truth.log_evidence)
            assert true.distance(answer, true.sd) <= answer.error + 1e-12  # the last digits of a logarithm


def test_a_slow_walk_far_from_zero_is_refined_and_not_declined():
    y = 300 + np.random.default_rng(0).normal(size=(100, 2))
    model = Trajectory(y, 1, 1e-4, [[1, 0.5], [0, 1]], 1, 0, 1e6)
    answer, truth = tridiagonal_answer(StateSpace.of(model)), true_steps(model, 60)
    true = Answer(truth.smoothed.mean, truth.smoothed.cov, truth.log_evidence)
    assert true.distance(answer, true.sd) <= answer.error <= 1e-7


@pytest.mark.parametrize("varying", [False, True])
def test_a_wide_state_has_the_filters_posterior(monkeypatch, varying):
    model = random_model(steps=16, n=26, m=3, gaps=0.2, varying=varying)
    quick = solve_known(model)
    assert "_answer" not in vars(quick), "the filter has run"
    monkeypatch.setattr(posterior, "WIDE_STATE", np.inf)
    filtered = solve_known(model)
    assert_allclose(quick.cov(), filtered.cov(), atol=1e-9)
    assert_allclose(quick.sample(2, seed=0)["x"], filtered.sample(2, seed=0)["x"], atol=1e-9)
    assert quick.log_evidence == pytest.approx(filtered.log_evidence, abs=1e-9)
