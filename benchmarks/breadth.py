"""Each feature that no other benchmark times, at a usual size and at ten times that. Prints Markdown.

Usage: python benchmarks/breadth.py [PHRASE ...]
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import bambi
import numpy as np
import pandas as pd
import pymc as pm
from measuring import peak_megabytes, seconds
from scipy import stats

import truepost

RNG = np.random.default_rng(0)
FOLDER = tempfile.TemporaryDirectory()
SD = {"prior": "half-normal", "scale": 1}
CASES = []


def case(title, usual):
    """Registers a function from a size to the call that is timed. `title` has {} for the size."""

    def register(make):
        CASES.append((title, usual, make))
        return make

    return register


def monthly(steps, sd=SD):
    y = RNG.normal(0, 0.2, steps).cumsum() + np.resize(RNG.normal(size=12), steps) + RNG.normal(0, 0.5, steps)
    return truepost.structural(y, level_sd=sd, slope_sd=0.01, period=12, seasonal_sd=sd, observation_sd=sd)


def panel(subjects):
    """Ten days of each subject, with a diet."""
    subject, days = np.repeat(np.arange(subjects), 10), np.tile(np.arange(10.0), subjects)
    own = RNG.normal(0, [1, 0.2], (subjects, 2))[subject]
    y = own[:, 0] + (0.5 + own[:, 1]) * days + RNG.normal(size=len(days))
    return pd.DataFrame({"y": y, "days": days, "subject": subject, "diet": RNG.choice(list("abc"), len(y))})


def grouped(subjects):
    data = panel(subjects)
    groups = [{"by": data.subject, "sd": SD}, {"by": data.subject, "X": data.days, "sd": SD}]
    X = data[["days", "diet"]]
    return truepost.Regression(X, data.y, SD, prior_cov=100, groups=groups, categorical=["diet"])


def walk(steps):
    return truepost.Trajectory(RNG.normal(size=steps).cumsum(), 1, 1, 1, 1, 0, 1)


def draws_table(draws):
    table = pd.DataFrame(RNG.normal(size=(4 * draws, 50)), columns=[f"x[{j}]" for j in range(1, 51)])
    return table.assign(chain=np.repeat(range(4), draws))


@case("`solve`, monthly series of {:,} steps, known sds, flat start", 240)
def _(steps):
    model = monthly(steps, 0.3)
    return lambda: truepost.solve(model).sd


@case("`summary` of the same with three unknown sds, {:,} steps", 120)
def _(steps):
    return truepost.solve(monthly(steps)).summary


@case("`forecast` of that by {:,} steps, with intervals", 12)
def _(steps):
    exact = truepost.solve(monthly(120))
    return lambda: exact.forecast(steps).summary()


@case("`solve`, intercepts and slopes of {:,} groups", 30)
def _(subjects):
    model = grouped(subjects)
    return lambda: truepost.solve(model).sd


@case("`check` of 4 x 1,000 draws of that, {:,} groups", 30)
def _(subjects):
    exact = truepost.solve(grouped(subjects))
    return partial(truepost.check, exact.sample((4, 1000), 1), exact)


@case("`write_report` of that, {:,} groups", 30)
def _(subjects):
    exact = truepost.solve(grouped(subjects))
    draws = exact.sample((4, 1000), 1)
    return lambda: truepost.write_report(truepost.check(draws, exact), Path(FOLDER.name, "report"))


@case("`predict` with unknown noise, {:,} rows, with intervals", 1000)
def _(rows):
    X = RNG.normal(size=(rows, 10))
    exact = truepost.solve(truepost.Regression(X[:100], RNG.normal(size=100), SD, prior_cov=1))
    return lambda: exact.predict(X).summary()


@case('`solve(method="textbook")`, {:,} steps', 1000)
def _(steps):
    model = walk(steps)
    return lambda: truepost.solve(model, "textbook").sd


@case("`solve`, {:,} beta-binomial pairs in PyMC", 1000)
def _(count):
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 2, 2, shape=count), observed=RNG.integers(0, 21, count))
    return lambda: truepost.solve(model).summary()


@case("`solve`, a `bambi.Model` with {:,} groups", 30)
def _(subjects):
    model = bambi.Model("y ~ days + (1|subject)", panel(subjects))
    return lambda: truepost.solve(model).sd


@case("`check` against `Independent`, {:,} gammas", 100)
def _(count):
    exact = truepost.Independent({"x": stats.gamma(np.full(count, 3.0))})
    return partial(truepost.check, exact.sample((4, 1000), 1), exact)


@case("`check` with weights, 4 x {:,} draws of 50 entries", 1000)
def _(draws):
    exact = truepost.solve(walk(50))
    log_weights = RNG.normal(0, 0.5, (4, draws))
    return partial(truepost.check, exact.sample((4, draws), 1), exact, log_weights=log_weights)


@case("`validate(run=...)` on 10 entries, to the tolerance that {:,} draws reach", 100_000)
def _(draws):
    def run(exact, *shape_and_seed):
        return exact.sample(shape_and_seed[:2], shape_and_seed[2])

    return partial(
        truepost.validate, truepost.solve(walk(10)), run=run, tolerance=6 / draws**0.5, progress=False
    )


@case("`to_stan`, monthly series of {:,} steps", 48)  # its twin is refused past about 500
def _(steps):
    return partial(truepost.to_stan, monthly(steps))


@case("`check_model` of a NumPyro twin, {:,} steps", 50)
def _(steps):
    model = walk(steps)
    return lambda: truepost.check_model(truepost.to_numpyro(model), model)


@case("`read_draws`, Parquet, 4 x {:,} x 50", 1000)
def _(draws):
    draws_table(draws).to_parquet(path := Path(FOLDER.name, "draws.parquet"))
    return partial(truepost.read_draws, path)


@case("`read_draws`, posteriordb's JSON, 4 x {:,} x 50", 1000)
def _(draws):
    chains = [rows.drop(columns="chain").to_dict("list") for _, rows in draws_table(draws).groupby("chain")]
    (path := Path(FOLDER.name, "draws.json")).write_text(json.dumps(chains))
    return partial(truepost.read_draws, path)


@case("`read_draws`, CODA, 4 x {:,} x 50", 1000)
def _(draws):
    index = Path(FOLDER.name, "CODAindex.txt")
    index.write_text("".join(f"x[{j + 1}] {j * draws + 1} {(j + 1) * draws}\n" for j in range(50)))
    for chain in range(1, 5):
        rows = np.c_[np.tile(np.arange(1, draws + 1), 50), RNG.normal(size=50 * draws)]
        np.savetxt(index.with_name(f"CODAchain{chain}.txt"), rows, ["%d", "%.6g"])
    return partial(truepost.read_draws, index)


if __name__ == "__main__":
    print("| task | time | peak memory | ten times the size | peak memory |\n|---|--:|--:|--:|--:|")
    for title, usual, make in CASES:
        if any(phrase in title for phrase in sys.argv[1:] or [""]):
            cells = []
            for size in usual, 10 * usual:
                work = make(size)
                if size == usual:
                    work()  # loads what is compiled
                peak = peak_megabytes(work)
                cells += [f"{seconds(work, 1):.3f} s", f"{peak:.0f} MB"]
            print(f"| {title.format(usual)} | {' | '.join(cells)} |", flush=True)
