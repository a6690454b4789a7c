from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import pytest
import toy_samplers

import truepost
from truepost.api import reruns
from truepost.api.check import check_pieces

LINE = truepost.load("line")


@pytest.mark.parametrize("name", truepost.catalogue())
def test_nutpie_passes_on_the_catalogue(name):
    result = truepost.validate(truepost.load(name))
    assert (result.verdict, result.name, result.run.sampler) == ("pass", name, "nutpie")
    assert result.bound <= 0.3


def test_pymcs_own_nuts_passes():
    result = truepost.validate(truepost.load("robot"), sampler="pymc")
    assert (result.verdict, result.run.sampler) == ("pass", "pymc")


def test_a_users_pymc_model_is_validated_with_its_deterministics():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        effect = pm.Normal("effect", dims="group")
        pm.Deterministic("contrast", effect[0] - effect[1])
        pm.Normal("y", effect, 0.5, observed=[1.0, -1.0])
    result = truepost.validate(model, sampler=toy_samplers.independent)
    assert result.verdict == "pass"
    assert result.evidence.moments.layout.names == ("effect", "contrast")


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        ("line", lambda model: replace(model, noise_sd=model.noise_sd**2)),
        ("robot", lambda model: replace(model, transition=np.roll(model.transition, 1, axis=0))),
    ],
    ids=["a variance as an sd", "a transition one step late"],
)
def test_a_slip_in_the_twin_is_the_models_fault(name, slip, monkeypatch):
    to_pymc = truepost.to_pymc
    monkeypatch.setattr("truepost.twins.pymc.to_pymc", lambda model, form: to_pymc(slip(model), form))
    result = truepost.validate(truepost.load(name), sampler=toy_samplers.raising)
    assert result.verdict == "fail"
    assert {finding.source for finding in result.findings} == {"model"}


def test_narrow_draws_are_the_samplers_fault_and_are_confirmed():
    result = truepost.validate(LINE, sampler=toy_samplers.narrow)
    assert (result.verdict, result.run.rounds) == ("fail", 2)
    assert {finding.source for finding in result.findings} == {"sampler"}


def test_one_bad_run_is_not_a_failure():
    def bad_at_first(logp, grad, start, draws, rng):
        return (toy_samplers.narrow if draws == 2000 else toy_samplers.independent)(
            logp, grad, start, draws, rng
        )

    result = truepost.validate(LINE, sampler=bad_at_first, draws=2000)
    assert (result.verdict, result.run.rounds) == ("pass", 3)


def test_a_later_run_cannot_excuse_a_nan():
    def nan_at_first(logp, grad, start, draws, rng):
        chain = toy_samplers.independent(logp, grad, start, draws, rng)
        chain[0] += np.nan if draws == 1000 else 0
        return chain

    result = truepost.validate(LINE, sampler=nan_at_first)
    assert (result.verdict, result.run.rounds) == ("fail", 1)


def test_an_inconclusive_run_is_extended_within_the_budget():
    extended = truepost.validate(LINE, sampler=toy_samplers.sticky, max_draws=100_000)
    assert extended.verdict == "pass"
    assert extended.evidence.draws > 1000
    capped = truepost.validate(LINE, sampler=toy_samplers.sticky, max_draws=1200)
    assert (capped.verdict, capped.evidence.draws) == ("inconclusive", 1200)
    assert "budget" in capped.findings[-1].message


def test_the_false_failure_rate_is_at_most_alpha_squared(monkeypatch):
    """Summed over all sequences of runs, for the worst case: a right sampler that never settles."""
    levels = []

    def spy(outputs, pieces, exact, criteria, independent):
        levels.append(criteria.alpha)
        return check_pieces(outputs, pieces, exact, criteria, independent)

    monkeypatch.setattr(reruns, "check_pieces", spy)
    truepost.validate(LINE, sampler=toy_samplers.independent)
    chance = {"fail": levels[0], "inconclusive": 1 - levels[0]}
    rate = sum(
        np.prod([chance[verdict] for verdict in runs])
        for runs in product(chance, repeat=reruns.MAX_RUNS)
        if any(reruns.settled(list(runs[: i + 1])) for i in range(len(runs)))
    )
    assert 0.9e-4 < rate <= 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "nuts"}, "sampler must be"),
        ({"draws": 0}, "draws must be"),
        ({"chains": 2.5}, "chains must be"),
        ({"seed": -1}, "seed must be"),
        ({"alpha": 0}, "alpha must"),
        ({"max_draws": 10}, "at least draws"),
        ({"sampler": lambda *_: np.zeros((3, 2))}, r"must return \(draws, dim\) = \(1000, 2\)"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        truepost.validate(LINE, **options)


def test_a_name_is_not_a_model():
    with pytest.raises(ValueError, match=r"truepost.load\('line'\)"):
        truepost.validate("line")


def test_a_pymc_model_with_a_bounded_scale_is_validated():
    with pm.Model() as model:
        sd = pm.Uniform("sd", 0.1, 5)
        pm.Normal("y", pm.Normal("mean", 0, 10), sd, observed=np.linspace(-2, 3, 20))
    assert truepost.validate(model).verdict == "pass"
