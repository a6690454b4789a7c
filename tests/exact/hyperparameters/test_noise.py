import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hyperparameter_oracles import gauss_legendre, mix
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import truepost

FLAT = {"prior": "flat"}
PRIORS = [
    ({"prior": "half-normal", "scale": 2}, stats.halfnorm(scale=2)),
    ({"prior": "half-cauchy", "scale": 2}, stats.halfcauchy(scale=2)),
    (
        {"prior": "half-student-t", "nu": 3, "scale": 2},
        stats.truncate(stats.make_distribution(stats.t)(df=3) * 2, 0),
    ),
    ({"prior": "exponential", "scale": 2}, stats.expon(scale=2)),
    ({"prior": "gamma", "shape": 0.5, "scale": 2}, stats.gamma(0.5, scale=2)),
    ({"prior": "inverse-gamma", "shape": 3, "scale": 2}, stats.invgamma(3, scale=2)),
    ({"prior": "log-normal", "mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=np.e)),
    ({"prior": "uniform", "lower": 0.5, "upper": 2}, stats.uniform(0.5, 1.5)),
]


def half_normal(scale):
    return {"prior": "half-normal", "scale": scale}


def regression_truth(model, log_prior, *edges):
    """Brute force in the space of the observations, where the covariance is X P Xᵀ + σ² I."""
    u, log_weights = gauss_legendre(*edges)
    X, P, sd = model.X, model.prior_cov, np.exp(u)
    values, vectors = np.linalg.eigh(X @ P @ X.T)
    values[: max(len(X) - X.shape[1], 0)] = 0
    misfit, cross, variance = (
        (model.y - X @ model.prior_mean) @ vectors,
        P @ X.T @ vectors,
        values + sd[:, None] ** 2,
    )
    cross[:, values == 0] = 0
    logs = stats.norm.logpdf(misfit, scale=np.sqrt(variance)).sum(1) + log_prior(sd) + u + log_weights
    means, variances = model.prior_mean + misfit / variance @ cross.T, np.diag(P) - 1 / variance @ cross.T**2
    return mix(logs, np.column_stack([means, sd]), np.column_stack([variances, 0 * sd]))


@pytest.mark.parametrize("rows", [2, 30])
@pytest.mark.parametrize(("prior", "distribution"), PRIORS, ids=[prior["prior"] for prior, _ in PRIORS])
def test_every_prior_is_within_its_error_estimate(prior, distribution, rows):
    """With two rows the posterior piles up at 0, and a half-Cauchy's variance barely exists."""
    rng = np.random.default_rng(rows)
    model = truepost.Regression(rng.normal(size=(rows, 3)), rng.normal(size=rows), prior, 0.5, [1, 2, 3])
    exact = truepost.solve(model)
    edges = np.linspace(*np.log([0.5, 2]), 9) if prior["prior"] == "uniform" else np.arange(-70, 35, 0.25)
    assert regression_truth(model, distribution.logpdf, edges).miss(exact) <= exact.error <= 1e-5


def test_two_modes_are_both_counted():
    """The data lie far from the prior: either θ has moved, or the noise is large."""
    noise = np.random.default_rng(1).normal(size=10)
    model = truepost.Regression(np.ones(10), 8 + 0.2 * noise, {"prior": "half-cauchy", "scale": 5}, 0, 1)
    exact = truepost.solve(model)
    truth = regression_truth(model, stats.halfcauchy(scale=5).logpdf, np.arange(-8, 12, 0.25))
    assert truth.miss(exact) <= exact.error
    sds = np.exp(gauss_legendre(np.arange(-8, 12, 0.25))[0])
    below, between = truth.weights[sds < 1].sum(), truth.weights[(sds > 1) & (sds < 2)].sum()
    assert between < 0.01 < below < 0.99
    assert stats.norm.cdf(exact.whiten(np.array([0, 1.0]))[0]) == pytest.approx(below, abs=1e-7)


@given(
    st.integers(0, 1000),
    st.integers(-9, 9),
    st.lists(st.integers(-9, 9), min_size=3, max_size=3),
    st.booleans(),
)
def test_units_change_no_answer(seed, y_power, x_powers, flat):
    rng, unit, columns = np.random.default_rng(seed), 10.0**y_power, 10.0 ** np.array(x_powers)
    X, y = rng.normal(size=(9, 3)) + 2, rng.normal(size=9)
    scales = np.append(unit / columns, unit)
    plain = truepost.solve(truepost.Regression(X, y, FLAT, 0, None if flat else 1))
    scaled = truepost.solve(
        truepost.Regression(X * columns, unit * y, FLAT, 0, None if flat else scales[:3] ** 2)
    )
    np.testing.assert_allclose(scaled.flat_mean / scales, plain.flat_mean, atol=1e-8)
    np.testing.assert_allclose(scaled.flat_sd / scales, plain.flat_sd, rtol=1e-8)
    white = rng.normal(size=(20, 4))
    np.testing.assert_allclose(scaled.whiten(scaled.unwhiten(white)), white, atol=1e-7)


@pytest.mark.parametrize("prior", [half_normal(1), {"prior": "conjugate", "shape": 2, "scale": 1e-6}])
@pytest.mark.parametrize("flat", [False, True])
def test_a_large_offset_costs_no_digits(prior, flat):
    rng, offset = np.random.default_rng(2), 2.0**30
    X, y = np.column_stack([np.ones(50), rng.normal(size=50)]), rng.integers(-99, 99, 50) / 2**16
    near = truepost.Regression(X, y, prior, 0.01, None if flat else 1e-4)
    far = truepost.solve(replace(near, y=y + offset, prior_mean=[offset + 2**-7, 0.01]))
    near = truepost.solve(replace(near, prior_mean=[2**-7, 0.01]))
    np.testing.assert_allclose(far.flat_sd, near.flat_sd, rtol=1e-6)
    assert np.abs((far.flat_mean - near.flat_mean) / near.flat_sd)[1:].max() < 1e-6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (1, "does not identify"),
        (3, "improper"),
        (4, "mean of .* does not exist"),
        (5, "variance of .* does not"),
    ],
)
def test_flat_priors_need_enough_rows(rows, message):
    X, y = np.vander(np.arange(6.0), 2), np.array([0.3, 1, -1, 2, 0.5, 4])
    with pytest.raises(truepost.NotExactError, match=message):
        truepost.solve(truepost.Regression(X[:rows], y[:rows], FLAT, prior_cov=None))
    exact = truepost.solve(truepost.Regression(X, y, FLAT, prior_cov=None))
    assert exact.log_evidence is None
    assert exact.mean["noise_sd"] ** 2 + exact.sd["noise_sd"] ** 2 == pytest.approx(
        np.linalg.lstsq(X, y)[1][0]
    )


def test_a_perfect_fit_is_improper():
    X = np.random.default_rng(1).normal(size=(20, 2))
    with pytest.raises(truepost.NotExactError, match=r"improper.*noise_sd goes to 0"):
        truepost.solve(truepost.Regression(X, X @ [0.1, 0.7], half_normal(1)))


@pytest.mark.parametrize("process", [0, half_normal(1)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_trajectory_that_fits_perfectly_is_improper(process, offset):
    y = offset + 0.1 * np.arange(30)
    with pytest.raises(truepost.NotExactError, match=r"improper.*observation_sd goes to 0"):
        truepost.solve(
            truepost.Trajectory(y, [[1, 1], [0, 1]], process, [1, 0], half_normal(1), [offset, 0], 9)
        )


def test_a_wrong_method_is_named():
    for model in (truepost.Regression([1.0, 2], [1, 3], half_normal(1)), local_level()):
        with pytest.raises(ValueError, match=r"method must be one of.*'recursive'"):
            truepost.solve(model, "recursive")


def posteriordb(reference, name):
    folder = reference / "posteriordb"
    data = json.loads((folder / f"{name.split('-')[0]}.data.json").read_text())
    data = {key: np.array(value) for key, value in data.items()}
    match name.split("-")[0]:
        case "sblrc":
            return truepost.Regression(data["X"], data["y"], half_normal(10), 0, 100)
        case "kidiq":
            x, y, priors = (
                data["mom_iq"],
                data["kid_score"],
                ({"prior": "half-cauchy", "scale": 2.5}, 0, None),
            )
        case "mesquite":
            x = np.log(data["diam1"] * data["diam2"] * data["canopy_height"])
            y, priors = np.log(data["weight"]), (FLAT, 0, None)
        case _:
            x, y, priors = data["x"], data["y"], (FLAT, [9.31290322580645, 0], [100**2, 30**-2])
    return truepost.Regression(np.column_stack([np.ones(len(x)), x]), y, *priors)


MESQUITE = "mesquite-logmesquite_logvolume"


@pytest.mark.parametrize(
    "name", ["sblrc-blr", "kidiq-kidscore_momiq", MESQUITE, "kilpisjarvi_mod-kilpisjarvi"]
)
def test_posteriordb_agrees_within_three_of_stans_errors(reference, name):
    exact = truepost.solve(posteriordb(reference, name))
    moments = {"mean_value": exact.flat_mean, "mean_squared_value": exact.flat_mean**2 + exact.flat_sd**2}
    for kind, moment in moments.items():
        stan = json.loads((reference / "posteriordb" / f"{name}.{kind}.json").read_text())
        assert np.abs((moment - stan[kind]) / stan["mcse_mean"]).max() < 3


def test_stans_draws_of_mesquite_pass(reference):
    with zipfile.ZipFile(reference / "posteriordb" / f"{MESQUITE}.draws.json.zip") as archive:
        chains = json.loads(archive.read(archive.namelist()[0]))
    theta = np.array([[chain["beta[1]"], chain["beta[2]"]] for chain in chains]).mT
    sd, exact = (
        np.array([chain["sigma"] for chain in chains]),
        truepost.solve(posteriordb(reference, MESQUITE)),
    )
    assert truepost.check({"theta": theta, "noise_sd": sd}, exact).verdict == "pass"
    assert truepost.check({"theta": theta}, exact).verdict == "pass"
    assert truepost.check({"theta": theta, "noise_sd": 1.03 * sd}, exact).verdict == "fail"


def local_level(unit=1.0):
    rng = np.random.default_rng(3)
    y = 0.5 * rng.normal(size=12).cumsum() + rng.normal(size=12)
    y[4] = np.nan
    return truepost.Trajectory(unit * y, 1, half_normal(unit), 1, half_normal(2 * unit), 0, 9 * unit**2)


@pytest.fixture(scope="module")
def level():
    return truepost.solve(local_level())


def test_a_trajectory_with_both_scales_unknown_equals_brute_force(level):
    u, log_weights = gauss_legendre([-28, -18, -11, -6, -3.5, -2, -1, 0, 1, 2, 3])
    q, r = (np.exp(grid).reshape(-1, 1, 1) for grid in np.meshgrid(u, u, indexing="ij"))
    q, r, log_weights = (
        a[np.maximum(q, r).ravel() > 1e-3] for a in (q, r, np.add.outer(*[u + log_weights] * 2).ravel())
    )
    y, steps = local_level().y[:, 0], np.arange(12)
    seen, prior = ~np.isnan(y), 9 + q**2 * np.minimum.outer(steps, steps)
    outer = prior[:, seen][:, :, seen] + r**2 * np.eye(11)
    inverse, y = np.linalg.inv(outer), y[seen]
    gain, sds = prior[:, :, seen] @ inverse, np.column_stack([q.ravel(), r.ravel()])
    means, covs = (
        np.column_stack([gain @ y, sds]),
        np.pad(prior - gain @ prior[:, seen], ((0, 0), (0, 2), (0, 2))),
    )
    logs = -(np.linalg.slogdet(2 * np.pi * outer)[1] + inverse @ y @ y) / 2
    logs += log_weights + stats.halfnorm(scale=[1, 2]).logpdf(sds).sum(1)
    truth = mix(logs, means, np.diagonal(covs, axis1=1, axis2=2))
    assert truth.miss(level) <= level.error <= 1e-4

    cov = np.tensordot(truth.weights, covs, 1) + np.cov(means.T, aweights=truth.weights, bias=True)
    np.testing.assert_allclose(level.cov(), cov, atol=1e-6)
    np.testing.assert_allclose(level.step_cov.ravel(), np.diag(cov)[:12], atol=1e-6)
    np.testing.assert_allclose(level.lag_cov.ravel(), np.diag(cov, 1)[:11], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_trajectorys_units_change_no_answer(level, unit):
    scaled = truepost.solve(local_level(unit))
    np.testing.assert_allclose(scaled.flat_mean / unit, level.flat_mean, atol=1e-6)
    assert scaled.log_evidence + 11 * np.log(unit) == pytest.approx(level.log_evidence, abs=1e-6)


def test_a_long_trajectory_gives_covariances_without_a_dense_matrix():
    y = np.random.default_rng(1).normal(size=400).cumsum()
    exact = truepost.solve(truepost.Trajectory(y, 1, half_normal(1), 1, 1, 0, 9))
    pairs = np.array([0, 7, 399, 400, 400]), np.array([1, 9, 399, 50, 400])
    np.testing.assert_allclose(exact.pair_cov(*pairs), exact.cov()[pairs], rtol=1e-9)


def test_a_used_posterior_pickles(level):
    regression = truepost.Regression([1.0, 2, 3], [1, 3, 2], half_normal(1))
    for exact in (level, level.marginal(["x"]), truepost.solve(regression)):
        draws = exact.sample(5, seed=1)
        np.testing.assert_equal(pickle.loads(pickle.dumps(exact)).sample(5, seed=1), draws)
