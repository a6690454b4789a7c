"""The files of earlier releases open whole. Each sample was written by the code of its format version."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import truepost
from truepost.report.power import power_to_dict
from truepost.report.stored import FORMAT_VERSION
from truepost.studies.compare import ComparisonRow

STORED = Path(__file__).with_name("stored")
EARLIER = range(1, FORMAT_VERSION)


def sample(kind, version):
    path = STORED / f"{kind}-{version}.json"
    document = json.loads(path.read_text("utf-8"))
    assert document["format_version"] == version
    return path, document


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("version", EARLIER)
def test_results_open_whole_and_are_drawn_again(version, tmp_path):
    path, document = sample("run", version)
    results = truepost.read_results(path)
    assert holds([result.to_dict() for result in results], document["results"])
    page = truepost.write_report(results, tmp_path).read_text("utf-8")
    assert [r.to_dict() for r in truepost.read_results(tmp_path)] == [r.to_dict() for r in results]
    assert "95% interval" not in page
    for model in filter(None, (stored["model"] for stored in document["results"])):
        assert model["equations"] in page
        assert not model["fits"] or "two sds on each side" in page


def test_what_earlier_versions_lack_gets_a_true_value():
    first, second = (truepost.read_results(sample("run", version)[0]) for version in (1, 2))
    assert [(r.verdict, r.subject) for r in first] == [("fail", "draws"), ("fail", "model")]
    assert "Covers x.\n  Not tested: any other variable" in str(first[0])
    assert list(first[0].to_dataframe().index) == ["x[1871, level]", "x[1872, level]", "x[1873, level]"]
    assert [(r.subject, r.allow_bias) for r in second] == [("draws", False), ("kernel", False)]
    assert second[0].diagnostics.pareto_k is None and second[0].estimates is None


@pytest.mark.parametrize("version", EARLIER)
def test_a_comparison_opens_whole_and_keeps_its_command_and_versions(version, tmp_path):
    path, document = sample("compare", version)
    comparison = truepost.read_comparison(path)
    truepost.write_comparison(comparison, tmp_path)
    written = json.loads((tmp_path / "results.json").read_text("utf-8"))
    assert written == document | {"format_version": FORMAT_VERSION}


def test_a_cell_that_crashed_is_read_back(tmp_path):
    comparison = truepost.read_comparison(sample("compare", 3)[0])
    crashed = ComparisonRow("line", "mine", "auto", 1, "crashed", "no draws", None)
    comparison = replace(comparison, rows=(*comparison.rows, crashed))
    truepost.write_comparison(comparison, tmp_path)
    assert truepost.read_comparison(tmp_path) == comparison


@pytest.mark.parametrize("version", EARLIER)
def test_a_power_study_opens_whole(version, tmp_path):
    path, document = sample("power", version)
    study = truepost.read_power(path)
    renamed = json.loads(json.dumps(document["power"]).replace('"degenerate"', '"never a pass"'))
    assert power_to_dict(study)["power"] == renamed
    assert "Draws that must never pass" in truepost.write_power(study, tmp_path).read_text("utf-8")
    assert truepost.read_power(tmp_path) == study


def test_a_file_of_another_kind_names_its_reader():
    with pytest.raises(ValueError, match="read_comparison"):
        truepost.read_results(STORED / "compare-1.json")
    with pytest.raises(ValueError, match="read_results"):
        truepost.read_power(STORED / "run-1.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 5}', "newer truepost"), ("[1]", "does not hold"), ("{", "does not hold")],
)
def test_other_json_is_refused(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        truepost.read_results(tmp_path)
