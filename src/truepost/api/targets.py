"""Log densities with exact posteriors, for a sampler to be tested on."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import overload

from truepost.api.solve import solve
from truepost.auditing.model_target import ModelTarget, model_target
from truepost.auditing.named import BUILDERS, CATALOGUE
from truepost.auditing.target import AuditTarget
from truepost.io.catalogue import load
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior


def targets() -> tuple[str, ...]:
    """The names of the audit's targets, in the order in which it tries them."""
    return (*BUILDERS, *CATALOGUE)


@overload
def target(model: str) -> AuditTarget: ...
@overload
def target(model: Regression | Trajectory) -> ModelTarget: ...
def target(model: str | Regression | Trajectory) -> AuditTarget:
    """A log density with its gradient and its exact posterior.

    Args:
        model: One of `targets()`, or a `Regression` or a `Trajectory`. A model's target is over its own
            variables, flattened in order, and also has `log_prior`, `log_likelihood` and `prior`.
    """
    if isinstance(model, Regression | Trajectory):
        return _of_model(model)
    if not isinstance(model, str) or model not in targets():
        raise ValueError(f"a target is a Regression, a Trajectory or one of {list(targets())}; got {model!r}")
    return _named(model)


# The same target each time, so that JAX reuses what it compiled.
@cache
def _named(name: str) -> AuditTarget:
    if name in CATALOGUE:
        return replace(_of_model(load(name)), cost=CATALOGUE[name])
    return BUILDERS[name](name)


@lru_cache(maxsize=8)
def _of_model(model: Regression | Trajectory) -> ModelTarget:
    return model_target(model, _solve)


def _solve(model: Regression | Trajectory) -> Posterior:
    """`solve` without its overloads."""
    return solve(model)
