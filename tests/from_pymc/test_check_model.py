from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc_models import X, Y, build
from trajectories import hard_models, in_units, random_model

import truepost
from truepost import Regression, Trajectory, check_model, to_pymc

FORMS = ("auto", "centred", "non-centred")
LINE = Regression(np.c_[np.ones(6), X], Y, noise_sd=0.5, prior_cov=4.0)
UNKNOWN = replace(LINE, noise_sd={"prior": "half-normal", "scale": 2})


def users_line(noise=lambda: 0.5, likelihood=pm.Normal):
    def model():
        intercept, slopes = pm.Normal("intercept", 0, 2), pm.Normal("slopes", 0, 2, shape=3)
        likelihood("y", mu=intercept + X @ slopes, sigma=noise(), observed=Y)

    return build(model)


def assert_clean_pass(result):
    assert (result.verdict, result.findings) == ("pass", ())


def assert_fault(result, *words):
    assert result.verdict == "fail"
    assert {finding.source for finding in result.findings} == {"model"}
    assert all(word in result.findings[0].message for word in words), result.findings


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [name for name in truepost.catalogue() if truepost.load(name).is_proper])
def test_catalogue_twins_pass_with_the_right_evidence(name, form):
    model = truepost.load(name)
    assert_clean_pass(check_model(to_pymc(model, form), model))


SINGLE_POINTS = (
    "nothing random",
    "all states read exactly",
    "line read exactly",
    "repeat among correlated sensors",
)


@pytest.mark.parametrize("name", [name for name in hard_models() if name not in SINGLE_POINTS])
def test_hard_models_raise_no_false_alarm(name):
    model = hard_models()[name]
    assert check_model(to_pymc(model), model).verdict == "pass"


@pytest.mark.parametrize("name", SINGLE_POINTS)
def test_a_posterior_that_is_a_single_point_has_no_twin(name):
    with pytest.raises(ValueError, match="single point"):
        to_pymc(hard_models()[name])


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([1e-9, 1.0, 1e9]), st.sampled_from(FORMS))
def test_right_twins_pass_and_a_variance_a_thousandth_off_fails_in_any_units(seed, unit, form):
    model = in_units(random_model(seed, varying=True, gaps=0.3), unit, 1 / unit)
    assert_clean_pass(check_model(to_pymc(model, form), model))
    assert_fault(
        check_model(to_pymc(replace(model, process_cov=1.001 * model.process_cov), form), model), "x["
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_transition_one_step_late_fails(form):
    model = random_model(varying=True)
    late = replace(model, transition=np.roll(model.transition, 1, axis=0))
    assert_fault(check_model(to_pymc(late, form), model), "x[")


@pytest.mark.parametrize("form", FORMS)
def test_one_mistyped_step_of_many_is_located(form):
    y = np.random.default_rng(0).normal(size=(2000, 2)).cumsum(0) + 1e9
    model = Trajectory(y, 1, 0.25, 1, 0.01, 1e9, 1, states=["east", "north"])
    assert_clean_pass(check_model(to_pymc(model, form), model))
    y[1234, 1] += 0.02
    assert_fault(check_model(to_pymc(replace(model, y=y), form), model), "x[1234, north]", "mean")


def test_a_variance_given_as_an_sd_fails_and_says_how_names_were_matched():
    assert_clean_pass(check_model(users_line(), LINE))
    result = check_model(users_line(lambda: 0.25), LINE)
    assert_fault(result, "theta[")
    assert "['intercept', 'slopes']" in result.findings[-1].message


@pytest.mark.parametrize("extra", [False, True])
def test_a_fault_in_the_correlations_alone_fails(extra):
    def model():
        theta = pm.MvNormal("theta", np.zeros(2), [[1, -0.01], [-0.01, 1]])
        if extra:
            pm.Normal("other", theta.sum())

    prior = Regression(np.eye(2), [np.nan, np.nan], noise_sd=1, prior_cov=[[1, 0.01], [0.01, 1]])
    assert_fault(check_model(build(model), prior), "theta[0] and theta[1]", "correlation")


def test_a_missing_normaliser_is_noted_and_passes():
    def model():
        beta = pm.Normal("beta", 0, 2, shape=4)
        pm.Potential("fit", -0.5 * (((Y - LINE.X @ beta) / 0.5) ** 2).sum())

    result = check_model(build(model), LINE)
    assert result.verdict == "pass"
    assert f"{6 * np.log(0.5 * np.sqrt(2 * np.pi)):+.6g}" in result.findings[0].message
    assert "could not be held" not in result._repr_html_()


def test_a_pass_says_what_it_covers():
    model = users_line(lambda: pm.HalfNormal("sigma", 2))
    with model:
        pm.Normal("forecast", model["intercept"])
    coverage = check_model(model, UNKNOWN, names={"theta": ["intercept", "slopes"]}).coverage
    assert coverage.variables == ("theta", "noise_sd")
    assert "3 values of noise_sd" in ", ".join(coverage.tested)
    assert coverage.untested == ("the PyMC model's other variables, forecast",)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_walk_with_imputed_gaps_is_matched_by_shape():
    y = np.where([0, 1, 0, 0, 1, 0], np.nan, Y)

    def model():
        level = pm.Deterministic("level", 0.5 * pm.Normal("steps", shape=6).cumsum())
        pm.Normal("y", level, 0.3, observed=y)

    assert_clean_pass(check_model(build(model), Trajectory(y, 1, 0.25, 1, 0.09, 0, 0.25)))
    assert_fault(check_model(build(model), Trajectory(y, 1, 0.25, 1, 0.3, 0, 0.25)), "x[")


def test_names_order_the_parts():
    swapped = replace(LINE, X=np.c_[X, np.ones(6)])
    assert_fault(check_model(users_line(), swapped))
    assert_clean_pass(check_model(users_line(), swapped, names={"theta": ["slopes", "intercept"]}))


@pytest.mark.parametrize(
    ("names", "message"),
    [({"beta": "slopes"}, "key 'beta'"), ({"theta": "slope"}, "slopes"), ({"theta": "slopes"}, "shape")],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        check_model(users_line(), LINE, names=names)


def test_swapped_arguments_are_refused():
    with pytest.raises(ValueError, match="and then a Regression"):
        check_model(LINE, users_line())


def test_a_model_of_another_kind_fails_with_a_finding():
    robust = users_line(likelihood=lambda *a, **k: pm.StudentT(*a, nu=1000, **k))
    assert_fault(check_model(robust, LINE), "y (StudentT)")
    assert_fault(check_model(users_line(lambda: pm.HalfNormal("sigma", 2)), LINE), "sigma")
    assert_fault(check_model(users_line(), UNKNOWN), "noise_sd")


@pytest.mark.parametrize("prior_cov", [4.0, None])
def test_the_prior_of_an_unknown_sd_is_compared(prior_cov):
    model = replace(UNKNOWN, prior_cov=prior_cov)
    assert_clean_pass(check_model(to_pymc(model), model))
    wider = replace(model, noise_sd={"prior": "half-normal", "scale": 2.01})
    assert_fault(check_model(to_pymc(wider), model), "noise_sd", "prior")


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_wrong_prior_is_seen_far_from_its_typical_value(unit):
    rng = np.random.default_rng(0)
    y = unit * rng.normal(size=200)
    model = Regression(np.ones(200), y, noise_sd={"prior": "flat"}, prior_cov=None)
    twin = to_pymc(model, "centred")
    assert_clean_pass(check_model(twin, model))
    with twin:
        pm.Potential("jeffreys", -pt.log(twin["noise_sd"]))
    assert_fault(check_model(twin, model), "noise_sd", "prior")


@pytest.mark.parametrize("form", FORMS)
def test_a_long_chain_of_coupled_states_passes(form):
    y = np.random.default_rng(0).normal(size=(500, 2)).cumsum(0)
    model = replace(truepost.load("tracking"), y=y, time=None)
    assert_clean_pass(check_model(to_pymc(model, form), model))


def test_a_truncated_prior_fails():
    truncated = users_line(lambda: pm.TruncatedNormal("sigma", 0, 2, lower=0, upper=100))
    assert_fault(check_model(truncated, UNKNOWN), "(0, 100)")


def test_an_sd_may_be_a_deterministic():
    model = users_line(lambda: pm.Deterministic("noise_sd", pt.exp(pm.Normal("log_sd", 0.3, 0.7))))
    statement = replace(LINE, noise_sd={"prior": "log-normal", "mu": 0.3, "sigma": 0.7})
    assert_clean_pass(check_model(model, statement))


@pytest.mark.parametrize("twin", [truepost.to_pymc, truepost.to_numpyro])
@pytest.mark.parametrize("unit", [0.01, 0.3])
def test_a_wrong_prior_is_seen_where_an_sds_posterior_reaches_zero(twin, unit):
    """A smooth series leaves the observations' sd near zero, far below the prior's typical value."""
    y = unit * np.random.default_rng(0).standard_normal(40).cumsum().cumsum() / 5

    def model(scale):
        level_sd, observation_sd = ({"prior": "half-normal", "scale": s} for s in (unit, scale * unit))
        return truepost.structural(y, level_sd=level_sd, observation_sd=observation_sd)

    for stated, written in (1, 20), (20, 1):
        result = truepost.check_model(twin(model(written), "centred"), model(stated))
        assert (result.verdict, result.findings[0].kind) == ("fail", "scale")
    assert truepost.check_model(twin(model(20), "centred"), model(20)).verdict == "pass"
