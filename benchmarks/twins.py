"""The default twin against the model that an expert writes, both under nutpie on one core.

The measure is the smallest ESS, over the entries and their centred squares, per second of sampling with its
warm-up, in one chain of 1,000 draws. Each figure is the median of three seeds, or comes from fewer where
they take over five seconds. Usage: python benchmarks/twins.py [CASE ...]
"""

import sys
import time
from dataclasses import replace
from statistics import median

import numpy as np
import pymc as pm

import truepost
from truepost.api.sample import runner
from truepost.sampling.target import Request
from truepost.studies.scoring import smallest_ess

SEEDS = (101, 102, 103)
SECONDS = 5


def tracking(steps, sensor_sd=0.5, gap=None, seed=0):
    model = truepost.load("tracking")
    unseen = replace(model, y=np.full((steps, 2), np.nan), time=None)
    rng = np.random.default_rng(seed)
    y = truepost.solve(unseen).sample(1, rng)["x"][0, :, :2] + sensor_sd * rng.standard_normal((steps, 2))
    if gap:
        y[gap] = np.nan
    return replace(unseen, y=y, observation_cov=sensor_sd**2)


def regression(rows=100_000, columns=20):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))  # correlations of 0.5
    return truepost.Regression(
        X, X @ rng.standard_normal(columns) + rng.standard_normal(rows), noise_sd=1.0, prior_cov=1.0
    )


def as_usually_written(model):
    with pm.Model() as usual:
        if isinstance(model, truepost.Regression):
            theta = pm.Normal("theta", shape=model.X.shape[1])
            pm.Normal("y", mu=pm.math.dot(model.X, theta), sigma=1.0, observed=model.y)
            return usual
        # Vectorised and centred, with the process noise whitened beforehand: the quickest way to write it.
        x = pm.Flat("x", shape=(len(model.y), 4))
        whitener = np.linalg.inv(np.linalg.cholesky(model.process_cov))
        pm.Potential("start", -0.5 * ((x[0] - model.initial_mean) ** 2).sum())
        pm.Potential("motion", -0.5 * (((x[1:] - x[:-1] @ model.transition.T) @ whitener.T) ** 2).sum())
        seen = ~np.isnan(model.y[:, 0])
        positions = x[:, :2] if seen.all() else x[seen.nonzero()[0], :2]
        pm.Normal("y", mu=positions, sigma=model.observation_cov[0, 0] ** 0.5, observed=model.y[seen])
    return usual


CASES = {
    "tracking-50": lambda: tracking(50),
    "tracking-200": lambda: tracking(200),
    "gap-of-50": lambda: tracking(200, gap=slice(75, 125)),
    "sharp-sensor": lambda: tracking(200, sensor_sd=0.005),
    "regression": regression,
}


def ess_per_second(run, exact):
    rates, spent = [], 0.0
    for seed in SEEDS:
        sampled = run(Request(1, 1000, seed, cores=1))
        rates.append(smallest_ess(sampled.draws, exact) / sampled.seconds)
        if (spent := spent + sampled.seconds) > SECONDS:
            break
    return median(rates)


if __name__ == "__main__":
    print("| case | as usually written | auto | ratio |\n|---|---:|---:|---:|")
    chosen = sys.argv[1:] or [*CASES, "tracking-2000"]
    for name in (name for name in chosen if name in CASES):
        model = CASES[name]()
        exact = truepost.solve(model)
        usual, auto = (
            ess_per_second(runner(m, "nutpie", "auto"), exact) for m in (as_usually_written(model), model)
        )
        print(f"| {name} | {usual:,.1f} | {auto:,.0f} | {auto / usual:.1f}x |", flush=True)
    if "tracking-2000" in chosen:
        model, start = tracking(2000), time.perf_counter()
        verdict = truepost.validate(model).verdict
        print(f"\n`validate` at 2,000 steps, on all cores: {verdict} in {time.perf_counter() - start:.0f} s")
