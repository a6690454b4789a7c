"""How a report writes a model down."""

from dataclasses import replace

import numpy as np
import pytest
from twin_models import SEVERAL_SDS

import truepost
from truepost.markup import Formula, renderer
from truepost.results.equations import priors
from truepost.results.formulas import typeset

PRIOR = {"prior": "half-normal", "scale": 2}


def written(model):
    formulas, symbols = typeset(model)
    return " ".join(formulas), {symbol.name: (symbol.latex, symbol.words) for symbol in symbols}


def monthly(**changes):
    sds = {"level_sd": PRIOR, "slope_sd": 0.01, "seasonal_sd": 0, "observation_sd": PRIOR}
    return truepost.structural(np.arange(30.0), **sds | {"period": 12} | changes)


def test_priors_in_plain_text():
    assert priors(truepost.load("gas"))[:2] == ["x[0] ~ flat", "slope_sd ~ half-normal(scale 0.01)"]
    assert priors(SEVERAL_SDS["groups"])[1] == "site ~ N(0, site_sd^2 I)"
    assert priors(truepost.load("line-conjugate"))[1].startswith("noise_sd^2 ~ inverse-gamma(shape 3")


def test_a_structural_model_is_written_by_its_components():
    text, symbols = written(monthly())
    assert r"y_t &= \mu_t + \gamma_t + \varepsilon_t" in text
    assert r"\mu_{t+1} &= \mu_t + \nu_t + \xi_t" in text
    assert r"\gamma_{t+1} &= -(\gamma_t + \cdots + \gamma_{t-10}) + \omega_t" in text
    assert "bmatrix" not in text
    assert symbols["level_sd"] == (r"\sigma_\xi", "unknown; half-normal(scale 2)")
    assert (symbols["slope_sd"], symbols["seasonal_sd"]) == (
        (r"\sigma_\zeta", "0.01"),
        (r"\sigma_\omega", "0"),
    )


@pytest.mark.parametrize("slope_sd", [None, 1])
@pytest.mark.parametrize("period", [None, 2, 3, 7])
def test_each_structural_form_is_told_from_the_others(slope_sd, period):
    text, symbols = written(monthly(slope_sd=slope_sd, period=period, seasonal_sd=period and 1))
    assert (r"\nu_t" in text, r"\gamma_t" in text) == (bool(slope_sd), bool(period))
    assert not period or f"period of {period} steps" in symbols["season"][1]


@pytest.mark.parametrize(
    "change",
    [
        {"transition": [[1, 1], [0, 0.9]]},
        {"observation": [[2, 0]]},
        {"process_cov": [[1, 0.5], [0.5, 1]]},
        {"process_cov": PRIOR},
        {"process_cov": PRIOR | {"times": [4, 0]}},
        {"process_cov": [PRIOR | {"times": [1, 0]}, [1, 1]]},
        {"observation_cov": np.arange(1.0, 31).reshape(30, 1, 1)},
        {"inputs": [1, 0]},
    ],
)
def test_a_model_that_is_only_nearly_structural_is_written_with_matrices(change):
    text, _ = written(replace(monthly(period=None, seasonal_sd=None), **change))
    assert "x_{k+1} &= A x_k" in text and r"\mu" not in text


def test_matrices_and_sums_are_typeset():
    noise = [PRIOR | {"times": [0, 1], "name": "jolt_sd"}, 1e-8]
    text, symbols = written(truepost.Trajectory([1.0, 2], [[1, -0.5], [0, 1]], noise, [[1, 0]], 4, 0, 1))
    assert r"A = \begin{bmatrix} 1 & -0.5 \\ 0 & 1 \end{bmatrix}" in text
    assert r"Q = \sigma_{1}^2 \, \text{diag}(0, 1) + 10^{-8} \, I" in text
    assert (symbols["jolt_sd"][0], symbols["observation_cov"]) == (r"\sigma_{1}", ("R", "4"))


def test_groups_and_weights():
    text, symbols = written(SEVERAL_SDS["groups"])
    assert r"x_i^\top \theta + u_{1,g_{1}(i)} + z_{2,i} \, u_{2,g_{2}(i)} + u_{3,g_{3}(i)}" in text
    assert r"\mathcal{N}(0, \sigma^2 / w_i)" in text
    assert symbols["group2_sd"] == (r"\tau_{3}", "0.7")
    assert r"\mathcal{N}(m_0, \sigma^2 P_0)" in written(truepost.load("line-conjugate"))[0]


def test_every_formula_becomes_mathml_with_no_command_left_over():
    for model in (*map(truepost.load, truepost.catalogue()), *SEVERAL_SDS.values()):
        formulas, symbols = typeset(model)
        for latex in (*formulas, *(symbol.latex for symbol in symbols)):
            html = renderer().render(Formula(latex).markdown())
            assert "<math" in html and "\\" not in html and "&amp;" not in html, latex
