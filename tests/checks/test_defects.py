import numpy as np
import pytest
from simulated import check, messages, right

import truepost

TIED = truepost.Gaussian([1.0, 2.0, 3.0], np.array([[1.0, 2, 0], [2, 4, 0], [0, 0, 0]]))


@pytest.mark.parametrize("target", [1, "tracking", "line-conjugate"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_one_impossible_value_fails(target, value):
    exact, x = right(target)
    x[2, 17, 0] = value
    result = check(x, exact)
    assert result.verdict == "fail"
    assert messages(result)[0].startswith(f"{exact.layout.label(0)} is {value:g} in draw 17 of chain 2")


def test_a_negative_scale_fails():
    exact, x = right("line-conjugate")
    x[0, 3, exact.layout.slices["noise_sd"]] = -1
    assert messages(check(x, exact)) == [
        "noise_sd is -1 in draw 3 of chain 0, where the posterior has no mass"
    ]


@pytest.mark.parametrize("target", [1, 20, "line-conjugate"])
@pytest.mark.parametrize("chains", [1, 4])
def test_a_constant_fails(target, chains):
    exact, x = right(target, chains=chains)
    for constant in exact.flat_mean, x[0, 0]:
        assert check(np.broadcast_to(constant, x.shape), exact).verdict == "fail"


def test_stuck_chains_never_pass_however_many_others_are_right():
    exact, x = right(2, chains=32)
    whole, half, entry = x.copy(), x.copy(), x.copy()
    whole[5] = half[5, 500:] = exact.flat_mean + exact.flat_sd
    entry[5, :, 1] = exact.flat_mean[1] + exact.flat_sd[1]
    assert messages(check(whole, exact))[0] == "chain 5 is stuck: it never moves"
    assert messages(check(half, exact))[0] == "chain 5 is stuck for 500 draws in a row"
    assert messages(check(entry, exact))[0] == "x[1] does not move in chain 5"


@pytest.mark.parametrize("target", [1, "tracking"])
def test_copies_fail(target):
    exact, x = right(target, rho=0.5)
    assert messages(check(x[[0, 1, 0, 3]], exact))[0] == "chains 0 and 2 are identical"
    assert (
        messages(check(x[[0, 0, 0, 0]].astype(np.float32), exact))[0] == "chains 0, 1, 2 and 3 are identical"
    )
    assert messages(check(np.tile(x[:1, :500], (1, 2, 1)), exact))[0] == "chain 0 repeats its own draws"
    x[3, 100:] = x[1, :-100]
    assert messages(check(x, exact))[0] == "chains 1 and 3 share many of their draws"


def test_copies_in_disguise_fail():
    exact, x = right(2)
    rng = np.random.default_rng(1)
    jittered, shuffled = x.copy(), x.copy()
    jittered[3] = x[1] + 0.01 * exact.flat_sd * rng.standard_normal(x[1].shape)
    shuffled[2] = rng.permutation(x[0])
    assert messages(check(jittered, exact))[0].startswith("chains 1 and 3 move in step")
    assert messages(check(shuffled, exact))[0] == "chains 0 and 2 hold the same draws in another order"


@pytest.mark.parametrize("rho", [-0.9999, -0.99, 0, 0.9999])
def test_independent_chains_are_not_copies_however_they_mix(rho):
    exact, x = right(1, chains=300, draws=100, rho=rho)
    assert "copies" not in {finding.kind for finding in check(x, exact).findings}


def test_rejections_and_coarse_values_are_not_copies():
    exact, x = right(1, draws=5000)
    assert check(x.repeat(3, axis=1), exact).verdict == "pass"
    assert check(x.round(2), exact).verdict == "pass"


def test_a_singular_posterior_is_checked_on_its_support():
    _, x = right(TIED)
    assert check(x, TIED).verdict == check(x.astype(np.float32), TIED).verdict == "pass"
    by_svd = np.random.default_rng(0).multivariate_normal(TIED.flat_mean, TIED.cov(), (4, 1000))
    assert check(by_svd, TIED).verdict == "pass"
    assert check(TIED.flat_mean + 0.8 * (x - TIED.flat_mean), TIED).verdict == "fail"


@pytest.mark.parametrize(
    ("entry", "wording"), [(1, "ties it exactly"), (2, "x[2]: the posterior fixes it at 3")]
)
def test_one_draw_off_the_support_fails(entry, wording):
    _, x = right(TIED)
    x[1, 5, entry] += 0.01
    result = check(x, TIED)
    assert result.verdict == "fail"
    assert wording in messages(result)[0]


def test_a_posterior_that_fixes_everything():
    exact, x = right(truepost.Gaussian([1.0, 2.0], 0.0))
    assert [check(draws, exact).verdict for draws in (x, x[:, :20], x + 0.01)] == [
        "pass",
        "inconclusive",
        "fail",
    ]
