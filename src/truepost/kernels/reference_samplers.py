"""Textbook samplers for the power study, written as plain loops and compiled because it runs thousands.

The target is p(x) ∝ exp(-xᵀ P x / 2) cosh(g x₀), for a precision P and a gap g. At g = 0 it is Gaussian,
and at P = I it has two modes, at x₀ = ±g. Each sampler fills `out`, (chain, draw, entry), from its first row.
"""

import numpy as np
from numpy.random import Generator

from truepost.kernels import kernel, part
from truepost.layout import Array


@part
def _assign(target: Array, source: Array) -> None:
    """target[:] = source, which Numba takes seconds to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def log_density(x: Array, precision: Array, gap: float) -> float:
    total = np.log(np.cosh(gap * x[0])) if gap else 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total -= x[i] * precision[i, j] * x[j] / 2
    return total


@kernel
def random_walk(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """Metropolis, with steps of 2.38 / √D sds."""
    size = out.shape[2]
    for chain in out:
        for t in range(1, len(chain)):
            x, new = chain[t - 1], chain[t]
            for i in range(size):
                new[i] = x[i] + 2.38 / np.sqrt(size) * rng.standard_normal()
            if -rng.standard_exponential() > log_density(new, precision, gap) - log_density(
                x, precision, gap
            ):
                _assign(new, x)


@kernel
def independence(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """Metropolis-Hastings, whose proposal is a Student-t with 5 degrees of freedom in each entry."""
    for chain in out:
        log_weight = -np.inf
        for t in range(1, len(chain)):
            new, log_proposal = chain[t], 0.0
            for i in range(len(new)):
                new[i] = rng.standard_t(5)
                log_proposal -= 3 * np.log1p(new[i] ** 2 / 5)
            new_log_weight = log_density(new, precision, gap) - log_proposal
            if -rng.standard_exponential() < new_log_weight - log_weight:
                log_weight = new_log_weight
            else:
                _assign(new, chain[t - 1])


@kernel
def slice_sampler(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """One entry at a time, with stepping out and shrinkage (Neal, 2003)."""
    width = 2.0
    for chain in out:
        for t in range(1, len(chain)):
            x = chain[t]
            _assign(x, chain[t - 1])
            for i in range(len(x)):
                start, level = x[i], log_density(x, precision, gap) - rng.standard_exponential()
                x[i] = left = start - width * rng.random()
                right = left + width
                while log_density(x, precision, gap) > level:
                    x[i] = left = left - width
                x[i] = right
                while log_density(x, precision, gap) > level:
                    x[i] = right = right + width
                x[i] = rng.uniform(left, right)
                while log_density(x, precision, gap) < level:
                    left, right = (x[i], right) if x[i] < start else (left, x[i])
                    x[i] = rng.uniform(left, right)


@kernel
def gibbs(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """A systematic scan, for a gap of 0."""
    for chain in out:
        for t in range(1, len(chain)):
            x = chain[t]
            _assign(x, chain[t - 1])
            for i in range(len(x)):
                gradient = 0.0
                for j in range(len(x)):
                    gradient -= precision[i, j] * x[j]
                x[i] += gradient / precision[i, i] + rng.standard_normal() / np.sqrt(precision[i, i])


@kernel
def stretch_ensemble(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """Goodman and Weare's (2010) stretch move, with a = 2. The chains are its walkers."""
    walkers, steps, size = out.shape
    new = np.empty(size)
    for t in range(1, steps):
        x = out[:, t]
        for walker in range(walkers):
            _assign(x[walker], out[walker, t - 1])
        for walker in range(walkers):
            other = (walker + 1 + int(rng.random() * (walkers - 1))) % walkers
            stretch = (1 + rng.random()) ** 2 / 2
            for i in range(size):
                new[i] = x[other, i] + stretch * (x[walker, i] - x[other, i])
            log_ratio = log_density(new, precision, gap) - log_density(x[walker], precision, gap)
            if -rng.standard_exponential() < log_ratio + (size - 1) * np.log(stretch):
                _assign(x[walker], new)


@kernel
def parallel_tempering(out: Array, precision: Array, gap: float, rng: Generator) -> None:
    """Random walks at the temperatures 1, 3, 9 and 27, with even and odd neighbours swapping in turn."""
    size, temperatures = out.shape[2], (1.0, 3.0, 9.0, 27.0)
    x, new, logs = np.empty((4, size)), np.empty(size), np.empty(4)
    for chain in out:
        for k in range(4):
            _assign(x[k], chain[0])
            logs[k] = log_density(x[k], precision, gap)
        for t in range(1, len(chain)):
            for k in range(4):
                for i in range(size):
                    new[i] = x[k, i] + 2.38 * np.sqrt(temperatures[k] / size) * rng.standard_normal()
                new_log = log_density(new, precision, gap)
                if -rng.standard_exponential() < (new_log - logs[k]) / temperatures[k]:
                    _assign(x[k], new)
                    logs[k] = new_log
            for k in range(t % 2, 3, 2):
                log_ratio = (logs[k + 1] - logs[k]) * (1 / temperatures[k] - 1 / temperatures[k + 1])
                if -rng.standard_exponential() < log_ratio:
                    for i in range(size):
                        x[k, i], x[k + 1, i] = x[k + 1, i], x[k, i]
                    logs[k], logs[k + 1] = logs[k + 1], logs[k]
            _assign(chain[t], x[0])


@kernel
def autoregress(noise: Array, rho: float) -> Array:
    """Turns independent N(0, 1) values into AR(1) chains along the second axis, in place."""
    fresh = np.sqrt(1 - rho**2)
    for chain in noise:
        for draw in range(1, len(chain)):
            before, now = chain[draw - 1], chain[draw]
            for i in range(len(now)):
                now[i] = rho * before[i] + fresh * now[i]
    return noise


@kernel
def nested_sampling(
    live: Array, dead: Array, likelihood: Array, centre: Array, prior_sd: float, rng: Generator
) -> int:
    """Skilling's (2006), for a prior N(0, prior_sd² I) and a likelihood of this precision and centre.

    `live` starts as draws from the prior. The worst one joins `dead`, and is replaced by Metropolis steps
    from another, until those left hold a hundredth of the evidence. Returns the number of dead points.
    """
    count, size = live.shape
    levels = np.array([log_density(x - centre, likelihood, 0.0) for x in live])
    evidence, step, new, offset = -np.inf, 1.0, np.empty(size), np.empty(size)
    for t in range(len(dead)):
        if levels.max() - t / count < evidence + np.log(0.01):
            return t
        worst = levels.argmin()
        floor = levels[worst]
        _assign(dead[t], live[worst])
        evidence = np.logaddexp(evidence, floor - t / count - np.log(count))
        start = (worst + rng.integers(1, count)) % count
        _assign(live[worst], live[start])
        levels[worst] = levels[start]
        x, moves, steps = live[worst], 0, 20 + 10 * size
        for _ in range(steps):
            log_ratio = 0.0
            for i in range(size):
                new[i] = x[i] + step * rng.standard_normal()
                offset[i] = new[i] - centre[i]
                log_ratio += (x[i] ** 2 - new[i] ** 2) / (2 * prior_sd**2)
            level = log_density(offset, likelihood, 0.0)
            if level > floor and -rng.standard_exponential() < log_ratio:
                _assign(x, new)
                levels[worst], moves = level, moves + 1
        step *= np.exp((moves / steps - 0.3) / 5)
    return len(dead)
