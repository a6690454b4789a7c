from functools import cache, partial

import numpy as np
import pymc as pm
import pytest

import truepost


@cache
def stepper(method, target, size):
    with pm.Model():
        pm.Potential("logp", target.logp(pm.Flat("x", shape=target.dim)))
        gradient_based = {"step_scale": size * target.dim**0.25, "adapt_step_size": False}
        step = method(**{pm.Slice: {"w": size}, pm.Metropolis: {"scaling": size}}.get(method, gradient_based))
    step.stop_tuning()
    return step


def kernel(method, target, positions, step_size, rng):
    step = stepper(method, target, step_size)
    step.setup_chain(rng, tune=0, draws=len(positions))
    return np.array([step.step({"x": x})[0]["x"] for x in positions])


@pytest.mark.parametrize("method", [pm.NUTS, pm.HamiltonianMC, pm.Slice, pm.Metropolis])
def test_the_kernel(method):
    result = truepost.audit(
        kernel=partial(kernel, method), targets="banana", step_sizes=0.8, transitions=3000
    )
    truepost.testing.assert_passes(result)
