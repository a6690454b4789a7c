"""The posterior of a trajectory by the default method: the Kalman filter and a smoother, in O(T)."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from truepost.arrays import read_only
from truepost.exact.trajectory.answer import Answer, Chain
from truepost.exact.trajectory.fast import StateSpace
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.exact.trajectory.refinement import refined
from truepost.exact.trajectory.whitening import Whitening
from truepost.kernels.kalman_smoother import link_products, run_pairs
from truepost.layout import Array, Indices
from truepost.linalg import log_determinant
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import white_logpdf

# From this size on, BLAS beats the kernels.
WIDE_STATE = 40


class KalmanPosterior(TrajectoryPosterior):
    def __init__(self, model: Trajectory) -> None:
        self.model = model
        moments = _wide_moments(model) if len(model.initial_mean) >= WIDE_STATE else None
        if moments is None:
            moments = self._answer.mean, self._answer.cov, self._answer.error
        self._mean, self._step_cov, self.error = moments

    @cached_property
    def _answer(self) -> Answer:
        return refined(self.model, "smoothed")

    @property
    def _chain(self) -> Chain:
        assert self._answer.chain
        return self._answer.chain

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self._chain, self._mean)

    @property
    def flat_mean(self) -> Array:
        return self._mean.ravel()

    @cached_property
    def flat_sd(self) -> Array:
        return np.sqrt(np.diagonal(self._step_cov, axis1=1, axis2=2)).ravel()

    @property
    def step_cov(self) -> Array:
        return read_only(self._step_cov)

    @cached_property
    def lag_cov(self) -> Array:
        """(U[k+1] F[k] L[k])ᵀ U[k+1] L[k+1]"""
        U, F, L = self._chain.U[1:], self._chain.F[:-1], self._chain.L
        varies = self.flat_sd.reshape(len(L), 1, -1) > 0
        return (U @ F @ L[:-1] * varies[:-1]).mT @ (U @ L[1:] * varies[1:])

    @property
    def log_evidence(self) -> float:
        return self._answer.log_evidence

    @property
    def rank(self) -> int:
        return self._whitening.rank

    def whiten(self, flat: Array) -> Array:
        return self._whitening.to_white.apply(flat)

    def unwhiten(self, white: Array) -> Array:
        flat = self._whitening.from_white.apply(white)
        fixed = np.flatnonzero(self.flat_sd == 0)
        flat[..., fixed] = self.flat_mean[fixed]
        return flat

    def flat_logpdf(self, flat: Array) -> Array:
        return white_logpdf(self.whiten(flat)) - self._log_volume

    @cached_property
    def _log_volume(self) -> float:
        """Half the log determinant of the covariance. It follows from p(x | y) = p(x, y) / p(y) at zero."""
        model, system = self.model, StateSpace.of(self.model).system()
        sds = np.broadcast_to(system.noise_sd, model.y.shape)[~np.isnan(model.y)]
        if self.rank < self._mean.size or not sds.all():
            return self._whitening.log_volume()
        means = "y", "initial_mean", "inputs", "observation_offset"
        zero = replace(model, **{name: 0 * getattr(model, name) for name in means})
        G = np.broadcast_to(system.G, (len(model.y) - 1, *system.G.shape[1:]))
        noises = (
            log_determinant(system.initial[1:]) + log_determinant(G) + np.log(np.sqrt(2 * np.pi) * sds).sum()
        )
        return noises + refined(zero, "evidence").log_evidence

    @cached_property
    def _pair_tables(self) -> tuple[Array, Array, Array]:
        return self._chain.L.copy(), self._chain.U, link_products(self._chain.F[:-1])

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        varies = (self.flat_sd[first] > 0) & (self.flat_sd[second] > 0)
        first, second = (np.asarray(entry, dtype=np.intp) % self._mean.size for entry in (first, second))
        early, late, n = np.minimum(first, second), np.maximum(first, second), self._mean.shape[1]
        out = np.where(varies, self._step_cov[early // n, early % n, late % n], 0.0)
        apart = (early // n != late // n) & varies
        if count := np.count_nonzero(apart):
            across, operations = np.empty(count), count * n * n * len(self._mean).bit_length() / 2
            run_pairs(operations, *self._pair_tables, early[apart], late[apart], across)
            out[apart] = across
        return out

    def _dense_cov(self) -> Array:
        (steps, n), U, F, L = self._mean.shape, self._chain.U, self._chain.F, self._chain.L
        gains, size = (U @ L).mT @ U, steps * n
        # Column block j holds what z[k] adds to x[j], as k moves on.
        effects, cov = np.empty((n, 0)), np.empty((size, size))
        for k in range(steps):
            past, now = slice(k * n), slice(k * n, k * n + n)
            effects = np.concatenate([F[k - 1].dot(effects), L[k]], axis=1)
            block = gains[k].dot(effects[:, past])
            cov[now, past], cov[past, now], cov[now, now] = block, block.T, self._step_cov[k]
        cov[self.flat_sd == 0] = cov[:, self.flat_sd == 0] = 0.0
        return cov


def _wide_moments(model: Trajectory) -> tuple[Array, Array, float] | None:
    # It needs SciPy, which a small job does without.
    from truepost.exact.trajectory.tridiagonal import tridiagonal_moments

    return tridiagonal_moments(StateSpace.of(model))
