"""Each fault is several times what the check can just detect, so that its wording holds on any seed."""

import re

import numpy as np
import pytest
from scipy import special, stats
from simulated import check, messages, right

import truepost
from truepost.checks.words import side_by_side
from truepost.studies.power.chains import Chains

ENTRY = np.arange(200)


def first(x, exact):
    result = check(x, exact)
    assert result.verdict == "fail"
    return messages(result)[0]


@pytest.mark.parametrize(
    ("shift", "scale", "wording"),
    [
        (0.03 * (ENTRY == 76), 1, r"x\[1.9, east\]: mean 0.03 sd too high"),
        (-0.5 * (ENTRY == 77), 1, r"x\[1.9, north\]: mean 0.[45]\d? sd too low \(.*, exact .*\)"),
        (0.05, 1, "every mean about 0.05 sd too high"),
        (-2, 1, "every mean about 2 sd too low"),
        (0.3 * (ENTRY % 4 == 2), 1, r"every mean of x\[:, east velocity\] about 0.3 sd too high"),
        (0, 0.98, "every sd about 2% low"),
        (0, 3, "every sd about 3 times too large"),
        (0, 1 - 0.3 * (ENTRY == 5), r"x\[0.1, north\]: sd [23]\d% low \(.*\)"),
        (0, 1 + 0.4 * (ENTRY % 4 == 0), r"every sd of x\[:, east\] about [34]\d% high"),
    ],
)
def test_one_fault_of_means_or_sds_is_one_finding(shift, scale, wording):
    exact, x = right("tracking")
    result = check(exact.flat_mean + shift * exact.flat_sd + scale * (x - exact.flat_mean), exact)
    assert len(result.findings) == 1
    assert re.fullmatch(wording, messages(result)[0])


def test_the_worst_comes_first():
    exact, x = right(20)
    x[..., [3, 11, 17]] += np.array([0.4, 2, 1]) * exact.flat_sd[[3, 11, 17]]
    assert [message.split(":")[0] for message in messages(check(x, exact))] == ["x[11]", "x[17]", "x[3]"]


@pytest.mark.parametrize("target", ["tracking", "nile"])
def test_lost_dependence(target):
    exact, _ = right(target)
    x = Chains().independent_steps(exact, np.random.default_rng(0))
    assert first(x, exact) == "marginals right, dependence across time lost"


def test_one_wrong_correlation():
    cov = np.eye(30)
    cov[4, 21] = cov[21, 4] = 0.4
    x = right(truepost.Gaussian(np.zeros(30), cov))[1]
    assert re.match(r"x\[4\] and x\[21\]: correlation 0.[34]", first(x, truepost.Gaussian(np.zeros(30), 1.0)))


@pytest.mark.parametrize(
    ("law", "wording"),
    [
        (stats.laplace(), "tails too heavy"),
        (stats.uniform(), "tails too light"),
        (stats.gamma(4), "skewed to the right"),
    ],
)
def test_a_wrong_shape_with_the_right_mean_and_sd(law, wording):
    exact, x = right(truepost.Gaussian(np.zeros(3), 1.0))
    x[..., 1] = (law.ppf(special.ndtr(x[..., 1])) - law.mean()) / law.std()
    assert first(x, exact) == f"x[1]: {wording}"


def test_heavy_tails_everywhere():
    exact, _ = right("tracking")
    assert first(Chains().student(exact, np.random.default_rng(0), 30), exact) == "tails too heavy throughout"


def test_draws_on_a_sphere_fail_though_each_entry_is_all_but_gaussian():
    exact, x = right(truepost.Gaussian(np.zeros(300), 1.0))
    assert first(x * np.sqrt(300) / np.linalg.norm(x, axis=-1, keepdims=True), exact).startswith(
        "tails too light"
    )


def test_a_small_error_of_every_mean_in_no_known_direction():
    exact, x = right(truepost.Gaussian(np.zeros(400), 1.0))
    result = check(x + np.random.default_rng(1).choice([-0.025, 0.025], 400), exact)
    assert {finding.kind for finding in result.findings} == {"mean"}


def test_warm_up_that_was_left_in():
    exact, x = right(2)
    x[1, 0, 1] += 9 * exact.flat_sd[1] + exact.flat_mean[1] - x[1, 0, 1]
    assert first(x, exact) == "x[1]: draw 0 of chain 1 lies 9 sd from the mean; was the warm-up left in?"


def test_well_mixed_chains_that_disagree_are_not_taken_for_slow_ones():
    exact, x = right(1)
    x[2] += 3 * exact.flat_sd
    assert any(re.search("too high in chain 2", message) for message in messages(check(x, exact, 0.01)))


def test_a_missed_tail_of_a_scale_is_named():
    exact, x = right("line-conjugate", draws=1500)
    scale = x[..., exact.layout.slices["noise_sd"].start]
    kept = np.array(
        [chain[values > np.quantile(scale, 0.08)][:1000] for chain, values in zip(x, scale, strict=True)]
    )
    assert first(kept, exact).startswith("small values of noise_sd are missed")


@pytest.mark.parametrize(
    ("sampled", "exact", "text"),
    [
        (-0.061, 0.9712, "-0.06, exact 0.97"),
        (1107.3, 1101.2, "1107.3, exact 1101.2"),
        (1e9 + 0.25, 1e9, "1000000000.25, exact 1000000000.00"),
        (2.5e-12, 2e-12, "2.5e-12, exact 2e-12"),
    ],
)
def test_two_numbers_are_shown_so_that_they_differ(sampled, exact, text):
    assert side_by_side(sampled, exact) == text
