"""Times exact answers with unknown noise beside nutpie's default run. Prints Markdown tables.

    python benchmarks/unknown_noise.py
    python benchmarks/unknown_noise.py --long   # also a series of 2,570 months, which takes some minutes

Both are warm and on one thread. Ours is from the model statement to every mean and sd. nutpie's is its own
sampling time for 4 chains of 1,000 draws on the twin, warm-up included and compilation not.

The second table times each job on a monthly structural series, in CPU seconds.
"""

import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
from measuring import peak_megabytes, timed
from threadpoolctl import threadpool_limits

import truepost

HALF_NORMAL = {"prior": "half-normal", "scale": 2.0}


def regression(rows, prior):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, 10))
    return truepost.Regression(X, X @ rng.normal(size=10) + rng.normal(size=rows), prior)


def local_level(steps, observation_cov):
    rng = np.random.default_rng(steps)
    y = rng.normal(size=steps).cumsum() + rng.normal(size=steps)
    return truepost.Trajectory(y, 1, HALF_NORMAL, 1, observation_cov, 0, 100)


def cases():
    for rows in (1_000, 10_000):
        yield (
            f"conjugate regression, {rows:,} x 10",
            regression(rows, {"prior": "conjugate", "shape": 2, "scale": 1}),
        )
        yield f"regression, half-normal sd, {rows:,} x 10", regression(rows, HALF_NORMAL)
    for steps in (100, 1_000):
        yield f"local level, one scale, {steps:,} steps", local_level(steps, 1.0)
        yield f"local level, two scales, {steps:,} steps", local_level(steps, HALF_NORMAL)


def exact_seconds(model):
    start = time.perf_counter()
    exact = truepost.solve(replace(model))
    _ = exact.flat_mean, exact.flat_sd
    return time.perf_counter() - start


def monthly(steps, unknown):
    """A level, a slope and a season. With three unknown sds, the slope's is known."""
    rng = np.random.default_rng(steps)
    trend = (0.01 * rng.normal(size=steps).cumsum() + 0.3 * rng.normal(size=steps)).cumsum()
    y = trend + 2 * np.sin(np.arange(steps) * np.pi / 6) + 0.5 * rng.normal(size=steps)
    sds = {"level_sd": 1, "seasonal_sd": 0.5, "observation_sd": 1, "slope_sd": 0.1}
    priors = {name: HALF_NORMAL | {"scale": scale} for name, scale in list(sds.items())[:unknown]}
    return truepost.structural(y, period=12, **{"slope_sd": 0.01} | priors)


def jobs(model):
    """The error estimate, and the seconds of each job."""
    exact, solving = timed(truepost.solve, model)
    check = partial(truepost.check, exact.sample((4, 1000), seed=1), exact)
    later = check, exact.summary, lambda: exact.forecast(24).summary()
    return exact.error, [solving, *(timed(job)[1] for job in later)]


def seasonal_table():
    print("\n| months | unknown sds | error estimate | solve | check | summary | 24 months' forecast |")
    print("|---:|---:|---:|---:|---:|---:|---:|")
    jobs(monthly(257, 3))  # compiles the kernels, some of which a short series does without
    for steps, unknown in [(257, 3), (257, 4), *[(2570, 3)] * ("--long" in sys.argv)]:
        error, seconds = jobs(monthly(steps, unknown))
        cells = " | ".join(f"{own:.2f} s" for own in seconds)
        print(f"| {steps:,} | {unknown} | {error:.0e} sd | {cells} |", flush=True)


def main():
    print("| case | truepost | error estimate | nutpie | ratio | peak memory |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, model in cases():
        ours = min(exact_seconds(model) for _ in range(4))
        nuts = truepost.sample(model, seed=1)["posterior"].attrs["sampling_time"]
        error = truepost.solve(model).error
        cells = f"{1e3 * ours:.1f} ms", f"{error:.0e} sd", f"{1e3 * nuts:,.0f} ms", f"{nuts / ours:,.0f}x"
        print(
            f"| {name} | {' | '.join(cells)} | {peak_megabytes(partial(exact_seconds, model)):.1f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
        seasonal_table()
