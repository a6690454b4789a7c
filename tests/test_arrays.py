import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from truepost.arrays import as_covariance, as_floats
from truepost.linalg import cholesky_factor


@pytest.mark.parametrize(
    "value",
    [
        [1, None, 3],
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        np.ma.masked_invalid([1, np.inf, 3]),
        [np.ma.array([1, 99, 3], mask=[0, 1, 0])],
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pd.DataFrame({"a": [1], "b": pd.array([None], dtype="Float64"), "c": [3.0]}),
    ],
)
def test_every_kind_of_gap_becomes_nan(value):
    assert_array_equal(as_floats("y", value, gaps=True).ravel(), [1, np.nan, 3])
    with pytest.raises(ValueError, match=r"X\[.*1\] is nan"):
        as_floats("X", value)


@pytest.mark.parametrize(
    "value",
    [
        [1j],
        ["a"],
        [[1], [1, 2]],
        {"a": 1},
        np.array(["2020-01-01"], "datetime64[D]"),
        pd.Series(pd.to_datetime(["2020"])),
    ],
)
def test_what_is_not_real_numbers_is_refused(value):
    with pytest.raises(ValueError, match="X must be an array of real numbers"):
        as_floats("X", value)


def test_huge_numbers_are_finite():
    assert as_floats("X", [1e308, 1e308])[0] == 1e308


def test_the_copy_is_private_and_read_only():
    original = np.ones(3)
    copy = as_floats("X", original)
    original[0] = 2
    assert copy[0] == 1 and not copy.flags.writeable


@pytest.mark.parametrize(
    ("cov", "fault"),
    [
        (np.diag([1e12, -1e-6]), "has a negative variance"),
        ([[1e12, 1], [1, -0.01]], "has a negative variance"),
        ([[1, 0.5], [0.4, 1]], "is not symmetric"),
        ([[1e18, 0.5], [0.4, 1e-18]], "is not symmetric"),
        ([[1, 1.0001], [1.0001, 1]], "is not positive semi-definite"),
        ([[1e12, 2e3], [2e3, 1e-6]], "is not positive semi-definite"),
        ([[0, 1e-3], [1e-3, 1]], "is not positive semi-definite"),
    ],
)
@pytest.mark.parametrize("unit", [1e-18, 1, 1e18])
def test_a_bad_covariance_is_refused_by_step(cov, fault, unit):
    with pytest.raises(ValueError, match=f"process_cov at step 1 {fault}"):
        as_covariance("process_cov", unit * np.array([np.eye(2), cov]), 2, steps=2)


def test_mending_one_step_leaves_a_small_variance_in_another():
    rounded, mixed_units = [[1, 1e-17], [2e-17, -1e-17]], [[1e9, 0.5], [0.5, 1e-9]]
    assert_allclose(as_covariance("cov", [rounded, mixed_units], 2, steps=2), [[[1, 0], [0, 0]], mixed_units])


@pytest.mark.parametrize("seed", range(40))
def test_a_computed_covariance_is_accepted(seed):
    """What is left after reading one state exactly: a row that should be zero is rounding errors."""
    rng = np.random.default_rng(seed)
    A, C = rng.normal(size=(4, 8)), rng.normal() * np.eye(4)[seed % 4][None]
    P = A @ np.diag(rng.random(8)) @ A.T
    left = P - P @ C.T @ np.linalg.inv(C @ P @ C.T) @ C @ P
    factor = cholesky_factor(as_covariance("cov", left, 4))
    assert_allclose(factor.T @ factor, left, atol=1e-12)
