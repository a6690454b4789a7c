from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from truepost.kernels.compensated import affine, matmul, two_product, two_sum

exact = np.vectorize(Fraction, otypes=[object])


def scattered(rng, shape, orders):
    return rng.normal(size=shape) * 10.0 ** rng.integers(-orders, orders + 1, shape)


@given(seed=st.integers(0, 10**6))
def test_sums_and_products_lose_nothing(seed):
    a, b = scattered(np.random.default_rng(seed), (2, 50), 100)
    a[0], b[0], a[1] = 1.7e308, 0.3, 0.0
    assert (sum(map(exact, two_sum(a, b))) == exact(a) + exact(b)).all()
    assert (sum(map(exact, two_product(a, b))) == exact(a) * exact(b)).all()


@given(seed=st.integers(0, 10**6), inner=st.sampled_from([1, 3, 40]))
def test_a_matrix_product_keeps_twice_the_digits_in_any_units(seed, inner):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-50, 50, inner)
    A, B = rng.normal(size=(4, inner)) * units, rng.normal(size=(inner, 3)) / units[:, None]
    error = sum(map(exact, matmul(A, B))) - exact(A) @ exact(B)
    assert (np.abs(error.astype(float)) <= 1e-28 * np.abs(A).max(0) @ np.abs(B)).all()


@given(seed=st.integers(0, 10**6), count=st.sampled_from([1, 5]))
def test_an_affine_map_that_cancels_is_rounded_once(seed, count):
    rng = np.random.default_rng(seed)
    matrices, x, first = rng.normal(size=(count, 2, 3)), rng.normal(size=(5, 3)), rng.normal(size=(count, 2))
    second = 1e-9 - first - (matrices * x[:, None]).sum(2)
    truth = (exact(matrices) * exact(x[:, None])).sum(2) + exact(first) + exact(second)
    np.testing.assert_allclose(affine(matrices, x, first, second), truth.astype(float), rtol=3e-16)


def test_a_product_of_several_blocks():
    A, B = np.arange(2200.0).reshape(-1, 2), np.arange(2200.0).reshape(2, -1)
    high, low = matmul(A, B)
    assert (high == A @ B).all() and not low.any()
