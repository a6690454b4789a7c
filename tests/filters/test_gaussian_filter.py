import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from trajectories import hard_models, random_model

from truepost import gaussian_filter
from truepost.exact.methods import solve_known

DETERMINISTIC = ("linearized", "unscented", "cubature", "gauss-hermite")
HARD = hard_models()


def filter_linear(model, **options):
    A, C = model.transition, model.observation
    inputs = np.broadcast_to(model.inputs, (len(model.y) - 1, len(A)))
    functions = lambda x, u: x @ A.T + u, lambda x: x @ C.T + model.observation_offset
    noises, prior = (model.process_cov, model.observation_cov), (model.initial_mean, model.initial_cov)
    return gaussian_filter(model.y, *functions, *noises, *prior, inputs, **options)


def assert_close(found, kalman, tolerance):
    for prefix in ("", "predicted_"):
        mean, cov = (getattr(kalman, prefix + name) for name in ("mean", "cov"))
        sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
        sd = np.where(sd > 0, sd, 1)
        assert np.abs((getattr(found, prefix + "mean") - mean) / sd).max() < tolerance
        assert np.abs((getattr(found, prefix + "cov") - cov) / sd[:, None] / sd[..., None]).max() < tolerance
    assert found.log_evidence == pytest.approx(kalman.log_evidence, rel=tolerance, abs=1e-12)


@pytest.mark.parametrize("moments", DETERMINISTIC)
@pytest.mark.parametrize(
    "name",
    [
        *("scalar", "one step", "partly missing", "ends missing", "all missing", "deficient process noise"),
        *("known start", "noise-free sensor", "autoregression", "diffuse", "sharp sensor", "mixed units"),
    ],
)
def test_a_linear_model_gives_the_kalman_filter(name, moments):
    assert_close(filter_linear(HARD[name], moments=moments), solve_known(HARD[name]).filtered, 1e-6)


def test_jacobians_and_noises_that_vary():
    varying = random_model(varying=True)
    model = random_model(process_cov=varying.process_cov, observation_cov=varying.observation_cov, gaps=0.3)
    jacobians = {
        "transition_jacobian": lambda x, u: model.transition,
        "observation_jacobian": lambda x: model.observation,
    }
    assert_close(filter_linear(model, moments="linearized", **jacobians), solve_known(model).filtered, 1e-12)


def test_monte_carlo_converges_and_follows_its_seed():
    model, samples = random_model(steps=3, n=2, m=1), 100_000
    first, again = (filter_linear(model, moments="monte-carlo", samples=samples, seed=1) for _ in range(2))
    assert_array_equal(first.mean, again.mean)
    # Five estimates in a row, each with errors of about √(2 / samples): six sds of their sum.
    assert_close(first, solve_known(model).filtered, 6 * np.sqrt(5 * 2 / samples))


@pytest.mark.parametrize(
    ("moments", "mean", "variance"),
    [("linearized", 4, 8), ("cubature", 4.5, 8), ("unscented", 4.5, 8.5), ("gauss-hermite", 4.5, 8.5)],
)
def test_each_rule_on_a_square(moments, mean, variance):
    """For x ~ N(2, 0.5), x² has mean 4.5 and variance 8.5."""
    moved = gaussian_filter([np.nan] * 2, np.square, np.square, 0, 1, 2, 0.5, moments=moments)
    assert (moved.mean[1, 0], moved.cov[1, 0, 0]) == pytest.approx((mean, variance))
    observed = gaussian_filter([5.0], np.square, np.square, 0, 1, 2, 0.5, moments=moments)
    gain = 2 / (variance + 1)
    assert (observed.mean[0, 0], observed.cov[0, 0, 0]) == pytest.approx(
        (2 + gain * (5 - mean), 0.5 - 2 * gain)
    )


@pytest.mark.parametrize("moments", DETERMINISTIC)
def test_functions_may_work_in_place(moments):
    def halve(x):
        x /= 2
        return x

    runs = [
        gaussian_filter([1, 2], f, f, 1, 1, 0, 1, moments=moments) for f in (halve, lambda x: x[..., 0] / 2)
    ]
    assert_allclose(runs[0].mean, runs[1].mean)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"moments": "extended"}, "moments must be one of"),
        ({"transition": np.eye(2)}, "transition must be a function"),
        ({"transition": lambda x: x.T}, "transition returned the shape"),
        ({"transition": lambda x: x * np.nan}, "transition gave a NaN.* at step 0"),
        (
            {"observation": lambda x: np.where(x[..., 0] > 4, np.nan, x[..., 0])},
            "observation gave a NaN.* at step 1",
        ),
        ({"inputs": np.zeros((3, 2))}, "inputs has shape"),
        ({"kappa": -1}, "negative weight"),
        ({"moments": "gauss-hermite", "initial_mean": np.zeros(12)}, "1,000,000 points"),
        ({"process_cov": 0, "observation_cov": 0}, "y at step 1 has no density"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"transition": lambda x: x, "observation": lambda x: x[..., 0], "initial_mean": [0, 0]}
    with pytest.raises(ValueError, match=message):
        gaussian_filter(
            [9, 9, 9], **arguments | {"process_cov": 1, "observation_cov": 1, "initial_cov": 1} | changes
        )
