"""A slice of the power study. Each threshold fails a check that meets its stated rates once in 1,000 runs."""

import json

import pytest
from scipy import stats

from truepost.report.power import write_power
from truepost.studies.power import Rate, power
from truepost.studies.power.cases import cases
from truepost.studies.power.study import count_verdicts


def counted(key, repeats):
    return count_verdicts(key, seed=3, start=0, stop=repeats, with_peer=0)


def keys(group):
    return [key for key, case in cases().items() if case.group == group]


def test_false_alarms_stay_below_alpha():
    repeats = {key: 6 if "200-D" in key else 25 for key in keys("simulated")}
    failures = sum(counted(key, count)["counts"].get("fail", 0) for key, count in repeats.items())
    assert failures <= stats.binom.isf(1e-3, sum(repeats.values()), 0.01)


@pytest.mark.parametrize("group", ["other samplers", "no moments"])
def test_other_right_draws_are_not_failed(group):
    failures = sum(counted(key, 8)["counts"].get("fail", 0) for key in keys(group))
    assert failures <= stats.binom.isf(1e-3, 8 * len(keys(group)), 0.01)


@pytest.mark.parametrize("key", [key for key in keys("never a pass") if "slice" in key])
def test_means_that_are_ten_standard_errors_off_never_pass(key):
    assert "pass" not in counted(key, 60)["counts"]


@pytest.mark.parametrize("key", keys("planted"))
def test_planted_faults_are_caught_nine_times_in_ten(key):
    repeats = 2 if "1,000 steps" in key else 100 if key.startswith(("planted: 2-D", "planted: 5-D")) else 8
    assert counted(key, repeats)["counts"].get("fail", 0) >= max(stats.binom.ppf(1e-4, repeats, 0.9), 1)


@pytest.mark.parametrize("phrase", ["Langevin without", "kinetic energy", "filtered draws", "Jacobian"])
def test_broken_samplers_are_caught(phrase):
    (key,) = (key for key in keys("broken samplers") if phrase in key)
    assert counted(key, 10)["counts"]["fail"] >= stats.binom.ppf(1e-4, 10, 0.9)


@pytest.mark.parametrize("phrase", ["Langevin with", "HMC"])
def test_the_same_samplers_are_not_failed_when_mended(phrase):
    (key,) = (key for key in keys("real samplers") if phrase in key)
    assert counted(key, 5)["counts"].get("fail", 0) <= stats.binom.isf(1e-3, 5, 0.01)


def test_eight_schools_passes_non_centred_and_misses_small_tau_centred():
    assert counted("real samplers: NUTS on eight-schools", 5)["counts"]["pass"] >= 3
    centred = counted("broken samplers: centred NUTS, 4 x 10,000, eight-schools", 6)
    assert "pass" not in centred["counts"]
    assert any(finding.startswith("small values of tau are missed") for finding in centred["findings"])


def test_an_interval_is_clopper_and_pearsons():
    interval = stats.binomtest(7, 1000).proportion_ci()
    assert (Rate.of(7, 1000).low, Rate.of(7, 1000).high) == pytest.approx(interval, abs=1e-6)
    assert (Rate.of(0, 10).low, Rate.of(10, 10).high) == (0, 1)


def test_a_study_is_written_with_its_counts(tmp_path):
    study = power(
        10, only=["one sd 8% low", "simulated: 2-D, 4 chains, autocorrelation 0.97", "copies"], workers=1
    )
    assert not study.errors
    slow, planted, copies = study.rows
    assert slow.inconclusive.count > 5
    assert planted.arviz.repeats == 2
    assert planted.arviz.count > 0
    assert (copies.fail.count, copies.finding) == (2, "chains 0, 1, 2 and 3 are identical")
    write_power(study, tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["power"]["rows"][2]["fail"]["count"] == 2
    assert "2/2 (15.8–100.0%)" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("options", "cause"), [({"repeats": 0}, "repeats"), ({"only": ["nuts!"]}, "no case")]
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        power(**options)
