"""NumPyro's twins, and `check_model` on models that a user writes in NumPyro."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from twin_models import (
    BOTH_UNKNOWN,
    CONJUGATE,
    NOISE_FREE,
    REGULAR,
    SD_PRIORS,
    SEASONAL,
    SEVERAL_SDS,
    SINGULAR_PRIOR,
    assert_fault,
    regression,
    slips,
    varying_trajectory,
)

import truepost
from truepost import check_model, to_numpyro
from truepost.api.check_twin import check_twin
from truepost.exact.hyperparameters.priors import log_prior
from truepost.models.prior import as_prior
from truepost.twins.numpyro.priors import sd_prior

MODELS = REGULAR | SINGULAR_PRIOR | NOISE_FREE | {"conjugate": CONJUGATE, "both unknown": BOTH_UNKNOWN}
MODELS["flat sd"] = regression(noise_sd={"prior": "flat"}, prior_cov=None)
# Its posterior lies hard against the bound, where a logit has all but stopped moving.
MODELS["sd at a bound"] = regression(noise_sd={"prior": "uniform", "lower": 0, "upper": 0.001})
LINE = truepost.load("line")
UNKNOWN = replace(LINE, noise_sd={"prior": "half-normal", "scale": 1})


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("auto", name)
        for name in ("both unknown", "noise-free sensor", "conjugate", "flat sd", "sd at a bound")
    ]
    + [("centred", name) for name in ("both unknown", "one step", "vector measurements", "flat prior")]
    + [
        ("non-centred", name)
        for name in ("both unknown", "rank-one noise", "conjugate", "a known coefficient")
    ],
)
def test_a_twin_has_the_statements_density(form, name):
    result = check_model(to_numpyro(MODELS[name], form), MODELS[name])
    assert (result.verdict, result.findings) == ("pass", ()), result


@pytest.mark.parametrize("form", ["auto", "centred", "non-centred"])
@pytest.mark.parametrize("name", ["sums", "groups"])
def test_flat_starts_sums_weights_and_groups(name, form):
    result = check_model(to_numpyro(SEVERAL_SDS[name], form), SEVERAL_SDS[name])
    assert (result.verdict, result.findings) == ("pass", ()), result


def test_a_partition_of_the_data():
    result = check_model(to_numpyro(SEASONAL), SEASONAL)
    assert (result.verdict, result.findings) == ("pass", ()), result


def test_a_slip_in_a_groups_prior_fails():
    model = SEVERAL_SDS["groups, known noise"]
    wrong = replace(model, groups=[replace(model.groups[0], sd=as_prior("sd", SD_PRIORS[0]))])
    assert_fault(check_model(to_numpyro(wrong), model), "site_sd: the prior")


@pytest.mark.parametrize("prior", SD_PRIORS, ids=lambda prior: prior["prior"])
def test_each_noise_prior_means_the_same_to_twin_and_closed_form(prior):
    numpyro.enable_x64()
    prior, sds = as_prior("sd", prior), np.array([0.6, 2.0, 8.0])
    np.testing.assert_allclose(sd_prior(prior).log_prob(sds), log_prior((prior,), sds[:, None]), rtol=1e-9)


def test_a_form_with_no_density_is_refused_as_in_pymc():
    for to_twin in to_numpyro, truepost.to_stan:
        with pytest.raises(ValueError, match="is singular, so the centred form has no density"):
            to_twin(SINGULAR_PRIOR["known start"], "centred")
        with pytest.raises(ValueError, match="observation_cov is singular"):
            to_twin(NOISE_FREE["noise-free sensor"], "non-centred")
        for form in "auto", "non-centred":
            with pytest.raises(ValueError, match="a single point"):
                to_twin(truepost.Trajectory([1, 2, 3], 1, 0, 1, 1, 0, 0), form)


@pytest.mark.parametrize("slip", slips(REGULAR["varying"]))
def test_a_slip_fails(slip):
    model = REGULAR["varying"]
    assert_fault(check_model(to_numpyro(slips(model)[slip], "non-centred"), model), "x[", "posterior mean")


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_units_change_no_verdict(unit, offset):
    def walk(variance):
        y = offset + unit * np.sin(np.arange(9))
        return truepost.Trajectory(y, 1, variance * unit**2, 1, unit**2, offset, unit**2)

    assert check_model(to_numpyro(walk(1)), walk(1)).verdict == "pass"
    assert_fault(check_model(to_numpyro(walk(1.01)), walk(1)), "x[")


def test_a_posterior_that_float64_cannot_resolve_is_inconclusive():
    model = truepost.Regression(np.ones(4), 1e15 + np.arange(4), 1.0, prior_cov=None)
    assert check_model(to_numpyro(model, "centred"), model).verdict == "inconclusive"


def users_line(sigma=lambda: 0.15, slope=None, noise=dist.Normal):
    alpha = numpyro.sample("alpha", dist.Normal())
    beta = numpyro.sample("beta", slope or dist.Normal())
    with numpyro.plate("rows", len(LINE.y)):
        numpyro.sample("y", noise(alpha + beta * LINE.X[:, 1], sigma()), obs=LINE.y)


def line_with(prior, to_sd=None, **options):
    """A line whose noise sd is a function of one parameter."""

    def model():
        sd = numpyro.sample("raw", prior)
        sd = numpyro.deterministic("sigma", to_sd(sd)) if to_sd else sd
        users_line(lambda: sd, **options)

    return model


def test_a_users_variables_are_matched_by_shape_or_by_name():
    assert check_model(users_line, LINE).verdict == "pass"
    assert_fault(check_model(users_line, LINE, names={"theta": ["beta", "alpha"]}), "theta[")
    assert_fault(check_model(partial(users_line, lambda: 0.15**2), LINE), "sd is", "['alpha', 'beta']")
    with pytest.raises(ValueError, match=r"but the NumPyro model has \['alpha', 'beta'\]"):
        check_model(users_line, LINE, names={"theta": "slope"})


def test_an_sd_may_be_a_function_of_a_parameter():
    half_cauchy = replace(LINE, noise_sd={"prior": "half-cauchy", "scale": 1})
    assert check_model(line_with(dist.Uniform(0, np.pi / 2), jnp.tan), half_cauchy).verdict == "pass"
    on_the_variance = line_with(dist.HalfNormal(), jnp.sqrt)
    assert_fault(check_model(on_the_variance, UNKNOWN, names={"noise_sd": "sigma"}), "noise_sd: the prior")


@pytest.mark.parametrize(
    ("model", "statement", "phrase"),
    [
        (line_with(dist.HalfNormal(1.1)), UNKNOWN, "noise_sd: the prior"),
        (line_with(dist.TruncatedNormal(low=0, high=20)), UNKNOWN, "has no density at noise_sd"),
        (
            line_with(dist.Uniform(0, 2)),
            replace(LINE, noise_sd=SD_PRIORS[6] | {"lower": 0, "upper": 1}),
            "rules out",
        ),
        (users_line, UNKNOWN, "no such sd"),
        (line_with(dist.HalfNormal()), LINE, "Gaussian"),
        (partial(users_line, noise=partial(dist.StudentT, 30)), LINE, "Gaussian"),
        (partial(users_line, slope=dist.TruncatedNormal(low=0)), LINE, "Gaussian"),
        (partial(users_line, slope=dist.Laplace()), LINE, ""),
    ],
    ids=["scale", "narrower", "wider", "fixed sd", "unknown sd", "robust", "bounded", "lasso"],
)
def test_another_model_fails(model, statement, phrase):
    assert_fault(check_model(model, statement), phrase)


def test_a_wrong_correlation_alone_fails():
    def prior(correlation):
        return truepost.Regression(
            np.ones((1, 2)), [np.nan], 1.0, prior_cov=[[1, correlation], [correlation, 1]]
        )

    assert_fault(check_model(to_numpyro(prior(0.5), "centred"), prior(-0.5)), "correlation is 0.5")


def test_an_improper_posterior_fails():
    def model():
        numpyro.sample("unused", dist.ImproperUniform(dist.constraints.real, (), ()))
        to_numpyro(LINE, "centred")()

    assert_fault(check_model(model, LINE), "not a proper Gaussian")


def test_a_scan_with_its_gaps_as_parameters_passes():
    y = np.array([0.3, 1.0, np.nan, 0.2])

    def walk():
        def move(level, _):
            level = numpyro.sample("later", dist.Normal(level, 0.5))
            return level, level

        first = numpyro.sample("first", dist.Normal(0, 2))
        level = jnp.append(first, scan(move, first, None, length=3)[1])
        numpyro.sample("y", dist.Normal(level[~np.isnan(y)], 0.3), obs=y[~np.isnan(y)])
        numpyro.sample("gap", dist.Normal(level[2], 0.3))

    result = check_model(
        walk, truepost.Trajectory(y, 1, 0.25, 1, 0.09, 0, 4), names={"x": ["first", "later"]}
    )
    assert result.verdict == "pass"
    assert "other variables, gap" in str(result)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match=r"functools\.partial"):
        check_model(lambda X, y: None, LINE)
    with pytest.raises(ValueError, match="count is discrete"):
        check_model(lambda: numpyro.sample("count", dist.Poisson(1.0)), LINE)
    with pytest.raises(ValueError, match="checked up to 3,000"):
        check_model(users_line, truepost.Trajectory(np.zeros(3001), 1, 1, 1, 1, 0, 1))


def test_a_long_twin_is_checked_on_its_first_steps(monkeypatch):
    model = varying_trajectory(T=1200)
    assert check_twin(model, "numpyro", "auto").verdict == "pass"
    wrong = lambda model, form: to_numpyro(slips(model)["transposed matrix"], form)  # noqa: E731
    monkeypatch.setattr("truepost.api.sample.to_numpyro", wrong)
    assert_fault(truepost.validate(model, "blackjax"), "the NumPyro model's posterior")
