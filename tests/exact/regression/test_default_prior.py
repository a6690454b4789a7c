import numpy as np
import pytest
from numpy.testing import assert_array_equal

import truepost
from truepost import Regression

NOISES = [
    10.0,
    {"prior": "half-normal", "scale": 50},
    {"prior": "conjugate", "shape": 2, "scale": 1},
]


def heights(rows=20):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(rows), rng.normal(size=rows)]
    return X, 170 + 10 * rng.normal(size=rows)


@pytest.mark.parametrize("noise", NOISES)
def test_data_far_outside_the_default_prior_are_an_error(noise):
    X, y = heights()
    with pytest.raises(ValueError, match=r"put theta\[intercept\] 1\d\d from.*State the prior"):
        truepost.solve(Regression(X, y, noise, coefficients=["intercept", "age"]))
    assert truepost.solve(Regression(X, y, noise, prior_cov=1)).mean["theta"][0] < 170
    assert truepost.solve(Regression(X, y, noise, prior_mean=[170, 0])).mean["theta"][0] > 160


@pytest.mark.parametrize("noise", NOISES[:2])
def test_columns_that_repeat_each_other_hide_nothing(noise):
    X, y = heights()
    with pytest.raises(ValueError, match="State the prior"):
        truepost.solve(Regression(np.c_[X, X[:, 0]], y, noise))
    with pytest.raises(ValueError, match="a combination of the coefficients"):
        truepost.solve(Regression(np.ones((20, 64)), y, noise))


def test_later_rows_are_held_against_it_too():
    X, y = heights()
    exact = truepost.solve(Regression(X[:0], y[:0], 10.0))
    with pytest.raises(ValueError, match="State the prior"):
        exact.update(X, y)
    with pytest.raises(ValueError, match="State the prior"):
        for row, value in zip(X, y, strict=True):
            exact = exact.update(row, value)


@pytest.mark.parametrize("seed", range(20))
def test_data_that_fit_the_default_prior_keep_it(seed):
    """Coefficients within 5 prior sds are refused at most once in 10,000."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(1, 30), 4)) * 10.0 ** rng.integers(-3, 4, 4)
    y = X @ rng.uniform(-2.5, 2.5, 4) + rng.normal(size=len(X))
    stated = truepost.solve(Regression(X, y, 1.0, prior_cov=1))
    assert_array_equal(truepost.solve(Regression(X, y, 1.0)).flat_mean, stated.flat_mean)
