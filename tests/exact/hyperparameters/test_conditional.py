from functools import partial

import numpy as np
import pytest
from hyperparameter_oracles import (
    Linear,
    Solved,
    Stated,
    brute_force,
    gauss_legendre,
    half_cauchy,
    mix,
    one_way,
    one_way_given,
    schools,
    solve,
)
from scipy import stats

from truepost import NotExactError
from truepost.layout import Layout, Variable
from truepost.models.hyperparameter import Hyperparameter

ONE = Layout((Variable("a", (1,)),))


def with_hyperparameter(hyperparameter, layout, log_prior, given):
    return Stated(
        Layout((Variable(hyperparameter.name, ()), *layout.variables)), (hyperparameter,), log_prior, given
    )


def flat(values):
    return np.zeros(len(values))


@pytest.mark.parametrize(("groups", "unit"), [(8, 1), (8, 1e9), (8, 1e-9), (2, 1)])
def test_eight_schools_is_within_its_error_estimate(groups, unit):
    statement = schools(groups, unit=unit)
    exact, (u, log_weights) = solve(statement), gauss_legendre(np.log(unit) + np.arange(-30.0, 30))
    assert brute_force(statement, np.exp(u), log_weights + u).miss(exact) <= exact.error <= 1e-5


def test_one_hyperparameter_takes_under_two_hundred_solves():
    solved = []
    solve(schools(), lambda model: solved.append(model) or Solved(model))
    assert len(solved) < 200


@pytest.mark.parametrize(("groups", "each", "tau"), [(8, 5, 1), (8, 5, 0), (3, 2, 1), (20, 1, 1)])
def test_two_hyperparameters_are_within_their_error_estimate(groups, each, tau):
    """With one observation a group only tau² + sigma² is known, and the posterior is a bent ridge."""
    rng, log_prior = np.random.default_rng(1), partial(half_cauchy, 1.0)
    y = tau * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, each))
    u, log_weights = gauss_legendre(np.arange(-30, 16, 3.0), np.arange(-3, 3, 0.5))
    values = np.exp(np.stack(np.meshgrid(u, u, indexing="ij"), axis=-1).reshape(-1, 2))
    logs, means, variances = one_way_given(y, *values.T)
    logs += log_prior(values) + np.add.outer(*[u + log_weights] * 2).ravel()
    truth = mix(logs, np.hstack([values, means]), np.hstack([0 * values, variances]))
    exact = solve(one_way(y, log_prior))
    assert truth.miss(exact) <= exact.error <= 1e-4


@pytest.mark.parametrize("sd", [1, 0.1, 1e-4])
def test_mirrored_modes_are_both_found_however_narrow(sd):
    """Only b² is observed, and the prior favours the positive root a little."""
    statement = with_hyperparameter(
        Hyperparameter("b", typical=0.3, spread=3),
        ONE,
        lambda values: stats.norm.logpdf(values[:, 0], 0.3, 3),
        lambda values: Linear(ONE, sd * np.eye(1), np.eye(1), 4 - values[0] ** 2 + np.zeros(1), sd),
    )
    near = sd * np.arange(-8, 9) / 2
    values, log_weights = gauss_legendre(np.arange(-6.0, 7), near - 2, near + 2)
    exact, truth = solve(statement), brute_force(statement, values, log_weights)
    assert truth.miss(exact) <= exact.error
    below = stats.norm.cdf(exact.whiten(np.array([[-2.0, 0], [2, 0]]))[:, 0])
    np.testing.assert_allclose(below, [truth.weights[values < b].sum() for b in (-2, 2)], atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "log_prior", "message"),
    [
        (1, None, "variance of tau does not exist"),
        (1, flat, "improper.*tau goes to inf"),
        (2, flat, "mean of tau does not exist"),
        (3, flat, "variance of tau does not exist"),
        (8, lambda values: -np.log(values[:, 0]), "improper.*tau goes to 0"),
    ],
)
def test_what_does_not_exist_is_refused(groups, log_prior, message):
    with pytest.raises(NotExactError, match=message):
        solve(schools(groups, log_prior))


def test_an_improper_tail_is_refused_though_it_starts_far_too_low_to_integrate():
    y = 9 * np.arange(-4.0, 4)[:, None] + np.random.default_rng(1).normal(size=(8, 9))
    with pytest.raises(NotExactError, match=r"improper.*tau goes to 0"):
        solve(one_way(y, lambda values: -np.log(values[:, 0])))


def test_a_solver_that_gives_out_is_counted_in_the_error():
    def fragile(limit, model):
        if model.factor[1, 1] < limit:
            raise NotExactError("too small")
        return Solved(model)

    whole, cut = solve(schools()), solve(schools(), partial(fragile, 1e-6))
    assert 0 < abs(cut.log_evidence - whole.log_evidence) <= cut.error
    white = np.random.default_rng(1).normal(size=(200, 10))
    np.testing.assert_allclose(cut.whiten(whole.unwhiten(white)), white, atol=1e-3)
    assert np.isfinite(cut.whiten(np.where(np.arange(10) == 1, 1e-9, 0.0))).all()
    assert np.isfinite(cut.unwhiten(np.full(10, -9.0))).all()
    with pytest.raises(NotExactError, match="cannot be solved there"):
        solve(schools(), partial(fragile, 1e-2))


def test_a_jump_in_the_density_is_refused():
    with pytest.raises(NotExactError, match="too rough"):
        solve(schools(8, lambda values: half_cauchy(5, values) + (values[:, 0] > 3)))


def test_the_floor_that_a_jitter_gives_the_likelihood_is_no_improper_tail():
    """Towards s = 0 the density dips, and then rises to a floor for longer than the first rays reach."""

    def log_prior(values):
        s = values[:, 0]
        return -1e5 * (1 + s * 1e4 / (1 + s * 1e4)) / (1 + (s * 100) ** 8) - s

    assert solve(schools(8, log_prior)).error <= 1e-5
