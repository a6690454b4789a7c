"""PyMC's step classes and its sequential Monte Carlo, as samplers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import truepost
from truepost.api.sample import runner
from truepost.sampling.target import Request
from truepost.sampling.user import load_function

LINE = truepost.load("line")
CONJUGATE = truepost.load("line-conjugate")


@pytest.mark.parametrize(
    "step",
    [
        pm.Slice,
        pm.Metropolis,
        pm.DEMetropolisZ,
        pm.DEMetropolis,
        pm.HamiltonianMC,
        partial(pm.NUTS, max_treedepth=1),
    ],
)
def test_a_step_class_runs_the_same_whatever_ran_before(step):
    run = runner(LINE, step, "auto")
    first, other, again = (run(Request(3, 20, seed, cores=1)).draws for seed in (1, 2, 1))
    assert first["posterior"]["theta"].equals(again["posterior"]["theta"])
    assert not first["posterior"]["theta"].equals(other["posterior"]["theta"])
    assert isinstance(step, type) or first["sample_stats"]["tree_depth"].max() == 1


def test_a_step_class_is_judged_under_the_name_that_was_typed():
    result = truepost.validate(LINE, load_function("pymc:Slice"))
    assert (result.verdict, result.run.sampler) == ("pass", "pymc:Slice")


def test_a_users_wrong_step_fails_and_its_error_is_a_crash():
    class Greedy(pm.Metropolis):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            right = self.delta_logp
            self.delta_logp = lambda new, old: 2 * right(new, old)

    class Raising(pm.Slice):
        def astep(self, point):
            raise ValueError("a slip")

    assert truepost.validate(LINE, Greedy).verdict == "fail"
    with pytest.raises(RuntimeError, match="the step method raised ValueError: a slip"):
        truepost.sample(LINE, Raising)


def test_smc_reports_each_chains_log_evidence():
    draws, exact = truepost.sample(CONJUGATE, "smc", chains=8, draws=300), truepost.solve(CONJUGATE)
    estimates = draws["sample_stats"]["log_marginal_likelihood"]
    assert estimates.dims == ("chain",)
    assert stats.ttest_1samp(np.exp(estimates - exact.log_evidence), 1).pvalue > 1e-4
    truepost.testing.assert_matches(draws, exact, alpha=1e-4)


def test_smc_starts_from_the_prior_whatever_the_initval():
    with pm.Model() as model:
        pm.HalfNormal("x", initval=0.5)
    assert (
        stats.kstest(truepost.sample(model, "smc", 1, 500).posterior["x"][0], stats.halfnorm.cdf).pvalue
        > 1e-4
    )


def test_smc_refuses_a_prior_that_it_cannot_draw_from():
    with pytest.raises(ValueError, match="theta has a flat prior"):
        truepost.sample(truepost.load("longley"), "smc")
    with pytest.raises(ValueError, match="noise_sd has a flat prior"):
        truepost.sample(replace(LINE, noise_sd={"prior": "flat"}), "smc")
    with pytest.raises(ValueError, match="draws must exceed the 2 dimensions"):
        truepost.sample(LINE, "smc", draws=2)
