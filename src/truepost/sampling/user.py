"""The adapter for a user's own sampler, and its name."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.layout import Array
from truepost.sampling.target import Request, Runner, Sampled, Target, starting_point

# sampler(logp, grad, start, draws, rng) -> (draws, dim): one chain, without its warm-up.
UserSampler = Callable[
    [Callable[[Array], float], Callable[[Array], Array], Array, int, np.random.Generator], ArrayLike
]


@dataclass(frozen=True)
class NamedFunction:
    """A function with the name that the user typed, which a closure or a partial does not know."""

    name: str
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def load_function(name: str) -> NamedFunction:
    """The function that package.module:function names. The current folder is searched, as by `python -m`."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    except SystemExit as error:
        raise RuntimeError(f"importing {name} called sys.exit({error.code!r})") from error
    if not callable(function):
        raise ValueError(f"{name} is not a function")
    return NamedFunction(name, function)


def function_name(function: Callable[..., Any]) -> str:
    """The name that the user typed, or else module:function."""
    if isinstance(function, NamedFunction):
        return function.name
    if isinstance(function, partial):
        return function_name(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


@contextmanager
def crashes_of(culprit: str) -> Iterator[None]:
    """A user's ValueError must not read as bad input to truepost, nor their sys.exit() as a pass."""
    try:
        yield
    except SystemExit as error:
        raise RuntimeError(f"{culprit} called sys.exit({error.code!r})") from error
    except Exception as error:
        raise RuntimeError(f"{culprit} raised {type(error).__name__}: {error}") from error


def user_sampler(target: Target, sampler: UserSampler) -> Runner:
    starting_point(target, np.random.default_rng(0))  # compiles

    def run(request: Request) -> Sampled:
        gradients = 0

        def grad(position: Array) -> Array:
            nonlocal gradients
            gradients += isinstance(position, np.ndarray)  # JAX calls it once, to trace it
            return target.grad(position)

        positions = np.empty((request.chains, request.draws, len(target.initial_point)))
        began = time.perf_counter()
        for chain, rng in zip(
            positions, np.random.default_rng(request.seed).spawn(request.chains), strict=True
        ):
            start = starting_point(target, rng)
            with crashes_of("the sampler"):
                returned = np.asarray(sampler(target.logp, grad, start, request.draws, rng), dtype=float)
            if returned.shape != chain.shape:
                raise ValueError(
                    f"the sampler must return (draws, dim) = {chain.shape}; got {returned.shape}"
                )
            chain[:] = returned
        seconds = time.perf_counter() - began
        return Sampled(target.to_draws(positions), seconds, gradients or None)

    return run
