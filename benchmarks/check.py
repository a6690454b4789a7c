"""Times the whole of `truepost.check` beside ArviZ's MCSE of the means and sds. Prints a Markdown table."""

from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats
from measuring import peak_megabytes, seconds

import truepost

# Steps of the tracking model, which has four entries a step, and draws in each of four chains.
SIZES = [(50, 1000), (500, 1000), (5000, 1000), (5, 25_000), (5, 250_000)]


def tracking(steps):
    model = truepost.load("tracking")
    return truepost.solve(replace(model, y=np.resize(model.y, (steps, 2)), time=None))


def arviz_mcse(x):
    return [array_stats.mcse(x, chain_axis=0, draw_axis=1, method=method) for method in ("mean", "sd")]


def row(steps, length):
    exact = tracking(steps)
    x = exact.sample((4, length), seed=1)["x"]
    ours = seconds(lambda: truepost.check(x, exact), 5)
    peak = peak_megabytes(lambda: truepost.check(x, exact))
    theirs = seconds(lambda: arviz_mcse(x), 3 if x.size < 10**7 else 1)
    cells = [f"{4 * steps:,}", f"4 x {length:,}", f"{ours:.3f} s", f"{theirs:.2f} s", f"{theirs / ours:.0f}x"]
    return "| " + " | ".join([*cells, f"{peak:.0f} MB", f"{x.nbytes / 1e6:.0f} MB"]) + " |"


if __name__ == "__main__":
    print(
        "| dimensions | draws | `check` | ArviZ `mcse` | speed-up | peak memory of `check` | the draws' own |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for size in SIZES:
        print(row(*size), flush=True)
