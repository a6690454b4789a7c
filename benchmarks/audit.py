"""The audit against a zoo of planted bugs, and against right kernels. Writes the page in reports/audit.

    python benchmarks/audit.py [bugs] [rivals] [alarms] [libraries] [page] [--out DIR] [--kept FILE]

Each measurement is kept in FILE as it ends, and is not made again. Delete FILE to start afresh.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from zoo import BUGS, RIGHT

import truepost

PARTS = "bugs", "rivals", "alarms", "libraries", "page"
SEEDS = 11, 12, 13


class Counting:
    """A density that counts the rows at which a kernel evaluates it, or its gradient."""

    def __init__(self, density, counts):
        self.density, self.counts = density, counts

    def log_density(self, xp, x):
        self.counts[0] += len(x)
        return self.density.log_density(xp, x)

    def gradient(self, xp, x):
        self.counts[1] += len(x)
        return self.density.gradient(xp, x)


def audited(specimen, seed):
    counts = [0, 0]
    named = map(truepost.target, truepost.targets())
    counting = {target: replace(target, density=Counting(target.density, counts)) for target in named}
    began = time.process_time()
    result = truepost.audit(kernel=lambda target, *rest: specimen(counting[target], *rest), seed=seed)
    return {
        "verdict": result.verdict,
        "seconds": time.process_time() - began,
        "transitions": sum(cell.transitions for cell in result.cells),
        "gradients": max(counts),
        "finding": result.findings[0].message if result.findings else "",
    }


def rotation(target, x, step_size, rng):
    """Turns the first two whitened coordinates, or flips the only one. It is not reversible."""
    white = target.exact.whiten(x)
    if target.dim == 1:
        return target.exact.unwhiten(-white)
    white[:, :2] = white[:, :2] @ [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]]
    return target.exact.unwhiten(white)


def single(kernel):
    def rounded(target, x, step_size, rng):
        return kernel(target, x.astype(np.float32), step_size, rng).astype(np.float32)

    return rounded


RIGHT_KERNELS = {kernel.family: kernel for kernel in RIGHT}
RIGHT_KERNELS |= {"rotation": rotation, "HMC in float32": single(RIGHT_KERNELS["HMC"])}
# With one cell, no alpha is lost to the split among cells, and the rate comes closest to it.
ALARM_DESIGNS = {
    "one cell": (200, {"targets": "funnel", "step_sizes": 0.8, "transitions": 5000}),
    "nine targets": (20, {"targets": truepost.targets()[:9], "transitions": 30_000}),
}


def false_alarms(kernel, design):
    runs, options = ALARM_DESIGNS[design]
    return sum(
        truepost.audit(kernel=kernel, alpha=0.05, seed=s, **options).verdict == "fail" for s in range(runs)
    )


def measurements(part, kept):
    """Each one's key, and the function that makes it."""
    if part == "bugs":
        for seed in SEEDS:
            yield from (
                (f"audit/{s}/{seed}", partial(audited, s, seed)) for s in BUGS + RIGHT * (seed == SEEDS[0])
            )
    elif part == "rivals":
        from zoo.rivals import rivals

        for specimen in RIGHT + BUGS:
            gradients = kept[f"audit/{specimen}/{SEEDS[0]}"]["gradients"]
            yield f"rivals/{specimen}", partial(rivals, specimen, gradients if specimen.bug else 0, SEEDS[0])
    elif part == "alarms":
        for design in ALARM_DESIGNS:
            for name, kernel in RIGHT_KERNELS.items():
                yield f"alarms/{design}/{name}", partial(false_alarms, kernel, design)
    elif part == "libraries":
        from zoo.libraries import AUDITS, audit_library

        yield from ((f"libraries/{name}", partial(audit_library, name)) for name in AUDITS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--out", type=Path, default=Path("truepost-report/zoo"))
    parser.add_argument("--kept", type=Path, default=Path("truepost-report/zoo.jsonl"))
    arguments = parser.parse_args()
    arguments.kept.parent.mkdir(parents=True, exist_ok=True)
    arguments.kept.touch()
    for part in arguments.parts or PARTS:
        kept = dict(map(json.loads, arguments.kept.read_text().splitlines()))
        for key, measure in measurements(part, kept):
            if key not in kept:
                line = json.dumps([key, measure()])
                print(line, flush=True)
                with arguments.kept.open("a") as file:
                    print(line, file=file)
        if part == "page":
            from zoo.page import write

            print(
                write(kept, SEEDS, {name: runs for name, (runs, _) in ALARM_DESIGNS.items()}, arguments.out)
            )


if __name__ == "__main__":
    main()
