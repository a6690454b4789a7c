"""The adapter for a user's own sampler."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from truepost.layout import Array
from truepost.sampling.target import Request, Runner, Sampled, Target

# sampler(logp, grad, start, draws, rng) -> (draws, dim): one chain, without its warm-up.
UserSampler = Callable[
    [Callable[[Array], float], Callable[[Array], Array], Array, int, np.random.Generator], ArrayLike
]


def user_sampler(target: Target, sampler: UserSampler) -> Runner:
    density, start_point, to_tree = target.compile_density(), target.compile_start(), target.compile_tree()

    def run(request: Request) -> Sampled:
        gradients = 0

        def grad(position: Array) -> Array:
            nonlocal gradients
            gradients += 1
            return density(position)[1]

        chains, began = [], time.perf_counter()
        for rng in np.random.default_rng(request.seed).spawn(request.chains):
            start = start_point(rng)
            try:
                chain = sampler(lambda position: density(position)[0], grad, start, request.draws, rng)
            except Exception as error:
                # Its ValueError is a crash of the sampler, and must not read as bad input to truepost.
                raise RuntimeError(f"the sampler raised {type(error).__name__}: {error}") from error
            chains.append(np.array(chain, dtype=float))
            if chains[-1].shape != (expected := (request.draws, len(start))):
                raise ValueError(f"the sampler must return (draws, dim) = {expected}; got {chains[-1].shape}")
        seconds = time.perf_counter() - began
        return Sampled(to_tree(np.array(chains)), seconds, gradients or None)

    return run
