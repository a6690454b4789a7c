"""Against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from truepost.kernels.double_double import DoubleDouble, sparse_product

DIGITS = Fraction(1, 10**30)
rational = np.vectorize(Fraction, otypes=[object])


def exactly(numbers):
    return rational(numbers.high) + rational(numbers.low)


def random_numbers(rng, size):
    high = rng.normal(size=size) * 10.0 ** rng.integers(-30, 30, size)
    return DoubleDouble(high, np.spacing(high) * rng.uniform(-0.4, 0.4, size))


@pytest.mark.parametrize("seed", range(3))
def test_arithmetic_keeps_thirty_digits(seed):
    rng = np.random.default_rng(seed)
    first, second = random_numbers(rng, 200), random_numbers(rng, 200)
    a, b = exactly(first), exactly(second)
    assert (abs(exactly(first + second) - (a + b)) <= DIGITS * (abs(a) + abs(b))).all()
    assert (abs(exactly(first * second) - a * b) <= DIGITS * abs(a * b)).all()
    assert (abs(exactly(first.reciprocal()) * a - 1) <= DIGITS).all()
    sums = exactly(first.sums(np.array([0, 0, 7, 200])))
    for total, terms in zip(sums, (a[:0], a[:7], a[7:]), strict=True):
        assert abs(total - terms.sum()) <= DIGITS * abs(terms).sum()


def test_infinities_stay_infinite():
    numbers, two = DoubleDouble.of([np.inf, -np.inf, 1e305]), DoubleDouble.of([2, 2, 2])
    np.testing.assert_array_equal((numbers * two + two).high, [np.inf, -np.inf, 2e305])


def test_a_sparse_product_keeps_thirty_digits_and_sorts_its_columns():
    rng = np.random.default_rng(0)
    A, B = (sparse.random_array(shape, density=0.3, rng=rng, format="csr") for shape in ((9, 12), (12, 150)))
    left, right = ((M.indptr.astype(np.intp), M.indices.astype(np.intp)) for M in (A, B))
    (starts, columns), values = sparse_product(left, A.data, right, DoubleDouble.of(B.data), 9 * 150, 0.0)
    truth = rational(A.toarray()) @ rational(B.toarray())
    np.testing.assert_array_equal([np.repeat(range(9), np.diff(starts)), columns], truth.nonzero())
    assert (abs(exactly(values) - truth[truth.nonzero()]) <= DIGITS).all()
