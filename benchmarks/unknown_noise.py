"""Times exact answers with unknown noise beside nutpie's default run. Prints a Markdown table.

    python benchmarks/unknown_noise.py

Both are warm and on one thread. Ours is from the model statement to every mean and sd. nutpie's is its own
sampling time for 4 chains of 1,000 draws on the twin, warm-up included and compilation not.
"""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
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


def peak_megabytes(model):
    tracemalloc.start()
    exact_seconds(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    print("| case | truepost | error estimate | nutpie | ratio | peak memory |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, model in cases():
        ours = min(exact_seconds(model) for _ in range(4))
        nuts = truepost.sample(model, seed=1)["posterior"].attrs["sampling_time"]
        error = truepost.solve(model).error
        cells = f"{1e3 * ours:.1f} ms", f"{error:.0e} sd", f"{1e3 * nuts:,.0f} ms", f"{nuts / ours:,.0f}x"
        print(f"| {name} | {' | '.join(cells)} | {peak_megabytes(model):.1f} MB |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
