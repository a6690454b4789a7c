import json
import subprocess
import sys

import numpy as np
import pytest

import truepost
from truepost.cli import main, solve


def printed(capsys, line):
    assert main(["solve", *line.split()]) == 0
    return capsys.readouterr().out


def numbers(text, label):
    [row] = [line for line in text.splitlines() if line.startswith(label)]
    return np.array(row.removeprefix(label).split(), float)


def test_a_series_prints_its_sds_its_components_and_a_forecast(capsys, tmp_path):
    y = np.random.default_rng(0).normal(size=60).cumsum().round(2).tolist()
    keys = "level_sd = { prior = 'half-normal', scale = 1 }\nseasonal_sd = 0.1\nobservation_sd = 0.5"
    (path := tmp_path / "m.toml").write_text(f"kind = 'structural'\ny = {y}\nperiod = 3\n{keys}")
    exact, text = (
        truepost.solve(truepost.load(path)),
        printed(capsys, f"{path} --forecast 2 --probability 0.8"),
    )
    table, ahead = exact.summary(0.8), exact.forecast(2)
    assert text.split()[:6] == ["entry", "mean", "sd", "10%", "90%", "level_sd"]
    assert text.count("x[59, ") == 2  # no lag
    for label, row in [
        *table.loc[["level_sd", "x[0, level]", "x[59, season]"]].iterrows(),
        *ahead.observation.summary(0.8).iterrows(),
    ]:
        np.testing.assert_allclose(numbers(text, label), row, atol=1e-3 * row["sd"])

    data = json.loads(printed(capsys, f"{path} --forecast 2 --json"))
    np.testing.assert_allclose(data["lower"]["x"], exact.quantile(0.025)["x"])
    assert data["forecast"]["time"] == ["+1", "+2"]
    np.testing.assert_allclose(data["forecast"]["upper"]["y"], ahead.observation.quantile(0.975))
    np.testing.assert_allclose(data["forecast"]["mean"]["x"], ahead.mean)


def test_a_regression_prints_its_sds_and_then_its_coefficients(capsys):
    labels = [line.split()[0] for line in printed(capsys, "line-conjugate").splitlines()[1:5] if line]
    assert labels == ["noise_sd", "theta[intercept]", "theta[t]"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("line --forecast 3", "is a regression"),
        ("nile --forecast 0", "--forecast must"),
        ("nile --probability 95", "between 0 and 1"),
    ],
)
def test_bad_options_are_named(capsys, line, cause):
    assert main(["solve", *line.split()]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "sd", "shown"),
    [
        (1234.5678, 12.3, "1234.57"),
        (-1e-9, 1, "0.000"),
        (1.23456789e-20, 1e-22, "1.23457e-20"),
        (0.1, 0, "0.1"),
    ],
)
def test_numbers_have_the_digits_that_their_sd_warrants(value, sd, shown):
    assert solve._rounded(value, sd) == shown


def test_a_gaussian_needs_neither_special_functions_nor_pandas():
    script = (
        "import sys, truepost.cli as c; c.main('solve nile --forecast 2'.split()); print(sorted(sys.modules))"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "y[1972, " in out
    assert "'scipy.special'" not in out
    assert "'pandas'" not in out
