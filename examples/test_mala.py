import numpy as np

import truepost


def mala(target, x, step_size, rng):
    """One transition for each row of x, which has shape (n, dim)."""

    def mean(x):
        return x + step_size**2 / 2 * target.grad(x)

    def log_q(to, start):
        return -((to - mean(start)) ** 2).sum(1) / (2 * step_size**2)

    y = mean(x) + step_size * rng.standard_normal(x.shape)
    log_ratio = target.logp(y) + log_q(x, y) - target.logp(x) - log_q(y, x)
    return np.where((np.log(rng.random(len(x))) < log_ratio)[:, None], y, x)


def test_mala_leaves_every_target_invariant():
    truepost.testing.assert_passes(truepost.audit(kernel=mala, seed=1))
