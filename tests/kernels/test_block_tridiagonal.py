import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from truepost.kernels.block_tridiagonal import invert


@pytest.mark.parametrize("n", [*range(1, 18), 37])
@pytest.mark.parametrize(("steps", "couplings"), [(2, 1), (5, 1), (5, 4)])
def test_it_agrees_with_the_dense_inverse(n, steps, couplings):
    rng, k = np.random.default_rng(n), np.arange(steps)
    roots, B, b = rng.normal(size=(3, n, n)), rng.normal(size=(couplings, n, n)), rng.normal(size=(steps, n))
    D, kinds = roots @ roots.mT + 8 * np.sqrt(n) * np.eye(n), rng.integers(3, size=steps)
    above = np.pad(block_diag(*B[k[:-1] % couplings]), [(0, n), (n, 0)])
    whole = block_diag(*D[kinds]) + above + above.T
    solution, blocks, log_det = invert(D, kinds, B, b)
    assert_allclose(solution.ravel(), np.linalg.solve(whole, b.ravel()), atol=1e-14)
    assert_allclose(blocks, np.linalg.inv(whole).reshape(steps, n, steps, n)[k, :, k], atol=1e-15)
    assert log_det == pytest.approx(np.linalg.slogdet(whole).logabsdet, rel=1e-13)


def test_an_indefinite_matrix_gives_nan():
    solution, _, log_det = invert(np.eye(3)[None], np.zeros(2, np.intp), 2 * np.eye(3)[None], np.ones((2, 3)))
    assert np.isnan(solution).all() and np.isnan(log_det)
