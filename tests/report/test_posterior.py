"""What a report says of the posterior itself."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from twin_models import SEVERAL_SDS

import truepost
from truepost.api.check import check_pieces
from truepost.checks.verdict import Criteria
from truepost.io.output import read_output
from truepost.report.page import Page
from truepost.report.posterior import posterior_elements

Z = stats.norm.ppf([[0.025], [0.975]])
SKEWED = {"rate": stats.gamma(2), "p": stats.beta(3, 9)}


def shown(result):
    return Page("", [*posterior_elements(result, result.evidence)]).markdown()


def test_intervals_and_densities_are_those_of_each_side():
    exact = truepost.Independent(SKEWED)
    draws = exact.sample((4, 250), seed=1)
    estimates = truepost.check({"p": draws["p"] / 2}, exact).estimates
    assert_allclose(estimates.exact_interval[:, 0], SKEWED["p"].ppf([0.025, 0.975]))
    assert_allclose(estimates.interval[:, 0], np.quantile(draws["p"] / 2, [0.025, 0.975]))
    (density,) = estimates.densities
    assert_allclose(density.exact, SKEWED["p"].pdf(density.x), rtol=1e-2)
    assert_allclose(
        1000 * density.heights * np.diff(density.edges), np.histogram(draws["p"] / 2, density.edges)[0]
    )


def test_a_heavy_tail_does_not_squeeze_the_histogram_into_a_few_bins():
    exact = truepost.Independent({"c": stats.cauchy()})
    (density,) = truepost.check(exact.sample((4, 250), seed=1), exact).estimates.densities
    assert np.diff(density.edges).max() < 1  # The central 99% would need bins 3 wide.


def test_the_intervals_of_weighted_draws_are_weighted():
    x = 2 * stats.norm.ppf((np.random.default_rng(1).permutation(4000) + 0.5) / 4000).reshape(4, 1000)
    result = truepost.check(x, truepost.Gaussian(0.0, 1.0), log_weights=x**2 / 8 - x**2 / 2)
    # An order statistic of n draws has the sd √(q (1 - q) / n) / φ(z), 0.042 here. Unweighted, z is ±3.9.
    assert_allclose(result.estimates.interval, Z, atol=5 * 0.042)


def test_a_run_in_pieces_says_how_many_draws_its_intervals_have():
    exact = truepost.Gaussian([0.0, 5.0], 1.0)
    pieces = (read_output(exact.sample((2, 200), seed), exact.layout, None) for seed in range(3))
    assert "from 400 of the 1,200 draws" in shown(check_pieces(pieces, 3, exact, Criteria(0.01, 0.3), False))


def test_coefficients_are_open_and_many_effects_are_folded():
    rng = np.random.default_rng(1)
    groups = [{"by": np.arange(600) % 300, "sd": 1, "name": "site"}]
    model = truepost.Regression(rng.normal(size=(600, 20)), rng.normal(size=600), 1.0, groups=groups)
    exact = truepost.solve(model)
    before, folded = shown(truepost.check(exact.sample((2, 50), seed=1), exact)).split("<details>")
    assert before.count("| theta\\[") == 20
    assert "site: 200 of 300 entries" in folded and folded.count("| site\\[") == 200


def test_the_fit_holds_the_effects_if_the_draws_do():
    model = SEVERAL_SDS["known groups"]
    exact = truepost.solve(model)
    draws = exact.sample((4, 200), seed=1)
    fit = replace(truepost.check(draws, exact), model=model).model_summary.fits[0]
    design = np.hstack([model.X, np.eye(3)[model.groups[0].index]])
    design = design[np.abs(design @ exact.flat_mean - fit.x[:, None]).argmin(axis=1)]
    sd = np.sqrt(np.diag(design @ exact.cov() @ design.T))
    assert_allclose(fit.exact_interval, design @ exact.flat_mean + Z * sd)
    assert_allclose(fit.interval, np.quantile(exact.layout.flatten(draws) @ design.T, [0.025, 0.975], (0, 1)))
    without = replace(truepost.check({"theta": draws["theta"]}, exact), model=model)
    assert "the draws lack some of the groups' effects" in shown(without)


def test_a_seasonal_series_shows_its_fit_and_its_components_whole(check_of):
    y = np.sin(np.arange(230.0))
    model = truepost.structural(y, level_sd=0.1, slope_sd=0.01, period=6, seasonal_sd=0.1, observation_sd=1)
    fits, exact = check_of(model, draws=(2, 50)).model_summary.fits, truepost.solve(model)
    assert [fit.y_label for fit in fits] == ["y", "level", "slope", "season"]
    assert_allclose(fits[0].data_y, y)
    assert_allclose(fits[3].exact_interval, exact.mean["x"][:, 2] + Z * exact.sd["x"][:, 2])
    level, season = 7 * np.arange(230), 7 * np.arange(230) + 2
    variance = exact.flat_sd[level] ** 2 + exact.flat_sd[season] ** 2 + 2 * exact.pair_cov(level, season)
    mean = exact.flat_mean[level] + exact.flat_mean[season]
    assert_allclose(fits[0].exact_interval, mean + Z * np.sqrt(variance))


def test_a_plain_check_shows_the_model_that_was_solved_unless_more_rows_came():
    exact = truepost.solve(truepost.load("line"))
    later = exact.update([1, 3], 0.2)
    first, second = (truepost.check(each.sample((2, 50), seed=1), each) for each in (exact, later))
    assert first.model_summary.symbols[0].words == "16 observations"
    assert second.model_summary is None and len(second.estimates.indices) == 2


class Unstated(truepost.Posterior):
    shapes = {"a": (), "b": (13,)}

    def whiten(self, flat):
        return flat

    def unwhiten(self, white):
        return white


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spoil", [lambda a: a, lambda a: 0 * a, lambda a: 1e6 * a], ids=["", "stuck", "far"])
def test_a_posterior_without_quantiles_shows_the_draws_alone(spoil):
    draws = Unstated().sample((2, 100), seed=1)
    text = shown(truepost.check(draws | {"a": spoil(draws["a"])}, Unstated()))
    assert "| a | n/a | n/a | n/a |" in text and "density of a" in text
