import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from truepost import Trajectory, structural

HALF_NORMAL = {"prior": "half-normal", "scale": 0.1}
KNOWN = {"level_sd": 0.02, "observation_sd": 0.04}


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"slope_sd": 0.003},
        {"period": 2, "seasonal_sd": 0.05},
        {"slope_sd": 0.003, "period": 4, "seasonal_sd": 0.06},
        {"slope_sd": 0, "period": 12, "seasonal_sd": 0},
    ],
    ids=str,
)
def test_the_posterior_is_that_of_statsmodels_with_an_exact_diffuse_start(parts):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = truepost.load("gas").y[:, 0].copy()
    y[[20, 21, 50, -1]] = np.nan
    model = structural(y, **KNOWN, **parts)
    trend = "lltrend" if "slope_sd" in parts else "llevel"
    theirs = UnobservedComponents(y, trend, seasonal=parts.get("period"), use_exact_diffuse=True)
    theirs.ssm.tolerance = 0  # or it stops updating the variances once they are nearly steady
    sds = [0.04, 0.02, *(parts[key] for key in ("slope_sd", "seasonal_sd") if key in parts)]
    smoothed, exact = theirs.smooth(np.square(sds)), truepost.solve(model)
    assert_allclose(exact.mean["x"], smoothed.smoothed_state.T, atol=1e-8)
    assert_allclose(exact.sd["x"] ** 2, np.diagonal(smoothed.smoothed_state_cov), rtol=1e-6)
    assert_allclose(exact.mean["x"][:, model.states.index("level")], smoothed.level.smoothed)


def test_a_file_states_what_python_does_and_each_prior_names_its_variable(tmp_path):
    (tmp_path / "t.csv").write_text("month,sales\n2024-01,3\n2024-02,\n2024-03,5\n")
    (tmp_path / "m.toml").write_text(
        'kind = "structural"\ndata = "t.csv"\ny = "sales"\ntime = "month"\nperiod = 3\nslope_sd = 0.5\n'
        + "".join(f'{p}_sd = {{ prior = "half-normal", scale = 0.1 }}\n' for p in ("level", "seasonal"))
        + "observation_sd = 2\n"
    )
    sds = {"level_sd": HALF_NORMAL, "slope_sd": 0.5, "seasonal_sd": HALF_NORMAL, "observation_sd": 2}
    for model in truepost.load(tmp_path / "m.toml"), structural([3, np.nan, 5], period=3, **sds):
        assert list(model.unknowns) == ["level_sd", "seasonal_sd"]
        assert model.states == ("level", "slope", "season", "season lag 1")
        assert_array_equal(model.y[:, 0], [3, np.nan, 5])
        known = model.given(level_sd=3, seasonal_sd=4)
        assert_array_equal(known.process_cov, np.diag([9, 0.25, 16, 0]))
        assert (known.observation_cov, known.initial_cov) == (4, None)
    assert truepost.load(tmp_path / "m.toml").time == ("2024-01", "2024-02", "2024-03")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"period": 4}, "both period and seasonal_sd"),
        ({"seasonal_sd": 1}, "both period and seasonal_sd"),
        *(({"period": period, "seasonal_sd": 1}, "whole number") for period in (1, 52.18, 10**6, True)),
        ({"level_sd": -1}, "level_sd must be 0, a positive number or a prior"),
        ({"slope_sd": {"prior": "conjugate", "shape": 1, "scale": 1}}, "slope_sd: only noise_sd"),
        ({"initial_mean": 5}, "both initial_mean and initial_cov"),
        ({"y": np.ones((3, 2))}, "one series"),
    ],
)
def test_a_bad_statement_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        structural(**{"y": [1, 2, 3]} | KNOWN | changes)


@pytest.mark.parametrize(
    ("transition", "process_cov", "inputs", "components"),
    [
        ([[0.5, 0.2, 0.1], [1, 0, 0], [0, 1, 0]], [1, 0, 0], 0, (0,)),
        ([[0.5, 0.2, 0.1], [1, 0, 0], [0, 1, 0]], [1, 1, 0], 0, (0, 1)),
        ([[0.5, 0.2, 0.1], [1, 0, 0], [0, 1, 0]], [1, 0, 0], [0, 0, 1], (0, 2)),
        ([[1, 0, 0], [2, 0, 0], [1, 1, 0]], 0, 0, (0, 1, 2)),
        ([[1, 0, 0], [0, 0, 1], [0, 1, 0]], [1, 0, 0], 0, (0, 1, 2)),
    ],
)
def test_components_are_the_states_that_are_no_lag(transition, process_cov, inputs, components):
    assert Trajectory([1, 2, 3], transition, process_cov, [1, 0, 0], 1, 0, 1, inputs).components == components


def test_a_fixed_slope_and_season_are_components():
    model = structural([1, 2], **KNOWN, slope_sd=0, period=12, seasonal_sd=0)
    assert [model.states[i] for i in model.components] == ["level", "slope", "season"]
