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

Entries that the model's zeros keep at zero are neither computed nor stored. So a step of a seasonal model
takes O(n²) operations, and not O(n³).
"""

import math
from typing import NamedTuple

import numpy as np

from truepost.kernels import kernel
from truepost.layout import Array, Indices


class ScaledModel(NamedTuple):
    """Each stack's last entry serves all later steps. At k = 0, u and G are the prior of x[0].

    `motion` is [[Gᵀ, A, -u], [0, 0, 1]], by which [S, b] is multiplied.
    """

    motion: Array
    is_noisy: np.ndarray  # which rows of G are not zero
    y: Array
    C: Array
    is_flat: bool


class SparseRows(NamedTuple):
    """A matrix over the flat states, T n by T n, in compressed rows. `values` is (entries, lanes)."""

    starts: Indices
    columns: Indices
    values: Array


class Conditionals(NamedTuple):
    """The posteriors, as x = F x + c + B w, where F links x[k] to x[k-1], and B = Gᵀ q R⁻¹.

    The rows of B at one step have the same columns, or none.
    """

    F: SparseRows
    B: SparseRows
    R: SparseRows
    c: Array  # (T n, lanes)
    q: Array
    log_evidence: Array


type Patterns = list[tuple[Indices, Indices]]


def patterns(model: ScaledModel, is_fixed: np.ndarray) -> Patterns:
    """Where F, B and R have entries. F and B have none for the states that are fixed, (T, n)."""
    steps, n = is_fixed.shape
    motion = (model.motion[:, :n] != 0)[np.arange(steps).clip(max=len(model.motion) - 1)]
    is_moved, is_noisy = motion[..., :n].any(2, keepdims=True), motion[..., :n].any(1, keepdims=True)
    F = (motion[..., n:-1] | is_moved) & (np.arange(steps) > 0)[:, None, None]
    varies, found = ~is_fixed[..., None], []
    for has, lag in (F & varies, 1), (is_moved & is_noisy & varies, 0), (np.triu(is_noisy & is_noisy.mT), 0):
        k, _, j = has.nonzero()
        found.append((np.cumulative_sum(has.sum(2).ravel(), include_initial=True), (k - lag) * n + j))
    return found


def log_evidence(model: ScaledModel, q: Array, r: Array) -> Array:
    """q is (len(motion), n, lanes), and r is (1 or T, m, lanes). A flat start counts as a density of 1."""
    return chain(model, q, r, [(np.zeros(1, np.intp), np.empty(0, np.intp))] * 3).log_evidence


def chain(model: ScaledModel, q: Array, r: Array, patterns: Patterns) -> Conditionals:
    (_, n, lanes), seen, log_root = q.shape, ~np.isnan(model.y), math.log(2 * math.pi) / 2
    counts = seen if len(r) > 1 else seen.sum(0)[None]
    constant = model.is_flat * n * log_root - np.tensordot(counts, log_root + np.log(r))
    F, B, R = (SparseRows(starts, columns, np.empty((len(columns), lanes))) for starts, columns in patterns)
    found = Conditionals(F, B, R, np.empty((len(F.starts) - 1, lanes)), q, constant)
    work, has = np.zeros((3 * n + 1, 2 * n + 1, lanes)), np.zeros((3 * n + 1, 2 * n + 1), bool)
    _backward(model, 1 / r, found, work, has, np.ones((3, lanes)))
    return found


def states(chain: Conditionals, w: Array | None = None) -> Array:
    """x from w, (T n, lanes), or without w its mean."""
    x = chain.c.copy()
    if w is not None:
        add_product(chain.B, w, x)
    add_product(chain.F, x, x)
    return x


def covariances(chain: Conditionals, steps: Indices) -> tuple[Array, Array]:
    """All variances, (T n, lanes), and the covariances at some distinct steps, (steps, n, n, lanes)."""
    (size, lanes), n = chain.c.shape, chain.q.shape[1]
    variances, covs, places = (
        np.empty((size, lanes)),
        np.empty((len(steps), n, n, lanes)),
        np.full(size // n, -1),
    )
    places[steps] = np.arange(len(steps))
    _forward(chain.F, chain.B, np.zeros((2, n, n, lanes)), variances, places, covs)
    return variances, covs


@kernel
def add_product(matrix: SparseRows, source: Array, out: Array) -> None:
    """out += matrix @ source, row after row, so that the two may be one array."""
    starts, columns, values = matrix
    for row in range(len(out)):
        for e in range(starts[row], starts[row + 1]):
            column = columns[e]
            for s in range(out.shape[1]):
                out[row, s] += values[e, s] * source[column, s]


@kernel
def _backward(
    model: ScaledModel, weights: Array, out: Conditionals, work: Array, has: np.ndarray, scratch: Array
) -> None:
    """Adds log p(y), but for its constant, to `out`, and fills in the chain unless it is empty.

    `weights` is 1 / r. The columns of `work` are e, x and the right-hand side. Its rows are the triangle, the
    one on its way in, and [S, b] from the later step. It is zero wherever `has` is false.
    """
    n, lanes = out.q.shape[1], out.q.shape[2]
    last, logs = 2 * n, out.log_evidence
    # The determinant is kept as a product for as long as it can be, since a logarithm is slow.
    product = scratch[2]
    for k in range(len(model.y) - 1, -1, -1):
        C, weight = model.C[min(k, len(model.C) - 1)], weights[min(k, len(weights) - 1)]
        for i in range(model.y.shape[1]):
            if math.isnan(model.y[k, i]):
                continue
            for j in range(n + 1):
                entry = C[i, j] if j < n else model.y[k, i]
                has[last, n + j] = entry != 0
                for s in range(lanes if entry != 0 else 0):
                    work[last, n + j, s] = entry * weight[i, s]
            _absorb(work, has, scratch, logs)

        for i in range(last):
            for j in range(i, last + 1):
                is_prior = i == j and i < n and not (model.is_flat and k == 0)
                if i >= n:
                    has[n + 1 + i, j] = has[i, j]
                    for s in range(lanes if has[i, j] else 0):
                        work[n + 1 + i, j, s] = work[i, j, s]
                for s in range(lanes if has[i, j] or is_prior else 0):
                    work[i, j, s] = 1.0 if is_prior else 0.0
                has[i, j] = is_prior
        motion, q = model.motion[min(k, len(out.q) - 1)], out.q[min(k, len(out.q) - 1)]
        for i in range(n):
            later = last + 1 + i
            for m in range(i, n + 1):
                for j in range(last + 1 if has[later, n + m] else 0):
                    entry = motion[m, j]
                    if entry != 0:
                        has[last, j] = True
                        for s in range(lanes):
                            work[last, j, s] += work[later, n + m, s] * entry * (q[j, s] if j < n else 1.0)
            _absorb(work, has, scratch, logs)
        for i in range(n):
            for s in range(lanes if model.is_noisy[min(k, len(out.q) - 1), i] else 0):
                product[s] *= work[i, i, s]
                if not 1e-100 < product[s] < 1e150:
                    logs[s], product[s] = logs[s] - math.log(product[s]), 1.0
        if len(out.c):
            _store_step(work, motion, q, out, k)
    for s in range(lanes):
        logs[s] -= math.log(product[s])


@kernel
def _absorb(work: Array, has: np.ndarray, scratch: Array, logs: Array) -> None:
    """Rotates the incoming row into the triangle, and takes what is left of it from `logs`."""
    last, lanes = work.shape[1] - 1, work.shape[2]
    cos, sin = scratch[0], scratch[1]
    for pivot in range(last):
        if not has[last, pivot]:
            continue
        for s in range(lanes):
            a, b = work[pivot, pivot, s], work[last, pivot, s]
            length = math.sqrt(a * a + b * b)
            inverse = 1 / length if length > 0 else 0.0
            work[pivot, pivot, s], work[last, pivot, s] = length, 0.0
            cos[s], sin[s] = a * inverse, b * inverse if length > 0 else 1.0
        # An empty row of the triangle takes the whole of the incoming one.
        was_filled = has[pivot, pivot]
        has[pivot, pivot], has[last, pivot] = True, False
        for j in range(pivot + 1, last + 1):
            if has[pivot, j] or has[last, j]:
                has[pivot, j], has[last, j] = True, was_filled
                for s in range(lanes):
                    a, b = work[pivot, j, s], work[last, j, s]
                    work[pivot, j, s], work[last, j, s] = cos[s] * a + sin[s] * b, cos[s] * b - sin[s] * a
    has[last, last] = False
    for s in range(lanes):
        logs[s], work[last, last, s] = logs[s] - work[last, last, s] ** 2 / 2, 0.0


@kernel
def _store_step(work: Array, motion: Array, q: Array, out: Conditionals, k: int) -> None:
    """B = Gᵀ q R⁻¹, F = A - B W and c = u + B a."""
    n, lanes = q.shape
    (F_starts, F_columns, F), (B_starts, B_columns, B), (R_starts, R_columns, R), c = (
        out.F,
        out.B,
        out.R,
        out.c,
    )
    for i in range(n):
        row = k * n + i
        for e in range(R_starts[row], R_starts[row + 1]):
            j = R_columns[e] - k * n
            for s in range(lanes):
                R[e, s] = work[i, j, s]
        for s in range(lanes):
            c[row, s] = -motion[i, 2 * n]
        for f in range(F_starts[row], F_starts[row + 1]):
            entry = motion[i, F_columns[f] - (k - 2) * n]
            for s in range(lanes):
                F[f, s] = entry
        for e in range(B_starts[row], B_starts[row + 1]):
            j = B_columns[e] - k * n
            for s in range(lanes):
                B[e, s] = q[j, s] * motion[i, j]
            for earlier in range(B_starts[row], e):
                m = B_columns[earlier] - k * n
                for s in range(lanes):
                    B[e, s] -= B[earlier, s] * work[m, j, s]
            for s in range(lanes):
                B[e, s] /= work[j, j, s]
                c[row, s] += B[e, s] * work[j, 2 * n, s]
            for f in range(F_starts[row], F_starts[row + 1]):
                m = F_columns[f] - (k - 2) * n
                for s in range(lanes):
                    F[f, s] -= B[e, s] * work[j, m, s]


@kernel
def _forward(
    links: SparseRows, noises: SparseRows, scratch: Array, variances: Array, places: Indices, covs: Array
) -> None:
    """P[k] = F[k] P[k-1] F[k]ᵀ + B[k] B[k]ᵀ."""
    (F_starts, F_columns, F), (B_starts, _, B), P, FP = links, noises, scratch[0], scratch[1]
    n, _, lanes = P.shape
    for k in range(len(places)):
        for i in range(n):
            for j in range(n):
                for s in range(lanes):
                    FP[i, j, s] = 0.0
                for f in range(F_starts[k * n + i], F_starts[k * n + i + 1]):
                    m = F_columns[f] - (k - 1) * n
                    low, high = min(m, j), max(m, j)
                    for s in range(lanes):
                        FP[i, j, s] += F[f, s] * P[low, high, s]
        # The upper triangle of P is enough.
        for i in range(n):
            for j in range(i, n):
                first, second = k * n + i, k * n + j
                for s in range(lanes):
                    P[i, j, s] = 0.0
                for f in range(F_starts[second], F_starts[second + 1]):
                    m = F_columns[f] - (k - 1) * n
                    for s in range(lanes):
                        P[i, j, s] += FP[i, m, s] * F[f, s]
                left, right = B_starts[first], B_starts[second]
                for e in range(min(B_starts[first + 1] - left, B_starts[second + 1] - right)):
                    for s in range(lanes):
                        P[i, j, s] += B[left + e, s] * B[right + e, s]
                for s in range(lanes if places[k] >= 0 else 0):
                    covs[places[k], i, j, s] = covs[places[k], j, i, s] = P[i, j, s]
            for s in range(lanes):
                variances[k * n + i, s] = P[i, i, s]
