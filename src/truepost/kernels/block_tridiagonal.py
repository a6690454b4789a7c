"""The diagonal blocks of the inverse of a positive definite, block-tridiagonal matrix Λ; Λ⁻¹ b; and det Λ.

Let D[k] = Λ[k, k] and B[k] = Λ[k, k+1]. Eliminating the blocks before k, or those after it, adds to D[k]

    before[k] = -B[k-1]ᵀ (D[k-1] + before[k-1])⁻¹ B[k-1],    after[k] = -B[k] (D[k+1] + after[k+1])⁻¹ B[k]ᵀ,

and then Λ⁻¹[k, k] = (D[k] + before[k] + after[k])⁻¹. For a trajectory this is the two-filter smoother, in
information form. All three are Schur complements, of 17 n³ / 3 operations together. One function finds them,
in tiles that stay in registers, since LAPACK reaches only a fraction of its speed on blocks this small.
"""

from typing import Any

import numpy as np

from truepost.kernels import kernel, part
from truepost.kernels.lanes import Size, fixed_size, less_product, load, store, zeros
from truepost.layout import Array, Indices

# A tile has so many rows, each of them one piece of so many entries.
HEIGHT, WIDTH = 4, 8


def invert(D: Array, kinds: Indices, B: Array, b: Array) -> tuple[Array, Array, float]:
    """Λ⁻¹ b, the diagonal blocks of Λ⁻¹, and log det Λ. They hold NaN if a pivot is not positive.

    The block of step k is D[kinds[k]], and b is (T, n). The stack B has one entry if it is constant.
    """
    steps, n = b.shape
    # The blocks are padded to whole tiles by variables that are tied to nothing.
    p = -(-n // HEIGHT) * HEIGHT
    D, B, Bt, identity = (_padded(stack, p) for stack in (D, B, B.mT, np.eye(n)[None]))
    D[:, range(n, p), range(n, p)] = 1.0
    inverses, totals, pivots = np.empty((steps, n, n)), np.empty((steps, n)), np.empty((steps, n))
    scratch = _aligned(p, p + WIDTH), _aligned(p, p + WIDTH), _aligned(p, 2 * p + WIDTH)
    _run_sweeps(fixed_size(WIDTH), D, kinds, B, Bt, identity[0], b.copy(), *scratch, inverses, totals, pivots)
    return (inverses @ totals[..., None])[..., 0], inverses, 2 * float(np.log(pivots).sum())


def _padded(stack: Array, p: int) -> Array:
    """The last piece of a row may reach past p."""
    padded = np.zeros((len(stack), p, p + HEIGHT))
    padded[:, : stack.shape[1], : stack.shape[2]] = stack
    return padded


def _aligned(height: int, least_width: int) -> Array:
    """Zeros in rows of an odd number of cache lines, which spreads a column over the cache's sets."""
    width = (-(-least_width // 8) | 1) * 8
    memory = np.zeros(height * width + 8)
    return memory[-(memory.ctypes.data // 8) % 8 :][: height * width].reshape(height, width)


@kernel
def _run_sweeps(
    size: Size, D: Array, kinds: Indices, B: Array, Bt: Array, identity: Array, b: Array,
    added: Array, both: Array, U: Array, inverses: Array, totals: Array, pivots: Array,
) -> None:  # fmt: skip
    """`added` is before[k] and then after[k], with what they add to b[k] as its column p.

    `inverses` keeps before[k] until the way back. `totals` gets b[k] with both additions.
    """
    (steps, n), p = b.shape, len(U)
    for k in range(steps):
        for i in range(n):
            totals[k, i] = b[k, i] + added[i, p]
            for j in range(i, n):
                inverses[k, i, j] = added[i, j]
        _eliminate(size, D[kinds[k]], B[k % len(B)], b[k], False, added, U)
        for i in range(n):
            pivots[k, i] = U[i, i]
    for back in range(steps):
        k = steps - 1 - back
        for i in range(p):
            for c in range(i - i % HEIGHT, p + 1, WIDTH):
                store(added, i, c, load(size, added, i, c) if back else zeros(size))
                store(both, i, c, load(size, added, i, c))
        inverse = inverses[k]
        for i in range(n):
            totals[k, i] += added[i, p]
            for j in range(i, n):
                both[i, j] += inverse[i, j]
        _eliminate(size, D[kinds[k]], identity, b[k], True, both, U)
        for i in range(n):
            for j in range(i, n):
                inverse[i, j] = inverse[j, i] = -both[i, j]
        if k > 0:
            _eliminate(size, D[kinds[k]], Bt[(k - 1) % len(B)], b[k], False, added, U)


@kernel
def _eliminate(size: Size, D: Array, B: Array, b: Array, is_identity: bool, added: Array, U: Array) -> None:
    """With [S s] = [D b] + added, replaces `added` by -Bᵀ S⁻¹ [B s]. Only upper triangles count.

    U becomes [R V v], where RᵀR = S and Rᵀ [V v] = [B s]. If B is the identity, V is triangular; then its
    zeros are skipped, and so is s.
    """
    p = len(U)
    for i in range(p):
        for c in range(i - i % HEIGHT, p, WIDTH):
            store(U, i, c, load(size, D, i, c) + load(size, added, i, c))
        for c in range(0, p, WIDTH):
            store(U, i, p + c, load(size, B, i, c))
        U[i, 2 * p] = b[i] + added[i, p] if i < len(b) else 0.0

    for i in range(0, p, HEIGHT):
        for c in range(i, p + i + HEIGHT if is_identity else 2 * p + 1, WIDTH):
            tile = (
                load(size, U, i, c),
                load(size, U, i + 1, c),
                load(size, U, i + 2, c),
                load(size, U, i + 3, c),
            )
            tile = _less_products(size, tile, U, (c - p) * is_identity, i, i, c)
            if c == i:
                # The Cholesky factor of the diagonal tile, with the reciprocals of its pivots.
                _store_tile(U, i, i, tile)
                r0 = 1 / np.sqrt(U[i, i])
                u01, u02, u03 = U[i, i + 1] * r0, U[i, i + 2] * r0, U[i, i + 3] * r0
                r1 = 1 / np.sqrt(U[i + 1, i + 1] - u01 * u01)
                u12, u13 = (U[i + 1, i + 2] - u01 * u02) * r1, (U[i + 1, i + 3] - u01 * u03) * r1
                r2 = 1 / np.sqrt(U[i + 2, i + 2] - u02 * u02 - u12 * u12)
                u23 = (U[i + 2, i + 3] - u02 * u03 - u12 * u13) * r2
                r3 = 1 / np.sqrt(U[i + 3, i + 3] - u03 * u03 - u13 * u13 - u23 * u23)
            t0 = r0 * tile[0]
            t1 = r1 * less_product(tile[1], u01, t0)
            t2 = r2 * less_product(less_product(tile[2], u02, t0), u12, t1)
            t3 = r3 * less_product(less_product(less_product(tile[3], u03, t0), u13, t1), u23, t2)
            _store_tile(U, i, c, (t0, t1, t2, t3))

    for i in range(0, p, HEIGHT):
        for c in range(i, p if is_identity else p + 1, WIDTH):
            tile = zeros(size), zeros(size), zeros(size), zeros(size)
            _store_tile(added, i, c, _less_products(size, tile, U, c * is_identity, p, p + i, p + c))


@part
def _less_products(size: Size, tile: Any, U: Array, start: int, stop: int, row: int, column: int) -> Any:
    """A tile, less the one of U[start:stop]ᵀ U[start:stop] whose corner is (row, column)."""
    t0, t1, t2, t3 = tile
    for j in range(max(start, 0), stop):
        piece = load(size, U, j, column)
        t0, t1 = less_product(t0, U[j, row], piece), less_product(t1, U[j, row + 1], piece)
        t2, t3 = less_product(t2, U[j, row + 2], piece), less_product(t3, U[j, row + 3], piece)
    return t0, t1, t2, t3


@part
def _store_tile(array: Array, row: int, column: int, tile: Any) -> None:
    store(array, row, column, tile[0])
    store(array, row + 1, column, tile[1])
    store(array, row + 2, column, tile[2])
    store(array, row + 3, column, tile[3])
