"""The linear maps between a trajectory and independent N(0, 1) numbers, each O(T) a draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.exact.trajectory.filter import run_whitening
from truepost.exact.trajectory.forward import Forward, operations
from truepost.exact.trajectory.scan import Scan
from truepost.kernels.lanes import open_size
from truepost.layout import Array, Indices
from truepost.linalg import diagonal_signs, log_determinant, root_inverse, triangle


@dataclass(frozen=True, eq=False)
class Whitening:
    """The white numbers are the filter's e[k], and last z[T-1], less the sources that move no state.

    Each e[k] is turned so that it gives x[k], given x[k+1], by the Cholesky factor. That ties a white
    number to one state, and makes the maps smooth in the model's numbers.
    """

    forward: Forward
    mean: Array

    @cached_property
    def rank(self) -> int:
        return int(self._is_real.sum())

    @cached_property
    def to_white(self) -> Scan:
        maps, (steps, n) = self._maps(), self.mean.shape
        maps[-1, n:, :n] = np.eye(n)
        maps[1:, n:] = self._turns @ maps[1:, n:]
        sources = np.vstack([np.arange(steps * n).reshape(steps, n), np.full(n, -1)])
        targets = np.vstack([sources[-1], self._positions])
        return Scan(maps, sources, targets, self.mean.flatten(), np.zeros(self.rank))

    @cached_property
    def from_white(self) -> Scan:
        links, L = self._links(), self.forward.beliefs[:, 1:]
        maps = np.concatenate([links, links @ L], axis=2).mT
        targets = np.arange(self.mean.size).reshape(self.mean.shape)
        maps, sources, targets = (np.ascontiguousarray(a[::-1]) for a in (maps, self._positions, targets))
        return Scan(maps, sources, targets, np.zeros(self.rank), self.mean.flatten())

    @cached_property
    def log_volume(self) -> float:
        """Half the log determinant of JᵀJ, where J maps the white numbers to the trajectory."""
        links, L, n = self._links(), self.forward.beliefs[:, 1:], self.mean.shape[1]
        if self.rank == self.mean.size:
            return log_determinant(links[:, n:] @ L)
        # A QR of J, one step at a time. `rest` is what the steps so far still ask of z[k].
        total, rest = 0.0, L[0].T
        for k, count in enumerate(self._is_real.sum(1)):
            stacked = np.zeros((2 * n, count + n))
            stacked[:n, :count], stacked[:n, count:] = rest @ links[k, n : n + count].T, rest @ links[k, :n].T
            if k + 1 < len(L):
                stacked[n:, count:] = L[k + 1].T
            factor = triangle(stacked)
            total, rest = total + log_determinant(factor[:count, :count]), factor[count:, count:]
        return total

    def _maps(self) -> Array:
        """Those of `run_whitening`, and one of zeros."""
        system, (steps, n) = self.forward.system, self.mean.shape
        inverses = np.concatenate([root_inverse(system.initial[None, 1:]), root_inverse(system.G)])
        maps = np.zeros((steps + 1, 2 * n, 3 * n))
        run_whitening(2 * operations(system), open_size(n), system, np.ascontiguousarray(inverses), maps)
        return maps

    @cached_property
    def _is_real(self) -> NDArray[np.bool_]:
        """(T, n): whether each source moves a state."""
        system, n = self.forward.system, self.mean.shape[1]
        if system.noise_sd.all() and system.G.any(2).all() and system.initial[1:].any(1).all():
            return np.ones(self.mean.shape, dtype=bool)
        moves = self._maps()[:-1].any(2)
        return np.vstack([moves[1:, n:], moves[-1, :n]])

    @cached_property
    def _positions(self) -> Indices:
        """(T, n): each turned source's place among the white numbers, or -1."""
        is_real = np.sort(self._is_real, axis=1)[:, ::-1]
        return np.where(is_real, is_real.cumsum().reshape(is_real.shape) - 1, -1)

    @cached_property
    def _turns(self) -> Array:
        """(T, n, n): the orthogonal matrices that turn each e[k], with the real sources first."""
        n = self.mean.shape[1]
        real_first = np.eye(n)[np.argsort(~self._is_real, axis=1, kind="stable")]
        H = np.concatenate([self.forward.links[1:, n + 1 :], np.eye(n)[None]])
        turns, factors = np.linalg.qr(real_first @ H @ self.forward.beliefs[:, 1:])
        return diagonal_signs(factors)[..., None] * turns.mT @ real_first

    def _links(self) -> Array:
        """(T, 2n, n): z[k] = [z[k+1], e[k]] @ links[k], for the turned e[k]."""
        n = self.mean.shape[1]
        links = np.concatenate([self.forward.links[1:, 1:], np.eye(2 * n, n, -n)[None]])
        links[:, n:] = self._turns @ links[:, n:]
        return links
