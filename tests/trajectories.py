"""Trajectory models for tests: random ones, and the kinds that break Kalman filters."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
from oracle import true_steps

from truepost import Trajectory


def random_cov(rng, size, rank=None, steps=()):
    """Its entries are exact in binary, so a deficient rank is exactly deficient."""
    factor = np.round(8 * rng.normal(size=(*steps, size, size if rank is None else rank))) / 8
    return factor @ factor.mT + (np.eye(size) / 4 if rank is None else 0)


def random_model(seed=0, steps=6, n=3, m=2, *, varying=False, gaps=0.0, **changes):
    rng = np.random.default_rng(seed)
    motion, sensor = ((steps - 1,), (steps,)) if varying else ((), ())
    arguments = {
        "transition": rng.normal(size=(*motion, n, n)) / np.sqrt(n),
        "process_cov": random_cov(rng, n, steps=motion),
        "observation": rng.normal(size=(*sensor, m, n)),
        "observation_cov": random_cov(rng, m, steps=sensor),
        "initial_mean": rng.normal(size=n),
        "initial_cov": random_cov(rng, n),
        "inputs": rng.normal(size=(*motion, n)),
        "observation_offset": rng.normal(size=(*sensor, m)),
    }
    y = np.where(rng.random((steps, m)) < gaps, np.nan, 2 * rng.normal(size=(steps, m)))
    return Trajectory(**{"y": y} | arguments | changes)


def in_units(model, state, observation):
    """The same model, with each state and each series multiplied by a factor."""
    s, r = np.broadcast_to(state, model.initial_mean.shape), np.broadcast_to(observation, model.y.shape[1:])
    return Trajectory(
        model.y * r,
        model.transition * np.outer(s, 1 / s),
        model.process_cov * np.outer(s, s),
        model.observation * np.outer(r, 1 / s),
        model.observation_cov * np.outer(r, r),
        model.initial_mean * s,
        model.initial_cov * np.outer(s, s),
        model.inputs * s,
        model.observation_offset * r,
    )


def without(model, *steps):
    y = model.y.copy()
    y[list(steps)] = np.nan
    return replace(model, y=y)


def hard_models():
    rng = np.random.default_rng(7)
    rank_one = random_cov(rng, 3, rank=1)
    line = 3 + 0.5 * np.arange(8)
    steady = Trajectory(line + 1e-5 * rng.normal(size=8), [[1, 1], [0, 1]], 0, [1, 0], 1e-10, 0, 1e12)
    companion = [[0.5, 0.1, 0.25], [1, 0, 0], [0, 1, 0]]
    two_levels = Trajectory(line, [[1, 0, 1], [0, 1, 0], [0, 0, 1]], [0.5, 0.5, 0], [1, 1, 0], 0.01, 0, 1e12)
    return {
        "all varying": random_model(varying=True),
        "as long as wide": random_model(steps=4, n=4, m=4, varying=True),
        "one step": random_model(steps=1),
        "one step, varying": random_model(steps=1, varying=True),
        "scalar": random_model(n=1, m=1),
        "wider than a register": random_model(steps=3, n=9, m=3),
        "partly missing": random_model(m=3, gaps=0.4),
        "partly missing, varying": random_model(m=3, gaps=0.4, varying=True),
        "ends missing": without(random_model(), 0, -1),
        "all missing": random_model(gaps=1),
        "deficient process noise": random_model(process_cov=rank_one),
        "no process noise": random_model(process_cov=0),
        "no process noise, decaying": random_model(
            steps=12, n=2, transition=[[1, 0.5], [0, 0.01]], process_cov=0
        ),
        "known start": random_model(initial_cov=0, process_cov=[0, 0, 1]),
        "nothing random": random_model(initial_cov=0, process_cov=0),
        "noise-free sensor": random_model(observation_cov=[0, 1], gaps=0.2),
        "noise-free combination": random_model(m=3, observation_cov=random_cov(rng, 3, rank=2), gaps=0.2),
        "all states read exactly": random_model(m=3, observation_cov=0),
        "autoregression": without(
            Trajectory(rng.normal(size=9), companion, [1, 0, 0], [1, 0, 0], 0, 0, 1), 4
        ),
        "moving average": Trajectory(
            rng.normal(size=12), [[0, 1], [0, 0]], np.outer([1, 0.125], [1, 0.125]), [1, 0], 0, 0, 1
        ),
        "line read exactly": Trajectory(line, [[1, 1], [0, 1]], 0, [1, 0], 0, 0, 1),
        "sensor listed twice": Trajectory(np.outer(line, [1, 3]), 1, 1, [[1], [3]], [[1, 3], [3, 9]], 0, 1),
        "singular transition": random_model(transition=rank_one),
        "singular transition and noise": random_model(transition=rank_one / 2, process_cov=[1, 0, 0]),
        "zero transition": random_model(transition=0, process_cov=[1, 0, 1]),
        "diffuse": random_model(m=1, initial_cov=1e12),
        "diffuse, deficient noise": without(random_model(m=1, initial_cov=1e12, process_cov=rank_one), 0),
        "diffuse, never identified": without(two_levels, 0, 1, 2),
        "sharp sensor": random_model(observation_cov=1e-10),
        "sharp beside blunt": random_model(observation_cov=[[1e-10, 5e-6], [5e-6, 1]]),
        "diffuse and sharp": steady,
        "diffuse and sharp, far off": replace(steady, initial_mean=[1e6, 0], process_cov=[0, 1e-12]),
        "large level": replace(steady, y=1e9 + steady.y, process_cov=1e-8, observation_cov=1e-6),
        "diffuse, sharp and noise-free": Trajectory(
            np.column_stack([line, line]),
            [[1, 0, 1], [0, 1, 0], [0, 0, 1]],
            [0, 1, 0],
            np.eye(2, 3),
            [1e-14, 0],
            0,
            1e12,
        ),
        "repeat among correlated sensors": Trajectory(
            [[2, 5, 1]], 1, 0, np.ones((3, 1)), [[4, 5, -1], [5, 12.5, 2.5], [-1, 2.5, 2.5]], 0, 0
        ),
        "small units": in_units(random_model(process_cov=rank_one), 1e-9, 1e-9),
        "large units": in_units(random_model(gaps=0.2), 1e9, 1e9),
        "mixed units": in_units(random_model(gaps=0.2), [1e-9, 1, 1e9], [1e9, 1e-9]),
    }


def stiff_models():
    """A state stays diffuse beside sharp or noise-free sensors, whose rounding errors must not narrow it."""
    sharp = 2.0**-17

    def diffuse(y, A, Q, C, R):
        return Trajectory(y, A, Q, C, R, 0, 2.0**40)

    def pinned(noise):
        A = [[-0.25, 0.25, -0.25, 0.5], [0, 1, -1, 0], [0, 0, 0.75, 0], [0, 1.5, 0, -0.75]]
        C = np.array([[0, 0, -0.5, 0], [0, 0, 0.25, 0.5]])
        y = np.array([C @ np.linalg.matrix_power(A, k) @ [1, 2, -1, 3] for k in range(6)])
        y[:, 0] += noise * np.array([0, -1, np.nan, 0.5, np.nan, 2])
        return diffuse(y, A, 0, C, [noise**2, 0])

    cycle, noise = [[0, -2.25, 0], [1, 0, 0], [0, 2, 0]], np.array([0.5, 0.75, 1.25])
    chain = [[1, 0, 0.75, 1.25], [0, 1, -0.75, 0.75], [0, 0, 0.75, 1.75], [0, 0, 0, 1]]
    push = np.array([[0, 0.25, 1.25, 0], [0, 0, 0, 0.75]])
    return {
        "one combination read again and again": diffuse(
            sharp * np.array([np.nan, 1.5, np.nan, 0.125, np.nan, 2]), cycle, 0, [0, -0.5, 0.75], sharp**2
        ),
        "a state that is never read": diffuse(
            [3.671875, -0.625, np.nan, -0.15625],
            [[-0.5, -1, 1], [0, 0.5, 0], [0, 0, 0]],
            0,
            [0, -0.5, -1.75],
            sharp**2,
        ),
        "sensors with one noise": diffuse(
            [[0.1875, -0.25]],
            1,
            0,
            [[-0.25, -1.25, -0.75], [0, 0, 1]],
            np.outer([0.25, 1], [0.25, 1]) * sharp**2,
        ),
        "narrowed in stages": diffuse(
            [[0, np.nan, -0.25], [-0.46875, -0.6875, -0.671875], [-1.48828125, 0.1171875, -0.26953125]],
            chain,
            push.T @ push,
            [[0, 0.75, 0, 0], [0, 0, -0.5, 0], [0, 0, -0.25, 1.75]],
            [0, sharp**2, 0],
        ),
        "fixed in stages": diffuse(
            [0, 0, 1.875, 0.703125], np.diag([1, 1, -0.5]), np.outer(noise, noise), [-0.5, -0.5, 0.5], 0
        ),
        "repeats beside a sharp sensor": pinned(2 * sharp),
        "repeats beside a plain sensor": pinned(1.0),
        "repeats in mixed units": in_units(pinned(2 * sharp), 2.0 ** np.array([30, -30, 0, 30]), 2.0**-30),
        "a far prior mean and no first observation": Trajectory(
            [np.nan, 0.3, 0.30001], 1, 0, 1, 1e-10, 1e6, 1e12
        ),
    }


def extreme_model(family, seed):
    """A random model of one of the EXTREME families. Its deficient ranks are exact in binary."""
    rng = np.random.default_rng([seed, EXTREME.index(family)])
    n, m, steps = rng.integers(1, 5), rng.integers(1, 4), rng.integers(2, 9)

    def sparse(*shape):
        return np.round(4 * rng.normal(size=shape)) / 4 * (rng.random(shape) < rng.choice([0.5, 1]))

    def cov(size, powers, singular=0.4):
        scale = 4.0 ** rng.choice(powers)
        if rng.random() < 0.5:
            return scale * np.diag(
                4.0 ** rng.choice([0, 0, *powers], size) * (rng.random(size) > singular / 2)
            )
        return scale * random_cov(rng, size, rng.integers(size + 1) if rng.random() < singular else None)

    A, C, u = sparse(n, n), sparse(m, n), sparse(n) * rng.integers(2)
    start, P0, Q, R = sparse(n), cov(n, [0]), cov(n, [0]), cov(m, [0], singular=0.2)
    gap = 0
    if family in ("explosive", "explosive and diffuse"):
        A = np.diag(rng.choice([0.5, 1, 1.1, 1.5, -1.25], n)) + rng.choice([0, 0.25]) * A
        gap = rng.integers(20, 150)
    if family in ("diffuse", "explosive and diffuse", "nilpotent", "stiff"):
        P0 = cov(n, [10, 20, 25], singular=0.1) if rng.random() < 0.5 else 1e30 * np.eye(n)
    if family == "nilpotent":
        A = np.triu(A, 1) + np.diag(rng.choice([0, 0, 0.5, 1], n))
    if family in ("stiff", "nilpotent"):
        Q, R = cov(n, [0, -10, -20]), cov(m, [0, -8, -17], singular=0.2)
    if family == "polynomial":
        A, Q, gap = np.triu(np.ones((n, n))), cov(n, [-5, -20, -30]), rng.integers(150)
    if family == "decaying":
        A, Q, gap = A / 8, Q * rng.integers(2), rng.integers(30)
    if family == "far from zero":
        start, u = start * 10.0 ** rng.integers(5, 14), u * 10.0 ** rng.integers(10)
        A, P0 = np.eye(n) + np.triu(A, 1), P0 * 4.0 ** rng.choice([0, 20])
    if family == "nearly singular":
        Q, R, P0 = (
            random_cov(rng, k, max(k - 1, 1)) + 2.0 ** -rng.integers(10, 40) * np.eye(k) for k in (n, m, n)
        )
    if family == "varying noises":
        Q, R = (
            np.array([cov(size, [0, 0, 30, -30]) for _ in range(k)])
            for size, k in [(n, steps - 1), (m, steps)]
        )
        C = sparse(steps, m, n)
    if family == "vast prior":
        A, C = A * rng.uniform(0.5, 1, (n, n)) ** rng.integers(2), C * rng.choice([0.1, 0.3, 1], (m, 1))
        P0, Q, R = np.diag(10.0 ** rng.choice([0, 20, 40, 100], n)), cov(n, [0], 0), cov(m, [0], 0)
    if family == "jumps":
        A = sparse(steps - 1, n, n) * 2.0 ** rng.choice([0, 0, 30, -30, 70], (steps - 1, 1, 1))

    y = np.where(
        rng.random((steps + gap, m)) < 0.2, np.nan, np.round(64 * rng.normal(size=(steps + gap, m))) / 64
    )
    first = rng.integers(steps + 1)
    y[first : first + gap, rng.integers(m) * rng.integers(2) :] = np.nan
    if family == "far from zero" and rng.random() < 0.7:
        y += np.array(list(accumulate(range(steps - 1), lambda x, _: A @ x + u, initial=start))) @ C.T
    model = Trajectory(y, A, Q, C, R, start, P0, u, sparse(m))
    # Noise-free observations of what is known already would contradict it.
    y[true_steps(model).is_redundant] = np.nan
    model = replace(model, y=y)
    if family == "scales":
        model = in_units(model, 2.0 ** rng.integers(-200, 200, n), 2.0 ** rng.integers(-200, 200, m))
    return model


EXTREME = [
    "explosive",
    "explosive and diffuse",
    "diffuse",
    "stiff",
    "nilpotent",
    "polynomial",
    "decaying",
    "far from zero",
    "nearly singular",
    "jumps",
    "scales",
    "varying noises",
    "vast prior",
]
