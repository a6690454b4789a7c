"""Real samplers, through the adapters in examples/."""

import sys
import time
from functools import partial
from pathlib import Path

import pymc as pm

import truepost

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
import test_blackjax
import test_numpyro
import test_pymc

# The targets of three dimensions or fewer that cost little. PyMC steps one row at a time, so it gets less.
SMALL = truepost.targets()[:9]
PYMC = {"targets": SMALL, "step_sizes": [0.3, 1.2], "transitions": 100_000}
AUDITS = {
    "BlackJAX NUTS": {"kernel": test_blackjax.kernel, "targets": SMALL},
    "NumPyro NUTS": {"kernel": test_numpyro.kernel, "targets": SMALL},
    **{
        f"PyMC {method.__name__}": {"kernel": partial(test_pymc.kernel, method), **PYMC}
        for method in (pm.Slice, pm.Metropolis, pm.HamiltonianMC, pm.NUTS)
    },
    "PyMC Slice, without bounded-nan": PYMC
    | {"kernel": partial(test_pymc.kernel, pm.Slice), "targets": [n for n in SMALL if n != "bounded-nan"]},
    "nutpie, whole": {"sampler": "nutpie"},
    "BlackJAX NUTS, whole": {"sampler": test_blackjax.sampler},
    "NumPyro NUTS, whole": {"sampler": "numpyro"},
}


def audit_library(name):
    began = time.process_time()
    result = truepost.audit(**AUDITS[name], seed=1)
    said = result.findings[0].message if result.findings else result.summary or str(result).split("\n")[0]
    return {"verdict": result.verdict, "said": said, "seconds": time.process_time() - began}
