from dataclasses import replace

import pytest

import truepost
from truepost.results import Finding, Result, Run

ODD = '<script>alert(1)</script> $\\frac{$ | *a* [b](c) `d` "e" \x1b[31m\n# 日本'


def checked(model, scale=1.0, draws=(4, 250)):
    exact = truepost.solve(model)
    sampled = {k: exact.mean[k] + scale * (v - exact.mean[k]) for k, v in exact.sample(draws, seed=1).items()}
    return replace(truepost.check(sampled, exact), model=model, name=model.name)


@pytest.fixture(scope="session")
def check_of():
    return checked


@pytest.fixture(scope="session")
def results():
    """A failed run with awkward names, a model fault, and a check that knows no model."""
    model = replace(truepost.load("nile"), states=[ODD], name=ODD)
    narrow = replace(checked(model, scale=0.7), run=Run("nutpie", "centred", 1234, 2, 1.5))
    fault = Result("fail", (Finding(ODD, "density", "model"),), model=truepost.load("robot"), name="slip")
    known = truepost.Gaussian(0.0, 1.0)
    return [narrow, fault, truepost.check(known.sample((4, 5), seed=1), known)]


@pytest.fixture(scope="session")
def report(results, tmp_path_factory):
    return truepost.write_report(
        results, tmp_path_factory.mktemp("report"), command="truepost run ```"
    ).parent
