from dataclasses import replace

import pytest

import truepost
from truepost.results import Coverage

EXACT = truepost.Gaussian([0, 1], [[1, 0.5], [0.5, 2]])
DRAWS = EXACT.sample((4, 1000), seed=1)["x"]


def test_right_draws_match():
    assert truepost.testing.assert_matches(DRAWS, EXACT, alpha=1e-4).verdict == "pass"


def test_the_findings_are_the_message():
    with pytest.raises(AssertionError, match=r"x\[0\]: mean .* too high"):
        truepost.testing.assert_matches(DRAWS + [0.5, 0], EXACT)  # noqa: RUF005


def test_inconclusive_is_no_pass():
    with pytest.raises(AssertionError, match="inconclusive"):
        truepost.testing.assert_matches(DRAWS[:, :20], EXACT, alpha=1e-4)


def test_what_was_left_out_is_said_on_a_pass_too():
    result = truepost.Result("pass", (), coverage=Coverage(("theta",), left_out=("noise_sd",)))
    with pytest.warns(UserWarning, match="Left out.*noise_sd") as caught:
        truepost.testing.assert_passes(result)
    assert caught[0].filename == __file__
    with pytest.raises(AssertionError, match=r"Left out.*noise_sd"):
        truepost.testing.assert_passes(replace(result, verdict="inconclusive"))
