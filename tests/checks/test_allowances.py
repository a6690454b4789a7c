"""Bias that is allowed, draws that are said to be independent, and the exact answer's own error."""

import numpy as np
import pytest
from simulated import check, messages, right

import truepost


def scaled(exact, x, by):
    return exact.flat_mean + by * (x - exact.flat_mean)


@pytest.mark.parametrize("target", [3, "tracking", "line-conjugate"])
def test_allow_bias_fails_only_what_exceeds_the_tolerance(target):
    exact, x = right(target, draws=10_000)
    verdicts = [check(scaled(exact, x, by), exact, tolerance=0.1, allow_bias=True) for by in (0.97, 0.8)]
    assert [result.verdict for result in verdicts] == ["pass", "fail"]
    assert check(scaled(exact, x, 0.97), exact, tolerance=0.1).verdict == "fail"
    assert "as bias is allowed" in str(verdicts[0])
    assert "beyond the tolerance of 0.1" in messages(verdicts[1])[0]


def test_an_error_at_the_tolerance_is_neither_proved_nor_ruled_out():
    exact, x = right(3, draws=10_000)
    assert check(x + 0.1 * exact.flat_sd, exact, tolerance=0.1, allow_bias=True).verdict == "inconclusive"


def test_a_mean_field_fit_fails_by_its_correlations_and_a_nan_fails_still():
    exact, _ = right(2)
    x = truepost.Gaussian(exact.flat_mean, exact.flat_sd**2).sample((4, 1000), seed=0)["x"]
    assert messages(check(x, exact, allow_bias=True))[0].startswith("the correlation of x[0] and x[1] is off")
    x[0, 0] = np.nan
    assert check(x, exact, tolerance=5, allow_bias=True).verdict == "fail"


def drifting(exact, x):
    return x[:, np.argsort(np.abs(exact.whiten(x)[0]).sum(1))]


def test_independent_draws_get_a_verdict_in_any_order():
    exact, x = right(3, chains=1, draws=4000)
    wrong = drifting(exact, scaled(exact, x, [1.3, 1, 1]))
    assert check(wrong, exact).verdict == "inconclusive"
    assert check(wrong, exact, independent=True).verdict == "fail"
    assert check(drifting(exact, x), exact, independent=True).verdict == "pass"


def test_copies_among_independent_draws_still_count_once():
    exact, x = right(3, chains=1, draws=400)
    once, often = (check(x.repeat(times, axis=1), exact, independent=True) for times in (1, 10))
    assert often.verdict != "fail"
    assert often.bound > 0.7 * once.bound


@pytest.mark.parametrize(("method", "verdict"), [("pathfinder", "fail"), ("sample", "inconclusive")])
def test_a_cmdstan_file_says_whether_its_draws_are_independent(tmp_path, method, verdict):
    exact, x = right(3, chains=1, draws=4000)
    wrong = drifting(exact, scaled(exact, x, [1.3, 1, 1]))
    np.savetxt(
        tmp_path / "a.csv", wrong[0], "%.9g", ",", header=f"# method = {method}\nx.1,x.2,x.3", comments=""
    )
    assert truepost.check(truepost.read_draws(tmp_path / "a.csv"), exact).verdict == verdict


def test_the_exact_answers_own_error_is_no_fault_of_the_draws():
    exact, x = right(1, draws=250_000)
    rough = truepost.Gaussian(exact.flat_mean + 0.01 * exact.flat_sd, exact.cov())
    assert check(x, rough).verdict == "fail"
    rough.error = 0.01
    assert check(x, rough).verdict == "pass"
    result = check(x, rough, tolerance=0.03)
    assert (result.verdict, result.draws_needed) == ("inconclusive", None)
    assert "the exact answer is itself good to about 0.01 sd" in messages(result)[0]
