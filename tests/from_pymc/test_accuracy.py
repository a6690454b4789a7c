"""Models that strain float64, against 80-digit arithmetic: each is right to 1e-6 sd, or refused."""

import numpy as np
import pymc as pm
import pytest
from oracle import true_trajectory
from pymc_models import COV, build, state_space

import truepost
from truepost import Trajectory

FORMS = ("centred", "scan", "non-centred")


def assert_right(exact, mean, sd):
    random = sd > 0
    errors = np.abs(exact.mean["x"].ravel() - mean) - 2 * np.spacing(np.abs(mean))
    assert (errors <= 1e-6 * sd)[random].all()
    np.testing.assert_allclose(exact.sd["x"].ravel()[random], sd[random], rtol=1e-6)


def is_solved(model, form, mean, sd):
    try:
        exact = truepost.solve(state_space(model, form))
    except truepost.NotExactError:
        return False
    assert_right(exact, mean, sd)
    return True


def unstable_gap(gain, gap):
    y = np.random.default_rng(0).normal(size=20)
    return Trajectory(np.r_[y[:10], np.full(gap, np.nan), y[10:]], gain, 1, 1, 1, 0, 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("gain", "gap"), [(1.1, 500), (1.5, 150), (1.5, 40), (1.1, 100)])
def test_a_long_gap_in_an_unstable_series(gain, gap, form):
    """Written with the powers of the gain, the model itself has rounded its posterior away."""
    model = unstable_gap(gain, gap)
    steps, seen = np.eye(len(model.y)) - gain * np.eye(len(model.y), k=-1), ~np.isnan(model.y.ravel())
    cov = np.linalg.inv(steps.T @ steps + np.diag(seen))
    solved = is_solved(model, form, cov @ np.nan_to_num(model.y.ravel()), np.sqrt(np.diag(cov)))
    assert solved or (form == "non-centred" and gain**gap > 1e6)


def test_an_unstable_scan_whitens_its_own_draws():
    exact = truepost.solve(state_space(unstable_gap(1.1, 500), "scan"))
    white = np.random.default_rng(1).normal(size=(3, exact.rank))
    np.testing.assert_allclose(exact.whiten(exact.unwhiten(white)), white, atol=1e-6)
    with pytest.raises(truepost.NotExactError, match="cannot be judged"):
        exact.marginal(["start", "z"]).whiten(np.zeros(exact.rank))


def test_a_right_model_that_rounding_spoils_is_not_called_wrong():
    model = unstable_gap(1.5, 150)
    result = truepost.check_model(state_space(model, "non-centred"), model)
    assert (result.verdict, result.findings[0].kind) == ("inconclusive", "rounding")


@pytest.mark.parametrize(
    ("form", "process_cov"), [("scan", 0), ("non-centred", 0), *((form, 1e-12) for form in FORMS)]
)
def test_a_diffuse_start_beside_a_sharp_sensor(form, process_cov):
    y, transition = [3.671875, -0.625, np.nan, -0.15625], [[-0.5, -1, 1], [0, 0.5, 0], [0, 0, 0]]
    model = Trajectory(y, transition, process_cov, [0, -0.5, -1.75], 1e-10, 0, 1e30)
    truth = true_trajectory(model)
    assert_right(truepost.solve(state_space(model, form)), truth.mean, truth.sd)


def test_an_sd_that_rounding_spoils_while_the_pivots_stay_right():
    transition = [[-1.25, 0.25, 0], [0, 0, 0.25], [0.5, -0.25, -1.75]]
    process_cov = 2.0 ** np.array([-40, -20, -40])
    model = Trajectory([1, np.nan], transition, process_cov, [0, -1.25, 0], 2.0**-34, 0, 2.0**100)
    truth = true_trajectory(model)
    assert sum(is_solved(model, form, truth.mean, truth.sd) for form in FORMS) >= 1


def stiff_model(seed):
    """Sparse matrices of quarters, so that some combinations of a diffuse start are never observed."""
    rng = np.random.default_rng(seed)

    def quarters(*shape):
        return np.round(4 * rng.normal(size=shape)) / 4 * (rng.random(shape) < 0.6)

    n, steps = rng.integers(2, 5), rng.integers(2, 6)
    A, C, Q = quarters(n, n), quarters(n), 4.0 ** rng.choice([0, -10, -20], n)
    C[rng.integers(n)] = 1
    y = np.where(rng.random(steps) < 0.8, quarters(steps), np.nan)
    y[0] = 1
    return Trajectory(y, A, Q, C, 4.0 ** -rng.integers(5, 30), 0, 4.0 ** rng.integers(15, 51))


@pytest.mark.parametrize("form", FORMS)
def test_random_stiff_models_are_right_or_refused(form):
    models = list(map(stiff_model, range(30)))
    truths = map(true_trajectory, models)
    assert sum(is_solved(m, form, t.mean, t.sd) for m, t in zip(models, truths, strict=True)) >= 20


@pytest.mark.parametrize("level", [1e9, 1e11])
@pytest.mark.parametrize("likelihood", ["normal", "multivariate"])
def test_a_slope_beside_a_huge_level_keeps_its_digits(level, likelihood):
    """The level's own digits run out, but the slope's need not. Neither 1/3 nor 1/sd is exact in binary."""
    t, y, other = np.array([-1.0, 0, 1]), level + np.array([0.25, 0.125, 0.5]), np.array([0.7, 0.1, 0.3])

    def solved(y):
        def model():
            mean = pm.Flat("a") / 3 + 0.1 * pm.Flat("b") * t + other
            if likelihood == "normal":
                pm.Normal("y", mean, [0.003, 0.007, 0.011], observed=y)
            else:
                pm.MvNormal("y", mean, 1e-4 * COV, observed=y)

        return truepost.solve(build(model))

    far, near = solved(y), solved(y - level)
    assert abs(far.mean["b"] - near.mean["b"]) < 1e-7 * near.sd["b"]
    assert abs(far.mean["a"] - 3 * level - near.mean["a"]) <= np.spacing(3 * level)
    np.testing.assert_allclose(far.flat_sd, near.flat_sd, rtol=1e-9)
