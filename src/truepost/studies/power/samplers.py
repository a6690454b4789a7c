"""Small real samplers. Each gives (chain, draw, entry) draws, and some have a switch that breaks them."""

from collections.abc import Callable

import numpy as np
from scipy import special

from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.studies.power.targets import GaussianPair

_CHAINS, _DRAWS, _WARMUP = 4, 1000, 200

# From positions, (chain, entry), to proposals and the log of what the accept step multiplies the density by.
Proposal = Callable[[Array], tuple[Array, Array]]


def markov_chains(
    exact: Posterior, rng: np.random.Generator, sampler: Callable[..., None], chains: int, draws: int
) -> Array:
    """By one of `kernels.reference_samplers`, from scattered starts and after 1,000 steps of warm-up."""
    out = np.empty((chains, 1000 + draws, exact.layout.size))
    out[:, 0] = rng.uniform(-2, 2, out[:, 0].shape)
    if isinstance(exact, GaussianPair):
        sampler(out, np.eye(2), exact.gap, rng)
        return out[:, -draws:]
    sampler(out, _precision(exact), 0.0, rng)
    return exact.flat_mean + exact.flat_sd * out[:, -draws:]


def resampled(exact: Posterior, rng: np.random.Generator, chains: int, shuffled: bool) -> Array:
    """4,000 draws, resampled by their importance weights from as many of a Student-t in each entry."""
    x = rng.standard_t(5, (_CHAINS * _DRAWS, exact.layout.size))
    log_weights = (3 * np.log1p(x**2 / 5) - (x @ _precision(exact)) * x / 2).sum(1)
    chosen = rng.choice(len(x), len(x), p=special.softmax(log_weights))
    x = x[chosen if shuffled else np.sort(chosen)]
    return exact.flat_mean + exact.flat_sd * x.reshape(chains, -1, exact.layout.size)


def shuffle_labels(x: Array, rng: np.random.Generator) -> Array:
    """The chains change places at every step."""
    labels = rng.random(x.shape[:2]).argsort(axis=0)
    return np.take_along_axis(x, labels[..., None], axis=0)


def shuffle_draws(x: Array, rng: np.random.Generator) -> Array:
    """Each chain in an order of its own."""
    return np.array([rng.permutation(chain) for chain in x])


def langevin(exact: Posterior, rng: np.random.Generator, *, accept_step: bool) -> Array:
    """In 20 dimensions the accept step takes 60% of these steps, near the best rate."""
    precision, step = _precision(exact), 0.68

    def drift(x: Array) -> Array:
        return x - step**2 / 2 * x @ precision

    def propose(x: Array) -> tuple[Array, Array]:
        noise = rng.standard_normal(x.shape)
        new = drift(x) + step * noise
        back = (x - drift(new)) / step
        return new, (noise**2 - back**2).sum(1) / 2 if accept_step else np.full(len(x), np.inf)

    return _metropolis(exact, rng, propose)


def hamiltonian(exact: Posterior, rng: np.random.Generator, *, mass: float) -> Array:
    """Momenta are drawn from N(0, I), so the kinetic energy p² / (2 mass) is right only at mass 1."""
    precision = _precision(exact)

    def propose(x: Array) -> tuple[Array, Array]:
        momentum = start = rng.standard_normal(x.shape)
        step = rng.uniform(0.3, 0.6, (len(x), 1))
        for _ in range(4):
            x = x + step / 2 * momentum / mass
            momentum = momentum - step * x @ precision
            x = x + step / 2 * momentum / mass
        return x, (start**2 - momentum**2).sum(1) / 2 / mass

    return _metropolis(exact, rng, propose)


def _precision(exact: Posterior) -> Array:
    """Of the target in units of its sds, where the samplers work."""
    return np.linalg.inv(exact.cov() / np.outer(exact.flat_sd, exact.flat_sd))


def _metropolis(exact: Posterior, rng: np.random.Generator, propose: Proposal) -> Array:
    precision = _precision(exact)
    x = rng.uniform(-2, 2, (_CHAINS, len(precision)))
    draws = np.empty((_CHAINS, _WARMUP + _DRAWS, len(precision)))
    for draw, threshold in enumerate(-rng.exponential(size=(_WARMUP + _DRAWS, _CHAINS))):
        new, correction = propose(x)
        log_ratio = ((x @ precision) * x - (new @ precision) * new).sum(1) / 2 + correction
        draws[:, draw] = x = np.where((threshold < log_ratio)[:, None], new, x)
    return exact.flat_mean + exact.flat_sd * draws[:, _WARMUP:]
