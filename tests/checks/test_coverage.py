"""What a verdict covers, on posteriors of every shape, and that it covers what it says."""

from typing import ClassVar

import numpy as np
import pytest
from scipy import stats
from simulated import check, messages, right

import truepost


class Banana(truepost.Posterior):
    shapes: ClassVar = {"x": (2,)}

    def whiten(self, flat):
        return np.stack([flat[..., 0], 5 * (flat[..., 1] - flat[..., 0] ** 2)], axis=-1)

    def unwhiten(self, white):
        return np.stack([white[..., 0], white[..., 1] / 5 + white[..., 0] ** 2], axis=-1)


def walk(steps):
    return truepost.solve(truepost.Trajectory(np.zeros(steps), 0.5, 1, 1, 1, 0, 1))


def test_a_gaussian_is_covered_whole():
    exact, x = right(2)
    tested = ("means", "sds", "all correlations", "skew and tails")
    coverage = check(x, exact).coverage
    assert (coverage.variables, coverage.left_out, coverage.tested, coverage.untested) == (
        ("x",),
        (),
        tested,
        (),
    )


def test_every_verdict_names_the_variables_that_were_left_out():
    exact, x = right("line-conjugate")
    theta = exact.layout.split(x)["theta"]
    for draws in theta, 2 * theta, theta[:, :50], theta[:, :3], np.nan * theta, theta[[0, 0]]:
        coverage = truepost.check({"theta": draws}, exact).coverage
        assert (coverage.variables, coverage.left_out) == (("theta",), ("noise_sd",))


@pytest.mark.parametrize(
    ("law", "reason"),
    [
        (stats.t(1), "do not exist"),
        (stats.t(2), "sd does not exist"),
        (stats.lognorm(2), "too heavy"),
        (stats.gamma(0.1), "too heavy"),
    ],
)
def test_an_entry_needs_no_moments(law, reason):
    exact, x = right(truepost.Independent({"x": law}), draws=2000)
    result = check(x, exact)
    assert result.verdict == "pass"
    assert "sds" not in result.coverage.tested
    assert reason in result.coverage.untested[0]
    assert result.diagnostics.ess_bulk > 4000
    assert check(3 * x, exact).verdict == check(x + law.ppf(0.7), exact).verdict == "fail"


@pytest.mark.parametrize("target", [Banana(), "funnel", "two modes"])
def test_a_posterior_needs_only_its_two_maps(target):
    exact, x = right(target, rho=0.3, draws=1500)
    assert check(x, exact).verdict == check(x.astype(np.float32), exact).verdict == "pass"
    x[..., 1] *= 1.5
    assert any(": scale about" in message for message in messages(check(x, exact)))


def test_the_entry_that_leaves_its_support_is_named():
    exact, x = right(truepost.Independent({"a": stats.norm(), "p": stats.beta(3, 9), "b": stats.norm()}))
    x[0, 0, 0], x[1, 2, 1] = 3, 1.5
    assert messages(check(x, exact)) == ["p is 1.5 in draw 2 of chain 1, where the posterior has no mass"]


def test_sds_that_are_off_over_a_stretch_fail_when_the_noise_is_unknown():
    exact, x = right("long walk", draws=500)
    bump = np.zeros(1001)
    bump[300:340] = 0.32 * np.sin(np.linspace(0, np.pi, 40)) ** 2
    result = check(x + bump * (x - exact.flat_mean), exact)
    assert (result.verdict, result.findings[0].kind) == ("fail", "sd")
    assert result.bound > 0.32


@pytest.mark.parametrize("law", [stats.norm(), stats.expon(), stats.t(8), stats.t(3), stats.t(1)])
def test_the_bound_holds_for_a_change_of_scale(law):
    exact, centre = truepost.Independent({"x": law}), np.nan_to_num(law.mean())
    bounds = [check(centre + 0.85 * (right(exact, seed)[1] - centre), exact).bound for seed in range(25)]
    assert np.sum(np.array(bounds) < 0.15) <= stats.binom.isf(1e-4, 25, 0.01)


@pytest.mark.parametrize(("size", "r"), [(65, 1), (700, 1), (700, 0.25)])
def test_one_wrong_correlation_anywhere_fails_and_is_bounded(size, r):
    exact, x = right(walk(size))
    x[..., 40] = r * x[..., 3] + np.sqrt(1 - r**2) * x[..., 40]
    result = check(x, exact)
    assert result.verdict == "fail"
    assert any(message.startswith("x[3, 0] and x[40, 0]: correlation") for message in messages(result))
    assert result.bound > 0.99 * r


def test_one_wrong_correlation_fails_without_moments():
    exact, x = right(truepost.Independent({"x": stats.cauchy(np.zeros(100))}))
    x[..., 77] = x[..., 3]
    assert messages(check(x, exact))[0].startswith("x[3] and x[77]: rank correlation")


def test_past_five_thousand_entries_the_verdict_says_which_pairs_it_covered():
    exact, x = right(walk(5001), draws=100)
    coverage = check(x, exact).coverage
    assert "correlations of entries 1, 2, 8 and 2500 places apart" in coverage.tested
    assert "over 5,000 entries" in coverage.untested[0]
