import pickle
import tracemalloc

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc_models import X, Y, build

import truepost
from truepost import Regression, Trajectory


def assert_same(exact, name, truth, allowed=1e-7):
    (own,) = truth.layout.names
    assert (np.abs(exact.mean[name].ravel() - truth.flat_mean) <= allowed * truth.flat_sd).all()
    np.testing.assert_allclose(exact.sd[name].ravel(), truth.sd[own].ravel(), rtol=1e-7)


def scan(z, gain=1.0):
    return pytensor.scan(lambda step, x: gain * x + step, [z], [pt.zeros(())], return_updates=False)


WALKS = {
    "centred": lambda T: pm.GaussianRandomWalk("x", 0, 0.5, init_dist=pm.Normal.dist(0, 0.5), shape=T),
    "running sum": lambda T: pm.Deterministic("x", 0.5 * pm.Normal("z", shape=T).cumsum()),
    "scan": lambda T: pm.Deterministic("x", scan(0.5 * pm.Normal("z", shape=T))),
}


@pytest.mark.parametrize("form", WALKS)
def test_ten_thousand_steps_need_no_dense_matrix(form):
    y = np.random.default_rng(0).normal(size=10_000).cumsum()
    model = build(lambda: pm.Normal("y", WALKS[form](len(y)), observed=y))
    exact, truth = truepost.solve(model), truepost.solve(Trajectory(y, 1, 0.25, 1, 1, 0, 0.25))
    assert_same(exact, "x", truth)
    assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-7)

    tracemalloc.start()
    x, steps, point = (
        exact.marginal(["x"]),
        np.arange(len(y) - 1),
        truth.sample(1, seed=0)["x"].reshape(1, -1),
    )
    np.testing.assert_allclose(x.pair_cov(steps, steps + 1), truth.lag_cov.ravel(), rtol=1e-7)
    np.testing.assert_allclose(x.flat_logpdf(point), truth.flat_logpdf(point), rtol=1e-9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(y) ** 2 / 10


def test_an_unstable_recurrence_loses_no_digits():
    y = np.random.default_rng(0).normal(size=600)
    model = build(
        lambda: pm.Normal("y", pm.Deterministic("x", scan(pm.Normal("z", shape=600), 1.25)), observed=y)
    )
    assert_same(truepost.solve(model), "x", truepost.solve(Trajectory(y, 1.25, 1, 1, 1, 0, 1)))


@pytest.mark.parametrize("kept", [["x"], ["z"], ["drift", "x"], ["thinned"], ["total", "x"]])
def test_large_marginals_equal_their_dense_covariance(kept):
    def model():
        x = pm.Deterministic(
            "x", pm.Normal("start") + (pm.Normal("drift") + pm.Normal("z", shape=560)).cumsum()
        )
        pm.Deterministic("thinned", x[40:])
        pm.Deterministic("total", x[:3].sum())
        pm.Normal("y", x, observed=np.arange(560.0))

    exact = truepost.solve(build(model))
    marginal = pickle.loads(pickle.dumps(exact.marginal(kept)))
    assert not isinstance(marginal, truepost.Gaussian)
    indices = exact.layout.select(kept)[1]
    dense = truepost.Gaussian(exact.flat_mean[indices], exact.cov_block(indices))
    assert marginal.rank == dense.rank
    factor = marginal.unwhiten(np.eye(marginal.rank)) - marginal.flat_mean
    np.testing.assert_allclose(factor.T @ factor, dense.cov(), atol=1e-8)
    points = exact.layout.flatten(exact.sample(3, seed=0))[:, indices]
    np.testing.assert_allclose(marginal.flat_logpdf(points), dense.flat_logpdf(points), atol=1e-5)


@pytest.mark.parametrize("steps", [6, 600])
@pytest.mark.parametrize("kept", [["drift"], ["z"], ["x"], ["drift", "z"]])
def test_every_marginal_keeps_the_evidence(kept, steps):
    def model():
        x = pm.Deterministic("x", (pm.Normal("drift") + pm.Normal("z", shape=steps)).cumsum())
        pm.Normal("y", x, observed=np.arange(steps))

    exact = truepost.solve(build(model))
    assert exact.log_evidence is not None
    assert exact.marginal(kept).log_evidence == exact.log_evidence


def test_a_soft_sum_to_zero_stays_sparse():
    def model():
        pm.Normal("total", pm.Normal("x", shape=8000).sum(), 0.1, observed=3.0)

    exact = truepost.solve(build(model))
    np.testing.assert_allclose(exact.mean["x"], 3 / 8000.01, rtol=1e-9)
    np.testing.assert_allclose(exact.sd["x"] ** 2, 1 - 1 / 8000.01, rtol=1e-9)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
@pytest.mark.parametrize("as_product", [False, True])
def test_units_and_offsets_change_no_answer(unit, offset, as_product):
    y = np.round(Y * 64) / 64  # exact beside 1e9

    def model():
        level, b = pm.Normal("level", offset, 3 * unit), pm.Normal("b", 0, 3 * unit, shape=3)
        errors = (unit * y + offset - level - X @ b) / (0.01 * unit)
        pm.Potential("fit", -0.5 * errors * errors if as_product else -0.5 * errors**2)

    exact, truth = (
        truepost.solve(build(model)),
        truepost.solve(Regression(np.c_[np.ones(6), X], y, 0.01, 0, 9)),
    )
    assert (np.abs(exact.mean["b"] / unit - truth.flat_mean[1:]) < 1e-7 * truth.flat_sd[1:]).all()
    np.testing.assert_allclose(exact.flat_sd / unit, truth.flat_sd, rtol=1e-7)


@pytest.mark.parametrize("size", [5, 100])
def test_a_sharp_sensor_spoils_no_other_direction(size):
    def model():
        x = pm.Normal("x", shape=size)
        pm.Normal("y", pm.Deterministic("total", x[1:].sum()), 1e-12, observed=1.0)

    exact, share = truepost.solve(build(model)), 1 / (size - 1)
    np.testing.assert_allclose(exact.mean["x"], np.r_[0, np.full(size - 1, share)], atol=1e-10)
    np.testing.assert_allclose(exact.sd["x"] ** 2, np.r_[1, np.full(size - 1, 1 - share)], rtol=1e-10)
    assert exact.sd["total"] == pytest.approx(1e-12, rel=1e-6, abs=0)


def test_longley_with_its_fitted_values():
    longley = truepost.load("longley")

    def model():
        fitted = pm.Deterministic("fitted", longley.X @ pm.Flat("theta", shape=7))
        pm.Normal("y", fitted, longley.noise_sd, observed=longley.y)

    exact = truepost.solve(build(model))
    assert_same(
        exact, "theta", truepost.solve(Regression(longley.X, longley.y, longley.noise_sd, prior_cov=None))
    )
    leverages = (np.linalg.qr(longley.X)[0] ** 2).sum(1)
    np.testing.assert_allclose(exact.sd["fitted"], longley.noise_sd * np.sqrt(leverages), rtol=1e-7)
    assert exact.log_evidence is None
    assert exact.marginal(["fitted"]).rank == 7


def test_labels_and_current_data_are_read_and_the_model_is_left_alone():
    def model():
        b = pm.Normal("b", dims="slope")
        mean = pm.Deterministic("mean", pm.Data("X", X, dims=("row", "slope")) @ b, dims="row")
        pm.Deterministic("odds", pt.exp(mean))
        pm.Normal("y", mean, observed=pm.Data("Y", Y, dims="row"), dims="row")

    model = build(model, coords={"slope": ["age", "height", "weight"], "row": range(6)})
    before = pytensor.dprint(model.basic_RVs + model.deterministics, file="str")
    exact = truepost.solve(model)
    assert exact.layout.names == ("b", "mean")
    assert exact.layout.label(1) == "b[height]"
    assert pytensor.dprint(model.basic_RVs + model.deterministics, file="str") == before

    pm.set_data({"X": X[:4], "Y": 2 * Y[:4]}, model, coords={"row": list("abcd")})
    exact = truepost.solve(model)
    assert_same(exact, "b", truepost.solve(Regression(X[:4], 2 * Y[:4], 1.0)))
    assert exact.layout.label(6) == "mean[d]"
