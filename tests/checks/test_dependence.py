"""Draws whose order hides their dependence."""

import numpy as np
import pytest
from simulated import check, messages, right

import truepost
from truepost.kernels.reference_samplers import stretch_ensemble
from truepost.studies.power.samplers import markov_chains, resampled, shuffle_labels
from truepost.studies.power.targets import posterior

EXACT = posterior(4)


def ensemble(walkers, steps, seed=0):
    rng = np.random.default_rng(seed)
    return shuffle_labels(markov_chains(EXACT, rng, stretch_ensemble, walkers, steps), rng)


def mean_mcse(x, exact):
    return check(x, exact).evidence.moments.mean_mcse / exact.flat_sd


@pytest.mark.parametrize("chains", [1, 4])
def test_shuffled_copies_count_once(chains):
    exact, x = right(20, chains=1, draws=1000)
    copies = np.random.default_rng(1).permutation(x[0].repeat(8, axis=0)).reshape(chains, -1, 20)
    assert np.median(mean_mcse(copies, exact)) == pytest.approx(1000**-0.5, rel=0.25)


def test_particles_that_share_an_ancestor_count_once_for_it():
    exact, x = right(truepost.Gaussian(np.zeros(10), 1.0), chains=1, draws=4000)
    x[0, :, 0] = np.random.default_rng(1).permutation(x[0, :100, 0].repeat(40))
    assert mean_mcse(x, exact)[0] > 0.06
    assert check(x, exact).verdict == "inconclusive"


def test_a_resampled_sample_that_is_wrong_still_fails():
    x = resampled(EXACT, np.random.default_rng(0), chains=1, shuffled=True)
    assert check(x + 0.8 * EXACT.flat_sd, EXACT, 0.01).verdict == "fail"
    assert check(x + 0.2 * EXACT.flat_sd, EXACT, 0.01).verdict != "pass"


def test_walkers_with_shuffled_labels_have_the_errors_of_their_average():
    exact, x = right(20, chains=16, draws=2000, rho=0.9)
    shuffled = shuffle_labels(x, np.random.default_rng(1))
    assert np.median(mean_mcse(shuffled, exact)) == pytest.approx(np.sqrt(19 / 32_000), rel=0.25)
    assert check(shuffled, exact).evidence.chains == 16
    assert check(shuffled + exact.flat_sd / 2, exact).verdict == "fail"


@pytest.mark.parametrize("seed", range(5))
def test_a_short_ensemble_is_inconclusive_and_says_why(seed):
    result = check(ensemble(16, 120, seed), EXACT)
    assert result.verdict == "inconclusive"
    assert any("walkers of an ensemble" in message for message in messages(result))


@pytest.mark.parametrize("walkers", [6, 32, 120])
def test_emcees_axes_get_a_hint(walkers):
    result = check(ensemble(walkers, 500).swapaxes(0, 1), EXACT)
    assert result.verdict == "inconclusive"
    assert "(step, walker, entry)" in messages(result)[0]
