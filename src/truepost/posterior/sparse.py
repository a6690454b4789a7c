"""A Gaussian posterior held by a sparse square root of its precision. No dense matrix is formed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from truepost.layout import Array, Indices, Layout
from truepost.posterior import triangle
from truepost.posterior.base import Posterior

# Entries of a block of right-hand sides.
BLOCK_ENTRIES = 2_000_000
# Below this many operations, direct solves are as quick as anything.
FEW_OPERATIONS = 2_000_000
SPOT_CHECKS = 16
# How nearly whitening must undo unwhitening for some entries to count as determining all the rest.
ROUND_TRIP = 1e-7


@dataclass(frozen=True, eq=False)
class Root:
    """R (w - E w) = S ε. A row with no noise in S defines a link: a variable that is affine in later ones."""

    pattern: triangle.Pattern
    values: Array
    noisy: Array  # the diagonal of S

    @cached_property
    def matrix(self) -> sparse.csr_array:
        size = len(self.noisy)
        return sparse.csr_array((self.values, *self.pattern[::-1]), (size + 1, size + 1))[:size, :size]

    @cached_property
    def free(self) -> Indices:
        return np.flatnonzero(self.noisy)

    @cached_property
    def selected_inverse(self) -> Array:
        return triangle.selected_inverse(self.pattern, self.values, self.noisy)

    def colour(self, white: Array) -> Array:
        """(rank, k) to deviations of w, (n, k)."""
        return self._solved(self.values, white)

    def whiten(self, deviations: Array) -> Array:
        return (self.matrix @ deviations)[self.free]

    def complete(self, free: Array) -> Array:
        """Deviations of all of w from those of its free entries."""
        return free if len(self.free) == len(self.noisy) else self._solved(self._links_alone, free)

    def loadings(self, functions: Array) -> Array:
        """How linear functions of w, (n, k), depend on ε: (rank, k)."""
        block = np.array(functions, order="C")
        triangle.solve_transposed(self.pattern, self.values, block)
        return block[self.free]

    @cached_property
    def _links_alone(self) -> Array:
        starts = self.pattern[0]
        values = self.values * np.repeat(np.append(1 - self.noisy, 0), np.diff(starts))
        values[starts[:-1]] = 1
        return values

    def _solved(self, values: Array, right: Array) -> Array:
        block = np.zeros((len(self.noisy), right.shape[1]))
        block[self.free] = right
        triangle.solve(self.pattern, values, block)
        return block


@dataclass(frozen=True, eq=False)
class SparseGaussian(Posterior):
    """The entries of `entries` are `centre` + `outputs` (w - E w). Between them they determine w.

    `carriers` says which of them each free entry of w is, and is None once a marginal has dropped some.
    `log_integral` is the log of the integral of the model's density, even under a flat prior.
    """

    entries: Layout
    centre: Array
    outputs: sparse.csr_array
    root: Root
    carriers: Indices | None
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
        every = np.arange(self.layout.size)
        return np.sqrt(self._covariances(every, every, self._variances))

    @property
    def rank(self) -> int:
        return len(self.root.free)

    @property
    def log_evidence(self) -> float | None:
        return self.log_integral if self.proper else None

    def whiten(self, flat: Array) -> Array:
        return _by_blocks(self._whiten, flat - self.centre, self.rank, len(self.root.noisy))

    def unwhiten(self, white: Array) -> Array:
        return self.centre + _by_blocks(self._colour, white, self.layout.size, len(self.root.noisy))

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        first, second = np.broadcast_arrays(first, second)
        flat = (np.arange(self.layout.size)[indices.ravel()] for indices in (first, second))
        return self._covariances(*flat, self._by_columns).reshape(first.shape)

    def cov_block(self, indices: Indices) -> Array:
        rows, cov = self.outputs[indices], np.empty((len(indices), len(indices)))
        for block in _blocks(len(indices), len(self.root.noisy)):
            cov[block] = (rows @ self.root.colour(self.root.loadings(rows[block].toarray().T))).T
        return (cov + cov.T) / 2

    def flat_logpdf(self, flat: Array) -> Array:
        return (
            -0.5 * ((self.whiten(flat) ** 2).sum(-1) + self.rank * math.log(2 * math.pi)) - self._log_volume
        )

    def marginal(self, names: Iterable[str]) -> Posterior:
        """Sparse if the variables determine all the free ones, as a non-centred model's states do."""
        layout, kept = self.layout.select(names)
        if layout.size == self.layout.size:
            return self
        carried = self.carriers is not None and np.isin(self.carriers, kept).all()
        carriers = np.searchsorted(kept, self.carriers) if carried and self.carriers is not None else None
        part = replace(
            self, entries=layout, centre=self.centre[kept], outputs=self.outputs[kept], carriers=carriers
        )
        return part if carried or part._determines_all() else super().marginal(layout.names)

    def _colour(self, white: Array) -> Array:
        return self.outputs @ self.root.colour(white)

    def _whiten(self, deviations: Array) -> Array:
        if self.carriers is not None:
            return self.root.whiten(self.root.complete(deviations[self.carriers]))
        size, count = deviations.shape
        weights, scales, system = self._fit
        right = np.zeros((system.shape[0], count))
        right[:size] = weights[:, None] * deviations
        return self.root.whiten(scales[:, None] * system.solve(right)[size : size + len(scales)])

    def _determines_all(self) -> bool:
        if np.count_nonzero(self.flat_sd) < self.rank:
            return False
        white = np.random.default_rng(0).standard_normal((self.rank, 1))
        try:
            return bool(np.abs(self._whiten(self._colour(white)) - white).max() < ROUND_TRIP)
        except RuntimeError:  # SuperLU found the system singular
            return False

    @cached_property
    def _fit(self) -> tuple[Array, Array, SuperLU]:
        """The least-squares fit of w to the entries, each in units of its sd."""
        weights = np.divide(1, self.flat_sd, out=np.zeros(self.layout.size), where=self.flat_sd > 0)
        return weights, self._scales, self._least_squares(weights, slack=1e-8)[0]

    @cached_property
    def _scales(self) -> Array:
        """Roughly the sds of w."""
        white = np.random.default_rng(0).standard_normal((self.rank, 8))
        scales = np.abs(self.root.colour(white)).mean(1)
        return np.where(scales > 0, scales, 1.0)

    def _least_squares(self, weights: Array, slack: float) -> tuple[SuperLU, float]:
        """The augmented system of min |weights (G w - y)| on the links, and log det GᵀG in the free entries."""
        scales, linked = self._scales, np.flatnonzero(self.root.noisy == 0)
        G = sparse.diags_array(weights) @ self.outputs @ sparse.diags_array(scales)
        L = sparse.diags_array(1 / scales[linked]) @ self.root.matrix[linked] @ sparse.diags_array(scales)
        blocks = [[slack * sparse.eye_array(len(weights)), G, None], [G.T, None, L.T], [None, L, None]]
        system = splu(sparse.block_array(blocks, format="csc"))
        log_det = np.log(np.abs(system.U.diagonal())).sum() - (len(weights) - self.rank) * math.log(slack)
        return system, log_det - 2 * np.log(scales[self.root.free]).sum()

    @cached_property
    def _log_volume(self) -> float:
        """How much `unwhiten` stretches volumes."""
        volume = -np.log(self.root.values[self.root.pattern[0][self.root.free]]).sum()
        if self.carriers is not None and self.layout.size == self.rank:
            return volume
        smallest = self.flat_sd[self.flat_sd > 0].min()
        return volume + self._least_squares(np.ones(self.layout.size), slack=1e-8 * smallest)[1] / 2

    @cached_property
    def _rows(self) -> triangle.Pattern:
        return self.outputs.indptr.astype(np.intp), self.outputs.indices.astype(np.intp)

    def _covariances(
        self, first: Indices, second: Indices, direct: Callable[[Indices, Indices], Array]
    ) -> Array:
        """From the selected inverse where that is quicker and sound, and by direct solves elsewhere."""
        root, lengths = self.root, np.diff(self.root.pattern[0])
        solves = min(len(np.unique(first)), len(np.unique(second))) * len(root.values)
        if solves < FEW_OPERATIONS + 8 * (lengths**2).sum():
            return direct(first, second)
        selected = triangle.selected_covariances(
            root.pattern, root.selected_inverse, self._rows, self.outputs.data, first, second
        )
        # Rounding can also build up over many steps, each of them sound.
        known = np.flatnonzero(np.isfinite(selected))
        spots = known[:: len(known) // SPOT_CHECKS + 1]
        if not np.allclose(selected[spots], direct(first[spots], second[spots]), rtol=1e-8, atol=0):
            return direct(first, second)
        missing = np.isnan(selected)
        selected[missing] = direct(first[missing], second[missing])
        return selected

    def _variances(self, entries: Indices, _: Indices) -> Array:
        root = self.root
        coefficients = self.outputs.data[None]
        return triangle.variances(
            root.pattern, root.values[None], root.noisy, self._rows, coefficients, entries
        )[0]

    def _by_columns(self, first: Indices, second: Indices) -> Array:
        if len(np.unique(first)) < len(np.unique(second)):
            first, second = second, first
        (needed, rows), (wanted, columns) = (np.unique(i, return_inverse=True) for i in (first, second))
        outputs, out = self.outputs[needed], np.empty(len(first))
        for block in _blocks(len(wanted), max(len(self.root.noisy), len(needed))):
            cov = outputs @ self.root.colour(self.root.loadings(self.outputs[wanted[block]].toarray().T))
            inside = (block.start <= columns) & (columns < block.stop)
            out[inside] = cov[rows[inside], columns[inside] - block.start]
        return out


def _blocks(count: int, height: int) -> list[slice]:
    width = max(BLOCK_ENTRIES // max(height, 1), 1)
    return [slice(first, first + width) for first in range(0, count, width)]


def _by_blocks(function: Callable[[Array], Array], array: Array, size: int, height: int) -> Array:
    """Applies a function of columns to the last axis."""
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    out = np.empty((len(rows), size))
    for block in _blocks(len(rows), height):
        out[block] = function(rows[block].T).T
    return out.reshape(*array.shape[:-1], size)
