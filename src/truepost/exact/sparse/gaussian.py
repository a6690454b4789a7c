"""Gaussians held by a sparse factor of their precision: K versions at once, and one as a posterior."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from truepost.accuracy import EPS
from truepost.errors import NotExactError
from truepost.exact.sparse import covariances
from truepost.exact.sparse.factor import PrecisionFactor, blocks
from truepost.exact.sparse.projection import ROUND_TRIP, OutputProjection, log_volume
from truepost.layout import Array, Indices, Layout
from truepost.models.quadratic import AffineMap
from truepost.posterior.base import Posterior, white_logpdf
from truepost.posterior.gaussian import GaussianPosterior

# Up to this many entries, a dense covariance is quicker than the search for a null space.
DENSE_SIZE = 500
# In sds. Whitening that errs by less than this moves a whitened coordinate's sd by under 1e-4.
MAX_WHITENING_ERROR = 1e-2


@dataclass(frozen=True, eq=False)
class GaussianBatch:
    """K distributions of `outputs`(w), the D entries of `layout`, for the w of `factor`.

    `free_entries` says which output each free entry of w is, and is -1 for one that was left out.
    `log_integrals` are those of the model's density, even under a flat prior.
    """

    layout: Layout
    outputs: AffineMap
    factor: PrecisionFactor
    free_entries: Indices
    log_integrals: Array
    proper: bool

    @property
    def rank(self) -> int:
        return len(self.factor.free)

    @property
    def log_dets(self) -> Array:
        """(K,). The free entries have the log density white_logpdf(whiten(flat)) + log_dets."""
        return self.factor.log_dets

    @cached_property
    def means(self) -> Array:
        return self.outputs(self.factor.mode())

    @cached_property
    def sds(self) -> Array:
        return covariances.sds(self.factor, self.outputs)

    def deviations(self, white: Array) -> Array:
        """(K, m, rank) to the outputs' deviations from their means, (K, m, D)."""
        return self.outputs.linear(self.factor.unwhiten(white.mT)).mT

    def loadings(self, indices: Indices) -> Array:
        """F, (K, rank, indices), such that those outputs deviate from their means by white · F."""
        outputs, functions = (
            self.outputs.take(indices),
            np.zeros((len(self.log_integrals), self.factor.size, len(indices))),
        )
        functions[:, outputs.columns, np.arange(len(indices)).repeat(np.diff(outputs.starts))] = (
            outputs.coefficients
        )
        return self.factor.loadings(functions)

    def unwhiten(self, white: Array) -> Array:
        """(K, rank) to (K, D), each row under its own version."""
        return self.means + self.deviations(white[:, None])[:, 0]

    def whiten(self, flat: Array) -> Array:
        """(K, D) to (K, rank), each row under its own version."""
        return self.factor.whiten((flat - self.means)[:, self.free_entries, None])[..., 0]

    def select(self, names: Iterable[str]) -> "GaussianBatch | None":
        """The named variables, if they hold every free entry."""
        smaller = self._restricted(names)
        return smaller if (smaller.free_entries >= 0).all() else None

    def __getitem__(self, version: int) -> "SparseGaussian":
        one, outputs = [version], self.outputs
        outputs = replace(outputs, coefficients=outputs.coefficients[one], offsets=outputs.offsets[one])
        factor = replace(self.factor, values=self.factor.values[one])
        return SparseGaussian(
            replace(self, outputs=outputs, factor=factor, log_integrals=self.log_integrals[one])
        )

    def _restricted(self, names: Iterable[str]) -> "GaussianBatch":
        layout, kept = self.layout.select(names)
        places = np.full(self.layout.size + 1, -1)
        places[kept] = np.arange(len(kept))
        return replace(
            self, layout=layout, outputs=self.outputs.take(kept), free_entries=places[self.free_entries]
        )


@dataclass(frozen=True, eq=False)
class SparseGaussian(GaussianPosterior):
    """A batch of one. A marginal that lacks some of the free entries is whitened by its `projection`."""

    batch: GaussianBatch
    projection: OutputProjection | None = None

    @property
    def layout(self) -> Layout:
        return self.batch.layout

    @property
    def flat_mean(self) -> Array:
        return self.batch.means[0]

    @property
    def flat_sd(self) -> Array:
        return self.batch.sds[0]

    @property
    def rank(self) -> int:
        return self.batch.rank - (self.projection.nullity if self.projection else 0)

    @property
    def log_integral(self) -> float:
        return float(self.batch.log_integrals[0])

    @property
    def log_evidence(self) -> float | None:
        return self.log_integral if self.batch.proper else None

    def whiten(self, flat: Array) -> Array:
        return self._by_blocks(self._whitener, flat - self.flat_mean, self.rank)

    def unwhiten(self, white: Array) -> Array:
        function = self.projection.unwhiten if self.projection else self._deviations
        return self.flat_mean + self._by_blocks(function, white, self.layout.size)

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        first, second = np.broadcast_arrays(first, second)
        rows, columns = (np.arange(self.layout.size)[indices.ravel()] for indices in (first, second))
        return covariances.pairs(self.batch.factor, self.batch.outputs, rows, columns).reshape(first.shape)

    def cov_block(self, indices: Indices) -> Array:
        outputs, cov = (
            self.batch.outputs.take(np.arange(self.layout.size)[indices]),
            np.empty((len(indices),) * 2),
        )
        for block, part in covariances.columns(self.batch.factor, outputs, outputs):
            cov[:, block] = part
        return (cov + cov.T) / 2

    def flat_logpdf(self, flat: Array) -> Array:
        return white_logpdf(self.whiten(flat)) - self._log_volume

    def marginal(self, names: Iterable[str]) -> Posterior:
        """Sparse if the variables determine all the free entries, or all but some hundreds."""
        batch = self.batch._restricted(names)
        if batch.layout.size == self.layout.size:
            return self
        if (batch.free_entries >= 0).all():
            return SparseGaussian(batch)
        full_rank = SparseGaussian(batch)._full_rank_projection()
        if np.count_nonzero(full_rank.sd) >= batch.rank and full_rank.undoes_unwhitening():
            return SparseGaussian(batch, full_rank)
        if batch.layout.size > DENSE_SIZE and (projection := full_rank.without_null_space()):
            return SparseGaussian(batch, projection)
        return super().marginal(batch.layout.names)

    @cached_property
    def _whitener(self) -> Callable[[Array], Array]:
        """From the free entries, unless an unstable recurrence magnifies their rounding."""
        if self.projection:
            return self.projection.whiten
        rng = np.random.default_rng(0)
        white = rng.standard_normal((self.rank, 1))
        rounded = self._deviations(white) * (1 + EPS * rng.uniform(-1, 1, (self.layout.size, 1)))
        error = np.abs(self._from_free_entries(rounded) - white).max(initial=0)
        if not error < ROUND_TRIP and (projection := self._full_rank_projection()).undoes_unwhitening():
            return projection.whiten
        if not error < MAX_WHITENING_ERROR:
            raise NotExactError(
                f"draws of {', '.join(self.layout.names)} cannot be judged: in some direction the posterior "
                "is narrower than their rounding, as after an unstable recurrence; use the centred form"
            )
        return self._from_free_entries

    @cached_property
    def _log_volume(self) -> float:
        """How much `unwhiten` stretches volumes."""
        if self.projection is None and self.layout.size == self.rank:
            return -self.batch.log_dets[0]
        return log_volume(self.batch.factor, self._matrix(), self.flat_sd, self.batch.rank - self.rank)

    def _matrix(self) -> csr_array:
        return self.batch.outputs.matrix(self.batch.factor.size)

    def _full_rank_projection(self) -> OutputProjection:
        return OutputProjection(self.batch.factor, self._matrix(), self.flat_sd)

    def _deviations(self, white: Array) -> Array:
        return self.batch.deviations(white.T[None])[0].T

    def _from_free_entries(self, deviations: Array) -> Array:
        return self.batch.factor.whiten(deviations[None, self.batch.free_entries])[0]

    def _by_blocks(self, function: Callable[[Array], Array], array: Array, size: int) -> Array:
        """Applies a function of columns to the last axis."""
        rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
        out = np.empty((len(rows), size))
        for block in blocks(len(rows), self.batch.factor.size):
            out[block] = function(rows[block].T).T
        return out.reshape(*array.shape[:-1], size)
