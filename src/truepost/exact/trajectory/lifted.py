"""A trajectory with its steps stacked into one vector (Barfoot, State Estimation for Robotics, ch. 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.layout import Array
from truepost.models.trajectory import Trajectory

MAX_LIFTED_SIZE = 2000


@dataclass(frozen=True, eq=False)
class Lifted:
    """x = A (v + w) with w ~ N(0, Q), and y = C x + N(0, R). y has no gaps, and its offsets are taken off.

    A flat start has no rows in `A_inverse`, `v` and `Q`, and leaves no `mean` or `cov`.
    """

    A: Array
    A_inverse: Array
    v: Array
    Q: Array
    y: Array
    C: Array
    R: Array

    @cached_property
    def mean(self) -> Array:
        return self.A @ self.v

    @cached_property
    def cov(self) -> Array:
        return self.A @ self.Q @ self.A.T


def lift(model: Trajectory) -> Lifted:
    (steps, m), n = model.y.shape, len(model.initial_mean)
    if (size := steps * max(n, m)) > MAX_LIFTED_SIZE:
        raise ValueError(
            f"the lifted matrices would be {size:,} entries a side, past the limit of {MAX_LIFTED_SIZE:,}; "
            'use method="kalman", which needs none'
        )
    A, u, Q, C, d, R = model.stacks
    A, u, Q = (np.broadcast_to(stack, (steps - 1, *stack.shape[1:])) for stack in (A, u, Q))
    C, R = (_block_diagonal(np.broadcast_to(stack, (steps, *stack.shape[1:]))) for stack in (C, R))

    lifted, inverse = np.eye(steps * n), np.eye(steps * n)
    for k in range(steps - 1):
        now, later = slice(k * n, (k + 1) * n), slice((k + 1) * n, (k + 2) * n)
        lifted[later] += A[k] @ lifted[now]
        inverse[later, now] = -A[k]
    y = (model.y - d).ravel()
    seen = ~np.isnan(y)
    flat = n * (model.initial_cov is None)
    return Lifted(
        A=lifted,
        A_inverse=inverse[flat:],
        v=np.append(model.initial_mean, u)[flat:],
        Q=_block_diagonal(Q if model.initial_cov is None else np.concatenate([model.initial_cov[None], Q])),
        y=y[seen],
        C=C[seen],
        R=R[np.ix_(seen, seen)],
    )


def _block_diagonal(stack: Array) -> Array:
    count, height, width = stack.shape
    out = np.zeros((count, height, count, width))
    out[np.arange(count), :, np.arange(count)] = stack
    return out.reshape(count * height, count * width)
