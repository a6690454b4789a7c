"""What each lesson's prose says of its output. A test runs its lesson once, and reads the variables.

`TRUEPOST_LESSON_SEEDS="2 3 4"` runs them on other seeds. A bound of 4.5 standard errors is passed by chance
once in 150,000 runs, and a right sampler or kernel fails once in 10,000.
"""

import os
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import truepost
from truepost.lessons.page import run_lesson
from truepost.lessons.sources import source_of


@pytest.fixture(params=os.environ.get("TRUEPOST_LESSON_SEEDS", "1").split())
def run(request, tmp_path):
    def variables_of(name):
        text, variables = source_of(name).read_text(encoding="utf-8"), {}
        assert text.count("\nseed = 1\n") == 1
        source = tmp_path / f"{name}.py"
        source.write_text(text.replace("\nseed = 1\n", f"\nseed = {request.param}\n"), encoding="utf-8")
        assert len(run_lesson(source, variables).images) >= 2
        return SimpleNamespace(**variables)

    return variables_of


def is_not_refuted(draws, exact):
    return truepost.check(draws, exact, alpha=1e-4).verdict != "fail"


def test_line(run):
    lesson = run("line")
    assert max(lesson.mean_gap, lesson.cov_gap, lesson.shuffled_gap) < 1e-12
    for n in range(2, 17):
        posterior, gram = lesson.posteriors[n], lesson.X[:n].T @ lesson.X[:n]
        mean, mle = posterior.mean["theta"], posterior.mle
        assert mean == approx(np.linalg.solve(gram + lesson.model.noise_sd**2 * np.eye(2), gram @ mle))
        assert mean == approx(posterior.map)
        assert np.linalg.norm(mean) < np.linalg.norm(mle)
    ratios = lesson.posteriors[2].mean["theta"] / lesson.posteriors[2].mle
    assert ratios[0] < -1  # the intercept grows, and changes its sign
    assert lesson.best == (0, 15)
    assert (np.diff([float(row["sds each way"]) for row in lesson.reach.values()]) < 0).all()


def test_trajectory(run):
    lesson = run("trajectory")
    assert all(answer == approx(lesson.answers["kalman"]) for answer in lesson.answers.values())
    assert (np.count_nonzero(lesson.cov), np.count_nonzero(lesson.precision)) == (30 * 30, 3 * 30 - 2)
    assert lesson.miss < 1e-12
    assert lesson.k == np.flatnonzero(np.isnan(lesson.y))[-1]
    assert lesson.filtered[1][-1] == approx(lesson.smoothed[1][-1])
    for name in ("plus ten", "shuffled"):
        assert lesson.altered[name].cov() == approx(lesson.cov)
        assert lesson.altered[name].log_evidence < lesson.exact.log_evidence
    assert lesson.width == 2


def test_cost(run):
    lesson = run("cost")
    assert np.abs(lesson.z.mean(axis=(0, 1))).max() < 4.5 / np.sqrt(lesson.count)
    # The prices rest on the expected error, which a second estimate of the ESS confirms.
    sizes = np.array([az.ess(lesson.z[..., k], method="mean") for k in range(100)])
    draws_for_a_hundredth = float(lesson.prices["error of 1e-02 sd"]["draws"])
    assert draws_for_a_hundredth == approx(1e4 * np.mean(lesson.count / sizes), rel=0.25)

    elongation = lesson.elongations(lesson.model)
    assert elongation["centred"] < elongation["non-centred"]
    auto, centred, non_centred = (
        lesson.costs[form]["gradients a draw"] for form in ("auto", "centred", "non-centred")
    )
    assert auto < centred < non_centred
    assert all(is_not_refuted(draws, lesson.exact) for draws in lesson.runs.values())
    sharp, *_, noisy = lesson.by_noise.values()
    assert (min(sharp, key=sharp.get), min(noisy, key=noisy.get)) == ("centred", "non-centred")
    mean, variance = lesson.efficiency.values()
    assert mean["correlation at lag 1"] < 0 < variance["correlation at lag 1"]
    assert mean["median ESS for each draw"] > 1 > variance["median ESS for each draw"]


def test_wrong(run):
    lesson = run("wrong")
    for name in ("ADVI", "Langevin", "NUTS, two peaks", "Without the ratio"):
        result = lesson.results[name]
        assert (result.verdict, result.diagnostics.divergences or 0) == ("fail", 0), name
        assert result.diagnostics.r_hat < 1.01, name
    assert lesson.results["ADVI"].evidence.moments.sd == approx(lesson.held_fixed, rel=0.1)
    squares, precision = (lesson.narrow - lesson.narrow.mean()) ** 2, lesson.precisions[-1]
    variance = 1 / precision / (1 - lesson.step * precision / 2)
    assert squares.mean() == approx(variance, abs=4.5 * az.mcse(squares))
    assert lesson.positions.min() > 0

    assert (lesson.chains["posterior"]["tau"].values < lesson.neck).any(axis=1).mean() < 0.5
    assert all(lesson.rows[name]["divergences"] > 0 for name in lesson.runs)
    in_neck = 1.0 * (lesson.cured["posterior"]["tau"].values < lesson.neck)
    assert in_neck.mean() == approx(0.05, abs=4.5 * az.mcse(in_neck))

    assert is_not_refuted(lesson.run_chains(lesson.adjusted), lesson.exact)
    assert (lesson.slipped.evidence.moments.sd < lesson.exact.sd["theta"]).all()
    assert lesson.sharp["tau"].min() > 10 * lesson.neck
    theta, eta = (np.corrcoef(np.log(lesson.sharp["tau"]), v)[0, 1] for v in lesson.first.values())
    assert abs(theta) < 0.2 and abs(eta) > 0.7


def test_nonlinear(run):
    lesson = run("nonlinear")
    first = lesson.grid.density[0]
    assert np.count_nonzero((first[1:-1] > first[:-2]) & (first[1:-1] > first[2:])) == 2
    assert lesson.left["linearized"][0] < 0.05

    def misleads_every_filter():
        path = np.cumsum([-4, *lesson.rng.normal(lesson.push, lesson.slip_sd, 15)])
        y = lesson.rng.normal(lesson.distance(path), lesson.noise_sd)
        grid = truepost.grid_filter(y, **lesson.model)
        filters = (truepost.gaussian_filter(y, **lesson.model, moments=r, order=40) for r in lesson.filters)
        favours_left = grid.density[4, grid.grid < 0].sum() > grid.density[4].sum() / 2
        return favours_left and all(f.mean[4, 0] > 0 and f.log_evidence < grid.log_evidence for f in filters)

    assert sum(misleads_every_filter() for _ in range(200)) >= stats.binom.ppf(1e-4, 200, 0.9)

    assert (lesson.paths[lesson.highest, :, 0].mean(axis=1) < 0).all()
    if np.ptp(lesson.log_density) > 5:  # With some data, every chain leaves the false peaks in its warm-up.
        lowest = lesson.paths[lesson.log_density.argmin(), 0]
        assert not lowest[0] < 0 < lowest[-1]  # as the true path does
        assert az.rhat(lesson.draws)["x"].max() > 1.01
    assert abs(lesson.miss) < 4.5 * lesson.mcse

    assert all(0.05 < lesson.ends_left[name] < 0.95 for name in ("grid", "NUTS"))
    assert all(lesson.ends_left[rule] < 0.05 for rule in lesson.filters)
    assert az.rhat(lesson.split)["x"].max() > 1.01
    assert max(lesson.gaps.values()) < 0.01


def test_conjugate(run):
    lesson = run("conjugate")
    assert lesson.exact_births.log_evidence == approx(lesson.beta_evidence(1, 1))
    assert lesson.exact_births.sd["theta"] == approx(lesson.proportion.std())
    assert lesson.exact_kicks.log_evidence == approx(lesson.evidence_poisson)
    assert lesson.exact_geometric.log_evidence == approx(lesson.evidence_geometric)
    assert lesson.compared["by hand"] == approx(lesson.compared["by truepost"])
    assert lesson.exact_line.quantile(0.01)["theta"][1] == approx(lesson.student.ppf(0.01))

    assert lesson.proportion.cdf(lesson.usual) > 0.99 and lesson.bayes_factor < 1
    assert lesson.degrees["residual sd"].is_monotonic_decreasing
    assert lesson.degrees["probability"].idxmax() == 1

    light = lesson.weights < 20
    assert np.ptp(lesson.means[light]) < 0.1 * lesson.proportion.std()
    slope = np.polyfit(np.log(lesson.weights[light]), np.log(lesson.factors[light]), 1)[0]
    assert slope == approx(0.5, abs=0.1)
    best_prior_sd = 0.5 / np.sqrt(lesson.weights[lesson.factors.argmax()])
    assert best_prior_sd == approx(lesson.usual - lesson.girls / lesson.births, rel=0.2)
    assert lesson.factors[-1] == approx(1, abs=0.01)
    assert lesson.evidence_poisson > lesson.evidence_geometric
    assert np.sign(lesson.fitted["geometric"] - lesson.frequencies)[:2].tolist() == [1, -1]


def test_gibbs(run):
    lesson = run("gibbs")
    assert is_not_refuted(lesson.by_gibbs, lesson.exact) and is_not_refuted(lesson.by_nuts, lesson.exact)
    assert all(row["ESS of τ²"] < row["ESS of μ"] for row in lesson.race.values())
    gibbs, nuts = (row["passes for each ESS of τ²"] for row in lesson.race.values())
    assert gibbs < nuts
    assert lesson.homes[[lesson.y.argmin(), lesson.y.argmax()]].max() < np.median(lesson.homes)
    assert lesson.y.argmax() != lesson.shrunk.argmax()

    real, weak, blocked = lesson.blocking.values()
    assert 5 * weak["ESS of μ"] < real["ESS of μ"] < blocked["ESS of μ"]
    assert blocked["ESS of τ²"] < real["ESS of τ²"]
    # The block changes the chain, and not its target.
    in_a_block = lesson.gibbs(lesson.sigma, lesson.draw_mu_without_theta, draws=1000)
    assert is_not_refuted(in_a_block, lesson.exact)

    own, pooled, shrunken = lesson.squared_errors.values()
    for row in (own, pooled, shrunken):
        assert row["simulated"] == approx(row["derived"], rel=0.015)  # over 5 standard errors
    assert shrunken["derived"] < min(own["derived"], pooled["derived"])
    assert shrunken["where θ is over 3τ from μ"] > own["where θ is over 3τ from μ"]


def test_bug(run):
    lesson = run("bug")
    assert az.ess(lesson.chains[..., 0]) < lesson.chains.size / 10
    drift, error = lesson.drifts(lesson.hmc, [0.8, 1.2])
    assert (drift * [-1, 1] > 4.5 * error).all()
    drift, error = lesson.drifts(lesson.mended_hmc, [0.8])
    assert abs(drift) < 4.5 * error
    assert lesson.round_trip(lesson.symmetric_leapfrog) < 1e-12 < 0.1 < lesson.round_trip(lesson.leapfrog)

    for name in ("hmc", "metropolis", "sweep", "thrifty"):
        assert (lesson.audits[name].verdict, lesson.audits[f"mended_{name}"].verdict) == ("fail", "pass")
    assert lesson.audits["metropolis"].findings[0].message.startswith("bounded-nan")
    assert lesson.audits["thrifty"].findings[0].message.startswith("bounded")
    assert lesson.alone.verdict == "pass"
