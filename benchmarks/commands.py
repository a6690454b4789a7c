"""Each command in a new process: with empty compilation caches, and then again.

Usage: python benchmarks/commands.py ["COMMAND LINE" ...]

The usual commands take under five minutes together. Longer ones can be named: "run --sampler pymc",
"run walk-10000.toml" or "lessons".
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import truepost

WALK = """
kind = "trajectory"
data = "{name}.csv"
y = "y"
transition = 1
process_cov = 0.1
observation = 1
observation_cov = 1
initial_mean = 0
initial_cov = 100
"""
COMMANDS = [
    "list",
    "solve nile",
    "solve nile-unknown",
    "solve walk-100000.toml",
    "solve walk-1000000.toml",
    "check draws-1000.npz --model tracking",
    "check draws-10000.npz --model tracking",
    "check draws-1000.npz --model tracking --out checked",
    "run",
    "run tracking --sampler pymc",
    "run walk-1000.toml",
]


def measure(arguments, folder, caches):
    """Wall seconds and peak megabytes."""
    environment = os.environ | {"NUMBA_CACHE_DIR": caches, "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} ended with status {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_inputs(folder):
    rng = np.random.default_rng(0)
    for steps in (1000, 10_000, 100_000, 1_000_000):
        y = np.sqrt(0.1) * rng.standard_normal(steps).cumsum() + rng.standard_normal(steps)
        np.savetxt(folder / f"walk-{steps}.csv", y, "%.4f", header="y", comments="")
        (folder / f"walk-{steps}.toml").write_text(WALK.format(name=f"walk-{steps}"))
    for draws in (1000, 10_000):
        np.savez(
            folder / f"draws-{draws}.npz", **truepost.solve(truepost.load("tracking")).sample((4, draws), rng)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, Path(folder)).result()
        lines = {f"truepost {line}": ["-m", "truepost", *line.split()] for line in sys.argv[1:] or COMMANDS}
        print("| command | cold | warm | peak memory, warm |\n|---|---:|---:|---:|")
        for title, arguments in lines.items():
            caches = tempfile.mkdtemp(dir=folder)
            (cold, _), (warm, memory) = (measure(arguments, folder, caches) for _ in range(2))
            print(f"| `{title}` | {cold:.2f} s | {warm:.2f} s | {memory:,.0f} MB |", flush=True)
