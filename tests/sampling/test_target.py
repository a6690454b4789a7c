"""Samplers on a density that is no PyMC model."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys, toy_samplers, truepost
from truepost.api.reruns import check_with_reruns
from truepost.sampling.methods import compile_sampler
from truepost.sampling.target import Request

target = toy_samplers.ShiftedNormal()
for sampler in toy_samplers.independent, toy_samplers.narrow:
    run = compile_sampler(target, sampler)
    print(check_with_reruns(run, target.exact, Request(4, 2000, 1), sampler="toy").verdict)
print(*{"pymc", "pytensor", "arviz", "arviz_base", "arviz_stats", "xarray"} & set(sys.modules))
"""


def test_a_users_sampler_is_judged_without_pymc():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.stdout.split() == ["pass", "fail"], done.stderr
