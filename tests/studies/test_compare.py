import importlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import toy_samplers

import truepost
from truepost.report.compare import write_comparison
from truepost.studies.fingerprints import fingerprint

METHODS = ["exact", toy_samplers.independent, toy_samplers.narrow, toy_samplers.raising, toy_samplers.exiting]


@pytest.fixture(scope="module")
def comparison():
    return truepost.compare(["line"], METHODS, seeds=[1, 2], draws=4000, workers=1)


def test_methods_are_scored_against_the_truth(comparison):
    rows = {row.method.rpartition(":")[2]: row for row in comparison.rows}
    assert len(comparison.rows) == 10
    assert (rows["raising"].status, rows["raising"].score) == ("crashed", None)
    assert (rows["exiting"].status, "sys.exit" in rows["exiting"].error) == ("crashed", True)
    wrong, right = rows["narrow"], rows["independent"]
    assert (wrong.score.verdict, wrong.seconds_to(0.01)) == ("fail", None)
    assert wrong.score.cov_error > 5 * wrong.score.cov_noise
    assert right.score.ess == pytest.approx(16_000, rel=0.25)
    assert right.score.mean_noise == pytest.approx(16_000**-0.5, rel=0.4)
    assert right.score.gradients == 4 * 5  # it calls grad five times a chain


def test_results_do_not_depend_on_workers_or_on_other_cells(comparison):
    alone = truepost.compare("line", toy_samplers.narrow, seeds=[2, 1], draws=4000, workers=2)
    errors = [
        {row.seed: row.score.mean_error for row in c.rows if "narrow" in row.method}
        for c in (comparison, alone)
    ]
    assert errors[0] == errors[1]
    assert errors[0][1] != errors[0][2]


def test_the_page_and_the_table_hold_every_cell(comparison, tmp_path):
    write_comparison(comparison, tmp_path)
    assert (
        len(json.loads((tmp_path / "results.json").read_text())["rows"])
        == len(comparison.to_dataframe())
        == 10
    )
    assert "a slip in the sampler" in (tmp_path / "report.md").read_text()


def test_a_fingerprint_follows_the_models_content():
    line = truepost.load("line")
    assert fingerprint(line) == fingerprint(truepost.load("line"))
    assert fingerprint(line) != fingerprint(replace(line, noise_sd=0.16))


def test_a_fingerprint_follows_a_samplers_settings_and_the_modules_that_it_uses(tmp_path, monkeypatch):
    (tmp_path / "own_step.py").write_text("SIZE = 1")
    (tmp_path / "own_sampler.py").write_text("import own_step\ndef run(*_, **options): ...")
    monkeypatch.syspath_prepend(tmp_path)
    sampler = importlib.import_module("own_sampler").run
    before = fingerprint(sampler)
    assert before == fingerprint(sampler)
    assert fingerprint(partial(sampler, size=1)) != fingerprint(partial(sampler, size=2))
    (tmp_path / "own_step.py").write_text("SIZE = 2")
    assert fingerprint(sampler) != before


def test_a_bad_method_is_refused_before_any_work():
    with pytest.raises(ValueError, match="sampler must be"):
        truepost.compare(["line"], ["gibbs"])


PYMC_MODELS = """
import numpy as np, pymc as pm, pytensor
from truepost.studies.fingerprints import fingerprint

def model(y=1.0, data=1.0, upper=2.0, decay=0.5, label="a", initval=None, weight=0.0, contrast=1, flip=False):
    with pm.Model(coords={"group": [label, "b"]}) as built:
        sd = pm.Uniform("sd", 0, upper, initval=initval)
        effect = pm.Normal("effect", pm.Data("centre", data), sd, dims="group")
        walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), steps=4)
        pm.AR("ar", [0.3], init_dist=pm.Normal.dist(), steps=3)
        pm.MvNormal("pair", effect, np.eye(2))
        path = pytensor.scan(lambda w, x: decay * x + w, walk, effect[0], return_updates=False)
        pm.Deterministic("contrast", effect[0] - contrast * effect[1])
        pm.Potential("pull", -weight * effect[int(flip)] ** 2)
        pm.Normal("y", path[-1], observed=np.r_[np.zeros(2000), y, np.zeros(2000)])
    return built
"""


def test_a_pymc_models_fingerprint_holds_across_processes_and_follows_every_change():
    scope = {"__name__": "models"}
    exec(PYMC_MODELS, scope)
    changes = {"y": 1 + 1e-15, "data": 2.0, "upper": 3.0, "decay": 0.6, "label": "c", "initval": 0.5}
    changes |= {"weight": 1.0, "contrast": 2, "flip": True}
    changed = {fingerprint(scope["model"](**{name: value})) for name, value in changes.items()}
    model = scope["model"]()
    before = fingerprint(model)
    assert len(changed - {before}) == len(changes)
    script = [sys.executable, "-c", f"{PYMC_MODELS}\nprint(fingerprint(model()))"]
    assert (
        subprocess.check_output(script, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True).strip() == before
    )
    model.set_data("centre", 3.0)
    assert fingerprint(model) != before
