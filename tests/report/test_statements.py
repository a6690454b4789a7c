"""What a report says of flat starts, sums, weights and groups."""

import numpy as np
from twin_models import SEVERAL_SDS

import truepost
from truepost.results.equations import equations, priors, settings
from truepost.results.model_summary import summarise


def test_a_flat_start_and_a_sum():
    gas = truepost.load("gas")
    assert equations(gas).startswith("x[0]   ~ flat\n")
    assert priors(gas)[:2] == ["x[0] ~ flat", "slope_sd ~ half-normal(scale 0.01)"]
    rows = dict(settings(gas))
    assert rows["Q, process_cov"].startswith("slope_sd² times diag(0, 1, 0, 0, 0) + seasonal_sd² times")
    assert "P₀, initial_cov" not in rows


def test_groups_and_weights():
    model = SEVERAL_SDS["groups"]
    assert equations(model).endswith("X[i] θ + u₁[g₁[i]] + z₂[i] u₂[g₂[i]] + u₃[g₃[i]] + N(0, σ² / w[i])")
    assert dict(settings(model))["τ₃, group2_sd"] == "0.7"
    assert priors(model)[1] == "site ~ N(0, site_sd^2 I)"


def test_the_fit_holds_the_effects_if_the_draws_do():
    model = SEVERAL_SDS["known groups"]
    exact = truepost.solve(model)
    draws, rows = exact.sample((4, 200), seed=1), ~np.isnan(model.y)
    fit = summarise(model, truepost.check(draws, exact).evidence).fits[0]
    design = np.hstack([model.X, np.eye(3)[model.groups[0].index]])[rows]
    np.testing.assert_allclose(fit.exact_mean, design @ exact.flat_mean)
    np.testing.assert_allclose(fit.exact_sd**2, np.diag(design @ exact.cov() @ design.T))
    without = truepost.check({"theta": draws["theta"]}, exact.marginal(["theta"])).evidence
    assert "leaves out the groups' effects" in summarise(model, without).note
