"""The batched smoother against the one that solves a value at a time."""

from dataclasses import replace

import numpy as np
import pytest

import truepost
from truepost.exact.hyperparameters.chains import TrajectoryConditional
from truepost.exact.hyperparameters.density import ConditionalGaussian

SD = {"prior": "half-normal", "scale": 1}


def random_model(rng, zeros=0.0):
    """With gaps, correlated sensors, singular noises, matrices that may vary by step, and some zeros."""
    steps, n, m = rng.integers(1, 12), rng.integers(1, 4), rng.integers(1, 3)

    def matrix(count, *shape):
        return rng.normal(size=(count, *shape) if count > 1 and rng.random() < 0.5 else shape)

    def sparse(array):
        return array * (rng.random(array.shape) > zeros) if zeros else array

    def cov(factor):
        return factor @ factor.mT

    y = np.where(rng.random((steps, m)) < 0.2, np.nan, rng.normal(size=(steps, m)))
    return truepost.Trajectory(
        y,
        0.7 * sparse(matrix(steps - 1, n, n)),
        SD | {"times": cov(sparse(matrix(steps - 1, n, rng.integers(1, n + 1))))},
        sparse(matrix(steps, m, n)),
        SD | {"times": cov(matrix(steps, m, m + 1))},
        rng.normal(size=n),
        cov(rng.normal(size=(n, rng.integers(1, n + 1)))),
        matrix(steps - 1, n),
        matrix(steps, m),
    )


Y = np.where(np.arange(16) % 5 == 2, np.nan, np.random.default_rng(0).normal(size=16)).reshape(8, 2)
WITHOUT_NOISE = [
    truepost.Trajectory(Y[:, 0], [[1, 1], [0, 1]], SD | {"times": [0, 1]}, [1, 0], 0, 0, 9),
    truepost.Trajectory(
        Y[:, 0], [[0.5, 1], [0, 0]], SD | {"times": np.outer([1, 0.4], [1, 0.4])}, [1, 0], 0, 0, 9
    ),
    truepost.Trajectory(Y, 0.9 * np.eye(2), SD, [[1, 0.3], [0.7, 1]], SD | {"times": [0, 1]}, 0, 9),
]


def terms(prefix, *times):
    return [SD | {"name": f"{prefix}{k}_sd", "times": cov} for k, cov in enumerate(times)]


PLAIN = truepost.Trajectory(Y, [[1, 1], [0, 0.5]], SD, [[1, 0.3], [0.7, 1]], SD, initial_cov=None)
VARYING = np.arange(1, 9)[:, None, None] * np.eye(2)
FLAT_AND_SUMS = [
    PLAIN,
    truepost.structural(Y.ravel(), period=4, level_sd=SD, slope_sd=0, seasonal_sd=SD, observation_sd=SD),
    *(replace(model, initial_cov=None) for model in WITHOUT_NOISE),
    replace(PLAIN, process_cov=terms("q", [1, 0], [0, 2]), observation_cov=terms("r", [0, 1], [3, 0])),
    replace(PLAIN, process_cov=terms("q", np.ones((2, 2)), [0, 2]), initial_cov=4),
    replace(PLAIN, process_cov=[[[2, 1], [1, 3]], *terms("q", VARYING[1:])], observation_cov=[VARYING, SD]),
    replace(PLAIN, process_cov=[[0, 1], *terms("q", [0, 1])], observation_cov=terms("r", [1, 0], [2, 0])),
    replace(PLAIN, observation_cov=terms("r", [[2, 1], [1, 3]], [[4, 2], [2, 6]])),
]


@pytest.mark.parametrize(
    "model",
    [random_model(np.random.default_rng(seed), zeros=0.5 * (seed >= 20)) for seed in range(40)]
    + WITHOUT_NOISE
    + FLAT_AND_SUMS,
)
def test_a_batch_equals_one_solve_after_another(model):
    rng = np.random.default_rng(1)
    values, weights = np.exp(rng.normal(size=(3, len(model.unknowns)))), np.array([0.2, 0.3, 0.5])
    batched = TrajectoryConditional(model, np.ones(len(model.unknowns)))
    plain, size = ConditionalGaussian(batched.at), model.layout.size - len(model.unknowns)
    logs, means, sds = plain.moments(values)
    np.testing.assert_allclose(batched.log_integrals(values), logs, atol=1e-9)
    np.testing.assert_allclose(np.column_stack(batched.moments(values)), np.c_[logs, means, sds], atol=1e-8)
    cov, pairs = plain.mean_cov(values, weights), rng.integers(size, size=(2, 50))
    np.testing.assert_allclose(batched.mean_cov(values, weights), cov, atol=1e-8)
    np.testing.assert_allclose(batched.mean_pair_cov(values, weights, *pairs), cov[*pairs], atol=1e-8)

    white = rng.normal(size=(3, plain.at(values[0]).rank))
    flat, (ours, theirs) = np.empty((3, size)), np.empty((2, *white.shape))
    batched.unwhiten(values, white, flat)
    batched.whiten(values, flat, ours)
    plain.whiten(values, flat, theirs)
    np.testing.assert_allclose(ours, white, atol=1e-7)
    # Two whitenings differ by a rotation.
    np.testing.assert_allclose((theirs**2).sum(1), (white**2).sum(1), rtol=1e-6)
    np.testing.assert_allclose(batched.logpdf(values, flat), plain.logpdf(values, flat), atol=1e-6)


@pytest.mark.parametrize("correlation", [0, 0.5], ids=["in batches", "one by one"])
def test_a_sum_after_a_flat_start_against_brute_force(correlation):
    """Generalised least squares for x[0], on a grid of the sd."""
    y, known = Y[:4], np.array([[1, correlation], [correlation, 0.5]])
    exact = truepost.solve(truepost.Trajectory(y, 1, 0.3, 1, [known, SD], initial_cov=None))
    seen, sds = ~np.isnan(y.ravel()), np.linspace(0, 9, 601)
    walk, X = 0.3 * np.kron(np.minimum.outer(range(4), range(4)), np.eye(2)), np.tile(np.eye(2), (4, 1))[seen]
    V = (walk + np.kron(np.eye(4), known) + sds[:, None, None] ** 2 * np.eye(8))[:, seen][:, :, seen]
    P, y = np.linalg.inv(V), y.ravel()[seen]
    cov = np.linalg.inv(X.T @ P @ X)
    start = (cov @ X.T @ P) @ y
    misfits = np.einsum("ki,kij,kj->k", y - start @ X.T, P, y - start @ X.T)
    weights = np.exp(-(sds**2 + misfits) / 2) * np.sqrt(np.linalg.det(cov) / np.linalg.det(V))
    weights[0] /= 2
    weights /= weights.sum()
    assert exact.log_evidence is None
    assert exact.mean["observation_sd"] ** 2 + exact.sd["observation_sd"] ** 2 == pytest.approx(
        weights @ sds**2, rel=1e-5
    )
    np.testing.assert_allclose(exact.mean["x"][0], weights @ start, atol=1e-5)
    total = np.tensordot(weights, cov, 1) + np.cov(start.T, aweights=weights, bias=True)
    np.testing.assert_allclose(exact.step_cov[0], total, atol=1e-5)


def test_seven_unknown_sds_are_refused():
    with pytest.raises(truepost.NotExactError, match=r"7 sds are unknown .* at most 6"):
        truepost.solve(replace(PLAIN, process_cov=terms("q", *[1] * 6)))


def test_a_model_that_costs_the_batch_its_digits_is_still_right():
    y = np.random.default_rng(1).integers(-99, 99, 10) / 64
    near, far = (truepost.solve(truepost.Trajectory(y + c, 1, SD, 1, 1, c, 9)) for c in (0, 2.0**40))
    # The means at the nodes are themselves rounded to float64.
    np.testing.assert_allclose(far.flat_sd, near.flat_sd, atol=np.spacing(2.0**40))
    assert far.log_evidence == pytest.approx(near.log_evidence, abs=1e-5)
