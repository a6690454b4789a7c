"""NumPyro's and BlackJAX's NUTS, each at its default warm-up, on any target that JAX can trace.

The libraries' own drivers compile inside each run, and anew for each length. So a chain here is their
warm-up and their transition, compiled once and advanced in blocks.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr

from truepost.sampling.program import add_statistics
from truepost.sampling.target import Request, Runner, Sampled, Target, starting_point

WARMUP = 1000
BLOCK = 100


def numpyro_nuts(target: Target) -> Runner:
    from numpyro.infer import NUTS

    kernel = NUTS(potential_fn=lambda position: -target.logp(position))

    def begin(key: Any, start: Any) -> tuple[Any, Any]:
        return kernel.init(key, WARMUP, start), 0

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})  # it adapts for its first WARMUP steps
        return state, (state.z, state.num_steps, state.diverging)

    return _runner(target, "numpyro", begin, step, discarded=WARMUP)


def blackjax_nuts(target: Target) -> Runner:
    import blackjax
    from blackjax.adaptation.base import get_filter_adapt_info_fn

    kept = get_filter_adapt_info_fn(info_keys={"num_integration_steps"})
    adaptation = blackjax.window_adaptation(blackjax.nuts, target.logp, adaptation_info_fn=kept)

    def begin(key: Any, start: Any) -> tuple[Any, Any]:
        key, own = jax.random.split(key)
        (state, tuned), history = adaptation.run(own, start, WARMUP)
        return (key, state, tuned), history.info.num_integration_steps.sum()

    def step(chain: Any, _: None) -> tuple[Any, Any]:
        key, state, tuned = chain
        key, own = jax.random.split(key)
        state, info = blackjax.nuts(target.logp, **tuned).step(own, state)
        return (key, state, tuned), (state.position, info.num_integration_steps, info.is_divergent)

    return _runner(target, "blackjax", begin, step, discarded=0)


def _runner(
    target: Target, library: str, begin: Callable[..., Any], step: Callable[..., Any], discarded: int
) -> Runner:
    """`begin` gives a chain's state and the gradients that it took. Its first steps may be `discarded`."""
    jax.config.update("jax_enable_x64", True)
    start = starting_point(target, np.random.default_rng(0))
    target.to_draws(start[None, None])  # both compile
    begin = jax.jit(begin).lower(jax.random.PRNGKey(0), start).compile()

    def block(state: Any) -> Any:
        return jax.lax.scan(step, state, length=BLOCK)

    advance = jax.jit(block).lower(begin(jax.random.PRNGKey(0), start)[0]).compile()

    def run(request: Request) -> Sampled:
        rng, began, gradients = np.random.default_rng(request.seed), time.perf_counter(), 0
        length, chains = discarded + request.draws, []
        for _ in range(request.chains):
            state, spent = begin(jax.random.PRNGKey(rng.integers(2**63)), starting_point(target, rng))
            blocks = []
            for _ in range(math.ceil(length / BLOCK)):
                state, drawn = advance(state)
                blocks.append(drawn)
            positions, steps, diverging = (
                np.concatenate(part)[:length] for part in zip(*blocks, strict=True)
            )
            gradients += int(spent) + int(steps.sum())
            chains.append([part[discarded:] for part in (positions, steps, diverging)])
        positions, steps, diverging = map(np.array, zip(*chains, strict=True))
        del chains, blocks
        tree = target.to_draws(positions)
        if isinstance(tree, xr.DataTree):
            tree["posterior"].attrs["inference_library"] = library
            add_statistics(tree, n_steps=steps, diverging=diverging)
        return Sampled(tree, time.perf_counter() - began, gradients)

    return run
