"""Each compiled loop of the check and of its study, against a plain version."""

import numpy as np
import pytest
from scipy import signal

from truepost.checks import stored_digits
from truepost.kernels import batch_sums, reference_samplers

RNG = np.random.default_rng(0)
BLOCK, BATCH = RNG.standard_normal((30, 7)), np.arange(30) // 8
WEIGHTS = RNG.exponential(size=30)


def test_add_rows():
    sums, expected = np.zeros((2, 4, 7))
    batch_sums.add_rows(BLOCK, WEIGHTS, BATCH, sums)
    np.add.at(expected, BATCH, WEIGHTS[:, None] * BLOCK)
    np.testing.assert_allclose(sums, expected)


def test_add_powers():
    centre, inverse_scale = np.arange(7.0), np.linspace(1, 2, 7)
    offsets, pairs = np.array([1, 3]), np.array([[0, 1], [5, 6]], np.uint32)
    x = (BLOCK - centre) * inverse_scale
    products = [*(x[:, :-offset] * x[:, offset:] for offset in offsets), x[:, pairs[0]] * x[:, pairs[1]]]
    columns = np.hstack([x, x**2, abs(x), x * abs(x), *products])
    (sums, expected), peak = np.zeros((2, 4, columns.shape[1])), np.zeros(7)
    np.add.at(expected, BATCH, WEIGHTS[:, None] * columns)
    squares = batch_sums.add_powers(BLOCK, WEIGHTS, centre, inverse_scale, offsets, pairs, BATCH, sums, peak)
    np.testing.assert_allclose(sums, expected)
    np.testing.assert_allclose(peak, abs(x).max(0))
    np.testing.assert_allclose(squares, (x**2).sum(1))


def test_interpolate_columns():
    knots, levels = np.sort(BLOCK[:5], axis=0), np.arange(5.0) ** 2
    expected = np.column_stack([np.interp(x, at, levels) for x, at in zip(BLOCK.T, knots.T, strict=True)])
    np.testing.assert_allclose(batch_sums.interpolate_columns(BLOCK, knots, levels), expected, atol=1e-12)


def test_correlation_errors():
    early, late = BLOCK[:15], BLOCK[15:]
    sampled, exact = np.cov(early.T), np.cov(late.T)
    scales = sampled.diagonal() ** -0.5, exact.diagonal() ** -0.5
    errors = batch_sums.correlation_errors(sampled.astype(np.float32), scales[0], exact, scales[1])
    seen, r = (np.corrcoef(x.T)[np.triu_indices(7, 1)] for x in (early, late))
    np.testing.assert_allclose(errors, abs(seen - r) / (1 - r**2), atol=1e-6)


def test_format_steps():
    rows = np.array([[1.25, 0.123, 100.0], [-3.5, 0.456, 2300.0]])
    np.testing.assert_allclose(stored_digits.format_steps(rows, abs(rows).max(0)), [0.5, 0.001, 100])


def test_autoregress():
    noise = BLOCK[None].copy()
    noise[:, 1:] *= 0.8
    expected = signal.lfilter([1], [1, -0.6], noise, axis=1)
    np.testing.assert_allclose(reference_samplers.autoregress(BLOCK[None].copy(), 0.6), expected)


@pytest.mark.parametrize(
    "name",
    ["random_walk", "independence", "slice_sampler", "gibbs", "stretch_ensemble", "parallel_tempering"],
)
def test_a_compiled_sampler_makes_the_draws_of_its_python_source(name):
    sampler, precision = getattr(reference_samplers, name), np.array([[2.0, 1], [1, 2]])
    compiled, plain = np.tile(BLOCK[:6, None, :2], (2, 1, 20, 1))
    sampler(compiled, precision, 0.0, np.random.default_rng(1))
    sampler.function(plain, precision, 0.0, np.random.default_rng(1))
    np.testing.assert_allclose(compiled, plain)
