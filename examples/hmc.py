"""Hamiltonian Monte Carlo in plain NumPy, in the shape that truepost takes."""

import numpy as np


def hmc(logp, grad, start, draws, rng, warmup=600):
    position, density = start, logp(start)
    scale, step, leaps = np.ones(len(start)), 0.1, 20
    chain = np.empty((warmup + draws, len(start)))
    for i in range(warmup + draws):
        momentum = rng.standard_normal(len(start))
        size = step * scale * rng.uniform(0.8, 1.2)  # jittered, so that no orbit closes
        q, p = position, momentum + size / 2 * grad(position)
        with np.errstate(all="ignore"):
            for _ in range(rng.integers(leaps // 2, leaps) + 1):
                q = q + size * p
                force = grad(q)
                p = p + size * force
            p = p - size / 2 * force
            proposed = logp(q)
            gain = np.nan_to_num(proposed - density - (p @ p - momentum @ momentum) / 2, nan=-np.inf)
        if np.log(rng.random()) < gain:
            position, density = q, proposed
        chain[i] = position
        if i < warmup:  # steer towards 80% acceptance, and learn each coordinate's scale
            step *= np.exp((np.exp(min(gain, 0)) - 0.8) * (0.5 if i < warmup - 100 else 0.1))
            leaps = int(np.clip(2.5 / step, 4, 200))
            if i in (warmup // 4, warmup // 2):
                scale = chain[i // 2 : i].std(0)
    return chain[warmup:]
