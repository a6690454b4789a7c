from functools import partial

import numpy as np
import pytest
from scipy import stats
from simulated import RARELY, check, messages, right

import truepost
from truepost.studies.power.chains import Chains
from truepost.studies.power.targets import posterior
from truepost.studies.power.weighted import Problem, importance

PROBLEM = Problem(2, 10)


def wide(target=3, seed=0, **proposal):
    exact, proposal = posterior(target), {"mixing": Chains(0), "scale": 1.4} | proposal
    return exact, *importance(exact, np.random.default_rng(seed), **proposal)


@pytest.mark.parametrize("target", [3, "line-conjugate"])
def test_an_importance_sample_passes_with_its_weights_and_fails_without(target):
    exact, x, told = wide(target)
    result = check(x, exact, **told)
    assert result.verdict == "pass"
    assert "as weighted (Pareto k" in str(result)
    assert check(x, exact).verdict == "fail"
    assert check(x, exact, log_weights=told["log_weights"] / 2).verdict == "fail"


def test_the_moments_are_the_weighted_ones_whatever_each_chains_constant():
    exact, x, told = wide()
    weights = np.exp(told["log_weights"])
    weights = (weights / weights.sum(1, keepdims=True)).ravel()
    result = check(x, exact, log_weights=told["log_weights"] + [[0], [900], [-900], [5]])
    cov = np.cov(x.reshape(-1, 3).T, aweights=weights, ddof=0)
    np.testing.assert_allclose(result.evidence.moments.mean, np.average(x.reshape(-1, 3), 0, weights))
    np.testing.assert_allclose(result.evidence.moments.sd**2, cov.diagonal())
    np.testing.assert_allclose(result.evidence.covariances.sampled, cov)
    assert result.diagnostics.ess_weights == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def test_the_standard_errors_cover_the_scatter_of_weighted_means():
    """Their z has a variance of at most 1, by a χ² test at the level RARELY; and is not far below."""
    z = [
        check(x, exact, **told).evidence.moments.z()[0, 0]
        for exact, x, told in map(partial(wide, 1), range(100))
    ]
    assert 0.25 < np.mean(np.square(z)) < stats.chi2.isf(RARELY, 100) / 100


def test_pareto_k_is_that_of_the_weights_and_too_large_a_one_gives_no_verdict():
    exact, x = right(1, draws=10_000)
    # The estimate from 600 tail draws has an sd of (1 + k) / √600, which is under 0.09.
    for k, verdicts in (0.2, {"pass"}), (1.1, {"inconclusive"}):
        result = check(x, exact, log_weights=k * np.random.default_rng(1).exponential(size=x.shape[:2]))
        assert result.diagnostics.pareto_k == pytest.approx(k, abs=-0.09 * stats.norm.ppf(RARELY / 2))
        assert result.verdict in verdicts
    assert "the weights are too uneven" in messages(result)[0]
    assert result.draws_needed is None


def test_whole_number_weights_have_a_pareto_k():
    exact, x = right(2)
    result = check(x, exact, log_weights=np.log(np.random.default_rng(0).geometric(0.3, x.shape[:2])))
    assert result.verdict == "pass"


def test_one_draw_with_all_the_weight_is_no_verdict():
    exact, x = right(2)
    result = check(x, exact, log_weights=np.where(np.arange(1000) == 3, 0, -np.inf) + np.zeros((4, 1)))
    assert (result.verdict, result.findings[0].kind) == ("inconclusive", "too few")


def test_a_draw_of_weight_zero_may_be_anything_and_no_other():
    exact, x, told = wide("line-conjugate")
    x[:, :50], told["log_weights"][:, :50] = np.nan, -np.inf
    assert check(x, exact, **told).verdict == "pass"
    told["log_weights"][2, 7] = 0
    assert "is nan in draw 7 of chain 2" in messages(check(x, exact, **told))[0]


def test_weights_reach_the_screen_of_all_pairs():
    exact, x = right("500 independent")
    x[..., 40] = 0.3 * x[..., 3] + np.sqrt(1 - 0.3**2) * x[..., 40]
    tilted = stats.norm.logpdf(x[..., 40]) - stats.norm.logpdf(
        x[..., 40], 0.3 * x[..., 3], np.sqrt(1 - 0.3**2)
    )
    assert check(x, exact).verdict == "fail"
    assert check(x, exact, log_weights=tilted).verdict != "fail"


@pytest.mark.parametrize(
    "sampler",
    [partial(PROBLEM.smc, chains=4, particles=1000), partial(PROBLEM.nested, chains=1, live=400)],
    ids=["SMC", "nested"],
)
def test_the_log_evidence_is_checked(sampler):
    exact = posterior(PROBLEM)
    x, told = sampler(exact, np.random.default_rng(0))
    result = check(x, exact, **told)
    assert result.verdict == "pass"
    assert any(words.startswith("the log evidence to within") for words in result.coverage.tested)
    told["log_evidence"] += 8 * np.log(2 * np.pi) / 2  # the likelihood's constant is left out
    result = check(x, exact, **told)
    assert (result.verdict, [finding.kind for finding in result.findings]) == ("fail", ["log evidence"])


def test_a_log_evidence_that_cannot_be_tested_is_said_to_be_so():
    exact, x = right(posterior(PROBLEM))
    for posterior_, told, reason in (
        (exact, {"log_evidence": [3.0] * 4}, "one estimate has no standard error"),
        (exact, {"log_evidence": [1, 2, 3, 4], "allow_bias": True}, "bias is allowed"),
        (
            truepost.Gaussian(exact.flat_mean, exact.cov()),
            {"log_evidence": [1, 2, 3, 4]},
            "the posterior has none",
        ),
    ):
        result = truepost.check(x, posterior_, RARELY, **told)
        assert result.verdict == "pass"
        assert f"the log evidence, as {reason}" in result.coverage.untested
    assert check(x, exact, log_evidence=np.nan).verdict == "fail"


def test_a_weighted_result_is_reported_and_read_back(tmp_path):
    exact, x, told = wide(1)
    result = check(x, exact, allow_bias=True, **told)
    truepost.write_report(result, tmp_path)
    assert "Pareto k" in (tmp_path / "report.md").read_text(encoding="utf-8")
    [stored] = truepost.read_results(tmp_path)
    assert (stored.allow_bias, stored.diagnostics) == (True, result.diagnostics)
