import importlib
import json
from dataclasses import replace
from functools import partial

import pytest
import toy_samplers

import truepost
from truepost.report.compare import write_comparison
from truepost.studies.fingerprints import model_fingerprint, sampler_fingerprint

METHODS = ["exact", toy_samplers.independent, toy_samplers.narrow, toy_samplers.raising]


@pytest.fixture(scope="module")
def comparison():
    return truepost.compare(["line"], METHODS, seeds=[1, 2], draws=4000, workers=1)


def test_methods_are_scored_against_the_truth(comparison):
    rows = {row.method.rpartition(":")[2]: row for row in comparison.rows}
    assert len(comparison.rows) == 8
    assert (rows["raising"].status, rows["raising"].score) == ("crashed", None)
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
        == 8
    )
    assert "a slip in the sampler" in (tmp_path / "report.md").read_text()


def test_a_fingerprint_follows_the_models_content():
    line = truepost.load("line")
    assert model_fingerprint(line) == model_fingerprint(truepost.load("line"))
    assert model_fingerprint(line) != model_fingerprint(replace(line, noise_sd=0.16))


def test_a_fingerprint_follows_a_samplers_settings_and_the_modules_that_it_uses(tmp_path, monkeypatch):
    (tmp_path / "own_step.py").write_text("SIZE = 1")
    (tmp_path / "own_sampler.py").write_text("import own_step\ndef run(*_, **options): ...")
    monkeypatch.syspath_prepend(tmp_path)
    sampler = importlib.import_module("own_sampler").run
    before = sampler_fingerprint(sampler)
    assert before == sampler_fingerprint(sampler)
    assert sampler_fingerprint(partial(sampler, size=1)) != sampler_fingerprint(partial(sampler, size=2))
    (tmp_path / "own_step.py").write_text("SIZE = 2")
    assert sampler_fingerprint(sampler) != before


def test_a_bad_method_is_refused_before_any_work():
    with pytest.raises(ValueError, match="sampler must be"):
        truepost.compare(["line"], ["gibbs"])
