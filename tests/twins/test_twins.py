"""Every form of every twin has the statement's density, which `check_model` shows without sampling."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truepost
from truepost.twins.forms import PARAMETERISATIONS


def assert_same_density(model, parameterisation="auto"):
    result = truepost.check_model(truepost.to_pymc(model, parameterisation), model)
    assert (result.verdict, result.findings) == ("pass", ()), result


def covariances(rng, count, size, rank=None):
    roots = rng.standard_normal((count, size, size + 2 if rank is None else rank))
    return roots @ roots.mT


def varying_trajectory(seed=0, T=14, n=3, m=2, noise=10.0, **changes):
    """Every matrix, input and offset differs at each step, and a third of the entries are gaps."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((T, m)) < 1 / 3, np.nan, rng.standard_normal((T, m)))
    arguments = {
        "y": y,
        "transition": 0.5 * np.eye(n) + 0.3 * rng.standard_normal((T - 1, n, n)),
        "process_cov": covariances(rng, T - 1, n),
        "observation": rng.standard_normal((T, m, n)),
        "observation_cov": noise * covariances(rng, T, m),
        "initial_mean": rng.standard_normal(n),
        "initial_cov": covariances(rng, 1, n)[0],
        "inputs": rng.standard_normal((T - 1, n)),
        "observation_offset": rng.standard_normal((T, m)),
    }
    return truepost.Trajectory(**arguments | changes)


def regression(**changes):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((12, 2)) + 5, np.full(12, 2.0)])
    y = np.where(np.arange(12) == 3, np.nan, rng.standard_normal(12))
    arguments = {"X": X, "y": y, "noise_sd": 0.5, "prior_mean": [1, 2, 3], "prior_cov": 2 + np.eye(3)}
    return truepost.Regression(**arguments | changes)


def vector_regression():
    rng = np.random.default_rng(1)
    y = np.array([[1, 2], [np.nan, 1], [np.nan, np.nan], [0, 3]])
    X = rng.standard_normal((4, 2, 5))
    return truepost.Regression(X, y, noise_cov=covariances(rng, 4, 2))


HALF_NORMAL = {"prior": "half-normal", "scale": 2}
REGULAR = {
    "varying": varying_trajectory(),
    "one step": varying_trajectory(T=1),
    "nothing seen": varying_trajectory(y=np.full((14, 2), np.nan)),
    "unknown process noise": varying_trajectory(process_cov=HALF_NORMAL | {"times": [1, 2, 3]}),
    "regression": regression(),
    "flat prior": regression(prior_cov=None),
    "tight prior": regression(prior_cov=1e-6 * (50 + np.eye(3))),
    "noise by row": regression(noise_sd=np.linspace(0.1, 2, 12)),
    "vector measurements": vector_regression(),
}
SINGULAR_PRIOR = {
    "rank-one noise": varying_trajectory(process_cov=covariances(np.random.default_rng(2), 13, 3, rank=1)),
    "no process noise": varying_trajectory(process_cov=0.0),
    "a constant in the state": varying_trajectory(transition=1.0, process_cov=[1, 1, 0]),
    "known start": varying_trajectory(initial_cov=0.0),
    "a known coefficient": regression(prior_cov=[1, 0, 1]),
}
NOISE_FREE = {
    "noise-free sensor": varying_trajectory(observation_cov=[0, 1]),
    "shared sensor noise": varying_trajectory(observation_cov=np.ones((2, 2))),
}


@pytest.mark.parametrize("parameterisation", PARAMETERISATIONS)
@pytest.mark.parametrize("name", [*truepost.catalogue(), *REGULAR])
def test_every_form_has_the_statements_density(name, parameterisation):
    assert_same_density(REGULAR.get(name) or truepost.load(name), parameterisation)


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


@pytest.mark.parametrize(
    "prior",
    [
        {"prior": "half-cauchy", "scale": 2},
        {"prior": "half-student-t", "nu": 4, "scale": 2},
        {"prior": "exponential", "scale": 2},
        {"prior": "gamma", "shape": 3, "scale": 2},
        {"prior": "inverse-gamma", "shape": 3, "scale": 2},
        {"prior": "log-normal", "mu": -1, "sigma": 2},
        {"prior": "uniform", "lower": 0.5, "upper": 9},
        {"prior": "flat"},
    ],
    ids=lambda prior: prior["prior"],
)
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
