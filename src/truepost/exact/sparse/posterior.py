"""A Gaussian posterior held by a sparse square root of its precision. No dense matrix is formed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from truepost.exact.sparse.marginal import log_volume, sparse_marginal
from truepost.exact.sparse.root import Root, blocks, by_blocks
from truepost.exact.sparse.spreads import Spreads
from truepost.layout import Array, Indices, Layout
from truepost.posterior.base import Posterior
from truepost.posterior.gaussian import GaussianPosterior


@dataclass(frozen=True, eq=False)
class SparseGaussian(GaussianPosterior):
    """The entries of `entries` are `centre` + `outputs` (w - E w).

    `carriers` says which of them each free entry of w is.
    `log_integral` is the log of the integral of the model's density, even under a flat prior.
    """

    entries: Layout
    centre: Array
    outputs: sparse.csr_array
    root: Root
    carriers: Indices
    log_integral: float
    proper: bool

    @property
    def layout(self) -> Layout:
        return self.entries

    @property
    def flat_mean(self) -> Array:
        return self.centre

    @cached_property
    def flat_sd(self) -> Array:
        return self._spreads.sds()[0]

    @property
    def rank(self) -> int:
        return len(self.root.free)

    @property
    def log_evidence(self) -> float | None:
        return self.log_integral if self.proper else None

    def whiten(self, flat: Array) -> Array:
        root, deviations = self.root, (flat - self.centre)[..., self.carriers]
        return by_blocks(
            lambda free: root.whiten(root.complete(free)), deviations, self.rank, len(root.noisy)
        )

    def unwhiten(self, white: Array) -> Array:
        root = self.root
        return self.centre + by_blocks(
            lambda e: self.outputs @ root.colour(e), white, self.layout.size, len(root.noisy)
        )

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        first, second = np.broadcast_arrays(first, second)
        rows, columns = (np.arange(self.layout.size)[indices.ravel()] for indices in (first, second))
        return self._spreads.covariances(rows, columns, self._by_columns).reshape(first.shape)

    def cov_block(self, indices: Indices) -> Array:
        rows, cov = self.outputs[indices], np.empty((len(indices), len(indices)))
        for block in blocks(len(indices), len(self.root.noisy)):
            cov[block] = (rows @ self.root.colour(self.root.loadings(rows[block].toarray().T))).T
        return (cov + cov.T) / 2

    def flat_logpdf(self, flat: Array) -> Array:
        return (
            -0.5 * ((self.whiten(flat) ** 2).sum(-1) + self.rank * math.log(2 * math.pi)) - self._log_volume
        )

    def marginal(self, names: Iterable[str]) -> Posterior:
        """Sparse if the variables determine all the free entries, or all but some hundreds."""
        layout, kept = self.layout.select(names)
        if layout.size == self.layout.size:
            return self
        if np.isin(self.carriers, kept).all():
            carriers = np.searchsorted(kept, self.carriers)
            return replace(
                self, entries=layout, centre=self.centre[kept], outputs=self.outputs[kept], carriers=carriers
            )
        return sparse_marginal(self, layout, kept) or super().marginal(layout.names)

    @cached_property
    def _log_volume(self) -> float:
        """How much `unwhiten` stretches volumes."""
        if self.layout.size == self.rank:
            return -self.root.log_det
        return log_volume(self.root, self.outputs, self.flat_sd, 0)

    @cached_property
    def _spreads(self) -> Spreads:
        root, outputs = self.root, self.outputs
        rows = outputs.indptr.astype(np.intp), outputs.indices.astype(np.intp)
        return Spreads(root.pattern, root.values[None], root.noisy, rows, outputs.data[None])

    def _by_columns(self, first: Indices, second: Indices) -> Array:
        if len(np.unique(first)) < len(np.unique(second)):
            first, second = second, first
        (needed, rows), (wanted, columns) = (np.unique(i, return_inverse=True) for i in (first, second))
        outputs, out = self.outputs[needed], np.empty(len(first))
        for block in blocks(len(wanted), max(len(self.root.noisy), len(needed))):
            cov = outputs @ self.root.colour(self.root.loadings(self.outputs[wanted[block]].toarray().T))
            inside = (block.start <= columns) & (columns < block.stop)
            out[inside] = cov[rows[inside], columns[inside] - block.start]
        return out[None]
