"""Stan's twins and its sampler. A compilation is slow, so these tests run seven programs in all."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import pytest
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
)

import truepost
from truepost import StanProgram, check_model, to_stan
from truepost.sampling.cmdstan import cmdstan_home, executable
from truepost.studies.compare import default_methods

MODELS = REGULAR | SINGULAR_PRIOR | NOISE_FREE | {"conjugate": CONJUGATE, "both unknown": BOTH_UNKNOWN}
MODELS |= {prior["prior"]: regression(noise_sd=prior) for prior in SD_PRIORS}
MODELS |= SEVERAL_SDS | {"seasonal": SEASONAL}
LINE = truepost.load("line")
USERS_LINE = """
data { int N; vector[N] t, y; real scale, power, least; int has_jacobian; }
parameters { real<lower=least> alpha; real log_sigma; real<offset=1, multiplier=exp(log_sigma)> beta; }
transformed parameters {
  real sigma = exp(log_sigma);
  if (has_jacobian) jacobian += log_sigma;
}
model {
  alpha ~ std_normal();
  beta ~ std_normal();
  sigma ~ normal(0, scale);
  y ~ normal(alpha + beta * t, sigma ^ power);
}
generated quantities { real y_new = normal_rng(alpha, sigma); }
"""
USERS_DATA = {
    "N": 16,
    "t": LINE.X[:, 1],
    "y": LINE.y,
    "scale": 1,
    "power": 1,
    "least": -np.inf,
    "has_jacobian": 1,
}
UNKNOWN = replace(LINE, noise_sd={"prior": "half-normal", "scale": 1})


@pytest.fixture
def cmdstan():
    try:
        return cmdstan_home()
    except ValueError as error:
        (pytest.fail if os.environ.get("TRUEPOST_REQUIRE_STAN") else pytest.skip)(str(error))


@pytest.mark.parametrize(
    ("form", "name"),
    [("auto", name) for name in ("both unknown", "noise-free sensor", "vector measurements", "conjugate")]
    + [("auto", prior["prior"]) for prior in SD_PRIORS]
    + [
        ("auto", "seasonal"),
        ("auto", "sums"),
        ("auto", "groups"),
        ("non-centred", "sums"),
        ("centred", "groups"),
    ]
    + [("centred", "both unknown"), ("non-centred", "conjugate")]
    + [("non-centred", name) for name in ("varying", "one step", "nothing seen", "rank-one noise")],
)
def test_a_twin_has_the_statements_density(cmdstan, form, name):
    result = check_model(to_stan(MODELS[name], form), MODELS[name])
    assert (result.verdict, result.findings) == ("pass", ()), result


def test_every_textbook_program_is_valid_stan_and_is_given_its_data(cmdstan, tmp_path):
    import cmdstanpy

    models = [*REGULAR.values(), CONJUGATE, BOTH_UNKNOWN, *(MODELS[prior["prior"]] for prior in SD_PRIORS)]
    models += SEVERAL_SDS.values()
    twins = [to_stan(model, form) for model, form in product(models, ["centred", "non-centred"])]
    for twin in {twin.code: twin for twin in twins}.values():
        (source := tmp_path / "twin.stan").write_text(twin.code)
        assert set(cmdstanpy.compilation.src_info(str(source))["inputs"]) == set(twin.data)


def test_numbers_names_and_labels_stay_out_of_the_code():
    odd = regression(coefficients=["real", "for */ {", "β"], name="model }", noise_sd=7.0)
    for form in "auto", "centred", "non-centred":
        assert to_stan(odd, form).code == to_stan(LINE, form).code
    assert len({to_stan(model).code for model in MODELS.values()}) == 1


@pytest.mark.parametrize("slip", slips(REGULAR["varying"]))
def test_a_slip_fails(cmdstan, slip):
    model = REGULAR["varying"]
    assert_fault(check_model(to_stan(slips(model)[slip], "non-centred"), model), "x[", "the Stan program's")


def test_a_users_program_passes_with_its_own_names_and_jacobians(cmdstan):
    result = check_model(StanProgram(USERS_LINE, USERS_DATA), UNKNOWN)
    assert result.verdict == "pass", result
    assert "other variables, log_sigma, y_new" in str(result)


@pytest.mark.parametrize(
    ("slip", "phrase"),
    [
        ({"has_jacobian": 0}, "noise_sd: the prior"),
        ({"scale": 1.1}, "noise_sd: the prior"),
        ({"power": 2}, "posterior sd is"),
        ({"N": 15, "t": LINE.X[1:, 1], "y": LINE.y[1:]}, "posterior mean is"),
        ({"least": -0.6}, "Gaussian"),
    ],
)
def test_a_users_slip_fails(cmdstan, slip, phrase):
    assert_fault(check_model(StanProgram(USERS_LINE, USERS_DATA | slip), UNKNOWN), phrase)


def test_a_program_that_does_not_run_is_refused_in_stans_words(cmdstan):
    with pytest.raises(ValueError, match=r"(?s)cannot start on its data.*variable name=t"):
        check_model(StanProgram(USERS_LINE, {"N": 16}), UNKNOWN)
    with pytest.raises(ValueError, match=r"(?s)could not compile.*nonesuch"):
        check_model(StanProgram("model { nonesuch ~ normal(0, 1); }"), LINE)
    with pytest.raises(ValueError, match="not its path"):
        StanProgram("line.stan")


def test_a_seed_gives_the_same_labelled_draws_in_full_precision(cmdstan):
    y = 1e9 + np.arange(12.0).reshape(4, 3)
    model = truepost.Trajectory(y, 1, 1, 1, 1e-8, 1e9, 1, states=["real", "for */ {", "β"])
    first, other, again = (truepost.sample(model, "stan", 2, 50, seed) for seed in (2**60, 2, 2**60))
    x = first.posterior["x"]
    assert (x.dims, list(x["state"])) == (("chain", "draw", "time", "state"), list(model.states))
    assert first["sample_stats"]["diverging"].shape == (2, 50)
    assert x.equals(again.posterior["x"])
    assert not x.equals(other.posterior["x"])
    assert 5e-5 < (x - y).std() < 2e-4


def test_the_variables_that_a_user_named_come_back_under_their_names(cmdstan):
    model = SEVERAL_SDS["groups"]
    assert all("site" not in to_stan(model, form).code for form in ("auto", "centred", "non-centred"))
    draws = truepost.sample(model, "stan", 2, 50).posterior
    assert tuple(draws.data_vars) == model.layout.names
    assert (list(draws["group2"]["group2_levels"]), draws["real_sd"].shape) == (["a", "b", "c"], (2, 50))


def test_two_callers_at_once_compile_a_program_once(cmdstan, tmp_path, monkeypatch):
    compiled = []

    def compile_stan_file(source, **_):
        compiled.append(source.read_text())
        time.sleep(0.2)
        return source

    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("cmdstanpy.compile_stan_file", compile_stan_file)
    with ThreadPoolExecutor() as pool:
        first, second, other = pool.map(executable, ["model {}", "model {}", "model { }"])
    assert sorted(compiled) == ["model { }", "model {}"]
    assert first == second != other


def test_without_cmdstan_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    for call in truepost.sample, truepost.validate, truepost.compare:
        with pytest.raises(ValueError, match="conda install -c conda-forge cmdstan"):
            call(replace(LINE), "stan")
    assert "stan" not in default_methods()
    monkeypatch.setitem(sys.modules, "cmdstanpy", None)
    with pytest.raises(ValueError, match=r"optional extra \[stan\]"):
        check_model(to_stan(LINE), LINE)


def test_stan_refuses_what_has_no_stan_twin():
    with pm.Model() as model:
        pm.Normal("x")
    with pytest.raises(ValueError, match="only the Stan twin"):
        truepost.sample(model, "stan")
    with pytest.raises(ValueError, match="only the Stan twin"):
        truepost.audit(sampler="stan")


def test_the_other_languages_validate_without_pymc(cmdstan):
    script = """
import sys, truepost
model = truepost.load("line-conjugate")
print(*(truepost.validate(model, name).verdict for name in ("stan", "numpyro", "blackjax")))
print(*{"pymc", "pytensor"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["pass"] * 3, done.stderr
