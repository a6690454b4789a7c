"""What a type checker makes of a user's script. An `ignore` that is not needed is itself an error."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
from typing import Literal, assert_type

import pymc as pm

import truepost

trajectory = truepost.Trajectory([1.0], 1, 1, 1, 1, 0, 1)
regression = truepost.Regression([1.0], [1.0], 1.0)

truepost.solve(trajectory, method="textbook").forecast(3).observation_mean
truepost.solve(regression, method="recursive").history.mean
assert_type(truepost.solve(truepost.load("line")).log_evidence, float | None)
exact: truepost.Posterior = truepost.solve(pm.Model())
assert_type(truepost.validate(regression, "pymc").verdict, Literal["pass", "fail", "inconclusive"])
assert_type(truepost.check(truepost.sample(trajectory), exact), truepost.Result)

truepost.solve("nonsense")  # type: ignore[call-overload]
truepost.solve(trajectory).no_such_thing(3)  # type: ignore[attr-defined]
truepost.solve(trajectory).predict([1])  # type: ignore[attr-defined]
truepost.solve(trajectory, method="kalmann")  # type: ignore[call-overload]
truepost.validate(42)  # type: ignore[arg-type]
truepost.validate(regression, sampler="nutpy")  # type: ignore[arg-type]
truepost.sample("line")  # type: ignore[arg-type]
truepost.to_pymc(regression, "centered?")  # type: ignore[arg-type]
truepost.check({}, regression)  # type: ignore[arg-type]
truepost.check_model(pm.Model(), "line")  # type: ignore[arg-type]
"""


def test_mypy_accepts_right_calls_and_rejects_wrong_ones(tmp_path):
    root = Path(__file__).resolve().parents[1]
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
