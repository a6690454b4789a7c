import blackjax
import jax
import jax.numpy as jnp

import truepost


@jax.jit(static_argnums=0)
def transitions(target, positions, step_size, keys):
    nuts = blackjax.nuts(target.logp, step_size, jnp.ones(target.dim))
    return jax.vmap(lambda key, x: nuts.step(key, nuts.init(x))[0].position)(keys, positions)


def kernel(target, positions, step_size, rng):
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(positions))
    return transitions(target, positions, step_size, keys)


@jax.jit(static_argnums=(0, 1))
def chain(logp, draws, start, keys):
    (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, logp).run(keys[0], start, 1000)
    nuts = blackjax.nuts(logp, **tuned)
    return blackjax.util.run_inference_algorithm(keys[1], nuts, draws, state)[1][0].position


def sampler(logp, grad, start, draws, rng):
    return chain(logp, draws, start, jax.random.split(jax.random.key(rng.integers(2**31))))


def test_the_kernel():
    truepost.testing.assert_passes(truepost.audit(kernel=kernel, targets="bounded-nan", transitions=50_000))


def test_the_whole_sampler():
    truepost.testing.assert_passes(truepost.audit(sampler=sampler, targets="correlated"))
