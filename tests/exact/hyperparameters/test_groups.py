"""Regressions with weights and groups, against the oracle, brute force, and PyMC models written by hand."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from oracle import assert_exact, true_regression
from scipy import stats
from scipy.linalg import block_diag
from twin_models import GROUPS, HALF_NORMAL, SEVERAL_SDS, WEIGHTS, regression

import truepost
from truepost import Regression
from truepost.exact.regression.groups import GroupResiduals
from truepost.exact.sparse.solver import Solver

SDS = {"noise_sd": 0.4, "site_sd": 1.5, "real_sd": 0.01}


def written_out(model, prior_cov):
    """With a coefficient for each effect."""
    Z = [np.eye(len(g.levels))[g.index] * g.X[:, None] for g in model.groups]
    cov = block_diag(prior_cov, *(g.sd**2 * np.eye(len(g.levels)) for g in model.groups))
    mean = np.pad(model.prior_mean, (0, len(cov) - len(prior_cov)))
    return Regression(np.hstack([model.X, *Z]), model.y, model.noise_sd / np.sqrt(model.weights), mean, cov)


@pytest.mark.parametrize("is_flat", [False, True])
def test_known_sds_against_the_oracle(is_flat):
    model = SEVERAL_SDS["groups"].given(**SDS)
    truth = true_regression(written_out(model, 1e30 * np.eye(3) if is_flat else model.prior_cov))
    exact = truepost.solve(replace(model, prior_cov=None) if is_flat else model)
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert exact.log_evidence == (None if is_flat else pytest.approx(truth.log_evidence))
    assert 0 < exact.error < 1e-9


@pytest.mark.parametrize("groups", [GROUPS[:1], GROUPS[:2], GROUPS], ids=["intercepts", "slopes", "crossed"])
def test_compressing_the_rows_changes_nothing(groups):
    model = regression(noise_sd=HALF_NORMAL, weights=WEIGHTS, groups=groups)
    values = np.exp(np.random.default_rng(0).normal(size=(9, len(model.unknowns))))
    statements = (GroupResiduals(model, compress=compress)(values) for compress in (True, False))
    short, full = (Solver(statement).solve(statement) for statement in statements)
    for name in "log_integrals", "means", "sds":
        assert_allclose(getattr(short, name), getattr(full, name), atol=1e-10)


def test_an_unknown_group_sd_against_brute_force():
    model = regression(weights=WEIGHTS, groups=GROUPS[:1])
    exact, sds = truepost.solve(model), np.linspace(0, 16, 401)[1:] - 0.02
    given = [truepost.solve(written_out(model.given(site_sd=sd), model.prior_cov)) for sd in sds]
    masses = np.exp([g.log_evidence for g in given]) * stats.halfnorm(scale=2).pdf(sds) * 0.04
    weights, means = masses / masses.sum(), np.array([g.flat_mean for g in given])
    cov = np.tensordot(weights, [g.cov() for g in given], 1) + np.cov(means.T, aweights=weights, bias=True)
    assert exact.log_evidence == pytest.approx(np.log(masses.sum()), abs=1e-5)
    assert_allclose(exact.flat_mean[:-1], weights @ means, atol=1e-5)
    assert_allclose(exact.cov()[:-1, :-1], cov, atol=1e-5)


def test_slopes_and_crossed_effects_against_a_pymc_model():
    model = SEVERAL_SDS["groups"]
    seen = ~np.isnan(model.y)
    site, other = np.arange(12) % 4, np.array([0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 1, 1])
    with pm.Model() as by_hand:
        beta = pm.MvNormal("beta", [1, 2, 3], 2 + np.eye(3))
        a = pm.Normal("a", 0, pm.HalfNormal("tau_a", 2), shape=4)
        b = pm.Normal("b", 0, pm.Gamma("tau_b", 3, 0.5), shape=4)
        mean = model.X @ beta + a[site] + b[site] * GROUPS[1]["X"] + pm.Normal("c", 0, 0.7, shape=3)[other]
        pm.Normal("y", mean[seen], pm.HalfNormal("sigma", 2) / np.sqrt(WEIGHTS[seen]), observed=model.y[seen])
    exact, theirs = truepost.solve(model), truepost.solve(by_hand)
    for ours, name in zip(
        exact.layout.names, ["beta", "a", "b", "c", "sigma", "tau_a", "tau_b"], strict=True
    ):
        assert np.abs((exact.mean[ours] - theirs.mean[name]) / exact.sd[ours]).max() < 2e-4
        assert_allclose(exact.sd[ours], theirs.sd[name], rtol=2e-4)
    assert exact.log_evidence == pytest.approx(theirs.log_evidence, abs=2e-4)
    assert truepost.check_model(by_hand, model).verdict == "pass"


@pytest.mark.parametrize("prior_cov", [4, None])
@pytest.mark.parametrize(
    ("noise_sd", "method"),
    [(0.5, None), (0.5, "textbook"), (HALF_NORMAL, None)]
    + [({"prior": "conjugate", "shape": 3, "scale": 2}, m) for m in ("batch", "textbook", "quadrature")],
)
def test_weights_are_the_same_as_scaled_rows(noise_sd, method, prior_cov):
    model, roots = regression(noise_sd=noise_sd, weights=WEIGHTS, prior_cov=prior_cov), np.sqrt(WEIGHTS)
    scaled = replace(model, X=model.X * roots[:, None], y=model.y * roots, weights=None)
    exact, plain = truepost.solve(model, method), truepost.solve(scaled, method)
    assert_allclose(exact.flat_mean, plain.flat_mean, atol=1e-6)
    assert_allclose(exact.cov(), plain.cov(), atol=1e-6)
    assert_allclose(exact.predict(model.X).observation_var, plain.predict(model.X).observation_var, rtol=1e-6)
    if prior_cov:
        assert exact.log_evidence == pytest.approx(
            plain.log_evidence + np.log(roots[~np.isnan(model.y)]).sum()
        )


@pytest.mark.parametrize("name", ["known groups", "groups, known noise"])
def test_what_a_grouped_regression_refuses(name):
    model = SEVERAL_SDS[name]
    with pytest.raises(ValueError, match="no 'textbook' method"):
        truepost.solve(model, "textbook")
    with pytest.raises(ValueError, match=r"X does not identify theta\[1\]"):
        truepost.solve(replace(model, X=model.X[:, [0, 0, 2]]))
    with pytest.raises(truepost.NotExactError):
        truepost.solve(replace(model, y=model.y + 1e13))
