"""Three to six hyperparameters: right within the error estimate, or refused."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from several_hyperparameters import chain, funnel, layouts, log_normals, signs, three_modes

from truepost import NotExactError
from truepost.exact.hyperparameters import transport
from truepost.exact.hyperparameters.train import FINE_NODES, Panels, Train

SIZES = (3, 4, 5, 6)
CASES = {f"three modes in {k}": (three_modes, k) for k in SIZES}
CASES |= {f"variance components in {k}": (layouts, k, 8, 5) for k in SIZES}
CASES |= {
    "heavy tails": (layouts, 3, 3, 2),
    "bent ridge": (layouts, 3, [200, 8], 1),
    "straight ridge": (chain, 5, 0.999),
    "four signs": (signs, 4, 0.01),
    "Neal's funnel": (funnel, 4, 0.4),
}


@pytest.mark.parametrize("name", CASES)
def test_is_within_its_error_estimate(name):
    build, k, *arguments = CASES[name]
    case = build(k, *arguments)
    exact = case.solve()
    assert case.truth.miss(exact) <= exact.error <= (1e-4 if k == 3 else 1e-3)


@pytest.fixture(scope="module")
def correlated():
    cov = np.array([[0.09, 0.03, -0.02], [0.03, 0.04, 0.01], [-0.02, 0.01, 0.16]])
    return log_normals([1.0], [np.zeros(3)], [cov]).solve(), cov


def test_the_error_covers_the_scores(correlated):
    exact, cov = correlated
    order = [int(name[1]) for name in exact.hyperparameters]
    z, u = np.random.default_rng(0).normal(size=(4000, 3)), np.empty((4000, 3))
    u[:, order] = z @ np.linalg.cholesky(cov[np.ix_(order, order)]).T
    assert np.abs(exact.scores.whiten(u) - z).mean(0).max() <= exact.error
    for axis in range(3):
        alone = exact.marginal([f"s{axis}"]).whiten(np.exp(u[:, [axis]]))[:, 0]
        assert np.abs(alone - u[:, axis] / np.sqrt(cov[axis, axis])).mean() <= exact.error


def test_quantiles(correlated):
    exact, cov = correlated
    np.testing.assert_allclose(
        exact.flat_quantile(0.9)[:3], stats.lognorm.ppf(0.9, np.sqrt(cov.diagonal())), 1e-4
    )
    u = np.random.default_rng(0).multivariate_normal(np.zeros(3), cov, 100_000)
    below = stats.norm.cdf(exact.flat_quantile(0.9)[3], np.exp(u.sum(1) / 3), np.exp((u[:, 0] - u[:, 1]) / 2))
    assert abs(below.mean() - 0.9) < 5 * stats.sem(below)


def test_scores_are_finite_and_invertible_at_any_distance(correlated):
    scores = pickle.loads(pickle.dumps(correlated[0].scores))
    z = np.random.default_rng(0).normal(size=(300, 3)) * np.repeat([1, 4, 30], 100)[:, None]
    np.testing.assert_allclose(scores.whiten(scores.unwhiten(z)), z, atol=1e-4)
    assert np.isfinite(scores.whiten(np.array([[700.0, -700, 0]]))).all()


def test_a_train_equals_the_grid_that_it_stands_for():
    rng, axes = (
        np.random.default_rng(0),
        [Panels(np.array(edges)) for edges in ([0.0, 1, 3], [-1.0, 1], [0.0, 2, 3])],
    )
    cores = [rng.normal(size=shape) for shape in ((1, 20, 3), (3, 10, 2), (2, 20, 1))]
    train, (x, y, z) = Train(axes, cores), np.ix_(*(panels.nodes() for panels in axes))
    squares = np.einsum("aib,bjc,ckd->ijk", *cores) ** 2
    masses = np.einsum("ijk,i,j,k->ijk", squares, *(panels.weights() for panels in axes))
    assert train.log_norm == pytest.approx(np.log(masses.sum()))
    points = np.stack(np.broadcast_arrays(x, y, z), -1).reshape(-1, 3)
    np.testing.assert_allclose(
        np.exp(train.whiten(points).log_square), squares.ravel() / masses.sum(), atol=1e-12
    )
    functions = [np.vander(panels.nodes(FINE_NODES), 2, increasing=True).T for panels in axes]
    expected = [(masses * f).sum() / masses.sum() for f in (x, y * z)]
    np.testing.assert_allclose(train.expectations(functions, np.array([[1, 0, 0], [0, 1, 1]])), expected)


def test_with_two_it_agrees_with_the_trapezoid_rule():
    case = layouts(2, 5, 3)
    exact = case.solve()
    rule = transport.integrate(exact.density, str)
    assert np.abs((rule.mean - exact.flat_mean) / exact.flat_sd).max() <= rule.error + exact.error
    assert abs(rule.log_norm - exact.log_evidence) <= rule.error + exact.error


def test_what_does_not_exist_is_refused():
    with pytest.raises(NotExactError, match="variance of s1 does not exist"):
        layouts(3, [1, 8], 5).solve()
    with pytest.raises(NotExactError, match=r"improper.*goes to 0"):
        replace(layouts(4, 8, 5), log_prior=lambda values: -np.log(values).sum(1)).solve()


def test_mass_where_the_solver_gives_out_is_refused():
    case = layouts(3, 8, 5)

    def given(values):
        logs, means, variances = case.given(values)
        return np.where(values[:, 1] < 0.01, np.nan, logs), means, variances

    with pytest.raises(NotExactError, match="cannot be solved there"):
        replace(case, given=given).solve()


def test_slow_work_shows_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(transport, "SECONDS_BEFORE_PROGRESS", -1)
    chain(3, 0.0).solve()
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    chain(3, 0.0).solve()
    assert "integrating 3 hyperparameters: error" in capsys.readouterr().err
