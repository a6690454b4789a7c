import json
import shlex

import numpy as np
import pytest

import truepost
from truepost.cli import main

BUGS_MODULE = """
from zoo import Specimen

def make(bug):
    return lambda *arguments: Specimen("MALA", bug)(*arguments)

mala_ok, mala_bad = make(None), make("no proposal correction")
still = lambda target, x, step, rng: x
crash = lambda *_: exit(0)
noise = lambda logp, grad, start, draws, rng: rng.standard_normal((draws, len(start)))
"""


def on_a_grid(logp, grad, start, draws, rng, lowest=-9):
    """Independent draws in one dimension, from the density alone."""
    grid = np.linspace(lowest, 9, 20_001)
    cumulative = np.cumsum(np.exp(logp(grid[:, None])))
    return np.interp(rng.random((draws, 1)), cumulative / cumulative[-1], grid)


def test_a_right_sampler_passes_with_a_bound():
    result = truepost.audit(sampler=on_a_grid, targets=["normal", "two-modes"])
    assert result.verdict == "pass"
    assert result.coverage.variables == ("normal", "two-modes")
    assert result.bound == max(part.bound for part in result.parts) < 0.3
    assert sum(part.alpha**2 for part in result.parts) == pytest.approx(1e-4)


def test_a_sampler_that_misses_a_mode_fails_there_and_goes_no_further():
    def sampler(logp, *rest):
        return on_a_grid(logp, *rest, lowest=0 if logp([-2]) > logp([0]) else -9)

    result = truepost.audit(sampler=sampler, targets=["normal", "two-modes", "funnel"])
    assert [part.verdict for part in result.parts] == ["pass", "fail"]
    assert result.verdict == "fail" and result.findings[0].message.startswith("two-modes: ")
    assert eval(result.findings[0].reproduce).findings[0].message == result.findings[0].message


def test_an_unsettled_target_is_no_pass():
    assert truepost.audit(sampler=on_a_grid, targets="normal", draws=2).verdict == "inconclusive"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text(BUGS_MODULE)
    return lambda line: (main(shlex.split(line)[1:]), *capsys.readouterr())


def test_the_command_shows_progress_and_the_typed_name_and_stores_its_cells(command, tmp_path):
    status, out, err = command(
        "truepost audit --kernel planted:mala_ok --targets skew line --transitions 20000"
    )
    assert status == 0
    assert out.startswith("planted:mala_ok: pass") and "of 20,000 transitions: skew" in err
    (stored,) = truepost.read_results(tmp_path / "truepost-report/audit")
    assert stored.run.sampler == "planted:mala_ok"
    assert {cell.target for cell in stored.cells} == {"skew", "line"}


def test_a_failure_comes_with_the_command_that_repeats_it(command):
    status, out, _ = command("truepost audit --kernel planted:mala_bad --json")
    again = json.loads(out)["findings"][0]["reproduce"]
    assert status == 1
    assert again.startswith("truepost audit --kernel planted:mala_bad --targets normal --step-sizes")
    assert command(again)[0] == 1


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--sampler planted:noise", 1),
        ("", 2),
        ("--kernel planted:missing", 2),
        ("--kernel planted:mala_ok --targets funel", 2),
        ("--kernel planted:still --targets longley --transitions 1000", 3),
        ("--kernel planted:crash", 4),
    ],
)
def test_the_exit_status_is_the_verdict(command, options, status):
    assert command(f"truepost audit {options}")[0] == status
