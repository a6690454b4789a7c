"""Kernels that update one coordinate after another, and so are not reversible. `bug` plants a fault."""

import numpy as np

from zoo.proposals import accept

MAX_STEPS_OUT = 8


def scan(x, rng):
    """Unit vectors for each row: up to three coordinates in order, from a random one if there are more."""
    n, dim = x.shape
    first = rng.integers(dim, size=n) * (dim > 3)
    for offset in range(min(dim, 3)):
        yield 1.0 * (np.arange(dim) == ((first + offset) % dim)[:, None])


def slice_sampler(target, x, step, rng, bug=None):
    """Stepping out and shrinkage: figures 3 and 5 of Neal (2003), "Slice sampling"."""
    n = len(x)
    for axis in scan(x, rng):
        drop = rng.random(n) if bug == "the level is uniform in the log" else rng.exponential(size=n)
        level = target.logp(x) - drop

        def inside(rows, t, x=x, axis=axis, level=level):
            logp = target.logp(x[rows] + t[:, None] * axis[rows])
            return ~(logp < level[rows]) if bug == "a NaN is inside the slice" else logp >= level[rows]

        left = -step * rng.random(n)
        right = np.full(n, step) if bug == "the bracket's right end is a whole width away" else left + step
        budget = rng.integers(MAX_STEPS_OUT, size=n)
        budgets = budget, MAX_STEPS_OUT - 1 - budget
        if bug == "each side may step out 3 times":
            budgets = np.full((2, n), 3)
        for end, sign, remaining in zip((left, right), (-1, 1), budgets, strict=True):
            rows, taken = np.flatnonzero(remaining), 0
            while len(rows):
                rows = rows[inside(rows, end[rows])]
                end[rows] += sign * step * (2**taken if bug == "steps out double, with no check" else 1)
                taken += 1
                rows = rows[remaining[rows] > taken]

        t, rows, tries = np.zeros(n), np.arange(n), 0
        while len(rows) and tries < (5 if bug == "the fifth try is kept, in the slice or not" else 200):
            t[rows] = rng.uniform(left[rows], right[rows])
            rows, tries = rows[~inside(rows, t[rows])], tries + 1
            left[rows] = np.where(t[rows] < 0, t[rows], left[rows])
            right[rows] = np.where(t[rows] < 0, right[rows], t[rows])
        x = x + t[:, None] * axis
    return x, None


def gibbs(target, x, step, rng, bug=None):
    """Draws from the conditionals of a Gaussian target. On any other, Metropolis within Gibbs."""
    start, first_logp = x, target.logp(x)
    for axis in scan(x, rng):
        given = start if bug == "every coordinate sees the old values" else x
        noise = rng.standard_normal((len(x), 1))
        if target.exact.is_gaussian:
            slope = (target.grad(given) * axis).sum(1, keepdims=True)
            precision = slope - (target.grad(given + axis) * axis).sum(1, keepdims=True)
            sd = precision**-0.5
            if bug == "the conditional's variance is used as its sd":
                sd = sd**2
            elif bug == "1e-6 is added to the conditional's variance":
                sd = np.sqrt(sd**2 + 1e-6)
            x = x + (slope / precision + sd * noise) * axis
        else:
            jump = 2 * step * noise * axis
            current = first_logp if bug == "the log density is not updated in a sweep" else target.logp(given)
            x, _ = accept(x, x + jump, target.logp(given + jump) - current, rng)
    return x, None
