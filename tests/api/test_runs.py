"""`validate` on a whole procedure, and runs that come in pieces. None needs PyMC."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from simulated import RARELY, right

import truepost
from truepost.api import reruns
from truepost.api.check import check_pieces
from truepost.checks.verdict import Criteria
from truepost.io.output import read_output
from truepost.studies.power.chains import Chains
from truepost.studies.power.targets import posterior
from truepost.studies.power.weighted import Problem

LINE = truepost.load("line")


def simulated(scale=1.0, rho=0.5):
    def run(exact, chains, draws, seed):
        x = Chains(rho, chains, draws).scaled(exact, np.random.default_rng(seed), by=scale)
        return exact.layout.split(x)

    return run


def gibbs(model, chains, draws, seed, slip=1.0):
    rng, weighted = np.random.default_rng(seed), model.X.T / model.noise_sd**2
    precision = weighted @ model.X + np.linalg.inv(model.prior_cov)
    shift = weighted @ model.y + np.linalg.solve(model.prior_cov, model.prior_mean)
    beta, kept = np.zeros((chains, 2)), np.empty((chains, 100 + draws, 2))
    for draw in range(100 + draws):
        for i in range(2):
            mean = (shift[i] - precision[i, 1 - i] * beta[:, 1 - i]) / precision[i, i]
            beta[:, i] = rng.normal(mean, slip * precision[i, i] ** -0.5)
        kept[:, draw] = beta
    return {"beta": kept[:, 100:]}


def test_a_gibbs_sampler_passes_and_a_wrong_one_fails_twice():
    result = truepost.validate(LINE, run=gibbs, names={"beta": "theta"})
    assert (result.verdict, result.name, result.model) == ("pass", "line", LINE)
    assert result.run.sampler.endswith(":gibbs")
    result = truepost.validate(LINE, run=lambda *request: gibbs(*request, slip=0.8), names={"beta": "theta"})
    assert (result.verdict, result.run.rounds) == ("fail", 2)


def test_any_posterior_stands_in_for_a_model():
    def run(model, chains, draws, seed):
        return {"p": np.random.default_rng(seed).beta(3, 9, (chains, draws))}

    verdicts = [
        truepost.validate(truepost.Independent({"p": stats.beta(a, 9)}), run=run).verdict for a in (3, 4)
    ]
    assert verdicts == ["pass", "fail"]


def test_a_nested_sampler_may_return_more_draws_than_asked_with_weights_and_evidence():
    problem = Problem(2, 10)

    def run(model, chains, draws, seed):
        x, told = problem.nested(None, np.random.default_rng(seed), chains, live=draws)
        return {"theta": x} | told

    result = truepost.validate(problem.model, run=run, draws=25, tolerance=0.1)
    assert result.verdict == "pass"
    assert result.run.rounds > 1
    assert any("log evidence" in words for words in result.coverage.tested)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "no twin to sample; give run="),
        ({"run": "gibbs"}, ValueError, "run must be a function"),
        ({"run": simulated(), "sampler": "pymc"}, ValueError, "takes the place of the sampler"),
        ({"run": lambda *_: None}, ValueError, "returned None"),
        ({"run": lambda *_: sys.exit(0)}, RuntimeError, r"the run called sys.exit\(0\)"),
        ({"run": lambda e, c, d, _: e.sample((c, d), 1), "tolerance": 0.02}, ValueError, "must use the seed"),
    ],
)
def test_a_bad_run_is_named(options, error, message):
    with pytest.raises(error, match=message):
        truepost.validate(posterior(2), **options)


def test_a_run_needs_no_pymc():
    script = (
        "import sys, truepost as t; m = t.load('line');"
        "t.validate(m, run=lambda m, c, d, s: t.solve(m).sample((c, d), s)); assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("target", [3, 70, "line-conjugate"])
@pytest.mark.parametrize("pieces", [2, 5, 40])
def test_pieces_give_the_moments_of_the_whole(target, pieces):
    exact, x = right(target, draws=160 * pieces, rho=0.5)
    outputs = (read_output(exact.layout.split(part), exact.layout) for part in np.split(x, pieces, axis=1))
    joined = check_pieces(outputs, pieces, exact, Criteria(RARELY, 0.5), False)
    whole = truepost.check(exact.layout.split(x), exact, RARELY, 0.5)
    assert (joined.verdict, joined.evidence.draws) == ("pass", 160 * pieces)
    for name in "mean", "sd":
        np.testing.assert_allclose(*(getattr(r.evidence.moments, name) for r in (joined, whole)))
    shown = x.reshape(-1, x.shape[2])[:, joined.evidence.covariances.indices]
    np.testing.assert_allclose(joined.evidence.covariances.sampled, np.cov(shown.T, ddof=0), atol=1e-9)
    if exact.is_gaussian:  # the others have a random reference
        np.testing.assert_allclose(joined.evidence.moments.mean_mcse, whole.evidence.moments.mean_mcse)


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda x: x.__setitem__((1, 9, 0), np.nan), "not finite"),
        (lambda x: x.__setitem__(2, x[2, 0]), "stuck"),
    ],
)
def test_a_defect_in_a_later_piece_is_seen(spoil, kind):
    exact, x = right(2, draws=5000)
    parts = np.split(x, 5, axis=1)
    spoil(parts[3])
    outputs = (read_output(part, exact.layout) for part in parts)
    result = check_pieces(outputs, 5, exact, Criteria(RARELY, 0.3), False)
    assert (result.verdict, result.findings[0].kind) == ("fail", kind)


def test_the_bound_covers_a_correlation_that_only_later_pieces_show():
    exact, x = right("500 independent", draws=4000)
    x[:, 500:, 140] = 0.3 * x[:, 500:, 3] + np.sqrt(1 - 0.3**2) * x[:, 500:, 140]
    outputs = (read_output(part, exact.layout) for part in np.split(x, 8, axis=1))
    result = check_pieces(outputs, 8, exact, Criteria(RARELY, 0.15), False)
    assert result.verdict != "pass"
    assert result.bound > 0.3 * 7 / 8


def test_the_tolerance_sets_the_length_and_memory_does_not_follow(monkeypatch, capsys):
    monkeypatch.setattr(reruns, "PIECE_NUMBERS", 1)
    exact, peaks, results = posterior(5), [], []
    truepost.validate(exact, run=simulated())  # loads what is compiled
    for tolerance in 0.02, 0.005:
        tracemalloc.start()
        results.append(truepost.validate(exact, run=simulated(), draws=500, tolerance=tolerance))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (results[-1].verdict, results[-1].bound <= tolerance) == ("pass", True)
    assert results[1].evidence.draws > 4 * results[0].evidence.draws
    assert peaks[1] < 1.5 * peaks[0]
    assert "draws a chain: run 2" in capsys.readouterr().err
    curve = results[1].evidence.cov_convergence
    assert curve.draws[-1] > 1000 * curve.draws[0]
    assert results[1].diagnostics.draws <= 4 * 500


def test_a_fine_tolerance_finds_a_small_fault_and_allow_bias_excuses_it():
    exact, slightly_wide = posterior(20), simulated(np.sqrt(1.004), rho=0)
    assert truepost.validate(exact, run=slightly_wide).verdict == "pass"
    assert truepost.validate(exact, run=slightly_wide, tolerance=0.005).verdict == "fail"
    assert truepost.validate(exact, run=slightly_wide, tolerance=0.01, allow_bias=True).verdict == "pass"
