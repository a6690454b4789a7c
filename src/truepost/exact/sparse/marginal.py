"""The marginal of some entries of a sparse Gaussian, with no dense covariance.

The entries are F ε. Whitening finds ε by sparse least squares, and drops its part in the null space of F.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from truepost.exact.sparse.root import Root, by_blocks
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import GaussianPosterior

if TYPE_CHECKING:
    from truepost.exact.sparse.posterior import SparseGaussian

# Up to this many entries, a dense covariance is quicker than the search for a null space.
DENSE_SIZE = 500
MAX_NULLITY = 1024
LONG_ROW = 200
# A combination of entries with less than this sd, in units of theirs, counts as fixed.
RIDGE = 1e-11
# How nearly whitening must undo unwhitening.
ROUND_TRIP = 1e-6


class _Fit:
    """Minimises |G w - y|² + ridge² |ε|² where the links hold, by the augmented system."""

    def __init__(self, root: Root, G: sparse.csr_array, ridge: float, slack: float) -> None:
        sds = np.abs(root.colour(np.random.default_rng(0).standard_normal((len(root.free), 8)))).mean(1)
        self._root, self._scales = root, np.where(sds > 0, sds, 1.0)
        linked, scaling = np.flatnonzero(root.noisy == 0), sparse.diags_array(self._scales)
        A = (sparse.vstack([G, ridge * root.matrix[root.free]]) if ridge else G) @ scaling
        L = sparse.diags_array(1 / self._scales[linked]) @ root.matrix[linked] @ scaling
        self._height = A.shape[0]
        blocks = [[slack * sparse.eye_array(self._height), A, None], [A.T, None, L.T], [None, L, None]]
        system = sparse.block_array(blocks, format="csr")
        # A long row that served as a pivot would fill the factors, so it is made too small to be chosen.
        self._shrunk = np.where(np.diff(system.indptr) > LONG_ROW, 2.0**-150, 1.0)
        self._matrix = sparse.csc_array(sparse.diags_array(self._shrunk) @ system)
        self._system = splu(self._matrix)
        self._slack = slack

    def __call__(self, y: Array) -> Array:
        """ε for each column."""
        right = np.zeros((self._system.shape[0], y.shape[1]))
        right[: len(y)] = y
        right *= self._shrunk[:, None]
        solved = self._system.solve(right)
        solved += self._system.solve(right - self._matrix @ solved)
        fitted = solved[self._height : self._height + len(self._scales)]
        return self._root.whiten(self._scales[:, None] * fitted)

    def log_det(self) -> float:
        """log det (FᵀF + ridge² I)"""
        free = self._root.free
        whole = np.log(np.abs(self._system.U.diagonal())).sum() - np.log(self._shrunk).sum()
        whole -= (self._height - len(free)) * math.log(self._slack)
        return whole - 2 * np.log(self._scales[free]).sum() - 2 * self._root.log_det


def log_volume(root: Root, outputs: sparse.csr_array, sd: Array, nullity: int) -> float:
    """The log of the product of F's singular values, but for the `nullity` that are zero."""
    small = RIDGE * sd[sd > 0].min()
    return _Fit(root, outputs, small if nullity else 0.0, small).log_det() / 2 - nullity * math.log(small)


@dataclass(frozen=True, eq=False)
class SparseMarginal(GaussianPosterior):
    """`reflections` are Householder's, and turn the null space of F into the first axes."""

    joint: "SparseGaussian"
    entries: Layout
    kept: Indices
    ridge: float
    reflections: tuple[Array, Array] | None = None

    @property
    def layout(self) -> Layout:
        return self.entries

    @property
    def flat_mean(self) -> Array:
        return self.joint.flat_mean[self.kept]

    @property
    def flat_sd(self) -> Array:
        return self.joint.flat_sd[self.kept]

    @property
    def rank(self) -> int:
        return self.joint.rank - self._nullity

    @property
    def log_evidence(self) -> float | None:
        return self.joint.log_evidence

    def whiten(self, flat: Array) -> Array:
        return by_blocks(self._whiten, flat - self.flat_mean, self.rank, len(self.joint.root.noisy))

    def unwhiten(self, white: Array) -> Array:
        return self.flat_mean + by_blocks(self._colour, white, len(self.kept), len(self.joint.root.noisy))

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        return self.joint.pair_cov(self.kept[first], self.kept[second])

    def cov_block(self, indices: Indices) -> Array:
        return self.joint.cov_block(self.kept[indices])

    def flat_logpdf(self, flat: Array) -> Array:
        return (
            -0.5 * ((self.whiten(flat) ** 2).sum(-1) + self.rank * math.log(2 * math.pi)) - self._log_volume
        )

    def marginal(self, names: Iterable[str]) -> Posterior:
        layout, _ = self.layout.select(names)
        return self if layout.size == self.layout.size else self.joint.marginal(layout.names)

    def __getstate__(self) -> dict[str, object]:
        """SuperLU's factors cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_fit"}

    @property
    def _nullity(self) -> int:
        return 0 if self.reflections is None else len(self.reflections[1])

    @cached_property
    def _outputs(self) -> sparse.csr_array:
        return self.joint.outputs[self.kept]

    @cached_property
    def _weights(self) -> Array:
        return np.divide(1, self.flat_sd, out=np.zeros(len(self.kept)), where=self.flat_sd > 0)

    @cached_property
    def _fit(self) -> _Fit:
        return _Fit(self.joint.root, sparse.diags_array(self._weights) @ self._outputs, self.ridge, RIDGE)

    @cached_property
    def _log_volume(self) -> float:
        return log_volume(self.joint.root, self._outputs, self.flat_sd, self._nullity)

    def _whiten(self, deviations: Array) -> Array:
        return self._reflect("T", self._fit(self._weights[:, None] * deviations))[self._nullity :]

    def _colour(self, white: Array) -> Array:
        return self._outputs @ self.joint.root.colour(
            self._reflect("N", np.pad(white, ((self._nullity, 0), (0, 0))))
        )

    def _reflect(self, transposed: str, white: Array) -> Array:
        if self.reflections is None:
            return white
        return lapack.dormqr("L", transposed, *self.reflections, white, 64 * (white.shape[1] + 65))[0]

    def lost(self, count: int) -> Array:
        """What a round trip loses of some random white vectors, (rank, count)."""
        white = np.random.default_rng(count).standard_normal((count, self.rank))
        height = len(self.joint.root.noisy)
        return (white - by_blocks(lambda e: self._whiten(self._colour(e)), white, self.rank, height)).T


def sparse_marginal(joint: "SparseGaussian", layout: Layout, kept: Indices) -> SparseMarginal | None:
    """None where a dense covariance serves better, or where the round trip fails."""
    marginal = SparseMarginal(joint, layout, kept, 0.0)
    fewest = joint.rank - int(np.count_nonzero(marginal.flat_sd))
    if fewest <= 0 and _is_sound(marginal):
        return marginal
    if layout.size <= DENSE_SIZE:
        return None
    marginal, count = replace(marginal, ridge=RIDGE), max(fewest, 0) + 8
    while count <= 2 * MAX_NULLITY:
        vectors, lengths, _ = np.linalg.svd(marginal.lost(count), full_matrices=False)
        if (nullity := int((lengths > 1e-2).sum())) < count - 4:
            marginal = replace(
                marginal, reflections=tuple(lapack.dgeqrf(vectors[:, :nullity])[:2]) if nullity else None
            )
            return marginal if _is_sound(marginal) else None
        count *= 4
    return None


def _is_sound(marginal: SparseMarginal) -> bool:
    try:
        return bool(np.abs(marginal.lost(1)).max(initial=0) < ROUND_TRIP)
    except RuntimeError:  # SuperLU found the system singular.
        return False
