"""One trajectory smoothed at many noise scales side by side. The last axis of each array runs over them.

    x[k] = A[k] x[k-1] + u[k] + G[k]ᵀ q[k] e[k],    y[k] = C[k] x[k] + r[k] v[k],    e, v ~ N(0, I).

q and r are diagonal: they hold an sd for each row of G, and for each series.

It is the square-root information filter (Bierman, Factorization Methods for Discrete Sequential Estimation,
1977), run backwards. With ‖S x[k] - b‖² the information in y[k:], Givens rotations reduce

    [ I       0     0       ]        [ R  W   a  ]
    [ S Gᵀ q  S A   b - S u ]   to   [ 0  S'  b' ]

so that R e[k] + W x[k-1] - a = w[k] is N(0, I) given all the data, and S', b' are the information on x[k-1].
Neither A nor G is inverted, so both may be singular. Each r must be positive. A flat start has
G[0] = I, and lacks the rows [I 0 0] that are the prior of e[0].
"""

import math
from typing import NamedTuple

import numpy as np

from truepost.kernels import kernel
from truepost.layout import Array


class ScaledModel(NamedTuple):
    """Each stack's last entry serves all later steps. At k = 0, u and G are the prior of x[0]."""

    A: Array
    u: Array
    G: Array
    is_noisy: np.ndarray  # which rows of G are not zero
    y: Array
    C: Array
    is_flat: bool


class Conditionals(NamedTuple):
    """The posteriors, as x[k] = F[k] x[k-1] + c[k] + B[k] w[k], with B = Gᵀ q R⁻¹."""

    F: Array
    c: Array
    B: Array
    R: Array
    q: Array
    log_evidence: Array


def log_evidence(model: ScaledModel, q: Array, r: Array) -> Array:
    """q is (len(G), n, lanes), and r is (1 or T, m, lanes). A flat start counts as a density of 1."""
    return _log_constant(model, r) + _backward(model, 1 / r, _empty_chain(0, model.A.shape[-1], q))


def chain(model: ScaledModel, q: Array, r: Array) -> Conditionals:
    found = _empty_chain(len(model.y), model.A.shape[-1], q)
    return found._replace(log_evidence=_log_constant(model, r) + _backward(model, 1 / r, found))


def _log_constant(model: ScaledModel, r: Array) -> Array:
    seen = ~np.isnan(model.y)
    counts = seen if len(r) > 1 else seen.sum(0)[None]
    log_root = math.log(2 * math.pi) / 2
    return model.is_flat * model.A.shape[-1] * log_root - np.tensordot(counts, log_root + np.log(r))


def _empty_chain(steps: int, n: int, q: Array) -> Conditionals:
    F, B, R = np.zeros((3, steps, n, n, q.shape[-1]))
    return Conditionals(F, np.empty((steps, n, q.shape[-1])), B, R, q, q[0, 0])


@kernel
def _rotate(work: Array, pivot: int, cos: Array, sin: Array) -> None:
    """Rotates the last row into the row `pivot`, which clears its entry in that column."""
    last = len(work) - 1
    for s in range(len(cos)):
        a, b = work[pivot, pivot, s], work[last, pivot, s]
        length = math.sqrt(a * a + b * b)
        inverse = 1 / length if length > 0 else 0.0
        work[pivot, pivot, s], cos[s], sin[s] = length, a * inverse if length > 0 else 1.0, b * inverse
    for j in range(pivot + 1, last + 1):
        for s in range(len(cos)):
            a, b = work[pivot, j, s], work[last, j, s]
            work[pivot, j, s], work[last, j, s] = cos[s] * a + sin[s] * b, cos[s] * b - sin[s] * a


@kernel
def _backward(model: ScaledModel, weights: Array, out: Conditionals) -> Array:
    """Returns log p(y) but for its constant, and fills in the chain unless it is empty. `weights` is 1 / r.

    The columns of `work` are e, x and the right-hand side. Its last row is the one on its way in.
    """
    n, lanes = model.A.shape[-1], weights.shape[-1]
    last = 2 * n
    work, later = np.zeros((last + 1, last + 1, lanes)), np.zeros((n, n + 1, lanes))
    cos, sin = np.empty(lanes), np.empty(lanes)
    # The determinant is kept as a product for as long as it can be, since a logarithm is slow.
    logs, product = np.zeros(lanes), np.ones(lanes)
    for k in range(len(model.y) - 1, -1, -1):
        C, weight = model.C[min(k, len(model.C) - 1)], weights[min(k, len(weights) - 1)]
        for i in range(model.y.shape[1]):
            if math.isnan(model.y[k, i]):
                continue
            for j in range(n + 1):
                entry = C[i, j] if j < n else model.y[k, i]
                for s in range(lanes):
                    work[last, n + j, s] = entry * weight[i, s]
            for pivot in range(n, last):
                _rotate(work, pivot, cos, sin)
            for s in range(lanes):
                logs[s] -= work[last, last, s] ** 2 / 2

        A, u = model.A[min(k, len(model.A) - 1)], model.u[min(k, len(model.u) - 1)]
        G, is_noisy = model.G[min(k, len(model.G) - 1)], model.is_noisy[min(k, len(model.G) - 1)]
        q = out.q[min(k, len(model.G) - 1)]
        for i in range(n):
            for j in range(i, n + 1):
                for s in range(lanes):
                    later[i, j, s] = work[n + i, n + j, s]
        work[:] = 0.0
        for i in range(n):
            for s in range(lanes):
                work[i, i, s] = 0.0 if model.is_flat and k == 0 else 1.0
        for i in range(n):
            for j in range(last + 1):
                for s in range(lanes):
                    work[last, j, s] = later[i, n, s] if j == last else 0.0
                for m in range(i, n):
                    entry = G[j, m] if j < n else A[m, j - n] if j < last else -u[m]
                    if entry != 0:
                        for s in range(lanes):
                            work[last, j, s] += later[i, m, s] * entry * (q[j, s] if j < n else 1.0)
            for pivot in range(last):
                if pivot >= n or is_noisy[pivot]:
                    _rotate(work, pivot, cos, sin)
            for s in range(lanes):
                logs[s] -= work[last, last, s] ** 2 / 2
        for i in range(n):
            for s in range(lanes):
                product[s] *= work[i, i, s]
                if not 1e-100 < product[s] < 1e150:
                    logs[s], product[s] = logs[s] - math.log(product[s]), 1.0
        if len(out.c):
            _store_step(work, A, u, G, is_noisy, q, out, k)
    for s in range(lanes):
        logs[s] -= math.log(product[s])
    return logs


@kernel
def _store_step(
    work: Array, A: Array, u: Array, G: Array, is_noisy: np.ndarray, q: Array, out: Conditionals, k: int
) -> None:
    """B = Gᵀ q R⁻¹, F = A - B W and c = u + B a."""
    F, c, B, R = out.F, out.c, out.B, out.R
    n, lanes = len(A), q.shape[-1]
    for i in range(n):
        for s in range(lanes):
            c[k, i, s] = u[i]
        for j in range(n):
            for s in range(lanes):
                F[k, i, j, s], R[k, i, j, s] = A[i, j], work[i, j, s]
        for j in range(n):
            if not is_noisy[j]:
                continue
            for s in range(lanes):
                B[k, i, j, s] = q[j, s] * G[j, i]
            for m in range(j):
                for s in range(lanes):
                    B[k, i, j, s] -= B[k, i, m, s] * work[m, j, s]
            for s in range(lanes):
                B[k, i, j, s] /= work[j, j, s]
                c[k, i, s] += B[k, i, j, s] * work[j, 2 * n, s]
            for m in range(n):
                for s in range(lanes):
                    F[k, i, m, s] -= B[k, i, j, s] * work[j, n + m, s]


@kernel
def states(chain: Conditionals, w: Array) -> Array:
    """x from w, (T, n, lanes). At w = 0 it is the mean."""
    F, B, x = chain.F, chain.B, chain.c.copy()
    steps, n, lanes = x.shape
    for k in range(steps):
        before = max(k - 1, 0)
        for i in range(n):
            for j in range(n):
                for s in range(lanes):
                    x[k, i, s] += F[k, i, j, s] * x[before, j, s] + B[k, i, j, s] * w[k, j, s]
    return x


@kernel
def step_covs(chain: Conditionals) -> Array:
    """P[k] = F[k] P[k-1] F[k]ᵀ + B[k] B[k]ᵀ, (T, n, n, lanes)."""
    F, B, P = chain.F, chain.B, np.zeros(chain.F.shape)
    steps, n, lanes = chain.c.shape
    row = np.empty((n, lanes))
    for k in range(steps):
        before = max(k - 1, 0)
        for i in range(n):
            row[:] = 0.0
            for j in range(n):
                for m in range(n):
                    for s in range(lanes):
                        row[j, s] += F[k, i, m, s] * P[before, m, j, s]
            for j in range(n):
                for m in range(n):
                    for s in range(lanes):
                        P[k, i, j, s] += row[m, s] * F[k, j, m, s] + B[k, i, m, s] * B[k, j, m, s]
    return P
