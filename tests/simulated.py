"""Draws of known quality, for the tests of the check."""

import numpy as np

import truepost
from truepost.posterior.base import Posterior
from truepost.studies.power.chains import Chains
from truepost.studies.power.targets import posterior

# The tests that want right draws not to fail use this level, so that they hold on any seed.
RARELY = 1e-4


def right(target, seed=0, **mixing):
    """The posterior of a target of the power study, and right (chain, draw, entry) draws of it."""
    exact = target if isinstance(target, Posterior) else posterior(target)
    return exact, Chains(**{"rho": 0.0} | mixing).right(exact, np.random.default_rng(seed))


def check(flat, exact, alpha=RARELY, **options):
    return truepost.check(exact.layout.split(flat), exact, alpha, **options)


def messages(result):
    return [finding.message for finding in result.findings]
