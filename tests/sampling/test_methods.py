from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import toy_samplers

import truepost
from truepost.api.sample import runner
from truepost.sampling.methods import METHODS

# Two coefficients with a posterior correlation of about -0.9.
TIMES = np.linspace(0, 4, 16)
MODEL = truepost.Regression(
    np.column_stack([np.ones(16), TIMES]), np.sin(TIMES), noise_sd=0.5, coefficients=["level", "slope"]
)
EXACT = truepost.solve(MODEL)


def draw(sampler, **options):
    return truepost.sample(MODEL, sampler, parameterisation="centred", **options)


@pytest.mark.parametrize("sampler", [*METHODS, toy_samplers.independent])
def test_a_seed_gives_the_same_labelled_draws_whatever_ran_before(sampler):
    first, other, again = (draw(sampler, chains=2, draws=50, seed=seed).posterior for seed in (1, 2, 1))
    assert first["theta"].dims == ("chain", "draw", "coefficient")
    assert first["theta"].shape == (2, 50, 2)
    assert list(first["coefficient"]) == ["level", "slope"]
    assert first.attrs["sampler"] == (sampler if isinstance(sampler, str) else "toy_samplers:independent")
    np.testing.assert_array_equal(first["theta"], again["theta"])
    assert not np.array_equal(first["theta"], other["theta"])
    assert not np.array_equal(first["theta"][0], first["theta"][1])


@pytest.mark.parametrize("sampler", ["nutpie-low-rank", "numpyro", "metropolis", "laplace", "importance"])
def test_methods_that_are_right_on_a_gaussian_pass(sampler):
    truepost.testing.assert_matches(draw(sampler, draws=8000), EXACT, alpha=1e-4)


def test_nutpie_takes_labels_of_mixed_types():
    draws = truepost.sample(replace(MODEL, coefficients=[0, "slope"]), chains=1, draws=10)
    assert list(draws.posterior["coefficient"]) == ["0", "slope"]


def test_pymc_means_pymcs_own_nuts():
    assert draw("pymc", chains=1, draws=10).posterior.attrs["inference_library"] == "pymc"


@pytest.mark.parametrize(
    ("sampler", "variances"),
    [("advi", 1 / np.diag(np.linalg.inv(EXACT.cov()))), ("full-rank-advi", np.diag(EXACT.cov()))],
)
def test_advi_reaches_its_theoretical_variances(sampler, variances):
    # 40,000 draws measure a variance to 0.7%, and the 10,000 averaged steps fit it to 1.4%: 7% is 4.5 sigma.
    theta = draw(sampler, draws=10_000).posterior["theta"].to_numpy()
    np.testing.assert_allclose(theta.var((0, 1)), variances, rtol=0.07)


def test_laplace_misses_unknown_noise_and_importance_sampling_mends_it():
    model = truepost.load("line-conjugate")
    exact, mended = truepost.solve(model), truepost.sample(model, "importance")
    assert truepost.check(truepost.sample(model, "laplace"), exact).verdict == "fail"
    truepost.testing.assert_matches(mended, exact, alpha=1e-4)
    assert mended.posterior.attrs["pareto_k"] < 0.7


def test_pareto_k_shows_a_proposal_that_is_too_narrow():
    with pm.Model() as heavy:
        pm.StudentT("x", nu=0.5, shape=3)
    assert truepost.sample(heavy, "importance").posterior.attrs["pareto_k"] > 0.7


def test_a_statement_is_compiled_once():
    assert runner(MODEL, "laplace", "centred") is runner(MODEL, "laplace", "centred")


def test_a_samplers_own_error_is_not_taken_for_bad_input():
    with pytest.raises(RuntimeError, match="the sampler raised ValueError: a slip"):
        draw(toy_samplers.raising)
