"""Small samplers, right and wrong, for Gaussian targets. They know only the density that they are given."""

import os
import sys
import time

import numpy as np

import truepost


class ShiftedNormal:
    """A Target that is no PyMC model."""

    mean, sd, initial_point = np.array([3.0, -1.0]), np.array([0.5, 2.0]), np.zeros(2)

    @property
    def exact(self):
        return truepost.Gaussian(self.mean, np.diag(self.sd**2))

    def logp(self, position):
        return -(((position - self.mean) / self.sd) ** 2).sum() / 2

    def grad(self, position):
        return (self.mean - position) / self.sd**2

    def to_draws(self, positions):
        return self.exact.layout.split(positions)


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


def exiting(*_):
    sys.exit()


def dying(*_):
    os._exit(9)


def hanging(*_):
    time.sleep(600)
