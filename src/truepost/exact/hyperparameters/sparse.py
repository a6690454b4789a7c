"""The Gaussian part of a PyMC model, at many values of its hyperparameters at once."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import ConditionalGaussian, ConditionalMarginal, batches
from truepost.exact.sparse.gaussian import GaussianBatch
from truepost.exact.sparse.solver import MAX_INTEGRAL_ERROR, Solver
from truepost.layout import Array, Indices
from truepost.linalg import diagonal_signs
from truepost.models.quadratic import Quadratic
from truepost.posterior.base import Posterior, white_logpdf

# Up to this many entries, dense factors in a batch are quicker than sparse ones one by one.
DENSE_FACTOR_SIZE = 500
# Rounding is measured at one value in this many, and at all of them unless that is this far under the limit.
SPOT_CHECKS, SPOT_MARGIN = 16, 1e-4


class SparseConditional(ConditionalGaussian):
    """`given` maps values to a statement in as many versions, and holds about `entries` numbers for each.

    `names` may choose some of its variables, which must include every free entry.
    """

    def __init__(
        self, solver: Solver, given: Callable[[Array], Quadratic], entries: int, names: tuple[str, ...] = ()
    ) -> None:
        super().__init__(self._solve)
        self._solver, self._given, self._entries = solver, given, entries + solver.entries
        self._names = names

    def log_integrals(self, values: Array) -> Array:
        return np.concatenate([batch.log_integrals for _, batch in self.solved(values, measured=True)])

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        found = [
            (batch.log_integrals, batch.means, batch.sds) for _, batch in self.solved(values, measured=True)
        ]
        logs, means, sds = map(np.concatenate, zip(*found, strict=True))
        return logs, means, sds

    def means(self, values: Array) -> Array:
        return np.concatenate([batch.means for _, batch in self.solved(values)])

    def mean_cov(self, values: Array, weights: Array) -> Array:
        if self.at_mode.layout.size > DENSE_FACTOR_SIZE:
            return super().mean_cov(values, weights)
        return self.mean_cov_block(values, weights, np.arange(self.at_mode.layout.size))

    def mean_cov_block(self, values: Array, weights: Array, indices: Indices) -> Array:
        cov = np.zeros((len(indices),) * 2)
        for part, _, F in self.factors(values, indices):
            rows = (F * np.sqrt(weights[part, None, None])).reshape(-1, len(indices))
            cov += rows.T @ rows
        return cov

    def mean_pair_cov(self, values: Array, weights: Array, first: Indices, second: Indices) -> Array:
        indices, places = np.unique([first, second], return_inverse=True)
        if len(indices) > DENSE_FACTOR_SIZE:
            return super().mean_pair_cov(values, weights, first, second)
        return self.mean_cov_block(values, weights, indices)[*places]

    def whiten(self, values: Array, flat: Array, out: Array) -> None:
        if not self._whitens_in_batches:
            super().whiten(values, flat, out)
            return
        for part, batch in self.solved(values):
            np.copyto(out[part], batch.whiten(flat[part]), where=np.isfinite(batch.log_integrals)[:, None])

    def unwhiten(self, values: Array, white: Array, out: Array) -> None:
        for part, batch in self.solved(values):
            out[part] = batch.unwhiten(white[part])

    def logpdf(self, values: Array, flat: Array) -> Array:
        if self.at_mode.rank < flat.shape[1] or (values == values[0]).all():
            return super().logpdf(values, flat)
        return np.concatenate(
            [white_logpdf(b.whiten(flat[part])) + b.log_dets for part, b in self.solved(values)]
        )

    def marginal(self, names: tuple[str, ...]) -> ConditionalGaussian:
        _, batch = next(self.solved(self.mode[None]))
        if batch.select(names) is not None:
            smaller = SparseConditional(
                self._solver, self._given, self._entries - self._solver.entries, names
            )
            smaller.mode = self.mode
            return smaller
        if batch.layout.select(names)[0].size <= DENSE_FACTOR_SIZE:
            return _DenseMarginal(self, names)
        return super().marginal(names)

    def solved(
        self, values: Array, more: int = 0, measured: bool = False
    ) -> Iterator[tuple[slice, GaussianBatch]]:
        """A batch at a time, where the caller holds `more` numbers for each value."""
        measured = measured and not self._is_far_from_rounding(values)
        for part in batches(len(values), self._entries + more):
            batch = self._solver.solve(self._given(values[part]), measured)
            yield part, (self._names and batch.select(self._names)) or batch

    def factors(self, values: Array, indices: Indices) -> Iterator[tuple[slice, Array, Array]]:
        """Some entries' means, (K, n), and dense factors, (K, rank, n), a batch at a time."""
        for part, batch in self.solved(values, self.at_mode.rank * len(indices)):
            yield part, batch.means[:, indices], batch.loadings(indices)

    def _is_far_from_rounding(self, values: Array) -> bool:
        """Judged from some of the values, with those where one, or the ratio of two, is at an extreme."""
        # With no Gaussian variable, a second solve costs less than the spots' statements.
        if len(values) < 4 * SPOT_CHECKS or self._solver.entries == 1:
            return False
        with np.errstate(all="ignore"):
            ratios = np.hstack([values, (values[:, None] / values[..., None]).reshape(len(values), -1)])
        spots = values[np.unique(np.r_[: len(values) : SPOT_CHECKS, ratios.argmin(0), ratios.argmax(0)])]
        errors = (
            self._solver.integral_errors(self._given(spots[p])) for p in batches(len(spots), self._entries)
        )
        return all((error < SPOT_MARGIN * MAX_INTEGRAL_ERROR).all() for error in errors)

    @cached_property
    def _whitens_in_batches(self) -> bool:
        """A batch whitens from the free entries alone, whose rounding an unstable recurrence magnifies."""
        _, batch = next(self.solved(self.mode[None]))
        white = np.random.default_rng(0).standard_normal((1, batch.rank))
        return bool(np.abs(batch.whiten(batch.unwhiten(white)) - white).max() < 1e-6)

    def _solve(self, value: Array) -> Posterior:
        _, batch = next(self.solved(value[None]))
        if not np.isfinite(batch.log_integrals[0]):
            raise NotExactError("the log density is not finite")
        return batch[0]


class _DenseMarginal(ConditionalMarginal):
    """With x = m + z F and F = Q R on as many independent entries as the rank, w = z Q whitens them all."""

    whole: SparseConditional

    def mean_cov(self, values: Array, weights: Array) -> Array:
        return self.whole.mean_cov_block(values, weights, self.indices)

    def whiten(self, values: Array, flat: Array, out: Array) -> None:
        entries = self.indices[self._independent]
        for part, means, F in self.whole.factors(values, entries):
            R = np.linalg.qr(F, mode="r")
            white = flat[part, self._independent] - means
            for i in range(len(entries)):
                white[:, i] = (white[:, i] - np.vecdot(white[:, :i], R[:, :i, i])) / R[:, i, i]
            np.copyto(out[part], white * diagonal_signs(R), where=np.isfinite(R).all((1, 2))[:, None])

    def unwhiten(self, values: Array, white: Array, out: Array) -> None:
        for part, means, F in self.whole.factors(values, self.indices):
            Q, R = np.linalg.qr(F[..., self._independent])
            z = np.einsum("kij,kj->ki", Q, white[part] * diagonal_signs(R))
            out[part] = means + np.einsum("ki,kid->kd", z, F)

    @cached_property
    def _independent(self) -> Indices:
        _, _, (F,) = next(self.whole.factors(self.mode[None], self.indices))
        sd = self.at_mode.flat_sd
        _, order = qr(F / np.where(sd > 0, sd, np.inf), mode="r", pivoting=True)
        return np.sort(order[: self.at_mode.rank])
