"""The prior of an unknown noise scale, as data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from truepost.arrays import as_floats

# Each family's parameters. "conjugate" puts InverseGamma(shape, scale) on the variance, and multiplies a
# regression's prior covariance by that variance. The others are priors on the sd.
FAMILIES = {
    "half-normal": ("scale",),
    "half-cauchy": ("scale",),
    "half-student-t": ("nu", "scale"),
    "exponential": ("scale",),
    "gamma": ("shape", "scale"),
    "inverse-gamma": ("shape", "scale"),
    "log-normal": ("mu", "sigma"),
    "uniform": ("lower", "upper"),
    "flat": (),
    "conjugate": ("shape", "scale"),
}


@dataclass(frozen=True)
class Prior:
    family: str
    parameters: dict[str, float]


def as_prior(name: str, value: Mapping[str, Any] | Prior) -> Prior:
    """Reads {"prior": "half-normal", "scale": 1}."""
    if isinstance(value, Prior):
        return value
    parameters = dict(value)
    family = parameters.pop("prior", None)
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(f"{name}: prior must be one of {list(FAMILIES)}; got {family!r}")
    if set(parameters) != set(FAMILIES[family]):
        raise ValueError(f"{name}: a {family} prior takes {list(FAMILIES[family])}; got {list(parameters)}")
    for key, number in parameters.items():
        number = number[()] if isinstance(number, np.ndarray) else number
        if not isinstance(number, Real) or not math.isfinite(number):
            raise ValueError(f"{name}: {key} must be a finite number; got {number!r}")
        if float(number) <= 0 and key not in ("mu", "lower"):
            raise ValueError(f"{name}: {key} must be positive; got {number}")
    if family == "uniform" and not 0 <= parameters["lower"] < parameters["upper"]:
        raise ValueError(f"{name}: a uniform prior needs 0 <= lower < upper")
    return Prior(family, {key: float(number) for key, number in parameters.items()})


def as_sd(name: str, value: Any, *, may_be_zero: bool = False) -> float | Prior:
    """One sd, known or unknown."""
    if isinstance(value, Mapping | Prior):
        if (prior := as_prior(name, value)).family == "conjugate":
            raise ValueError(f"{name}: only noise_sd has a conjugate prior")
        return prior
    if (sd := as_floats(name, value)).ndim or sd < 0 or (sd == 0 and not may_be_zero):
        raise ValueError(f"{name} must be {'0, ' * may_be_zero}a positive number or a prior; got {value!r}")
    return float(sd)
