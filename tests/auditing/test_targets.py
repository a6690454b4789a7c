"""Each density against its exact posterior, and against automatic differentiation."""

import pickle

import jax
import numpy as np
import pytest
from scipy import stats
from twin_models import SEVERAL_SDS

import truepost

DATA = np.random.default_rng(0)
X, Y = DATA.normal(size=(9, 2, 3)), DATA.normal(size=(9, 2))
Y[2, 0] = Y[5] = np.nan
COV = [[1.0, 0.4], [0.4, 2.0]]
PRIORS = [
    {"prior": "half-normal", "scale": 2},
    {"prior": "half-cauchy", "scale": 2},
    {"prior": "half-student-t", "nu": 4, "scale": 2},
    {"prior": "exponential", "scale": 2},
    {"prior": "gamma", "shape": 3, "scale": 0.5},
    {"prior": "inverse-gamma", "shape": 3, "scale": 2},
    {"prior": "log-normal", "mu": 0.3, "sigma": 0.7},
    {"prior": "uniform", "lower": 0.5, "upper": 3},
    {"prior": "conjugate", "shape": 3, "scale": 2},
    {"prior": "flat"},
]
MODELS = {
    "robot": truepost.load("robot"),
    "unknown process noise": truepost.Trajectory(
        Y, np.eye(2), PRIORS[4] | {"times": COV}, np.eye(2), COV, 0, 1
    ),
    "unknown sensor noise": truepost.Trajectory(Y, np.eye(2), COV, np.eye(2), PRIORS[4], 0, 1),
    "gaps, correlated noise": truepost.Regression(X, Y, noise_cov=COV, prior_mean=[1, 2, 3], prior_cov=2),
    "an sd a row, flat": truepost.Regression(X, Y, np.linspace(1, 2, 9), prior_cov=None),
    "fewer rows than columns": truepost.Regression(X[:1, 0], Y[:1, 0], 0.5),
    "one step": truepost.Trajectory(Y[:1], np.eye(2), COV, np.eye(2), COV, 0, 1),
    **{prior["prior"]: truepost.Regression(X[:, 0], Y[:, 0], prior) for prior in PRIORS},
}
EVERY = pytest.mark.parametrize("name", [*truepost.targets(), *MODELS])


def drawn(name, shape):
    target = truepost.target(MODELS.get(name, name))
    white = np.random.default_rng(1).standard_normal((*shape, target.dim))
    return target, white, target.exact.unwhiten(white)


@EVERY
def test_the_density_is_that_of_the_exact_map(name):
    """p(x) = N(z; 0, I) / |det dx/dz|, times the evidence for a model."""
    target, white, x = drawn(name, (3,))
    steps = 1e-5 * np.eye(target.dim)
    up, down = (target.exact.unwhiten(white[:, None] + sign * steps) for sign in (1, -1))
    expected = stats.norm.logpdf(white).sum(1) - np.linalg.slogdet((up - down) / 2e-5).logabsdet
    difference = target.logp(x) - expected
    np.testing.assert_allclose(difference, difference[0], atol=1e-3)
    if name in truepost.targets() or target.exact.log_evidence is not None:
        assert difference[0] == pytest.approx(target.exact.log_evidence or 0, abs=1e-3)
    np.testing.assert_allclose(target.exact.whiten(x), white, atol=1e-6)


@EVERY
def test_jax_traces_the_density_and_agrees_with_the_gradient(name):
    target, _, x = drawn(name, (4,))
    with jax.enable_x64():
        both = jax.jit(lambda x: (*jax.vmap(jax.value_and_grad(target.logp))(x), target.grad(x)))
        logp, automatic, by_hand = both(x)
    np.testing.assert_allclose(logp, target.logp(x), rtol=1e-10)
    np.testing.assert_allclose(automatic, target.grad(x), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(by_hand, target.grad(x), rtol=1e-7, atol=1e-9)


@EVERY
def test_any_leading_axes_are_kept(name):
    target, _, x = drawn(name, (2, 3))
    assert target.logp(x).shape == (2, 3)
    assert target.logp(x[0, :0]).shape == (0,)
    assert float(target.logp(x[1, 2].tolist())) == pytest.approx(target.logp(x)[1, 2])
    np.testing.assert_allclose(target.grad(x[1, 2]), target.grad(x)[1, 2], rtol=1e-7, atol=1e-9)
    with pytest.raises(ValueError, match=rf"shape \(\.\.\., {target.dim}\)"):
        target.logp(np.zeros(target.dim + 1))


@pytest.mark.parametrize("name", [name for name in truepost.targets() if truepost.target(name).dim <= 3])
def test_the_stated_moments_are_the_maps(name):
    exact = truepost.target(name).exact
    nodes = np.linspace(-9, 9, {1: 600, 2: 90, 3: 30}[exact.rank])  # the trapezoidal rule
    weights = stats.norm.pdf(nodes)
    grid = np.stack(np.meshgrid(*[nodes] * exact.rank), axis=-1).reshape(-1, exact.rank)
    weights = np.prod(np.meshgrid(*[weights / weights.sum()] * exact.rank), axis=0).ravel()
    x = (exact.unwhiten(grid) - exact.flat_mean) / exact.flat_sd
    np.testing.assert_allclose(weights @ x, 0, atol=1e-6)
    correlation = exact.cov() / np.outer(exact.flat_sd, exact.flat_sd)
    np.testing.assert_allclose(x.T * weights @ x, correlation, atol=1e-6)


def test_off_the_support_one_density_is_minus_infinity_and_the_other_nan():
    assert truepost.target("bounded").logp([0, 2.5]) == -np.inf
    assert np.isnan(truepost.target("bounded-nan").logp([1, -0.5]))
    assert np.isnan(truepost.target("bounded-nan").grad([1, -0.5])[1])
    assert truepost.target(MODELS["half-normal"]).logp([0, 0, 0, -1]) == -np.inf
    assert truepost.target(MODELS["uniform"]).logp([0, 0, 0, 3.5]) == -np.inf


@pytest.mark.parametrize("name", ["line", "robot", "gaps, correlated noise", "conjugate", "gamma"])
def test_a_models_prior_and_likelihood_come_apart(name):
    target, _, x = drawn(name, (3,))
    np.testing.assert_allclose(target.log_prior(x) + target.log_likelihood(x), target.logp(x))
    np.testing.assert_allclose(target.log_prior(x), target.prior.flat_logpdf(x), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["named sd", "an sd for each series", "conjugate weights", "groups, known noise"]
)
def test_flat_starts_sums_weights_and_groups(name):
    target = truepost.target(SEVERAL_SDS[name])
    exact, step = target.exact, 1e-6 * np.eye(target.dim)
    x = exact.layout.flatten(exact.sample(5, seed=1))
    gaps = target.logp(x) - exact.flat_logpdf(x)
    np.testing.assert_allclose(gaps, exact.log_evidence or gaps[0], atol=1e-4)
    slopes = (target.logp(x[0] + step) - target.logp(x[0] - step)) / 2e-6
    np.testing.assert_allclose(target.grad(x[0]), slopes, rtol=1e-4, atol=1e-5)
    assert (target.prior is None) == (exact.log_evidence is None)


def test_terms_that_overlap_are_refused():
    with pytest.raises(ValueError, match="two terms of process_cov add to one entry's variance"):
        truepost.target(SEVERAL_SDS["sums"])


def test_a_flat_prior_is_none():
    assert truepost.target(MODELS["an sd a row, flat"]).prior is None
    assert truepost.target(MODELS["flat"]).prior is None


def test_a_model_without_a_density_is_refused():
    model = truepost.Trajectory(Y, np.eye(2), [1, 0], np.eye(2), COV, 0, 1)
    with pytest.raises(ValueError, match=r"no density to sample: process_cov.* is singular"):
        truepost.target(model)


@pytest.mark.parametrize("name", ["funnel", "line"])
def test_a_target_can_be_a_key_and_can_go_to_another_process(name):
    assert {truepost.target(name): 1}[truepost.target(name)] == 1
    assert pickle.loads(pickle.dumps(truepost.target(name))).logp([1, 1]) == truepost.target(name).logp(
        [1, 1]
    )


@pytest.mark.parametrize("wrong", ["funel", 3, None])
def test_an_unknown_target_is_refused_with_the_names(wrong):
    with pytest.raises(ValueError, match="'funnel'"):
        truepost.target(wrong)
