"""Times the exact answer for PyMC models beside default NUTS: warm, one thread. Prints Markdown tables.

    python benchmarks/pymc_models.py

"Parsing" turns the model into its statement, and is what compilation is to NUTS. NUTS is nutpie, which
`pm.sample` picks by default, with 4 chains of 1,000 draws; its time leaves compilation out.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from measuring import peak_megabytes
from threadpoolctl import threadpool_limits

import truepost
from truepost.api.solve_pymc import solve_parsed
from truepost.from_pymc.parse import parse_model

rng = np.random.default_rng(0)


def schools(groups):
    errors = rng.uniform(9, 18, groups)
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=groups))
    pm.Normal("y", theta, errors, observed=rng.normal(5, np.hypot(5, errors)))


def regression(rows):
    X = rng.normal(size=(rows, 5))
    mean = X @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=rng.normal(X.sum(1)))


def level(steps):
    x = pm.GaussianRandomWalk("x", 0, pm.HalfNormal("q"), init_dist=pm.Normal.dist(0, 10), shape=steps)
    pm.Normal("y", x, pm.HalfNormal("r"), observed=series(steps))


def walk(steps):
    x = pm.GaussianRandomWalk("x", 0, 1, init_dist=pm.Normal.dist(0, 10), shape=steps)
    pm.Normal("y", x, observed=series(steps))


def scanned_walk(steps):
    z = pm.Normal("z", shape=steps)
    x = pytensor.scan(lambda step, x: 0.9 * x + step, [z], [pt.zeros(())], return_updates=False)
    pm.Normal("y", pm.Deterministic("x", x), observed=series(steps))


def series(steps):
    return rng.normal(rng.normal(size=steps).cumsum())


# The title, the model, its usual size, and whether NUTS is timed at that size and at ten times that.
CASES = [
    ("schools, one hyperparameter", schools, 8, (True, True)),
    ("regression, one hyperparameter", regression, 100, (True, True)),
    ("local level, two hyperparameters", level, 100, (True, False)),
    ("random walk", walk, 1000, (True, False)),
    ("random walk", walk, 100_000, (False,)),
    ("non-centred scan", scanned_walk, 1000, (False, False)),
]


def seconds(function):
    """The best of up to five runs that take a second between them."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def solve_row(title, declare, size, with_nuts):
    with pm.Model() as model:
        declare(size)
    memory = peak_megabytes(partial(truepost.solve, model))
    parsing = seconds(partial(parse_model, model))
    solving = seconds(partial(solve_parsed, parse_model(model)))
    nuts = "| |"
    if with_nuts:
        compiled = nutpie.compile_pymc_model(model)
        sampling = seconds(partial(nutpie.sample, compiled, chains=4, cores=1, seed=1, progress_bar=False))
        nuts = f"| {1e3 * sampling:,.0f} | {sampling / solving:,.0f}x"
    return f"| {title} | {size:,} | {1e3 * parsing:,.1f} | {1e3 * solving:,.1f} {nuts} | {memory:,.1f} |"


def check_row(form, steps):
    model = replace(truepost.load("tracking"), y=rng.normal(size=(steps, 2)).cumsum(0), time=None)
    check = partial(truepost.check_model, truepost.to_pymc(model, form), model)
    assert check().verdict == "pass"
    return f"| {form} | {steps:,} | {1e3 * seconds(check):,.0f} | {peak_megabytes(check):,.1f} |"


def main():
    with pm.Model() as model:
        scanned_walk(2000)
    truepost.solve(model)  # loads the kernels
    print("| model | size | parsing, ms | solving, ms | NUTS, ms | NUTS / solving | peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, declare, size, timed in CASES:
        for factor, with_nuts in zip((1, 10), timed, strict=False):
            print(solve_row(title, declare, factor * size, with_nuts), flush=True)
    print("\n| `check_model` on the twin of `tracking` | steps | time, ms | peak MB |\n|---|--:|--:|--:|")
    for form in ("auto", "centred", "non-centred"):
        for steps in (200, 2000):
            print(check_row(form, steps), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
