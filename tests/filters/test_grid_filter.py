import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import norm

from truepost import Trajectory, gaussian_filter, grid_filter
from truepost.exact.methods import solve_known


def same(x):
    return x


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("last", [9, 30])
def test_a_linear_model_gives_the_kalman_filter(unit, last):
    """The state drifts off the first grid, and the last observation may be far out in the tail."""
    y, drift = (
        unit * np.array([[0.5, 1], [np.nan, 7], [np.nan, np.nan], [last, 12]]),
        np.full((3, 1), 4 * unit),
    )
    Q, R, C = (
        unit**2 * np.array([1, 2, 0.5])[:, None, None],
        unit**2 * np.array([[1, 0.5], [0.5, 2]]),
        np.array([[1], [2]]),
    )
    found = grid_filter(y, lambda x, u: 0.9 * x + u, lambda x: x @ C.T, Q, R, 0, unit**2, drift)
    kalman = solve_known(Trajectory(y, 0.9, Q, C, R, 0, unit**2, drift)).filtered
    for name in ("mean", "cov", "predicted_mean", "predicted_cov", "log_evidence"):
        assert_allclose(
            getattr(found, name), getattr(kalman, name), rtol=1e-7, atol=1e-9 * unit * ("mean" in name)
        )
    assert_allclose(np.trapezoid(found.density, found.grid), 1)


def test_two_modes_that_the_gaussian_filter_misses():
    arguments = [4.0], same, np.square, 1, 0.25, 0.2, 1

    def moment(power):
        return quad(lambda x: x**power * norm.pdf(x, 0.2) * norm.pdf(4, x**2, 0.5), -4, 4, points=[-2, 2])[0]

    found, mean = grid_filter(*arguments), moment(1) / moment(0)
    assert found.log_evidence == pytest.approx(np.log(moment(0)))
    assert found.mean[0, 0] == pytest.approx(mean)
    assert found.cov[0, 0, 0] == pytest.approx(moment(2) / moment(0) - mean**2)
    assert gaussian_filter(*arguments).cov[0, 0, 0] < found.cov[0, 0, 0] / 3


def test_the_chosen_grid_is_as_good_as_a_much_finer_one():
    y = [0.1, 4.5, 9.0, 0.3, 6.0]
    arguments = y, lambda x: x / 2 + 25 * x / (1 + x**2), lambda x: x**2 / 20, 10, 1, 0, 5
    chosen, fine = grid_filter(*arguments), grid_filter(*arguments, grid=np.linspace(-60, 60, 3001))
    assert_allclose(chosen.cov, fine.cov, rtol=1e-6)
    assert chosen.log_evidence == pytest.approx(fine.log_evidence)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": np.linspace(-2, 2, 200)}, "too narrow: at step 0"),
        ({"grid": np.linspace(-20, 20, 21)}, "too coarse"),
        ({"grid": np.geomspace(1, 2, 50)}, "even steps"),
        ({"initial_cov": 1e12}, "even with 4097 points"),
        ({"y": [0, 1e3]}, "step 1"),
        ({"process_cov": 0}, "process_cov is singular"),
        ({"initial_mean": [0, 0]}, "scalar state"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"y": [0, 1], "process_cov": 1, "observation_cov": 1, "initial_mean": 0, "initial_cov": 1}
    with pytest.raises(ValueError, match=message):
        grid_filter(transition=same, observation=same, **arguments | changes)
