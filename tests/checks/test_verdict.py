import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import check, messages, right

import truepost


@pytest.mark.parametrize("target", [1, 2, 20, "tracking", "line-conjugate"])
def test_right_draws_pass_and_the_bound_is_stated(target):
    exact, x = right(target)
    result = check(x, exact)
    assert (result.verdict, result.findings, result.draws_needed) == ("pass", (), None)
    worst = np.abs((x.mean((0, 1)) - exact.flat_mean) / exact.flat_sd).max()
    assert worst < result.bound < 0.3


def test_well_mixed_draws_pass_in_thousands_of_dimensions():
    exact, x = right(truepost.solve(truepost.Trajectory(np.zeros(3000), 0.9, 1, 1, 1, 0, 1)), rho=0.5)
    assert check(x, exact).verdict == "pass"


def test_the_draws_that_an_inconclusive_verdict_asks_for_settle_it():
    exact, x = right(20, rho=0.95)
    result = check(x, exact)
    assert result.verdict == "inconclusive"
    assert f"{result.draws_needed:,} draws a chain" in messages(result)[0]
    assert result.draws_needed < 40_000
    assert check(right(20, rho=0.95, draws=2 * result.draws_needed)[1], exact).verdict == "pass"


def test_a_tighter_tolerance_takes_more_draws():
    exact, x = right(2)
    assert check(x, exact, tolerance=0.02).verdict == "inconclusive"


def test_an_error_past_the_tolerance_does_not_pass():
    # The bound is a 99% limit, so 4 passes in 100 would have a chance of 2% even at the very edge.
    verdicts = [
        check(x + 0.31 * e.flat_sd, e, 0.01).verdict for e, x in (right(1, s, rho=0.95) for s in range(100))
    ]
    assert verdicts.count("pass") <= 4


@pytest.mark.parametrize("draws", [1, 2, 7, 8, 20, 99])
@pytest.mark.parametrize("chains", [1, 4, 300])
def test_short_chains_never_pass(chains, draws):
    exact, x = right(2, chains=chains, draws=draws)
    result = check(x, exact, tolerance=100)
    assert result.verdict == "inconclusive"
    assert result.draws_needed >= 100


@pytest.mark.parametrize("mixing", [{"rho": 0.9999}, {"draws": 20}, {"chains": 1, "rho": 0.999}])
def test_slow_or_short_chains_that_are_far_away_fail(mixing):
    exact, x = right(2, **mixing)
    assert check(x + 12 * exact.flat_sd, exact).verdict == "fail"


def test_a_slow_direction_hides_no_fault_in_a_fast_one():
    exact = truepost.Gaussian(np.zeros(10), 1.0)
    x = right(exact)[1]
    x[..., 0] = right(exact, 1, rho=0.999)[1][..., 0]
    x[..., 7] += 1
    assert messages(check(x, exact, 0.01))[0].startswith("x[7]: mean")


@given(
    st.integers(1, 6), st.integers(1, 150), st.integers(1, 70), st.floats(-0.9, 0.99), st.integers(0, 2**32)
)
def test_any_size_of_run_gives_a_result_with_finite_evidence(chains, draws, size, rho, seed):
    exact, x = right(size, seed, chains=chains, draws=draws, rho=rho)
    result = check(x, exact)
    assert (result.verdict == "pass") == (not result.findings)
    if evidence := result.evidence:
        parts = evidence.moments, evidence.covariances, evidence.mean_convergence, evidence.cov_convergence
        arrays = [value for part in parts for value in vars(part).values() if isinstance(value, np.ndarray)]
        assert all(np.isfinite(array).all() for array in [*arrays, result.bound])


@given(st.integers(-100, 100), st.floats(-1e6, 1e6), st.sampled_from([1.0, 0.8]))
def test_units_and_offsets_change_nothing(exponent, offset, scale):
    plain = truepost.Gaussian(np.zeros(2), np.array([[1, 0.5], [0.5, 1]]))
    x, units = scale * right(plain)[1], np.array([10.0**exponent, 3])
    moved = truepost.Gaussian(offset * units, plain.cov() * np.outer(units, units))
    before, after = check(x, plain), check((x + offset) * units, moved)
    assert after.verdict == before.verdict == ("pass" if scale == 1 else "fail")
    assert after.bound == pytest.approx(before.bound, rel=1e-5)
