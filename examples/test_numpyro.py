import jax
from numpyro.infer import NUTS

import truepost


@jax.jit(static_argnums=0)
def transitions(target, positions, step_size, keys):
    def transition(key, x):
        nuts = NUTS(potential_fn=lambda x: -target.logp(x), adapt_step_size=False, adapt_mass_matrix=False)
        state = nuts.init(key, 0, x)
        state = state._replace(adapt_state=state.adapt_state._replace(step_size=step_size))
        return nuts.sample(state, (), {}).z

    return jax.vmap(transition)(keys, positions)


def kernel(target, positions, step_size, rng):
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(positions))
    return transitions(target, positions, step_size, keys)


def test_the_kernel():
    truepost.testing.assert_passes(truepost.audit(kernel=kernel, targets="funnel", transitions=50_000))
