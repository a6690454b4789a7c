"""The Kalman filter of pymc-extras, for many sets of matrices, on means that are affine in q - 1 unknowns.

    F = Z P Zᵀ + H + j I,   K = P Zᵀ F⁻¹,   v = y - Z a - d
    a ← T (a + K v) + c,    P ← T ((I - K Z) P (I - K Z)ᵀ + K (H + j' I) Kᵀ + j I) Tᵀ + N

j is its jitter, and j' is j in its univariate filter and 0 in its standard one. An affine function is a row
of q numbers: its coefficients, and then its constant. Tests hold this against pymc-extras' own graph.
"""

import math

import numpy as np

from truepost.kernels import kernel, part
from truepost.layout import Array, Indices


def innovations(y: Array, means: tuple[Array, ...], jitters: tuple[float, float], *matrices: Array) -> Array:
    """(..., observations, q + 1): each one's residual given the earlier ones, and then that residual's sd.

    y is (n, p), with NaN for gaps. `means` are a₀, c and d, and `matrices` are P₀, T, Z, N and H. Each has an
    axis for time, of length n or 1, before its last two. Any axes of the matrices before that broadcast.
    """
    batch = np.broadcast_shapes(*(matrix.shape[:-3] for matrix in matrices))
    stacks = [np.array(matrix, float, order="C").reshape(-1, *matrix.shape[-3:]) for matrix in matrices]
    out = np.empty((math.prod(batch), np.count_nonzero(~np.isnan(y)), means[0].shape[-1] + 1))
    _filter(y, *means, *stacks, *jitters, out)
    return out.reshape(*batch, *out.shape[1:])


@kernel
def _filter(
    y: Array, a0: Array, c: Array, d: Array, P0: Array, T: Array, Z: Array, N: Array, H: Array,
    jitter: float, gain_jitter: float, out: Array,
) -> None:  # fmt: skip
    (m, q), p = a0.shape[1:], y.shape[1]
    # `state` is [P a], and `rows` is [ZP v F] for the entries of y that are seen.
    state, moved, rows = np.empty((m, m + q)), np.empty((m, m + q)), np.empty((p, m + q + p))
    seen, spare = np.empty(p, np.intp), np.empty((m, p))
    for k in range(len(out)):
        for i in range(m):
            for j in range(m + q):
                state[i, j] = P0[k % len(P0), 0, i, j] if j < m else a0[0, i, j - m]
        done = 0
        for t in range(len(y)):
            count = 0
            for i in range(p):
                seen[count] = i
                count += not math.isnan(y[t, i])
            Zt, Ht = Z[k % len(Z), t % Z.shape[1]], H[k % len(H), t % H.shape[1]]
            _observe(state, y[t], d[t % len(d)], Zt, Ht, jitter, seen[:count], rows)
            for i in range(count):
                for j in range(q):
                    out[k, done, j] = rows[i, m + j]
                out[k, done, q] = math.sqrt(rows[i, m + q + i])
                done += 1
            _update(state, Zt, Ht, gain_jitter, seen[:count], rows, spare)
            Tt, Nt = T[k % len(T), t % T.shape[1]], N[k % len(N), t % N.shape[1]]
            _predict(state, c[t % len(c)], Tt, Nt, jitter, moved)


@part
def _observe(
    state: Array, y: Array, d: Array, Z: Array, H: Array, jitter: float, seen: Indices, rows: Array
) -> None:
    """Fills `rows`, and eliminates below F's diagonal, which conditions each row on those before it."""
    m, width = state.shape
    for i in range(len(seen)):
        for j in range(width):
            rows[i, j] = 0.0 if j < m else d[seen[i], j - m]
        for s in range(m):
            if Z[seen[i], s] != 0:
                for j in range(width):
                    rows[i, j] += Z[seen[i], s] * state[s, j]
        for j in range(m, width):
            rows[i, j] = -rows[i, j]
        rows[i, width - 1] += y[seen[i]]
        for j in range(len(seen)):
            total = H[seen[i], seen[j]] + jitter * (i == j)
            for s in range(m):
                total += rows[i, s] * Z[seen[j], s]
            rows[i, width + j] = total
        for before in range(i):
            ratio = rows[i, width + before] / rows[before, width + before]
            for j in range(width + len(seen)):
                rows[i, j] -= ratio * rows[before, j]


@part
def _update(
    state: Array, Z: Array, H: Array, jitter: float, seen: Indices, rows: Array, spare: Array
) -> None:
    """Joseph's form, as M - (M Zᵀ - K (H + j' I)) Kᵀ with M = P - K Z P. Kᵀ takes the place of ZP."""
    (m, width), count = state.shape, len(seen)
    for i in range(count):
        for s in range(m):
            gain = rows[i, s] / rows[i, width + i]
            for j in range(m):
                state[s, j] -= gain * rows[i, j]
            for j in range(m, width):
                state[s, j] += gain * rows[i, j]
    for i in range(count - 1, -1, -1):
        for s in range(m):
            for later in range(i + 1, count):
                rows[i, s] -= rows[i, width + later] * rows[later, s]
            rows[i, s] /= rows[i, width + i]
    for s in range(m):
        for i in range(count):
            total = -jitter * rows[i, s]
            for j in range(m):
                total += state[s, j] * Z[seen[i], j]
            for j in range(count):
                total -= rows[j, s] * H[seen[j], seen[i]]
            spare[s, i] = total
        for i in range(count):
            for j in range(m):
                state[s, j] -= spare[s, i] * rows[i, j]


@part
def _predict(state: Array, c: Array, T: Array, N: Array, jitter: float, moved: Array) -> None:
    """Most entries of a structural model's T are zero, and are skipped."""
    m, width = state.shape
    for i in range(m):
        state[i, i] += jitter
    for i in range(m):
        for j in range(width):
            moved[i, j] = 0.0 if j < m else c[i, j - m]
        for s in range(m):
            if T[i, s] != 0:
                for j in range(width):
                    moved[i, j] += T[i, s] * state[s, j]
    for i in range(m):
        for j in range(width):
            state[i, j] = N[i, j] if j < m else moved[i, j]
        for s in range(m):
            if T[i, s] != 0:
                for j in range(i + 1):
                    state[i, j] += T[i, s] * moved[j, s]
        for j in range(i):
            state[j, i] = state[i, j]
