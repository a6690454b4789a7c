import io
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import truepost
from truepost.report import margins, plots
from truepost.report.verdicts import report_page


@pytest.fixture
def ax():
    return Figure().add_subplot()


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata()


def test_the_fitted_band_is_that_of_the_exact_line(check_of):
    model = truepost.load("line")
    fit, residual = check_of(model, scale=0.5).model_summary.fits
    X, exact = np.c_[np.ones(len(fit.x)), fit.x], truepost.solve(model)
    assert_allclose(fit.exact_mean, X @ exact.mean["theta"])
    assert_allclose(fit.exact_sd**2, np.diag(X @ exact.cov() @ X.T))
    assert_allclose(fit.sd / fit.exact_sd, 0.5, rtol=5 / np.sqrt(2 * 1000))
    assert_allclose(residual.data_y, model.y - model.X @ exact.mean["theta"])


def test_each_state_is_drawn_with_the_series_that_measure_it(check_of, ax):
    model = truepost.load("robot")
    result = check_of(model)
    plots.plot_fit(result, ax, panel=1)
    assert_allclose(line(ax, "exact"), np.c_[model.time, truepost.solve(model).mean["x"][:, 1]])
    north = np.r_[model.y[:, 1], model.y[:, 3] + 0.25]
    assert_allclose(line(ax, "data")[:, 1], north[~np.isnan(north)])


def test_densities_and_intervals_are_drawn_from_the_estimates(check_of, ax):
    result = check_of(truepost.load("line-conjugate"))
    (density,) = result.estimates.densities
    assert_allclose(line(plots.plot_density(result, ax), "exact"), np.c_[density.x, density.exact])
    bars = plots.plot_intervals(result, Figure().add_subplot(), variable="theta").collections[0]
    exact = truepost.solve(result.model).quantile([0.025, 0.975])["theta"]
    assert_allclose(np.array(bars.get_segments())[..., 1], exact.T)


def test_a_panel_labels_its_ticks_where_matplotlib_would():
    def drawn():
        ax = Figure((4.5, 3.1), margins.DPI).add_subplot(xlabel="x", yscale="log", ylim=(500, 0.5))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.plot([1e-9, 4e-9], [1, 100])
        return ax

    labels, plain = margins.fit_into_figure(ax := drawn()), drawn()
    plain.set_position(ax.get_position())
    plain.figure.draw_without_rendering()
    expected = {t.get_text(): t.get_window_extent().get_points().mean(0) for t in plain.get_xticklabels()}
    expected |= {t.get_text(): t.get_window_extent().get_points().mean(0) for t in plain.get_yticklabels()}
    title, *ticks = labels
    assert title.text == "x (× 1e−9)"
    assert {"1", "10", "100", "1.0", "4.0"} <= {tick.text for tick in ticks}
    for tick in ticks:
        along = tick.align.index(0.5)
        assert (tick.x, tick.y)[along] == pytest.approx(expected[tick.text][along], abs=3)


def test_ellipses_lie_at_one_and_two_sds(ax):
    cov = np.array([[4.0, -5.9], [-5.9, 9.0]])
    exact = truepost.Gaussian([1.0, 2.0], cov)
    result = truepost.check(exact.sample((4, 100), seed=1), exact)
    plots.plot_pair(result, ax)
    plots.plot_pair(result, whitened_ax := Figure().add_subplot(), whitened=True)
    offsets = line(ax, "exact") - [1, 2]
    for squares in (offsets @ np.linalg.inv(cov) * offsets, line(whitened_ax, "exact") ** 2):
        assert set(np.nan_to_num(squares.sum(axis=1), nan=1).round(9)) == {1, 4}


def test_narrow_draws_show_in_the_errors_and_the_covariances(results, ax):
    narrow = results[0]
    assert line(plots.plot_errors(narrow, ax, moment="sd"), "sampled")[:, 1].max() < -20
    assert_allclose(np.diag(plots.plot_covariance(narrow, ax, which="exact").images[0].get_array()), 1)
    assert np.diag(plots.plot_covariance(narrow, ax).images[1].get_array()).max() < -5


def test_unknown_noise_is_tabled(check_of):
    result = check_of(truepost.load("line-conjugate"))
    frame = result.to_dataframe()
    assert list(frame.index) == ["theta[intercept]", "theta[t]", "noise_sd"]
    assert_allclose(frame["exact_mean"], truepost.solve(result.model).flat_mean)
    assert "<td>noise_sd</td>" in result._repr_html_()


def test_a_noise_sd_is_tabled_among_many_entries(check_of):
    assert "<td>process_sd</td>" in check_of(truepost.load("nile-unknown"))._repr_html_()


def test_a_result_with_no_draws_has_no_plot_and_no_rows(results, ax):
    with pytest.raises(ValueError, match="judged no draws"):
        plots.plot_convergence(results[1], ax)
    assert results[1].to_dataframe().empty
    assert "<script>" not in results[1]._repr_html_()


@pytest.mark.parametrize(("name", "labels"), [("line", "coefficients"), ("robot", "states")])
def test_long_names_stay_inside_a_figure_that_is_white_around_them(check_of, name, labels):
    model = truepost.load(name)
    long = [f"{label}, as a share of the surrounding region's" for label in getattr(model, labels)]
    model = replace(model, **{labels: long})
    for image in report_page([check_of(model)], None).images:
        pixels = np.asarray(PIL.Image.open(io.BytesIO(image.png)).convert("L"))
        assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all(), image.name
