"""Posteriors with several modes or curved ridges are right, within their own error estimate, or refused."""

import numpy as np
import pymc as pm
import pytest
from multimodal_models import (
    frequency,
    frequency_and_phase,
    level_set,
    noise,
    two_bumps,
    two_exponentials,
    two_frequencies,
)
from scipy import stats

import truepost

# Each case, and the points an axis at which its brute force has converged.
SOLVED = {
    "rates, noisy": (two_exponentials(0.01, (1, 3), (0.7, 5)), 1000),
    "rates, close": (two_exponentials(1e-3, (0.5, 1), (0.45, 1.1)), 1500),
    "rates, sharp": (two_exponentials(2e-4, (1, 1.5), (0.93, 1.58)), 2000),
    "bumps": (two_bumps(0.01, (4, 5)), 1200),
    "frequency, weak": (frequency(15, 1.0, (stats.uniform(0, 3), 0, 3)), 100_000),
    "aliases in a tail": (frequency(30, 0.1, (stats.expon(), 0, 36)), 50_000),
    "aliases of both signs": (frequency(100, 0.3, (stats.norm(0.5, 2), -17, 17)), 50_000),
    "frequency and phase": (frequency_and_phase(20, 0.1, 8), 2000),
    "sign": (level_set(lambda a: a**2 - 4, 1e-3, 30, (-3, 3)), 100_000),
    "two close modes and a far one": (
        level_set(lambda a: (a - 1) * (a - 1.2) * (a + 6), 0.05, 30, (-7, 3)),
        100_000,
    ),
    "a narrow far mode": (
        level_set(lambda a: (a - 0.5) * (a - 7) * (1 + np.exp(a - 3)), 0.05, 30, (0, 8)),
        400_000,
    ),
    "four signs": (level_set(lambda a, b: (a**2 - 1) ** 2 + (b**2 - 4) ** 2, 0.05, 0.6, (-3, 3)), 600),
    "ring": (level_set(lambda a, b: a**2 + b**2 - 4, 0.3, 0.6, (-3, 3)), 600),
}
HARD = {
    "two frequencies": (two_frequencies(0.05, (1, 1.3)), 1200),
    "thin ring": (level_set(lambda a, b: a**2 + b**2 - 4, 0.05, 0.6, (-2.2, 2.2)), 1000),
    "many aliases": (frequency(20, 0.3, (stats.expon(), 0, 36), sd_within=(0.05, 3)), 3000),
}
# The brute force sums squares that cancel.
ROUNDING = 1e-7


@pytest.mark.parametrize("name", SOLVED)
def test_every_mode_is_counted(name):
    case, size = SOLVED[name]
    exact = case.solve()
    assert case.miss(exact, case.truth(size)) <= exact.error + ROUNDING


@pytest.mark.parametrize("name", HARD)
def test_the_hardest_are_right_or_refused(name):
    case, size = HARD[name]
    try:
        exact = case.solve()
    except truepost.NotExactError as refusal:
        assert "modes" in str(refusal)
    else:
        assert case.miss(exact, case.truth(size)) <= exact.error + ROUNDING


def test_endless_aliases_are_refused():
    with pytest.raises(truepost.NotExactError, match="more modes"):
        frequency(10, 0.3, (stats.lognorm(3), 0, 1)).solve()


def test_two_rates_that_can_be_swapped_have_one_mean():
    t = np.linspace(0, 10, 100)
    y = 2 * np.exp(-t) + np.exp(-1.5 * t) + noise(0, 1e-3, 100)
    with pm.Model() as model:
        k1, k2, A = pm.Exponential("k1", 1), pm.Exponential("k2", 1), pm.Normal("A", 0, 5, shape=2)
        pm.Normal("y", A[0] * pm.math.exp(-k1 * t) + A[1] * pm.math.exp(-k2 * t), 1e-3, observed=y)
    exact, case = truepost.solve(model), two_exponentials(1e-3, (1, 1.5), (0.8, 1.8))
    assert case.miss(exact, case.truth(1500)) <= exact.error <= 1e-4
    assert [exact.mean["k1"], exact.mean["k2"]] == pytest.approx([1.200, 1.200], abs=5e-4)
    assert [exact.sd["k1"], exact.sd["k2"]] == pytest.approx([0.229, 0.229], abs=5e-4)

    draws = exact.sample((4, 1000), seed=1)
    assert truepost.check(draws, exact, alpha=1e-4).verdict == "pass"
    one_mode = {name: part[draws["k1"] < draws["k2"]][None] for name, part in draws.items()}
    assert truepost.check(one_mode, exact).verdict == "fail"
