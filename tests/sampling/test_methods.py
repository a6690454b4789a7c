from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import toy_samplers
from scipy import stats

import truepost
from truepost.api.sample import runner
from truepost.sampling.methods import METHODS
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request
from truepost.sampling.user import load_function

# Two coefficients with a posterior correlation of about -0.9.
TIMES = np.linspace(0, 4, 16)
MODEL = truepost.Regression(
    np.column_stack([np.ones(16), TIMES]), np.sin(TIMES), noise_sd=0.5, coefficients=["level", "slope"]
)
EXACT = truepost.solve(MODEL)


def draw(sampler, **options):
    return truepost.sample(MODEL, sampler, parameterisation="centred", **options)


@pytest.mark.parametrize("sampler", [*(m for m in METHODS if m != "stan"), toy_samplers.independent])
def test_a_seed_gives_the_same_labelled_draws_whatever_ran_before(sampler):
    first, other, again = (draw(sampler, chains=2, draws=50, seed=seed).posterior for seed in (1, 2, 1))
    assert first["theta"].dims == ("chain", "draw", "coefficient")
    assert first["theta"].shape == (2, 50, 2)
    assert list(first["coefficient"]) == ["level", "slope"]
    assert first.attrs["sampler"] == (sampler if isinstance(sampler, str) else "toy_samplers:independent")
    np.testing.assert_array_equal(first["theta"], again["theta"])
    assert not np.array_equal(first["theta"], other["theta"])
    assert not np.array_equal(first["theta"][0], first["theta"][1])


@pytest.mark.parametrize(
    "sampler", ["nutpie-low-rank", "numpyro", "blackjax", "metropolis", "smc", "laplace", "importance"]
)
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


def test_a_samplers_exit_is_a_crash():
    with pytest.raises(RuntimeError, match=r"the sampler called sys.exit\(None\)"):
        truepost.validate(MODEL, toy_samplers.exiting)


def test_a_sampler_is_recorded_by_the_name_that_was_typed(tmp_path, monkeypatch):
    (tmp_path / "typed.py").write_text("from toy_samplers import independent as right")
    (tmp_path / "leaves.py").write_text("raise SystemExit(0)")
    monkeypatch.syspath_prepend(tmp_path)
    assert truepost.validate(MODEL, load_function("typed:right")).run.sampler == "typed:right"
    with pytest.raises(RuntimeError, match=r"called sys.exit\(0\)"):
        load_function("leaves:sampler")


def test_metropolis_tunes_each_variable_in_each_run():
    with pm.Model() as model:
        pm.Normal("narrow", 0, 0.01, shape=3)
        pm.Normal("wide", 0, 100)
    run = runner(model, "metropolis", "auto")
    first, _, again = (run(Request(2, 20, seed, cores=1)).draws for seed in (1, 2, 1))
    narrow, wide = np.sort(first["sample_stats"]["scaling"].to_numpy()).T
    assert narrow.max() < 0.1
    assert wide.min() > 10
    assert first["posterior"].equals(again["posterior"])


# A jitter of ±1 lands inside the support of all 30 sds once in 5,600 tries.
with pm.Model() as NARROW_SUPPORT:
    pm.Normal("y", 0, pm.Normal("sigma", 0.5, 0.2, shape=30), observed=np.full(30, 0.4))
# The initial point is on the edge of the support.
with pm.Model() as NO_DENSITY_AT_THE_CENTRE:
    pm.Normal("y", 0, pm.Normal("sigma", 0, 1), observed=np.linspace(-1, 1, 200))


@pytest.mark.parametrize(
    ("model", "sampler"),
    [(NARROW_SUPPORT, name) for name in ("nutpie", "pymc", "numpyro", "metropolis")]
    + [(NO_DENSITY_AT_THE_CENTRE, name) for name in ("metropolis", "laplace", "importance")],
)
def test_every_method_starts_inside_the_support(model, sampler):
    sigma = truepost.sample(model, sampler, chains=2, draws=20).posterior["sigma"]
    assert (sigma > 0).all()
    assert (sigma.std("draw") > 0).any()


def test_a_users_sampler_starts_where_the_gradient_is_finite_too():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("kink", pm.math.sqrt(pm.math.maximum(x, 0) ** 2))

    def stay(logp, grad, start, draws, rng):
        return np.tile(start, (draws, 1))

    assert (truepost.sample(model, stay, chains=20, draws=1).posterior["x"] > 0).all()


def test_a_density_that_is_nowhere_finite_is_refused():
    with pm.Model() as model:
        pm.Normal("y", 0, -abs(pm.Normal("x")), observed=1.0)
    with pytest.raises(ValueError, match="give an initval"):
        truepost.sample(model)


def test_metropolis_takes_discrete_variables():
    with pm.Model() as model:
        pm.Poisson("count", pm.HalfNormal("rate", 5))
    counts = truepost.sample(model, "metropolis", chains=1, draws=200).posterior["count"]
    assert counts.dtype.kind == "i"
    assert counts.std() > 0


def test_a_users_sampler_may_trace_the_density_with_jax():
    import jax

    def traced(logp, grad, start, draws, rng):
        assert jax.jit(logp)(start) == pytest.approx(logp(start), rel=1e-12)
        return toy_samplers.independent(logp, jax.jit(grad), start, draws, rng)

    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        truepost.sample(replace(MODEL), traced)
    with jax.enable_x64():
        assert truepost.validate(MODEL, traced).verdict == "pass"


def test_pymcs_samplers_start_under_any_transform():
    with pm.Model(name="inner") as model:
        upper = pm.HalfNormal("upper", default_transform=pm.distributions.transforms.log_exp_m1)
        pm.Uniform("below", 0, upper)
        pm.Dirichlet("shares", np.ones(3))
    draws = truepost.sample(model, "pymc", chains=1, draws=20).posterior
    assert (draws["inner::below"] < draws["inner::upper"]).all()
    assert draws["inner::shares"].std("draw").min() > 0


@pytest.mark.parametrize("sampler", ["numpyro", "blackjax"])
def test_a_run_of_another_length_compiles_nothing(sampler, caplog):
    import jax

    run = runner(MODEL, sampler, "centred")
    with jax.log_compiles():
        run(Request(1, 30, 1))
        caplog.clear()
        assert run(Request(3, 257, 2)).draws["posterior"]["theta"].shape == (3, 257, 2)
    assert "Compiling" not in caplog.text


def test_blackjax_runs_a_pymc_model():
    with pm.Model() as model:
        pm.HalfNormal("x", 3)
    exact = truepost.Independent({"x": stats.halfnorm(scale=3)})
    truepost.testing.assert_matches(truepost.sample(model, "blackjax", draws=4000), exact, alpha=1e-4)


def test_pymcs_nuts_starts_on_a_twin_with_unknown_sds():
    draws = truepost.sample(truepost.load("nile-unknown"), "pymc", chains=1, draws=5)
    assert draws["posterior"]["process_sd"].shape == (1, 5)


def test_a_start_is_found_where_a_sum_is_too_long_for_python():
    with pm.Model() as model:
        x = pm.Normal("x", shape=40)
        pm.Normal("y", pm.Deterministic("total", pt.add(*(x[i] for i in range(40)))), observed=1.0)
    target = PymcTarget(model)
    assert target.entries == 41
    assert target.uncompiled.logp(np.zeros(40)) == pytest.approx(-41 * np.log(2 * np.pi) / 2 - 0.5)
