import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from truepost.io.catalogue import FOLDER, catalogue, describe, load


def test_every_model_loads_under_its_name_and_says_where_its_data_come_from():
    assert " ".join(catalogue()) == "gas line line-conjugate longley nile nile-unknown radon robot tracking"
    for name in catalogue():
        assert load(name).name == name
        assert describe(name)
        assert "data" in (FOLDER / f"{name}.toml").read_text(encoding="utf-8").splitlines()[0]


def test_the_model_files_of_the_two_jobs_load(tmp_path):
    page = (Path(__file__).parents[2] / "docs/from-csv-to-report.md").read_text(encoding="utf-8")
    shutil.copy(FOLDER / "gas.csv", tmp_path)
    (tmp_path / "sleepstudy.csv").write_text("Reaction,Days,Subject\n250,0,1\n260,1,1\n220,0,2\n")
    unknowns = []
    for keys in re.findall(r"```toml\n(.*?)```", page, re.DOTALL):
        (tmp_path / "job.toml").write_text(keys)
        unknowns.append(" ".join(load(tmp_path / "job.toml").unknowns))
    assert unknowns == ["level_sd seasonal_sd observation_sd", "noise_sd Subject_sd Subject_Days_sd"]


def test_line_follows_its_recipe():
    line = load("line")
    noise = 0.15 * np.random.default_rng(1).standard_normal(16)
    np.testing.assert_allclose(line.y, -0.5 + 0.25 * np.linspace(-2, 2, 16) + noise, atol=1e-4)
    assert line.coefficients == ("intercept", "t")


def test_tracking_follows_its_recipe():
    model, rng = load("tracking"), np.random.default_rng(2)
    np.testing.assert_allclose(model.process_cov, np.kron([[1e-3 / 3, 5e-3], [5e-3, 0.1]], np.eye(2)))
    x = model.initial_mean + rng.standard_normal(4)
    for y in model.y:
        np.testing.assert_allclose(y, x[:2] + 0.5 * rng.standard_normal(2), atol=1e-4)
        x = model.transition @ x + np.linalg.cholesky(model.process_cov) @ rng.standard_normal(4)


def test_robot_moves_by_its_time_steps():
    robot = load("robot")
    dt = np.diff(robot.time)
    np.testing.assert_allclose(robot.transition[:, 0, 2], dt)
    np.testing.assert_allclose(robot.process_cov, dt[:, None, None] * np.diag([0.04, 0.04, 0.002, 0.002]))
    np.testing.assert_allclose(np.hypot(*robot.inputs[:, :2].T), dt, atol=1e-4)
    assert np.isnan(robot.y[15:23, :2]).all()


def test_longley_is_nists(reference):
    table = np.loadtxt(reference / "nist" / "Longley.dat", skiprows=60)
    longley = load("longley")
    np.testing.assert_array_equal(np.c_[longley.y, longley.X[:, 1:]], table)
    assert longley.prior_cov is None


@pytest.mark.parametrize(
    ("name", "message"),
    [("nle", "did you mean 'nile'"), ("absent.toml", "absent.toml does not exist"), (3, "name or its path")],
)
def test_an_unknown_model_is_named(name, message):
    with pytest.raises(ValueError, match=message):
        load(name)


def test_loading_waits_for_no_heavy_library():
    code = "import sys, truepost; truepost.load('robot'); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
