import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from truepost import gaussian_filter, grid_filter

RULES = ("linearized", "unscented", "cubature", "gauss-hermite", "monte-carlo")


def wrap(angle, turn=2 * np.pi):
    return (angle + turn / 2) % turn - turn / 2


def same(x):
    return x


def track(moments, behind, unit=1.0, **options):
    """A target passes a sensor that measures its range, and its bearing from ahead or from behind."""

    def sense(x):
        side = -1 if behind else 1
        return np.stack(
            [np.hypot(x[..., 0], x[..., 1]), unit * np.arctan2(side * x[..., 1], side * x[..., 0])], -1
        )

    path = np.c_[np.full(21, 10.0), np.linspace(-0.5, 0.5, 21)]
    y = sense(path) + [0.1, 0.02 * unit] * np.random.default_rng(0).standard_normal((21, 2))
    y[:, 1] = wrap(y[:, 1], 2 * np.pi * unit)
    y[3, 0] = y[7, 1] = np.nan
    noises = 0.05, [0.01, (0.02 * unit) ** 2]
    options |= {"moments": moments, "seed": 1, "samples": 200}
    return gaussian_filter(y, lambda x: x + np.array([0, 0.05]), sense, *noises, path[0], 1, **options)


@pytest.mark.parametrize("moments", RULES)
@pytest.mark.parametrize("unit", [1, 180 / np.pi])
def test_it_does_not_matter_where_a_bearing_is_cut(moments, unit):
    ahead = track(moments, False, unit)
    behind = track(moments, True, unit, angular_series=[1], turn=2 * np.pi * unit)
    assert_allclose(behind.mean, ahead.mean, atol=1e-7)
    assert_allclose(behind.cov, ahead.cov, atol=1e-8)
    assert behind.log_evidence == pytest.approx(ahead.log_evidence)
    with pytest.raises(ValueError, match=r"whole turn.*angular_series=\[1\]" + " and turn=360" * (unit > 1)):
        track(moments, True, unit)


HEADINGS = 2.5 + 0.3 * np.arange(40) + 0.05 * np.random.default_rng(1).standard_normal(40)


@pytest.mark.parametrize("moments", RULES)
@pytest.mark.parametrize("initial_cov", [0.1, 100])
def test_a_heading_that_turns_gives_the_kalman_filter_of_its_unwrapped_data(moments, initial_cov):
    def turn(x):
        return np.stack([x[..., 0] + x[..., 1], x[..., 1]], -1)

    def turn_and_wrap(x):
        return np.stack([wrap(x[..., 0] + x[..., 1]), x[..., 1]], -1)

    rest = [1e-3, 1e-4], 0.05**2, [2.5, 0], initial_cov, None, moments
    options = {"seed": 1, "samples": 2000}
    plain = gaussian_filter(HEADINGS, turn, lambda x: x[..., 0], *rest, **options)
    options |= {"angular_series": [0], "angular_states": [0]}
    found = gaussian_filter(wrap(HEADINGS), turn_and_wrap, lambda x: wrap(x[..., 0]), *rest, **options)
    assert_allclose(found.mean, np.c_[wrap(plain.mean[:, 0]), plain.mean[:, 1]], atol=1e-6)
    assert_allclose(found.cov, plain.cov, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize("run", [gaussian_filter, grid_filter])
@pytest.mark.parametrize(
    ("y", "transition", "observation", "argument"),
    [
        (wrap(HEADINGS), same, same, "angular_series"),
        (HEADINGS, same, wrap, "angular_series"),
        (HEADINGS + 2 * np.pi, same, wrap, "angular_series"),
        (np.full(40, np.nan), wrap, same, "angular_states"),
    ],
)
def test_an_undeclared_angle_is_refused(run, y, transition, observation, argument):
    with pytest.raises(ValueError, match=rf"whole turn.*{argument}=\[0\]"):
        run(y, lambda x: transition(x + 0.3), observation, 0.02, 0.05**2, 2.5, 0.1)


def test_an_outlier_of_a_turn_may_be_declared_no_angle():
    arguments = [0.0, 6.3], same, same, 0.1, 0.1, 0, 0.1
    with pytest.raises(ValueError, match=r"if not, pass angular_series=\[\]"):
        gaussian_filter(*arguments)
    assert gaussian_filter(*arguments, angular_series=[]).mean[1, 0] == pytest.approx(6.3 * 0.6)


@pytest.mark.parametrize("moments", RULES)
def test_a_wild_model_is_not_taken_for_an_angle(moments):
    """The growth model of Gordon, Salmond and Smith (1993), on which Gaussian filters often lose track."""

    def grow(x, u):
        return x / 2 + 25 * x / (1 + x**2) + u

    rng, inputs, x = np.random.default_rng(0), 8 * np.cos(1.2 * np.arange(299)), [0.0]
    for u in inputs:
        x.append(grow(x[-1], u) + rng.normal(0, 10**0.5))
    y = np.square(x) / 20 + rng.standard_normal(300)
    found = gaussian_filter(y, grow, lambda x: x**2 / 20, 10, 1, 0, 5, inputs, moments, samples=100, seed=1)
    assert np.isfinite(found.log_evidence)


@pytest.mark.parametrize("angular_states", [[], [0]])
def test_the_grid_follows_a_heading_across_the_cut(angular_states):
    rest = 0.02, 0.1**2, 2.5, 0.1
    y = np.where(np.arange(8) == 4, np.nan, HEADINGS[:8])
    plain = gaussian_filter(y, lambda x: x + 0.3, same, *rest)
    angles = {"angular_series": [0], "angular_states": angular_states}
    found = grid_filter(wrap(y), lambda x: x + 0.3, wrap, *rest, **angles)
    assert_allclose(found.mean, wrap(plain.mean) if angular_states else plain.mean, atol=1e-8)
    assert_allclose(found.cov, plain.cov, rtol=1e-7)
    assert found.log_evidence == pytest.approx(plain.log_evidence)


def test_wide_noise_on_the_circle_is_a_wrapped_normal():
    angles = {"angular_series": [0], "angular_states": [0]}
    found = grid_filter([3.0], same, same, 1, 4, -1, 2, **angles)
    turns = 2 * np.pi * np.arange(-9, 10)
    assert found.log_evidence == pytest.approx(np.log(norm.pdf(3 + turns, -1, 6**0.5).sum()))
    diffuse = grid_filter([3.0], same, same, 1, 0.01, 0, 1e12, **angles)
    assert (diffuse.mean[0, 0], diffuse.cov[0, 0, 0]) == pytest.approx((3, 0.01))
    assert diffuse.log_evidence == pytest.approx(-np.log(2 * np.pi))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"angular_series": [1]}, "angular_series must list positions from 0 to 0"),
        ({"angular_states": [True]}, "angular_states must list positions"),
        ({"angular_series": ["bearing"]}, "must list positions"),
        ({"y": [170.0], "angular_series": [0]}, "turn=360 for degrees"),
        ({"turn": 0}, "turn must be positive"),
        ({"angular_states": [0], "grid": np.linspace(-np.pi, np.pi, 100)}, "once round the circle"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        grid_filter(options.pop("y", [0.0]), same, same, 1, 1, 0, 1, **options)
