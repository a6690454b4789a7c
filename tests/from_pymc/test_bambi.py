"""Bambi's models, whose results hold another intercept than their graphs do."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import truepost
from truepost.from_pymc.bambi import as_reported, as_sampled, centred_intercepts

# A right sampler then fails one of this file's checks less than once in 1,000 seeds.
ALPHA = 1e-4


def simulated(rows=72):
    rng, row = np.random.default_rng(0), np.arange(rows)
    x, z, group = rng.normal(20, 3, rows), rng.normal(-5, 1, rows), row % 9
    y = 3 + 0.5 * x + row % 2 + 2 * rng.standard_normal(9)[group] + rng.standard_normal(rows)
    kind, group = np.array(list("abcd"))[row % 4], [f"g{g}" for g in group]
    return pd.DataFrame({"y": y, "x": x, "z": z, "kind": kind, "group": group})


DATA = simulated()


def normal(mu, sigma):
    return bmb.Prior("Normal", mu=mu, sigma=sigma)


def built(formula, **options):
    model = bmb.Model(formula, DATA, **options)
    model.build()
    return model


def as_fit_returns(model, draws):
    """Draws of the graph, through Bambi's own last step."""
    graph = model.backend.model
    dims = {name: ("chain", "draw", *graph.named_vars_to_dims.get(name, ())) for name in draws}
    posterior = xr.Dataset({name: (dims[name], draws[name]) for name in draws if name != "mu"})
    posterior = posterior.assign_coords(
        {dim: list(graph.coords[dim]) for dim in set(graph.coords) & set(posterior.dims)}
    )
    return model.backend._clean_results(xr.DataTree.from_dict({"posterior": posterior}), True, False)


def fit(model, chains, draws, seed):
    return model.fit(
        draws, chains=chains, cores=1, random_seed=seed, inference_method="nutpie", progressbar=False
    )


@pytest.fixture(scope="module")
def grouped():
    model = bmb.Model("y ~ x + kind + (1|group)", DATA)
    exact = truepost.solve(model)
    assert not model.built
    return model, exact, fit(model, 4, 1000, 1)


def test_the_results_of_fit_pass_and_every_variable_is_covered(grouped):
    model, exact, draws = grouped
    assert set(exact.layout.names) == set(draws.posterior.data_vars)
    result = truepost.check(draws, model, ALPHA, tolerance=0.5)
    # About one run in ten of this length mixes too slowly for a verdict, and longer ones settle it.
    if result.verdict == "inconclusive":
        result = truepost.validate(model, run=fit, draws=4000, tolerance=0.5)
    assert (result.verdict, result.coverage.left_out) == ("pass", ())


@pytest.mark.parametrize("name", ["Intercept", "x", "sigma", "1|group_sigma"])
def test_wrong_results_fail(grouped, name):
    _, exact, draws = grouped
    wrong = draws.copy(deep=True)
    wrong["posterior"][name] = wrong["posterior"][name] + 0.5 * exact.sd[name]
    assert truepost.check(wrong, exact).verdict == "fail"


def test_the_results_of_fit_are_refused_against_the_graph_unless_the_rest_fails(grouped):
    model, _, draws = grouped
    graph = truepost.solve(model.backend.model)
    bare = {name: values.to_numpy() for name, values in draws.posterior.items()}
    for given, exact in [(draws, graph), (bare, graph), (bare, graph.marginal(["Intercept"]))]:
        with pytest.raises(ValueError, match=r"only Intercept is off.*bambi\.Model itself"):
            truepost.check(given, exact, ALPHA)
    result = truepost.check(bare | {"sigma": 1.1 * bare["sigma"]}, graph)
    assert result.verdict == "fail"
    assert "Intercept" in result.coverage.left_out


def test_draws_of_the_graph_are_judged_against_it_and_refused_against_the_model():
    model = built("y ~ x")
    graph = truepost.solve(model.backend.model)
    draws = graph.sample((4, 1000), seed=1)
    assert truepost.check(draws, graph, ALPHA).verdict == "pass"
    shifted = draws | {name: draws[name] + graph.sd["Intercept"] for name in ("Intercept", "mu")}
    assert truepost.check(shifted, graph).verdict == "fail"
    with pytest.raises(ValueError, match=r"solve\(model\.backend\.model\)"):
        truepost.check(draws, model, ALPHA)


@pytest.mark.parametrize("centred", [True, False])
def test_a_known_noise_gives_the_normal_equations(centred):
    priors = {"Intercept": normal(10, 0.5), "x": normal(0, 0.2), "kind": normal(0, 1), "sigma": 2.0}
    exact = truepost.solve(bmb.Model("y ~ x + kind", DATA, priors=priors, center_predictors=centred))

    X = np.column_stack([np.ones(len(DATA)), DATA.x, *(DATA.kind == level for level in "bcd")])
    to_prior = np.eye(5)
    to_prior[0, 1:] = centred * X[:, 1:].mean(0)
    from_prior = np.linalg.inv(to_prior)
    m, P = from_prior @ [10, 0, 0, 0, 0], from_prior @ np.diag([0.25, 0.04, 1, 1, 1]) @ from_prior.T
    cov = np.linalg.inv(np.linalg.inv(P) + X.T @ X / 4)
    assert exact.layout.names == ("Intercept", "x", "kind")
    assert exact.layout.label(2) == "kind[b]"
    np.testing.assert_allclose(exact.flat_mean, cov @ (np.linalg.solve(P, m) + X.T @ DATA.y / 4), rtol=1e-8)
    np.testing.assert_allclose(exact.cov(), cov, rtol=1e-7)
    evidence = stats.multivariate_normal(X @ m, X @ P @ X.T + 4 * np.eye(len(X))).logpdf(DATA.y)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-5)


def aliased():
    model = bmb.Model("y ~ x + (1|group)", DATA)
    model.set_alias({"Intercept": "a", "x": "b", "1|group": "u", "sigma": "s"})
    model.build()
    return model


FIXED_SD = {"sigma": 1.0}
MODELS = {
    "interaction": lambda: built("y ~ x * kind + offset(z)"),
    "no intercept": lambda: built("y ~ 0 + kind + x"),
    "intercept alone": lambda: built("y ~ 1"),
    "uncentred": lambda: built("y ~ x + z", center_predictors=False),
    "flat intercept": lambda: built("y ~ x", priors={"Intercept": bmb.Prior("Flat")}),
    "Student intercept": lambda: built(
        "y ~ x", priors={"Intercept": bmb.Prior("StudentT", nu=3, mu=9, sigma=5)}
    ),
    "centred effects": lambda: built("y ~ x + (1|group)", noncentered=False, priors=FIXED_SD),
    "group slopes": lambda: built("y ~ x + (0 + z|group)", priors=FIXED_SD),
    "spline": lambda: built("y ~ bs(x, df=4)"),
    "two intercepts": lambda: built(bmb.Formula("y ~ x", "sigma ~ z")),
    "aliases": aliased,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_exact_draws_of_the_graph_pass_once_bambi_has_cleaned_them(make):
    model = make()
    draws = as_fit_returns(model, truepost.solve(model.backend.model).sample((2, 500), seed=1))
    assert truepost.check(draws, model, ALPHA, tolerance=0.5).verdict == "pass"
    assert centred_intercepts(model.backend.model) == as_reported(model)[1]


@pytest.mark.parametrize(
    ("formula", "family"),
    [(bmb.Formula("y ~ x + kind", "sigma ~ z"), "gaussian"), ("kind ~ x + group", "categorical")],
)
def test_the_sampled_model_moves_every_intercept_as_bambi_does(formula, family):
    model = built(formula, family=family)
    sampled = as_sampled(model)
    variables = sampled.free_RVs + sampled.deterministics
    values = pm.draw(variables, draws=3, random_seed=1, mode="FAST_COMPILE")
    draws = {variable.name: value[None] for variable, value in zip(variables, values, strict=True)}
    free = {rv.name.removesuffix("_centred"): draws[rv.name] for rv in sampled.free_RVs}
    for name, cleaned in as_fit_returns(model, free).posterior.items():
        if "Intercept" in name:
            np.testing.assert_allclose(draws[name], cleaned)


def test_validate_takes_a_bambi_model():
    result = truepost.validate(bmb.Model("y ~ x + kind", DATA))
    assert (result.verdict, result.name, result.coverage.left_out) == ("pass", "y ~ x + kind", ())


def test_a_family_that_is_not_gaussian_is_refused():
    with pytest.raises(truepost.NotExactError, match=r"y \(StudentT\)"):
        truepost.solve(bmb.Model("y ~ x", DATA, family="t"))
