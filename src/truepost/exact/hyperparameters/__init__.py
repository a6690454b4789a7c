"""Exact posteriors where a noise scale, or another scalar or two, is unknown."""

from truepost.exact.hyperparameters.conditional import integrate
from truepost.exact.hyperparameters.noise import solve_unknown

__all__ = ["integrate", "solve_unknown"]
