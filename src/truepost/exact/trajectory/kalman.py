"""The default route for a trajectory: the Kalman filter and a smoother, in O(T)."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import read_only
from truepost.exact.trajectory.filter import CANCELLED
from truepost.exact.trajectory.forward import Forward, kernel_size, operations, run
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.exact.trajectory.smoother import link_products, run_pairs, run_smoother
from truepost.exact.trajectory.whitening import Whitening
from truepost.layout import Array, Indices
from truepost.posterior.base import white_logpdf
from truepost.statements.trajectory import Trajectory


class KalmanPosterior(TrajectoryPosterior):
    def __init__(self, model: Trajectory) -> None:
        self.model = model
        self._mean, self._step_cov, _ = _smooth(self._forward)
        if isinstance(self._forward.centre, np.ndarray):
            self._mean += self._forward.centre
        if not self._forward.system.noise_sd.all():
            step, state = np.nonzero(_fixed_by_readings(self._forward, self._step_cov))
            self._step_cov[step, state] = self._step_cov[step, :, state] = 0.0

    @cached_property
    def _roots(self) -> Array:
        return _smooth(self._forward, keep_roots=True)[2]

    @cached_property
    def _products(self) -> Array:
        return link_products(self._forward.links)

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self._forward, self._mean)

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
        U, L, n = self._roots[1:, 1:], self._forward.beliefs[:, 1:], self._mean.shape[1]
        varies = self.flat_sd.reshape(-1, 1, n) > 0
        return (U @ self._forward.links[1:, 1 : n + 1] @ L[:-1] * varies[:-1]).mT @ (U @ L[1:] * varies[1:])

    @property
    def log_evidence(self) -> float:
        return self._forward.log_evidence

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
        return white_logpdf(self.whiten(flat)) - self._whitening.log_volume

    def pair_cov(self, first: Indices, second: Indices) -> Array:
        varies = (self.flat_sd[first] > 0) & (self.flat_sd[second] > 0)
        first, second = (np.asarray(entry, dtype=np.intp) % self._mean.size for entry in (first, second))
        early, late, n = np.minimum(first, second), np.maximum(first, second), self._mean.shape[1]
        out = np.where(varies, self._step_cov[early // n, early % n, late % n], 0.0)
        apart = (early // n != late // n) & varies
        if count := np.count_nonzero(apart):
            across, tables = np.empty(count), (self._forward.beliefs, self._roots, self._products)
            run_pairs(
                count * n * n * len(self._mean).bit_length() / 2, *tables, early[apart], late[apart], across
            )
            out[apart] = across
        return out

    def _dense_cov(self) -> Array:
        (steps, n), L, links = self._mean.shape, self._forward.beliefs[:, 1:], self._forward.links
        U, size = self._roots[:, 1:], steps * n
        gains, F = (U @ L).mT @ U, links[:, 1 : n + 1]
        # Column block j holds what z[k] adds to x[j], as k moves on.
        effects, cov = np.empty((n, 0)), np.empty((size, size))
        for k in range(steps):
            past, now = slice(k * n), slice(k * n, k * n + n)
            effects = np.concatenate([F[k].dot(effects), L[k]], axis=1)
            block = gains[k].dot(effects[:, past])
            cov[now, past], cov[past, now], cov[now, now] = block, block.T, self._step_cov[k]
        cov[self.flat_sd == 0] = cov[:, self.flat_sd == 0] = 0.0
        return cov


def _smooth(forward: Forward, keep_roots: bool = False) -> tuple[Array, Array, Array]:
    steps, _, n = forward.beliefs.shape
    out = np.empty((steps, n)), np.empty((steps, n, n)), np.empty((steps * keep_roots, n + 1, n))
    run_smoother(
        operations(forward.system), kernel_size(forward.system), forward.beliefs, forward.links, *out
    )
    return out


def _fixed_by_readings(forward: Forward, covs: Array) -> NDArray[np.bool_]:
    """(T, n): where later noise-free readings fix a state, and leave a rounding error for its variance."""
    system, L, variances = forward.system, forward.beliefs[:, 1:], covs.diagonal(0, 1, 2)
    cancelled = (variances > 0) & (variances <= CANCELLED**2 * np.einsum("kji,kji->ki", L, L))
    is_noisy = (system.noise_sd > 0) & ~np.isnan(system.y)
    if not (cancelled.any() and is_noisy.any()):
        return cancelled
    # Very sharp readings could do the same, so the state must stay fixed without them.
    exact_only = run(system._replace(y=read_only(np.where(is_noisy, np.nan, system.y))))
    covs = _smooth(exact_only)[1]
    return cancelled & (_fixed_by_readings(exact_only, covs) | (covs.diagonal(0, 1, 2) == 0))
