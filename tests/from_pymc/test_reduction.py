"""The reduced data give the same Gaussian as the data in full, at every value of the hyperparameters."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc_models import build

from truepost.exact.sparse.solver import Solver
from truepost.from_pymc import assemble, expansion
from truepost.from_pymc.parse import parse_model

rng = np.random.default_rng(0)
X, Y, GROUP = rng.normal(size=(300, 3)), rng.normal(size=300), rng.integers(10, size=300)


def slopes():
    L, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))
    b = (pm.Normal("m", shape=2) + pm.Normal("z", shape=(10, 2)) @ L.T)[GROUP]
    pm.Normal("y", b[:, 0] + b[:, 1] * (X[:, 0] > 1), pm.HalfNormal("s"), observed=Y)


def sd_by_group():
    pm.Normal("y", X @ pm.Normal("b", shape=3), pm.HalfNormal("s", shape=2)[GROUP % 2], observed=1e4 + Y)


def log_sd_and_a_robust_intercept():
    mean = pm.StudentT("a", 3) + pm.Normal("g", shape=10)[GROUP] + pm.Normal("m")
    pm.Normal("y", mean, pt.exp(pm.Normal("log_sd")), observed=Y)


def two_responses():
    L, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))
    pm.MvNormal("y", X[:150] @ pm.Normal("B", shape=(3, 2)), chol=L, observed=Y.reshape(150, 2))


@pytest.mark.parametrize("function", [slopes, sd_by_group, log_sd_and_a_robust_intercept, two_responses])
def test_reduced_equals_full(function, monkeypatch):
    reduced = parse_model(build(function))
    monkeypatch.setattr(assemble, "reduced", lambda form: form)
    monkeypatch.setattr(expansion, "shortcut", lambda numbers: numbers)
    full = parse_model(build(function))
    values = np.random.default_rng(1).uniform(0.1, 0.9, (5, len(full.hyperparameters)))
    assert 5 * len(reduced.at(values[0]).terms) < len(full.at(values[0]).terms)
    ours, theirs = (Solver(p.at(values[0])).solve(p.given(values)) for p in (reduced, full))
    np.testing.assert_allclose(ours.log_integrals, theirs.log_integrals, rtol=1e-11)
    np.testing.assert_allclose([ours.means, ours.sds], [theirs.means, theirs.sds], rtol=1e-9, atol=1e-10)
