"""Statements that try every part of a twin."""

from dataclasses import replace

import numpy as np

import truepost


def covariances(rng, count, size, rank=None):
    roots = rng.standard_normal((count, size, size + 2 if rank is None else rank))
    return roots @ roots.mT


def varying_trajectory(seed=0, T=14, n=3, m=2, noise=10.0, **changes):
    """Every matrix, input and offset differs at each step, and a third of the entries are gaps."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((T, m)) < 1 / 3, np.nan, rng.standard_normal((T, m)))
    arguments = {
        "y": y,
        "transition": 0.5 * np.eye(n) + 0.3 * rng.standard_normal((T - 1, n, n)),
        "process_cov": covariances(rng, T - 1, n),
        "observation": rng.standard_normal((T, m, n)),
        "observation_cov": noise * covariances(rng, T, m),
        "initial_mean": rng.standard_normal(n),
        "initial_cov": covariances(rng, 1, n)[0],
        "inputs": rng.standard_normal((T - 1, n)),
        "observation_offset": rng.standard_normal((T, m)),
    }
    return truepost.Trajectory(**arguments | changes)


def regression(**changes):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((12, 2)) + 5, np.full(12, 2.0)])
    y = np.where(np.arange(12) == 3, np.nan, rng.standard_normal(12))
    arguments = {"X": X, "y": y, "noise_sd": 0.5, "prior_mean": [1, 2, 3], "prior_cov": 2 + np.eye(3)}
    return truepost.Regression(**arguments | changes)


def vector_regression():
    rng = np.random.default_rng(1)
    y = np.array([[1, 2], [np.nan, 1], [np.nan, np.nan], [0, 3]])
    X = rng.standard_normal((4, 2, 5))
    return truepost.Regression(X, y, noise_cov=covariances(rng, 4, 2))


HALF_NORMAL = {"prior": "half-normal", "scale": 2}
REGULAR = {
    "varying": varying_trajectory(),
    "one step": varying_trajectory(T=1),
    "nothing seen": varying_trajectory(y=np.full((14, 2), np.nan)),
    "unknown process noise": varying_trajectory(process_cov=HALF_NORMAL | {"times": [1, 2, 3]}),
    "regression": regression(),
    "flat prior": regression(prior_cov=None),
    "tight prior": regression(prior_cov=1e-6 * (50 + np.eye(3))),
    "noise by row": regression(noise_sd=np.linspace(0.1, 2, 12)),
    "vector measurements": vector_regression(),
}
SINGULAR_PRIOR = {
    "rank-one noise": varying_trajectory(process_cov=covariances(np.random.default_rng(2), 13, 3, rank=1)),
    "no process noise": varying_trajectory(process_cov=0.0),
    "a constant in the state": varying_trajectory(transition=1.0, process_cov=[1, 1, 0]),
    "known start": varying_trajectory(initial_cov=0.0),
    "a known coefficient": regression(prior_cov=[1, 0, 1]),
}
NOISE_FREE = {
    "noise-free sensor": varying_trajectory(observation_cov=[0, 1]),
    "shared sensor noise": varying_trajectory(observation_cov=np.ones((2, 2))),
}
SD_PRIORS = [
    {"prior": "half-cauchy", "scale": 2},
    {"prior": "half-student-t", "nu": 4, "scale": 2},
    {"prior": "exponential", "scale": 2},
    {"prior": "gamma", "shape": 3, "scale": 2},
    {"prior": "inverse-gamma", "shape": 3, "scale": 2},
    {"prior": "log-normal", "mu": -1, "sigma": 2},
    {"prior": "uniform", "lower": 0.5, "upper": 9},
    {"prior": "flat"},
]
CONJUGATE = regression(noise_sd={"prior": "conjugate", "shape": 3, "scale": 2})
BOTH_UNKNOWN = varying_trajectory(
    T=6,
    process_cov={"prior": "uniform", "lower": 0.5, "upper": 9, "times": [1, 2, 3]},
    observation_cov=HALF_NORMAL | {"times": [[2, 1], [1, 3]]},
)

GROUPS = [
    {"by": np.arange(12) % 4, "sd": HALF_NORMAL, "name": "site"},
    {"by": np.arange(12) % 4, "X": np.linspace(-1, 2, 12), "sd": SD_PRIORS[3], "name": "real"},
    {"by": list("aabbbcccaabb"), "sd": 0.7},
]
WEIGHTS = np.linspace(0.5, 4, 12)
TERMS = [
    HALF_NORMAL | {"name": "level_sd", "times": [1, 0, 0]},
    0.2 * covariances(np.random.default_rng(3), 5, 3, rank=2),
    SD_PRIORS[3] | {"times": [0, 1, 2]},
]
SEASONAL = truepost.structural(
    np.where(np.arange(14) == 6, np.nan, np.random.default_rng(4).standard_normal(14)),
    period=3,
    level_sd=HALF_NORMAL,
    slope_sd=0.1,
    seasonal_sd=SD_PRIORS[3],
    observation_sd=HALF_NORMAL,
)
SEVERAL_SDS = {
    "flat start": varying_trajectory(initial_cov=None),
    "named sd": varying_trajectory(T=9, initial_cov=None, process_cov=HALF_NORMAL | {"name": "sigma"}),
    "sums": varying_trajectory(
        T=6, initial_cov=None, process_cov=TERMS, observation_cov=[[[2, 1], [1, 3]], HALF_NORMAL]
    ),
    "an sd for each series": varying_trajectory(
        T=6,
        observation_cov=[HALF_NORMAL | {"name": f"sd{k}", "times": row} for k, row in enumerate(np.eye(2))],
    ),
    "sum, one step": varying_trajectory(T=1, process_cov=[1, HALF_NORMAL]),
    "weights": regression(noise_sd=HALF_NORMAL, weights=WEIGHTS),
    "conjugate weights": replace(CONJUGATE, weights=WEIGHTS),
    "groups": regression(noise_sd=HALF_NORMAL, weights=WEIGHTS, groups=GROUPS),
    "known groups": regression(prior_cov=None, weights=WEIGHTS, groups=GROUPS[2:]),
    "groups, known noise": regression(prior_cov=None, groups=GROUPS[:1]),
}


def slips(model):
    """What a user might type in place of a trajectory with known noise."""
    dropped = model.y.copy()
    dropped[tuple(np.argwhere(~np.isnan(dropped))[-1])] = np.nan
    return {
        "variance for sd": replace(model, observation_cov=model.observation_cov @ model.observation_cov),
        "transposed matrix": replace(model, transition=model.transition.mT),
        "wrong prior": replace(model, initial_cov=1.01 * model.initial_cov),
        "dropped observation": replace(model, y=dropped),
    }


def assert_fault(result, *phrases):
    assert result.verdict == "fail", result
    assert all(phrase in str(result) for phrase in phrases), result
