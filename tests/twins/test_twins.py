"""Every form of every twin has the statement's density, which `check_model` shows without sampling."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph import ancestors, rewrite_graph
from twin_models import (
    GROUPS,
    HALF_NORMAL,
    NOISE_FREE,
    REGULAR,
    SD_PRIORS,
    SEVERAL_SDS,
    SINGULAR_PRIOR,
    TERMS,
    WEIGHTS,
    assert_fault,
    regression,
    varying_trajectory,
)

import truepost
from truepost.twins.forms import PARAMETERISATIONS


def assert_same_density(model, parameterisation="auto"):
    result = truepost.check_model(truepost.to_pymc(model, parameterisation), model)
    assert (result.verdict, result.findings) == ("pass", ()), result


@pytest.mark.parametrize("parameterisation", PARAMETERISATIONS)
@pytest.mark.parametrize("name", [*truepost.catalogue(), *REGULAR])
def test_every_form_has_the_statements_density(name, parameterisation):
    model = REGULAR.get(name) or truepost.load(name)
    if (name, parameterisation) == ("gas", "centred"):
        with pytest.raises(ValueError, match="process_cov is singular"):
            truepost.to_pymc(model, parameterisation)
    else:
        assert_same_density(model, parameterisation)


@pytest.mark.parametrize("parameterisation", PARAMETERISATIONS)
@pytest.mark.parametrize("name", SEVERAL_SDS)
def test_flat_starts_sums_weights_and_groups(name, parameterisation):
    assert_same_density(SEVERAL_SDS[name], parameterisation)


def test_a_sum_with_a_noise_free_sensor():
    assert_same_density(varying_trajectory(T=6, initial_cov=None, process_cov=TERMS, observation_cov=[0, 1]))


@pytest.mark.parametrize(
    ("name", "slip", "phrase"),
    [
        ("flat start", {"initial_cov": 1e4}, "posterior"),
        ("sums", {"process_cov": [TERMS[0] | {"scale": 2.1}, *TERMS[1:]]}, "the prior"),
        ("weights", {"weights": WEIGHTS**2}, "posterior"),
        ("groups", {"groups": [*GROUPS[:2], GROUPS[2] | {"sd": 0.71}]}, "posterior"),
        ("groups", {"groups": [GROUPS[0], GROUPS[1] | {"sd": HALF_NORMAL}, GROUPS[2]]}, "the prior"),
    ],
)
def test_a_slip_in_any_part_fails(name, slip, phrase):
    model = SEVERAL_SDS[name]
    assert_fault(truepost.check_model(truepost.to_pymc(replace(model, **slip)), model), phrase)


def test_auto_refuses_observation_terms_that_no_axes_separate():
    terms = [[[2, 1], [1, 3]], HALF_NORMAL, HALF_NORMAL | {"name": "b", "times": [1, 0]}]
    model = varying_trajectory(T=4, observation_cov=terms)
    with pytest.raises(ValueError, match="no axes make all terms"):
        truepost.to_pymc(model)
    assert_same_density(model, "centred")


@pytest.mark.parametrize("name", SINGULAR_PRIOR)
def test_a_singular_prior_is_sampled_on_its_support(name):
    assert_same_density(SINGULAR_PRIOR[name])
    assert_same_density(SINGULAR_PRIOR[name], "non-centred")
    with pytest.raises(ValueError, match="is singular, so the centred form has no density"):
        truepost.to_pymc(SINGULAR_PRIOR[name], "centred")


@pytest.mark.parametrize("name", NOISE_FREE)
def test_a_noise_free_sensor_is_sampled_on_its_support(name):
    assert_same_density(NOISE_FREE[name])
    with pytest.raises(ValueError, match="no density"):
        truepost.to_pymc(NOISE_FREE[name], "non-centred")


@pytest.mark.parametrize("model", [NOISE_FREE["noise-free sensor"], SINGULAR_PRIOR["no process noise"]])
def test_nuts_passes_on_a_singular_posterior(model):
    assert truepost.validate(model).verdict == "pass"


def test_nuts_passes_with_a_sharp_sensor_that_mixes_the_state():
    assert truepost.validate(varying_trajectory(noise=1e-10)).verdict == "pass"


def test_a_posterior_that_is_one_point_has_no_twin():
    with pytest.raises(ValueError, match="no density for NUTS"):
        truepost.to_pymc(truepost.Trajectory([1, 2, 3], 1, 1, 1, 0, 0, 1))
    with pytest.raises(ValueError, match="no density for NUTS"):
        truepost.to_pymc(truepost.Trajectory([1, 2, 3], 1, 0, 1, 1, 0, 0), "non-centred")


@pytest.mark.parametrize("prior", SD_PRIORS, ids=lambda prior: prior["prior"])
def test_each_noise_prior_means_the_same_to_twin_and_closed_form(prior):
    assert_same_density(regression(noise_sd=prior))


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**32),
    T=st.integers(1, 40),
    n=st.integers(1, 4),
    m=st.integers(1, 3),
    noise=st.sampled_from([1e-8, 1, 100, 1e6]),
    unit=st.sampled_from([1e-9, 1, 1e9]),
)
def test_the_knots_hold_at_any_spacing_and_in_any_units(seed, T, n, m, noise, unit):
    model = varying_trajectory(seed, T, n, m, noise)
    lengths = {
        name: unit * getattr(model, name) for name in ("y", "initial_mean", "inputs", "observation_offset")
    }
    areas = {
        name: unit**2 * getattr(model, name) for name in ("process_cov", "observation_cov", "initial_cov")
    }
    assert_same_density(replace(model, **lengths, **areas))


def test_an_unknown_parameterisation_is_refused():
    with pytest.raises(ValueError, match="parameterisation must be one of"):
        truepost.to_pymc(regression(), "centered")


def test_the_graph_of_an_unknown_process_sd_does_not_grow_with_the_steps():
    walk = truepost.Trajectory(np.zeros(200), 1, {"prior": "half-normal", "scale": 1}, 1, 1, 0, 1)
    graph = rewrite_graph(truepost.to_pymc(walk).logp(), include=("canonicalize", "specialize"))
    assert max(len(v.owner.inputs) for v in ancestors([graph]) if v.owner) < 32
