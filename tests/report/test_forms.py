"""Every form of a result says the same."""

import json
from dataclasses import replace

import numpy as np
import pytest

import truepost
from truepost.results import AuditCell, Coverage, Finding, Result, Run


def forms(result, folder):
    """As text. The report must also come out the same from its own JSON."""
    truepost.write_report(result, folder / "first")
    (stored,) = truepost.read_results(folder / "first")
    truepost.write_report(stored, folder / "again")
    names = ("index.html", "report.md", "results.json")
    first, again = ([(folder / f / name).read_text("utf-8") for name in names] for f in ("first", "again"))
    assert first == again
    data = json.dumps(result.to_dict(), allow_nan=False)
    return [str(result), repr(result), str(stored), result._repr_html_(), *first, data]


def test_every_form_says_what_was_covered_and_left_out(tmp_path):
    coverage = Coverage(("beta",), ("noise_sd",), ("medians",), ("the sd of nu",))
    *texts, stored, data = forms(Result("pass", (), bound=0.0812, coverage=coverage), tmp_path)
    for text in (*texts, stored, data):
        assert all(word in text for word in ("beta", "noise_sd", "medians", "the sd of nu"))
    for text in texts:
        assert "pass, for beta only" in text
        assert " 0.082 " in text


def test_a_model_that_passes_with_a_remark_reads_as_a_pass(tmp_path):
    remark = Finding("the log density is off by a constant", "constant", "model")
    texts = forms(Result("pass", (remark,), subject="model"), tmp_path)
    assert not any("could not be held" in text for text in texts)
    assert sum("has the posterior of the model statement" in text for text in texts) == 3


@pytest.mark.parametrize("bound", [np.inf, np.nan])
def test_a_bound_that_is_not_finite_is_not_shown(tmp_path, bound):
    assert "The error bound is" not in "".join(forms(Result("inconclusive", (), bound=bound), tmp_path))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lacking", [slice(1), slice(None)])
def test_moments_need_not_exist(check_of, tmp_path, lacking):
    result = replace(check_of(truepost.load("line")), diagnose=None)
    moments, covariances = result.evidence.moments, result.evidence.covariances
    mean, sd, cov = moments.exact_mean.copy(), moments.exact_sd.copy(), covariances.exact.copy()
    mean[lacking], sd[lacking], cov[lacking], cov[:, lacking] = np.nan, np.inf, np.inf, np.inf
    evidence = replace(
        result.evidence,
        moments=replace(moments, exact_mean=mean, exact_sd=sd),
        covariances=replace(covariances, exact=cov),
    )
    result = replace(result, evidence=evidence)
    assert "| theta\\[intercept\\] | n/a |" in forms(result, tmp_path)[5]
    assert ("for a centre" in result.verdict_box().grounds) == np.isinf(sd).all()
    assert result.to_dataframe()[["mean_z", "sd_z"]].iloc[lacking].isna().all(axis=None)
    assert not evidence.moments.error_sizes()[lacking].any()


def test_an_audit_shows_its_summary_its_calls_its_cells_and_its_parts(tmp_path):
    audit = Result(
        "fail",
        (Finding("draws move outwards", "drift", reproduce="audit(targets=[funnel])"),),
        run=Run("bugs:mala", None, 1, 3, 0.5),
        coverage=Coverage(("funnel",)),
        subject="kernel",
        summary="It drifts",
        cells=(AuditCell("funnel", 2, 1.6, 12_000, 0.5, "outwards", np.nan, None),),
        parts=(Result("pass", (), name="banana"),),
    )
    texts = forms(audit, tmp_path)
    assert all("It drifts" in text and "audit(targets=[funnel])" in text for text in texts)
    assert all(
        part in texts[5] for part in ("| 1.6 | 2 | 12,000 | 50% |", "banana: pass", "the targets funnel")
    )
