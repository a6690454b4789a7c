"""Whitens outputs of a sparse Gaussian that leave out some of its free entries, with no dense covariance.

The outputs deviate from their mean by F ε, where F = G R⁻¹ S. Sparse least squares finds the shortest ε
that gives them, and Householder reflections drop its coordinates in the null space of F.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from truepost.exact.sparse.factor import PrecisionFactor, blocks
from truepost.layout import Array

MAX_NULLITY = 1024
LONG_ROW = 200
# A combination of outputs with less than this sd, in units of theirs, counts as fixed.
RIDGE = 1e-11
# How nearly whitening must undo unwhitening.
ROUND_TRIP = 1e-6


class _LeastSquares:
    """Minimises |G w - y|² + ridge² |ε|² where the auxiliaries' definitions L w = 0 hold.

    With A for G above ridge · S R, it factors the augmented system [[αI, A, 0], [Aᵀ, 0, Lᵀ], [0, L, 0]].
    """

    def __init__(self, factor: PrecisionFactor, G: sparse.csr_array, ridge: float, alpha: float) -> None:
        size, free, auxiliary = factor.size, factor.free, np.flatnonzero(factor.is_free == 0)
        R = sparse.csr_array((factor.values[0], *factor.pattern[::-1]), (size + 1, size + 1))[:size, :size]
        sds = np.abs(factor.unwhiten(np.random.default_rng(0).standard_normal((1, len(free), 8)))[0]).mean(1)
        scales = np.where(sds > 0, sds, 1.0)
        scaling = sparse.diags_array(scales)
        self._whitener = R[free] @ scaling
        A = sparse.vstack([G @ scaling, ridge * self._whitener]) if ridge else G @ scaling
        L = sparse.diags_array(1 / scales[auxiliary]) @ R[auxiliary] @ scaling
        height = A.shape[0]
        parts = [[alpha * sparse.eye_array(height), A, None], [A.T, None, L.T], [None, L, None]]
        system = sparse.block_array(parts, format="csr")
        # A long row that served as a pivot would fill the factors, so it is made too small to be chosen.
        self._shrunk = np.where(np.diff(system.indptr) > LONG_ROW, 2.0**-150, 1.0)
        self._matrix = sparse.csc_array(sparse.diags_array(self._shrunk) @ system)
        self._lu, self._unknowns = splu(self._matrix), slice(height, height + size)
        # log det (FᵀF + ridge² I)
        self.log_det = np.log(np.abs(self._lu.U.diagonal())).sum() - np.log(self._shrunk).sum()
        self.log_det -= (height - len(free)) * math.log(alpha)
        self.log_det -= 2 * np.log(scales[free]).sum() + 2 * factor.log_dets[0]

    def __call__(self, y: Array) -> Array:
        """ε for each column, after one step of refinement."""
        right = np.zeros((len(self._shrunk), y.shape[1]))
        right[: len(y)] = y
        right *= self._shrunk[:, None]
        solved = self._lu.solve(right)
        solved += self._lu.solve(right - self._matrix @ solved)
        return self._whitener @ solved[self._unknowns]


def log_volume(factor: PrecisionFactor, G: sparse.csr_array, sd: Array, nullity: int) -> float:
    """The log of the product of F's singular values, but for the `nullity` that are zero."""
    small = RIDGE * sd[sd > 0].min()
    return _LeastSquares(factor, G, small if nullity else 0.0, small).log_det / 2 - nullity * math.log(small)


@dataclass(frozen=True, eq=False)
class OutputProjection:
    """Maps between the outputs' deviations, (D, m), and white noise with `nullity` fewer rows than ε."""

    factor: PrecisionFactor
    G: sparse.csr_array
    sd: Array
    ridge: float = 0.0
    reflections: tuple[Array, Array] | None = None  # They turn the null space of F into the first axes.

    @property
    def nullity(self) -> int:
        return 0 if self.reflections is None else len(self.reflections[1])

    def whiten(self, deviations: Array) -> Array:
        return self._reflect("T", self._least_squares(self._weights[:, None] * deviations))[self.nullity :]

    def unwhiten(self, white: Array) -> Array:
        noise = self._reflect("N", np.pad(white, ((self.nullity, 0), (0, 0))))
        return self.G @ self.factor.unwhiten(noise[None])[0]

    def undoes_unwhitening(self) -> bool:
        try:
            return bool(np.abs(self._lost(1)).max(initial=0) < ROUND_TRIP)
        except RuntimeError:  # SuperLU found the system singular.
            return False

    def without_null_space(self) -> "OutputProjection | None":
        """None if the null space is too large, or cannot be told from rounding."""
        ridged = replace(self, ridge=RIDGE)
        count = max(len(self.factor.free) - int(np.count_nonzero(self.sd)), 0) + 8
        while count <= 2 * MAX_NULLITY:
            # What a round trip loses of random vectors spans the null space, once they outnumber it.
            vectors, lengths, _ = np.linalg.svd(ridged._lost(count), full_matrices=False)
            if (nullity := int((lengths > 1e-2).sum())) < count - 4:
                if nullity:
                    ridged = replace(ridged, reflections=tuple(lapack.dgeqrf(vectors[:, :nullity])[:2]))
                return ridged if ridged.undoes_unwhitening() else None
            count *= 4
        return None

    def __getstate__(self) -> dict[str, object]:
        """SuperLU's factors cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_least_squares"}

    @cached_property
    def _weights(self) -> Array:
        return np.divide(1, self.sd, out=np.zeros(len(self.sd)), where=self.sd > 0)

    @cached_property
    def _least_squares(self) -> _LeastSquares:
        return _LeastSquares(self.factor, sparse.diags_array(self._weights) @ self.G, self.ridge, RIDGE)

    def _reflect(self, transposed: str, white: Array) -> Array:
        if self.reflections is None:
            return white
        return lapack.dormqr("L", transposed, *self.reflections, white, 64 * (white.shape[1] + 65))[0]

    def _lost(self, count: int) -> Array:
        white = np.random.default_rng(count).standard_normal((count, len(self.factor.free) - self.nullity)).T
        for block in blocks(count, self.factor.size):
            white[:, block] -= self.whiten(self.unwhiten(white[:, block]))
        return white
