"""Samplers on a density that is no PyMC model."""

import subprocess
import sys
from pathlib import Path

import pytest
import toy_samplers

from truepost.api.reruns import check_with_reruns
from truepost.sampling.methods import compile_sampler
from truepost.sampling.target import Request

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


@pytest.mark.parametrize("sampler", ["nutpie", "metropolis", "laplace"])
def test_a_librarys_sampler_runs_on_any_target(sampler):
    target = toy_samplers.ShiftedNormal()
    run = compile_sampler(target, sampler)
    assert check_with_reruns(run, target.exact, Request(4, 2000, 1), sampler=sampler).verdict == "pass"
