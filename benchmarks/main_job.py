"""`truepost run`, with its report, against a plain script on the same models: cold, and then warm.

Usage: python benchmarks/main_job.py [MODEL ...]

The script samples each centred twin with nutpie and prints ArviZ's summary. It has no exact answer,
no verdict and no figures. By default it takes the catalogue but for `gas`, which has no centred twin,
and `radon`.
"""

import statistics
import sys
import tempfile

from commands import measure

MODELS = ["line", "line-conjugate", "longley", "nile", "nile-unknown", "robot", "tracking"]
PLAIN = """
import sys

import arviz as az
import nutpie

import truepost

for name in sys.argv[1:]:
    compiled = nutpie.compile_pymc_model(truepost.to_pymc(truepost.load(name), "centred"))
    print(az.summary(nutpie.sample(compiled, chains=4, draws=1000, seed=1, progress_bar=False)))
"""
WARM_RUNS = 2

if __name__ == "__main__":
    models = sys.argv[1:] or MODELS
    jobs = {"the plain script": ["-c", PLAIN, *models], "`truepost run`": ["-m", "truepost", "run", *models]}
    print(f"| {len(models)} models | cold | warm |\n|---|---:|---:|")
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for title, arguments in jobs.items():
            caches = tempfile.mkdtemp(dir=folder)
            cold, *warm = (measure(arguments, folder, caches)[0] for _ in range(1 + WARM_RUNS))
            times.append((cold, statistics.mean(warm)))
            print(f"| {title} | {cold:.1f} s | {times[-1][1]:.1f} s |", flush=True)
    print("| speed-up |", *(f"{theirs / ours:.1f}x |" for theirs, ours in zip(*times, strict=True)))
