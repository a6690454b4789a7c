"""Kernels that propose, and then accept or reject, on many rows at once. `bug` names a fault to plant.

Each returns its new positions, and each row's acceptance probability.
"""

from functools import cache

import numpy as np
from scipy.special import expit


def accept(x, y, log_ratio, rng, bug=None):
    log_u = np.log(rng.random(len(x)))
    take = ~(log_u > log_ratio) if bug == "a NaN is accepted" else log_u < log_ratio
    return np.where(take[:, None], y, x), np.nan_to_num(np.exp(np.minimum(log_ratio, 0)))


@cache
def dense_metric(dim):
    """An inverse mass matrix U'U, and U⁻¹, which turns standard normals into momenta."""
    index = np.arange(dim)
    inverse_mass = 0.6 * 0.3 ** np.abs(index[:, None] - index)
    return inverse_mass, np.linalg.inv(np.linalg.cholesky(inverse_mass).T)


def hmc(target, x, step, rng, bug=None, dense=False):
    p = rng.standard_normal(x.shape)
    if dense:
        inverse_mass, factor = dense_metric(x.shape[1])
        p = p @ (factor if bug == "a transposed factor of the mass matrix" else factor.T)
    if bug == "the momentum is 0.5% too wide":
        p *= 1.005
    elif bug == "the momentum is uniform":
        p = rng.uniform(-(3**0.5), 3**0.5, x.shape)

    def velocity(p):
        return p @ inverse_mass if dense else p

    def energy(x, p):
        if bug == "the kinetic energy uses the mass matrix's diagonal":
            return (p * p * np.diag(inverse_mass)).sum(1) / 2 - target.logp(x)
        return (p * velocity(p)).sum(1) / 2 - target.logp(x)

    h = step * rng.uniform(0.8, 1.2, (len(x), 1))
    y, g = x, target.grad(x)
    if bug == "the step shrinks where the gradient is large":
        h /= 1 + 0.05 * step * np.abs(g).max(1, keepdims=True)
    q = p + h / 2 * g
    for _ in range(rng.integers(3, 9)):
        y = y + h * velocity(q)
        g = target.grad(y)
        q = q + h * g
    if bug != "the last half step is a whole one":
        q = q - h / 2 * g
    if bug == "the momentum is clipped at 3":
        q = q.clip(-3, 3)
    log_ratio = energy(x, p) - energy(y, q)
    if bug == "the energy error has the wrong sign":
        log_ratio = -log_ratio
    elif bug == "a divergence is accepted":
        log_ratio[log_ratio < -1000] = 0
    elif bug == "energy errors under 0.2 are ignored":
        log_ratio[log_ratio > -0.2] = 0
    return accept(x, y, log_ratio, rng, bug)


def mala(target, x, step, rng, bug=None):
    def mean(x):
        return x + step**2 / 2 * target.grad(x)

    forward = mean(x)
    centre = forward
    if bug == "the drift is clipped in the proposal only":
        centre = x + (forward - x).clip(-2 * step, 2 * step)
    y = centre + step * rng.standard_normal(x.shape)
    backward = y + forward - x if bug == "the reverse move uses the old gradient" else mean(y)
    correction = (((y - forward) ** 2).sum(1) - ((x - backward) ** 2).sum(1)) / (2 * step**2)
    correction *= {"no proposal correction": 0, "the proposal's variance is doubled in the ratio": 0.5}.get(
        bug, 1
    )
    return accept(x, y, target.logp(y) - target.logp(x) + correction, rng)


def barker(target, x, step, rng, bug=None):
    """Livingstone and Zanella (2022), "The Barker proposal"."""
    z, g = step * rng.standard_normal(x.shape), target.grad(x)
    u = rng.random((len(x), 1) if bug == "one uniform sets every sign" else x.shape)
    jump = np.where(u < expit(z * g), z, -z)
    y = x + jump
    terms = np.logaddexp(0, -jump * g) - np.logaddexp(0, jump * target.grad(y))
    correction = terms.mean(1) if bug == "the correction is a mean, not a sum" else terms.sum(1)
    if bug == "the correction has the wrong sign":
        correction = -correction
    return accept(x, y, target.logp(y) - target.logp(x) + correction, rng)


def metropolis(target, x, step, rng, bug=None):
    noise = rng.standard_normal(x.shape)
    if bug == "the proposal is off centre by 2%":
        noise += 0.02
    elif bug == "the proposal's width depends on the position":
        noise *= 1 + 0.1 * np.tanh(np.abs(x))
    y = x + step * noise
    if bug == "proposals off the support are drawn again":
        for _ in range(10):
            outside = ~np.isfinite(target.logp(y))
            y[outside] = x[outside] + step * rng.standard_normal(y[outside].shape)
    log_ratio = target.logp(y) - target.logp(x)
    if bug == "densities are divided, and underflow":
        log_ratio = np.log(np.fmin(1, np.exp(target.logp(y)) / np.exp(target.logp(x))))
    elif bug == "the ratio is tempered by 2%":
        log_ratio *= 0.98
    elif bug == "the acceptance probability is at least 0.1%":
        log_ratio = np.where(np.isfinite(log_ratio), np.maximum(log_ratio, np.log(1e-3)), -np.inf)
    elif bug == "the proposal's noise decides acceptance":
        take = np.log(expit(1.702 * noise[:, 0])) < log_ratio
        return np.where(take[:, None], y, x), take
    new, probability = accept(x, y, log_ratio, rng, bug)
    if bug == "a rejection is tried again":
        again = metropolis(target, x, step, rng)[0]
        new = np.where((new == x).all(1, keepdims=True), again, new)
    return new, probability
