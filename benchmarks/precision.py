"""NUTS on tracking at a tolerance of 0.01: right, and with every variance 0.4% high, as in pymc#1763.

    python benchmarks/precision.py [DIR]

Writes the report in reports/precision.
"""

import resource
import sys
from dataclasses import replace

import truepost

TOLERANCE, TOO_HIGH = 0.01, 1.004


def inflated(model, chains, draws, seed):
    """With every covariance of the model scaled alike, the means stay and the variances follow."""
    return truepost.sample(WIDER, chains=chains, draws=draws, seed=seed)


TRACKING = truepost.load("tracking")
COVARIANCES = "process_cov", "observation_cov", "initial_cov"
WIDER = replace(TRACKING, **{name: TOO_HIGH * getattr(TRACKING, name) for name in COVARIANCES})

results = []
for name, options in ("tracking", {}), ("variances 0.4% high", {"run": inflated}):
    result = replace(truepost.validate(TRACKING, tolerance=TOLERANCE, **options), name=name)
    results.append(result)
    print(result)
    print(f"  {result.run.rounds} runs, the last of {result.evidence.chains} x {result.evidence.draws:,}")
    print(f"  peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    for moment in "mean", "cov":
        curve = getattr(result.evidence, f"{moment}_convergence")
        print(
            f"  {moment}: slope {curve.slope:.2f}, from N = {curve.draws[0]:,.0f} to {curve.draws[-1]:,.0f}"
        )
folder = sys.argv[1] if len(sys.argv) > 1 else "truepost-report/precision"
print(truepost.write_report(results, folder, command="python benchmarks/precision.py"))
