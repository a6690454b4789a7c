import numpy as np
import pymc as pm
import pytest
import toy_samplers

import truepost
from truepost.sampling import limits

LINE = truepost.load("line")


def walk(steps):
    return truepost.Trajectory(np.zeros(steps), 1, 1, 1, 1, 0, 1)


@pytest.mark.parametrize("call", [truepost.sample, truepost.validate, truepost.compare])
def test_a_run_too_large_to_hold_is_refused(call):
    with pm.Model() as wide:
        pm.Deterministic("copies", pm.Normal("x") * np.ones(100_000))
    for model, options in [
        (walk(100_000), {}),
        (wide, {}),
        (LINE, {"draws": 10**8}),
        (LINE, {"chains": 10**6, "draws": 1}),
        (LINE, {"chains": np.int32(2**30), "draws": np.int32(2**30)}),
    ]:
        with pytest.raises(ValueError, match="past the limit"):
            call(model, **options)


@pytest.mark.parametrize("call", [truepost.to_pymc, truepost.sample, truepost.validate, truepost.compare])
def test_a_twin_too_large_to_build_is_refused(call):
    many_coefficients = truepost.Regression(np.ones((2, 3001)), np.ones(2), 1.0, prior_cov=None)
    many_states = truepost.Trajectory(np.zeros(2000), np.eye(100), 1, np.ones(100), 1, 0, 1)
    for model in many_coefficients, many_states, walk(10**6):
        with pytest.raises(ValueError, match="too large for a twin"):
            call(model)


@pytest.mark.parametrize("sampler", ["full-rank-advi", "laplace", "importance"])
def test_a_dense_method_refuses_many_dimensions(sampler):
    with pm.Model() as model:
        pm.Normal("x", shape=limits.MAX_DENSE_DIM + 1)
    with pytest.raises(ValueError, match=f"{sampler} holds a dense matrix"):
        truepost.sample(model, sampler)


def test_a_rerun_past_the_limit_comes_in_pieces(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NUMBERS", 4 * (1200 + limits.WARMUP) * (2 + limits.STATISTICS))
    lengths = []

    def sticky(logp, grad, start, draws, rng):
        lengths.append(draws)
        return toy_samplers.sticky(logp, grad, start, draws, rng)

    result = truepost.validate(LINE, sticky, max_draws=2400)
    assert (result.evidence.draws, max(lengths)) == (2400, 1200)


def test_nutpie_gives_the_same_draws_through_a_file(monkeypatch):
    in_memory = truepost.sample(LINE, draws=150)
    monkeypatch.setattr("truepost.sampling.nutpie_nuts.IN_MEMORY", 0)
    through_a_file = truepost.sample(LINE, draws=150)
    assert through_a_file["posterior"].equals(in_memory["posterior"])
    assert through_a_file["sample_stats"]["diverging"].equals(in_memory["sample_stats"]["diverging"])
