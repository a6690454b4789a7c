"""Is my sampler right? Check MCMC draws against the exact posterior."""

from importlib import import_module
from typing import Any

# Each name loads on first use, so that `import truepost` waits for no heavy library.
_HOMES = {
    "Gaussian": "posterior.gaussian",
    "NotExactError": "errors",
    "Regression": "statements.regression",
    "Result": "results",
    "Trajectory": "statements.trajectory",
    "check": "api.check",
    "check_model": "api.check_model",
    "compare": "studies.compare",
    "gaussian_filter": "exact.gaussian_filter",
    "grid_filter": "exact.grid_filter",
    "catalogue": "io.catalogue",
    "load": "io.catalogue",
    "power": "studies.power",
    "read_draws": "io.draws",
    "read_results": "report",
    "sample": "api.sample",
    "solve": "api.solve",
    "to_pymc": "twins",
    "validate": "api.validate",
    "write_comparison": "report.compare",
    "write_power": "report.power",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("truepost.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'truepost' has no attribute {name!r}")
    return getattr(import_module(f"truepost.{_HOMES[name]}"), name)
