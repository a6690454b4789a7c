"""The audit's own share of a million transitions, in processor time on one thread. Prints a Markdown table.

    python benchmarks/audit_overhead.py

The kernels are right, so the whole budget is spent. The first row is a process's first audit, which also
builds the targets and loads compiled code.
"""

import time
from dataclasses import replace
from functools import cache

from threadpoolctl import threadpool_limits
from zoo import Specimen

from truepost import audit

FAMILIES = "Metropolis", "Metropolis", "MALA", "HMC"


class Stopwatch:
    def __init__(self):
        self.seconds = 0.0

    def time(self, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        self.seconds += time.process_time() - start
        return result


class TimedDensity:
    def __init__(self, density, stopwatch):
        self.density, self.stopwatch = density, stopwatch

    def log_density(self, xp, x):
        return self.stopwatch.time(self.density.log_density, xp, x)

    def gradient(self, xp, x):
        return self.stopwatch.time(self.density.gradient, xp, x)


def row(family, seed):
    whole, kernel, densities = Stopwatch(), Stopwatch(), Stopwatch()
    timed = cache(lambda target: replace(target, density=TimedDensity(target.density, densities)))

    def step(target, *rest):
        return kernel.time(Specimen(family), timed(target), *rest)

    result = whole.time(lambda: audit(kernel=step, seed=seed, progress=False))
    transitions = sum(cell.transitions for cell in result.cells)
    seconds = whole.seconds - kernel.seconds, densities.seconds, kernel.seconds - densities.seconds
    return f"| {family} | {result.verdict} | {transitions:,} | {' | '.join(f'{s:.2f} s' for s in seconds)} |"


if __name__ == "__main__":
    print("| kernel | verdict | transitions | the audit | kernel: `logp` and `grad` | kernel: the rest |")
    print("|---|---|--:|--:|--:|--:|")
    with threadpool_limits(1):
        for seed, family in enumerate(FAMILIES):
            print(row(family, seed), flush=True)
