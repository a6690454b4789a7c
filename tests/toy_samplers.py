"""Small samplers, right and wrong, for Gaussian targets. They know only the density that they are given."""

import os
import time

import numpy as np


def independent(logp, grad, start, draws, rng):
    origin = np.zeros(len(start))
    cov = np.linalg.inv([grad(origin) - grad(unit) for unit in np.eye(len(start))])
    return rng.multivariate_normal(cov @ grad(origin), (cov + cov.T) / 2, draws)


def narrow(logp, grad, start, draws, rng):
    """Every sd is 10% too small."""
    return independent(logp, lambda position: grad(position) / 0.9**2, start, draws, rng)


def sticky(logp, grad, start, draws, rng):
    """Right, but it holds each draw for 40 steps."""
    return np.repeat(independent(logp, grad, start, draws, rng), 40, axis=0)[:draws]


def noisy(*arguments):
    print("a sampler's own chatter")
    return independent(*arguments)


def raising(*_):
    raise ValueError("a slip in the sampler")


def dying(*_):
    os._exit(9)


def hanging(*_):
    time.sleep(600)
