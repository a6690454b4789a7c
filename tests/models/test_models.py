from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from trajectories import random_model

from truepost import Regression, Trajectory


def test_shorthands_and_containers_state_the_same_trajectory():
    y = [[1, 2], [3, 4], [5, 6]]
    short = Trajectory(
        pd.DataFrame(y), 2, [1, 3], pd.DataFrame(np.eye(2, dtype=int)), 4, 0, 5, inputs=pd.Series([1, 2])
    )
    full = Trajectory(
        y, 2 * np.eye(2), np.diag([1, 3]), np.eye(2), 4 * np.eye(2), [0, 0], 5 * np.eye(2), [1, 2], [0, 0]
    )
    for found, expected in zip(
        (short.y, short.initial_cov, *short.stacks), (y, full.initial_cov, *full.stacks), strict=True
    ):
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [[1, np.inf]]}, r"y\[0, 1\] is inf"),
        ({"y": []}, "y has shape"),
        ({"transition": np.ones((6, 3, 3))}, r"transition has shape \(6, 3, 3\).*\(5, 3, 3\)"),
        ({"observation": np.ones((3, 3))}, "observation has shape"),
        ({"observation_cov": np.ones(6)}, "observation_cov has shape"),
        ({"inputs": np.ones(5)}, "inputs has shape"),
        ({"inputs": np.where(np.eye(5, 3, -2), np.nan, 0)}, r"inputs\[2, 0\] is nan"),
        ({"process_cov": np.arange(3, -2, -1)[:, None, None] * np.eye(3)}, "process_cov at step 4"),
        ({"initial_cov": -1}, "initial_cov has the negative variance"),
        ({"initial_cov": None}, "initial_cov"),
        ({"states": "aab"}, "states repeats"),
        ({"time": range(5)}, "time has 5 labels"),
    ],
)
def test_a_bad_trajectory_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(random_model(), **changes)


def test_giving_a_noise_scale_leaves_the_model_as_it_was():
    model = random_model(process_cov={"prior": "half-normal", "scale": 1, "times": [1, 2, 3]})
    known = model.given(process_sd=2.0)
    assert_array_equal(known.process_cov, np.diag([4, 8, 12]))
    assert (list(model.unknowns), known.unknowns) == (["process_sd"], {})


def test_a_table_names_the_coefficients():
    model = Regression(pd.DataFrame({"age": [1, 2], "smokes": [True, False]}), pd.Series([3, 4]), 1)
    assert model.layout.label(1) == "theta[smokes]"
    assert_array_equal(model.X, [[1, 1], [2, 0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.ones((4, 2))}, "X has shape"),
        ({"X": np.ma.masked_equal(np.eye(3, 2), 1)}, r"X\[0, 0\] is nan"),
        ({"noise_sd": [1, 0, 1]}, r"noise_sd\[1\] must be positive"),
        ({"noise_sd": [1, 1]}, "noise_sd has shape"),
        ({"noise_sd": None}, "one of the two"),
        ({"noise_sd": None, "noise_cov": 0}, "noise_cov is singular"),
        ({"prior_mean": [0, 0, 0]}, "prior_mean has shape"),
    ],
)
def test_a_bad_regression_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Regression(**{"X": np.eye(3, 2), "y": [1, 2, 3], "noise_sd": 1} | changes)


@pytest.mark.parametrize("kind", [np.int64, np.float32, np.array])
def test_a_prior_takes_numpy_numbers(kind):
    model = Regression([1.0, 2.0], [1.0, 2.0], {"prior": "half-normal", "scale": kind(2)})
    assert model.noise_sd.parameters == {"scale": 2.0}
