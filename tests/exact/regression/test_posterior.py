import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact, true_regression
from scipy.stats import multivariate_normal
from trajectories import random_cov

from truepost import Regression
from truepost.exact.methods import solve_known
from truepost.exact.regression.fit import PriorFit
from truepost.exact.regression.observations import Observations
from truepost.kernels import Tiered

both_routes = pytest.mark.parametrize("method", ["batch", "recursive"])


def random_regression(seed=0, rows=10, d=3, m=(), **changes):
    rng = np.random.default_rng(seed)
    arguments = {
        "X": rng.normal(size=(rows, *m, d)),
        "y": np.where(rng.random((rows, *m)) < 0.2, np.nan, rng.normal(size=(rows, *m))),
        "noise_sd": 0.5,
        "prior_mean": rng.normal(size=d),
        "prior_cov": random_cov(rng, d),
    }
    return Regression(**arguments | changes)


def hard_regressions():
    rng, plain = np.random.default_rng(1), random_regression()
    dummies = np.column_stack([np.ones(10), np.arange(10) % 2, 1 - np.arange(10) % 2])
    line = np.column_stack([np.ones(10), np.arange(10.0)])
    return {
        "plain": plain,
        "no rows": random_regression(rows=0),
        "all missing": random_regression(y=np.full(10, np.nan)),
        "noise by row": random_regression(noise_sd=rng.uniform(0.1, 3, 10)),
        "vector readings": random_regression(m=(2,), noise_sd=rng.uniform(0.1, 3, (10, 2))),
        "correlated readings": random_regression(m=(3,), noise_sd=None, noise_cov=random_cov(rng, 3)),
        "correlated by row": random_regression(
            m=(2,), noise_sd=None, noise_cov=random_cov(rng, 2, steps=(10,))
        ),
        "singular prior": random_regression(prior_cov=random_cov(rng, 3, rank=2)),
        "one known": random_regression(prior_cov=[1, 0, 1]),
        "all known": random_regression(prior_cov=0),
        "wide and diffuse": random_regression(rows=3, d=6, prior_cov=1e12),
        "wide, diffuse and sharp": random_regression(rows=3, d=6, prior_cov=1e12, noise_sd=1e-5),
        "fixed beside diffuse": Regression(
            [[1.75, 0, -0.25, 0], [0, 0.5, -1.25, -0.5], [-0.5, 0, -1.5, 0]],
            [-1.5, -1.1, -1.2],
            [1e-5] * 3,
            0,
            1e12,
        ),
        "collinear and diffuse": random_regression(X=dummies, prior_cov=1e12),
        "one sharp row": random_regression(
            X=dummies[:, ::-1] + np.eye(10, 3), noise_sd=np.where(np.arange(10) == 7, 1e-9, 1)
        ),
        "large level": Regression(line, 1e9 + line[:, 1] + 1e-3 * rng.normal(size=10), 1e-3, 0, 1e20),
        "mixed units": replace(plain, X=plain.X * [1e-9, 1, 1e9], prior_mean=0, prior_cov=[1e18, 1, 1e-18]),
    }


HARD = hard_regressions()


@both_routes
@pytest.mark.parametrize("name", HARD)
def test_against_80_digit_conditioning(name, method):
    exact, truth = solve_known(HARD[name], method), true_regression(HARD[name])
    assert_exact(exact.flat_mean, exact.cov(), truth)
    assert_allclose(exact.flat_sd, truth.sd, rtol=1e-6)
    assert exact.rank == truth.rank
    assert exact.log_evidence == pytest.approx(truth.log_evidence, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("name", ["plain", "singular prior", "one known"])
def test_density_and_whitening(name):
    exact = pickle.loads(pickle.dumps(solve_known(HARD[name])))
    white = np.random.default_rng(0).normal(size=(4, exact.rank))
    theta = exact.unwhiten(white)
    assert_allclose(exact.whiten(theta), white)
    assert_allclose(
        exact.logpdf(theta), multivariate_normal(exact.flat_mean, exact.cov(), True).logpdf(theta)
    )


@given(seed=st.integers(0, 10**6), rows=st.integers(1, 8), d=st.integers(1, 4), m=st.sampled_from([(), (2,)]))
def test_each_recursive_posterior_is_the_batch_one_so_far(seed, rows, d, m):
    model = random_regression(seed, rows, d, m)
    history = solve_known(model, "recursive").history
    for count in range(1, rows + 1):
        batch = solve_known(replace(model, X=model.X[:count], y=model.y[:count]))
        assert_allclose(history.mean[count - 1], batch.flat_mean, atol=1e-10)
        assert_allclose(history.cov[count - 1], batch.cov(), atol=1e-10)


@given(
    seed=st.integers(0, 10**6),
    powers=st.lists(st.integers(-9, 9), min_size=4, max_size=4),
    flat=st.booleans(),
)
def test_a_change_of_units_changes_no_answer(seed, powers, flat):
    model = random_regression(seed, 20, **{"prior_cov": None} if flat else {})
    unit, *units = 10.0 ** np.array(powers)
    prior_cov = None if flat else model.prior_cov * np.outer(units, units)
    scaled = Regression(
        model.X * unit / units, model.y * unit, 0.5 * unit, model.prior_mean * units, prior_cov
    )
    assert_allclose(solve_known(scaled).flat_mean / units, solve_known(model).flat_mean, atol=1e-10)
    assert_allclose(solve_known(scaled).flat_sd / units, solve_known(model).flat_sd)


def test_a_flat_prior_has_no_posterior_until_the_rows_identify_it():
    exact = solve_known(Regression([[1, 0], [1, 0], [1, 2]], [1, 3, 6], 1, prior_cov=None), "recursive")
    assert_allclose(exact.history.mean, [[np.nan] * 2, [np.nan] * 2, [2, 2]])
    assert exact.log_evidence is None


@pytest.mark.parametrize("name", ["plain", "singular prior", "large level"])
def test_a_posterior_is_the_prior_for_new_rows(name):
    model = HARD[name]
    exact, whole = solve_known(replace(model, X=model.X[:4], y=model.y[:4])), solve_known(model)
    for updated in (
        exact.update(model.X[4:], model.y[4:]),
        exact.update(model.X[5:], model.y[5:]).update(model.X[4], model.y[4]),
    ):
        assert_exact(updated.flat_mean, updated.cov(), true_regression(model))
        assert updated.log_evidence == pytest.approx(whole.log_evidence)
        assert_allclose(updated.mle, whole.mle)


@both_routes
def test_mle_and_map(method):
    model = HARD["noise by row"]
    exact, seen = solve_known(model, method), ~np.isnan(model.y)
    weighted = (model.X / model.noise_sd[:, None])[seen], (model.y / model.noise_sd)[seen]
    assert_allclose(exact.mle, np.linalg.lstsq(*weighted)[0])
    assert_array_equal(exact.map, exact.mean["theta"])
    with pytest.raises(ValueError, match="no single maximum-likelihood"):
        _ = solve_known(HARD["wide and diffuse"], method).mle


def test_predictions():
    exact, X = solve_known(HARD["plain"]), np.random.default_rng(0).normal(size=(5, 3))
    prediction = exact.predict(X)
    assert_allclose(prediction.mean, X @ exact.flat_mean)
    assert_allclose(prediction.var, np.diag(X @ exact.cov() @ X.T))
    assert_allclose(prediction.observation_var, prediction.var + 0.25)
    assert_allclose(exact.predict(X[0], noise_sd=2).observation_var, prediction.var[0] + 4)
    with pytest.raises(ValueError, match="rows must have 3 entries"):
        exact.predict(X.T)


@both_routes
@pytest.mark.parametrize("column", [np.zeros(10), 0.1 + np.arange(10) / 3])
def test_an_unidentified_flat_prior_is_refused(method, column):
    X = np.column_stack([np.ones(10), 1e9 * np.arange(10), column])
    with pytest.raises(ValueError, match=r"X does not identify theta\[c\].*prior_cov=None"):
        solve_known(Regression(X, np.ones(10), 1, prior_cov=None, coefficients="abc"), method)


@pytest.mark.parametrize("shift", [0, 1e3, 1e9])
@pytest.mark.parametrize("by_row", [False, True])
def test_many_rows_however_collinear(shift, by_row):
    """The shifts choose among one pass of Cholesky QR, two passes, and Householder's."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(30_000), rng.integers(-50, 50, size=(30_000, 3))])
    y = np.where(rng.random(len(X)) < 0.1, np.nan, X @ [1, 0.1, 0.2, 0] + rng.normal(size=len(X)))
    sd = rng.uniform(0.5, 2, len(X)) if by_row else 1.5
    plain = solve_known(Regression(X, y, sd, prior_cov=None), "recursive")
    shifted = solve_known(Regression(X + np.array([0, shift, 0, 0]), y, sd, prior_cov=None))
    assert_allclose(shifted.flat_sd[1:], plain.flat_sd[1:], rtol=1e-6)
    assert (np.abs(shifted.flat_mean - plain.flat_mean)[1:] < 1e-6 * plain.flat_sd[1:]).all()


@both_routes
@pytest.mark.parametrize(
    ("name", "digits"),
    {
        "Norris": 11,
        "Pontius": 11,
        "Longley": 10,
        "Wampler1": 9,
        "Wampler3": 9,
        "Filip": 7,
        "NoInt1": 11,
    }.items(),
)
def test_nist(reference, name, digits, method):
    lines = (reference / "nist" / f"{name}.dat").read_text().splitlines()
    certified, data = "\n".join(lines[30:60]), np.loadtxt(lines[60:])
    powers, mean, sd = np.array(re.findall(r"B(\d+) +(\S+) +(\S+)", certified), dtype=float).T
    noise_sd = float(re.search(r"Standard Deviation +([\d.E-]+)", certified)[1])
    X = data[:, 1:] ** powers if data.shape[1] == 2 else np.column_stack([np.ones(len(data)), data[:, 1:]])
    exact = solve_known(Regression(X, data[:, 0], noise_sd or 1, prior_cov=None), method)
    # The digits are asked of the default route. Row by row, R is rounded once for each row, which costs one.
    digits -= method == "recursive"
    assert_allclose(exact.flat_mean, mean, rtol=10.0**-digits)
    assert_allclose(exact.flat_sd * (noise_sd > 0), sd, rtol=10.0**-digits)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["plain", "singular prior", "all known", "large level", "mixed units"])
def test_the_kernel_for_one_row_follows_the_plain_fit(monkeypatch, name, compiled):
    monkeypatch.setattr(Tiered, "_worth_compiling", lambda *_: compiled)
    model = HARD[name]
    plain = PriorFit.of(model)
    for x, y in zip(model.X, np.nan_to_num(model.y), strict=True):
        fast = plain.with_one(x, float(y), 0.5)
        plain = plain.with_each(Observations(x[None], y[None], np.array(0.5)))
        for member in ("R", "norms", "log_constant", "mean", "error", "surprise"):
            assert_allclose(getattr(fast, member), getattr(plain, member), rtol=1e-6, err_msg=member)


def test_a_row_that_overflows_is_refused():
    exact = solve_known(HARD["plain"])
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="ill-conditioned"):
        exact.update([1e300, 1, 1], 1e300, noise_sd=1e-30)
