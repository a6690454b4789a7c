"""Every kind of posterior passes its own draws.

Each check fails right draws at most once in 100,000. There are under 100 of them here, so a change that
alters every draw raises a false alarm less than once in 1,000.
"""

import numpy as np
import pymc as pm
import pytest
from pymc_models import X, Y, build, centred_schools, non_centred_schools

import truepost
from truepost import Regression, Trajectory

ALPHA = 1e-5
SD = {"prior": "half-normal", "scale": 1}
CONJUGATE = {"prior": "conjugate", "shape": 3, "scale": 1}
SERIES = np.tile([0.3, -0.1, 0.2, -0.4], 3) + 0.05 * np.random.default_rng(0).normal(size=12)
SEASON = [[1, 0, 0, 0], [0, -1, -1, -1], [0, 1, 0, 0], [0, 0, 1, 0]]
TREND = [[1, 1], [0, 1]]


def seasonal(process_cov, observation_cov):
    return Trajectory(SERIES, SEASON, process_cov, [1, 1, 0, 0], observation_cov, 0, 1)


def with_deterministic(sd):
    def model():
        mean = pm.Deterministic("mean", X @ pm.Normal("b", shape=3))
        pm.Normal("y", mean, sd(), observed=Y)

    return build(model)


def zero_sum():
    pm.Normal("y", pm.Normal("m") + pm.ZeroSumNormal("x", pm.HalfNormal("s"), shape=6), observed=Y)


MODELS = {
    "regression": lambda: Regression(X, Y, 0.7, 0, 4),
    "regression, singular prior": lambda: Regression(X, Y, 0.7, 0, [1, 0, 4]),
    "regression, unknown sd": lambda: Regression(X, Y, SD, 0, 4),
    "regression, unknown sd, singular prior": lambda: Regression(X, Y, SD, 0, np.ones((3, 3))),
    "regression, unknown sd, flat prior": lambda: Regression(X, Y, SD, 0, None),
    "conjugate": lambda: Regression(X, Y, CONJUGATE, 0, 4),
    "conjugate, singular prior": lambda: Regression(X, Y, CONJUGATE, 0, [1, 0, 4]),
    "seasonal": lambda: seasonal([3e-4, 3e-3, 0, 0], 0.01),
    "seasonal, unknown observation sd": lambda: seasonal([3e-4, 3e-3, 0, 0], SD | {"scale": 0.1}),
    "seasonal, both sds unknown": lambda: seasonal(SD | {"times": [1e-3, 1e-2, 0, 0]}, SD | {"scale": 0.1}),
    "smooth trend, known start": lambda: Trajectory(SERIES, TREND, SD | {"times": [0, 1]}, [1, 0], 0.1, 0, 0),
    "no process noise": lambda: Trajectory(SERIES, TREND, 0, [1, 0], SD, 0, 9),
    "exact observations": lambda: Trajectory(SERIES[:5], TREND, SD, [1, 0], 0, 0, 9),
    "PyMC": lambda: with_deterministic(lambda: 0.7),
    "PyMC, unknown sd": lambda: with_deterministic(lambda: pm.HalfNormal("s")),
    "PyMC, centred": lambda: build(centred_schools),
    "PyMC, non-centred": lambda: build(non_centred_schools),
    "PyMC, zero sum": lambda: build(zero_sum),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_posterior_and_its_marginals_pass_their_own_draws(name):
    exact = truepost.solve(MODELS[name]())
    draws, names = exact.sample((4, 500), seed=1), exact.layout.names
    subsets = [names, names[:1], names[-1:], names[1:], (*exact.hyperparameters, names[-1])]
    for subset in dict.fromkeys(frozenset(subset) for subset in subsets if subset):
        result = truepost.check({name: draws[name] for name in subset}, exact, alpha=ALPHA)
        assert result.verdict == "pass", (sorted(subset), str(result))

        part, (_, indices) = exact.marginal(subset), exact.layout.select(subset)
        assert part.log_evidence == exact.log_evidence
        cov, scale = exact.cov_block(indices), np.outer(part.flat_sd, part.flat_sd)
        assert (np.abs(part.cov() - cov) <= 1e-9 * scale).all()
        np.testing.assert_allclose(np.diag(cov), part.flat_sd**2, rtol=1e-5)
