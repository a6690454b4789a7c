"""The square-root Kalman filter and smoother in plain NumPy, for floats or for any other kind of number.

A Gaussian is written m + z L, for a row z of independent N(0, 1) noises, so that its covariance is LᵀL.
One QR decomposition predicts and updates (the array form: Kailath, Sayed and Hassibi, Linear Estimation,
ch. 12). With process noise w G, observation noise v N, and X = [L Aᵀ; G],

    [y[k], x[k]] - their predicted means = [z[k-1], w, v] [X Cᵀ  X]     [X Cᵀ  X]     [S  K]
                                                          [N     0]     [N     0] = Θ [0  L]
                                                                                      [0  0]

The new noises [a, z[k], e] = [z[k-1], w, v] Θ are again N(0, I). The data fix a, the standardised innovation.
The state is m + a K + z[k] L. No later datum depends on e. So the first rows of Θ give

    z[k-1] = b + z[k] F + e H,

which the smoother runs backwards. No covariance is inverted or subtracted. Only S must be invertible.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Numbers = NDArray[Any]
type QR = Callable[[Numbers], tuple[Numbers, Numbers]]

complete_qr: QR = partial(np.linalg.qr, mode="complete")


class Step(NamedTuple):
    """x[k] = A x[k-1] + u + w G, and y = C x[k] + v N. At the first step, u and G state the prior."""

    A: Numbers
    u: Numbers
    G: Numbers
    y: Numbers
    C: Numbers
    N: Numbers


class Update(NamedTuple):
    """The predicted state is `predicted_m` + [z[k-1], w] X, and the filtered state m + z[k] L."""

    predicted_m: Numbers
    X: Numbers
    m: Numbers
    L: Numbers
    a: Numbers
    S: Numbers
    rotation: Numbers


class Smoothed(NamedTuple):
    """Given all data, x[k] = mean + ζ[k] factor, where ζ[k] = [ζ[k+1], e] link is N(0, I)."""

    mean: Numbers
    factor: Numbers
    link: Numbers


def square_root_filter(steps: Iterable[Step], qr: QR = complete_qr) -> Iterator[Update]:
    m = L = None
    for A, u, G, y, C, N in steps:
        predicted_m, X = (u, G) if L is None else (A @ m + u, np.vstack([L @ A.T, G]))
        p, n = C.shape
        rotation, triangle = qr(np.block([[X @ C.T, X], [N, np.zeros((len(N), n), N.dtype)]]))
        S, K, L = triangle[:p, :p], triangle[:p, p:], triangle[p : p + n, p:]
        a = y - C @ predicted_m
        for i in range(p):
            a[i] = (a[i] - a[:i] @ S[:i, i]) / S[i, i]
        m = predicted_m + a @ K
        yield Update(predicted_m, X, m, L, a, S, rotation)


def square_root_smoother(updates: list[Update], qr: QR = complete_qr) -> Iterator[Smoothed]:
    """From the last step to the first. Given all data, z[k] has the mean z and the factor U."""
    last = updates[-1]
    z, U = np.zeros(len(last.L), last.L.dtype), np.eye(len(last.L), dtype=last.L.dtype)
    yield Smoothed(last.m, last.L, U)
    for now, later in zip(updates[-2::-1], updates[:0:-1], strict=True):
        B, F, H = np.split(later.rotation[: len(now.L)].T, np.cumsum([len(later.a), len(later.L)]))
        rotation, triangle = qr(np.vstack([U @ F, H]))
        z, U = later.a @ B + z @ F, triangle[: len(now.L)]
        yield Smoothed(now.m + z @ now.L, U @ now.L, rotation[:, : len(U)])
