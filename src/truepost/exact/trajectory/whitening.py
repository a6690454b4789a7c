"""The linear maps between a trajectory and independent N(0, 1) numbers, each O(T) a draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepost.exact.trajectory.answer import Chain
from truepost.kernels.recurrence import Recurrence
from truepost.layout import Array, Indices
from truepost.linalg import diagonal_signs, log_determinant, triangle


@dataclass(frozen=True, eq=False)
class Whitening:
    """The white numbers are the chain's e[k], less those that move no state.

    Each e[k] is rotated so that it gives x[k], given x[k+1], by the Cholesky factor. That ties a white
    number to one state. Where the noises have full rank, it also makes the maps unique.
    """

    chain: Chain
    mean: Array

    @cached_property
    def rank(self) -> int:
        return int(self.chain.is_used.sum())

    @cached_property
    def to_white(self) -> Recurrence:
        steps, n = self.mean.shape
        # One more step hands out the last e.
        maps = np.concatenate([self.chain.inverse, np.eye(2 * n, 3 * n, -n)[None]])
        maps[1:, n:] = self._rotations @ maps[1:, n:]
        reads = np.vstack([np.arange(steps * n).reshape(steps, n), np.full(n, -1)])
        writes = np.vstack([reads[-1], self._positions])
        return Recurrence(maps, reads, writes, self.mean.flatten(), np.zeros(self.rank))

    @cached_property
    def from_white(self) -> Recurrence:
        links = np.concatenate([self.chain.F, self._rotations @ self.chain.H], axis=1)
        maps = np.concatenate([links, links @ self.chain.L], axis=2).mT
        writes = np.arange(self.mean.size).reshape(self.mean.shape)
        maps, reads, writes = (np.ascontiguousarray(a[::-1]) for a in (maps, self._positions, writes))
        return Recurrence(maps, reads, writes, np.zeros(self.rank), self.mean.flatten())

    def start_loadings(self) -> Array:
        """(rank, n). x[0] deviates from its mean by Σ e[k] H[k] F[k-1] … F[0] L[0]."""
        products, stride = np.concatenate([self.chain.L[:1], self.chain.F[:-1]]), 1
        while stride < len(products):  # a running product, in log T passes
            products[stride:], stride = products[stride:] @ products[:-stride], 2 * stride
        return (self._rotations @ self.chain.H @ products)[self._positions >= 0]

    def log_volume(self) -> float:
        """Half the log determinant of JᵀJ, where J maps the white numbers to the trajectory."""
        F, H, L, n = self.chain.F, self._rotations @ self.chain.H, self.chain.L, self.mean.shape[1]
        # A QR of J, one step at a time. `rest` is what the steps so far still ask of z[k].
        total, rest = 0.0, L[0].T
        for k, count in enumerate(self.chain.is_used.sum(1)):
            stacked = np.zeros((2 * n, count + n))
            stacked[:n, :count], stacked[:n, count:] = rest @ H[k, :count].T, rest @ F[k].T
            if k + 1 < len(L):
                stacked[n:, count:] = L[k + 1].T
            factor = triangle(stacked)
            total, rest = total + log_determinant(factor[:count, :count]), factor[count:, count:]
        return total

    @cached_property
    def _positions(self) -> Indices:
        """(T, n): each rotated entry's place among the white numbers, or -1."""
        is_used = np.sort(self.chain.is_used, axis=1)[:, ::-1]
        return np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, -1)

    @cached_property
    def _rotations(self) -> Array:
        """(T, n, n): the orthogonal matrices that rotate each e[k], with the used entries first."""
        used_first = np.eye(self.mean.shape[1])[np.argsort(~self.chain.is_used, axis=1, kind="stable")]
        rotations, factors = np.linalg.qr(used_first @ self.chain.H @ self.chain.L)
        return diagonal_signs(factors)[..., None] * rotations.mT @ used_first
