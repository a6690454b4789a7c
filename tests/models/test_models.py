from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from trajectories import random_model

from truepost import Regression, Trajectory

SD = {"prior": "half-normal", "scale": 1}
GROUP = {"by": ["a", "b", "a"], "sd": SD}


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
        ({"initial_mean": None}, "give initial_mean and initial_cov"),
        ({"process_cov": [SD, SD]}, "two variables would be called 'process_sd'"),
        ({"process_cov": [1, SD | {"name": "x"}]}, r"process_cov\[1\].name would be 'x'"),
        ({"process_cov": [SD | {"name": "a/b"}]}, "must be letters and digits"),
        ({"process_cov": [SD, [1, 2]]}, r"process_cov\[1\] has shape"),
        ({"observation_cov": [SD | {"name": "process_sd"}], "process_cov": SD}, "two variables"),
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


def test_a_list_with_a_prior_is_a_sum():
    terms = [[1, 0, 0], SD | {"name": "a_sd"}, SD | {"times": np.arange(5)[:, None, None] * np.eye(3)}]
    model = random_model(process_cov=terms, observation_cov=SD)
    assert model.layout.names == ("x", "a_sd", "process_sd", "observation_sd")
    known = model.first(4).given(a_sd=2.0, process_sd=3.0, observation_sd=1.0)
    assert_array_equal(known.process_cov.diagonal(0, 1, 2), [[5, 4, 4], [14, 13, 13], [23, 22, 22]])


def test_columns_name_a_group_and_its_levels_label_it():
    table = pd.DataFrame({"ward no.": [10, 9, 10, None], "age": [1, 2, 3, 4]})
    groups = [{"by": table["ward no."], "X": table["age"], "sd": SD}, {"by": list("baab"), "sd": 2}]
    model = Regression(table[["age"]], [1, 2, 3, np.nan], SD, groups=groups)
    labels = ["ward_no_age[9.0]", "ward_no_age[10.0]", "group1[a]", "group1[b]", "noise_sd", "ward_no_age_sd"]
    assert list(map(model.layout.label, range(1, 7))) == labels
    assert_array_equal(model.groups[0].columns(slice(3)), [[0, 1], [2, 0], [0, 3]])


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
        ({"weights": [1, 0, 1]}, r"weights\[1\] must be positive"),
        ({"weights": 1, "noise_sd": None, "noise_cov": 1}, "weights go with noise_sd"),
        ({"groups": GROUP}, "must be a list of dicts"),
        ({"groups": [{"by": [1, 2, 1]}]}, "needs by and sd"),
        ({"groups": [GROUP | {"by": "subject"}]}, "a label for each of 3 rows"),
        ({"groups": [GROUP | {"by": [1, None, 2]}]}, r"by\[1\] is missing"),
        ({"groups": [GROUP | {"by": pd.Series([1, 2, pd.NA])}]}, r"by\[2\] is missing"),
        ({"groups": [GROUP | {"by": np.ma.masked_equal([1, 2, 1], 2)}]}, r"by\[1\] is missing"),
        ({"groups": [GROUP | {"by": [1, "1", 2]}]}, "repeats the label"),
        ({"groups": [GROUP | {"X": np.ones((3, 2))}]}, "one column"),
        ({"groups": [GROUP | {"sd": 0}]}, "a positive number or a prior"),
        ({"groups": [GROUP | {"name": "noise"}]}, "two variables would be called 'noise_sd'"),
        ({"groups": [GROUP | {"name": "g"}] * 2}, "two variables would be called 'g'"),
        ({"groups": [GROUP], "prior_cov": [1, 0]}, "with groups, prior_cov is singular"),
        ({"groups": [GROUP], "noise_sd": {"prior": "conjugate", "shape": 2, "scale": 1}}, "any prior but"),
        ({"groups": [GROUP], "X": np.ones((3, 2, 1)), "y": np.ones((3, 2))}, "groups need one series"),
    ],
)
def test_a_bad_regression_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Regression(**{"X": np.eye(3, 2), "y": [1, 2, 3], "noise_sd": 1} | changes)


@pytest.mark.parametrize("kind", [np.int64, np.float32, np.array])
def test_a_prior_takes_numpy_numbers(kind):
    model = Regression([1.0, 2.0], [1.0, 2.0], {"prior": "half-normal", "scale": kind(2)})
    assert model.noise_sd.parameters == {"scale": 2.0}
