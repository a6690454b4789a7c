"""The default route for a trajectory: the Kalman filter and a smoother, in O(T)."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import read_only
from truepost.exact.trajectory.balance import balanced, natural_units
from truepost.exact.trajectory.filter import CANCELLED
from truepost.exact.trajectory.forward import Forward, forward, kernel_size, operations, run, system_of
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.exact.trajectory.smoother import link_products, run_pairs, run_smoother
from truepost.exact.trajectory.whitening import Whitening
from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import white_logpdf

# Where sds cancel by this factor, float64 keeps seven digits.
MAX_SHARPNESS = 5e8
# From this size on, BLAS beats the kernels.
WIDE_STATE = 40


class KalmanPosterior(TrajectoryPosterior):
    def __init__(self, model: Trajectory) -> None:
        self.model = model
        self._extended: Forward | None = None
        self._mean, self._step_cov = _wide_moments(model) or self._smoothed_moments()

    def _smoothed_moments(self) -> tuple[Array, Array]:
        moments = _moments(self._forward)
        if not _outruns_float64(self._forward, *moments):
            return moments
        self._extended = forward(self.model, dtype=np.longdouble)
        return _moments(self._extended)

    @property
    def _precise(self) -> Forward:
        return self._extended or self._forward

    @cached_property
    def _roots(self) -> Array:
        return _smooth(self._precise, keep_roots=True)[2]

    @cached_property
    def _products(self) -> Array:
        return link_products(self._precise.links)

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
        U, L, n = self._roots[1:, 1:], self._precise.beliefs[:, 1:], self._mean.shape[1]
        varies = self.flat_sd.reshape(-1, 1, n) > 0
        early = U @ self._precise.links[1:, 1 : n + 1] @ L[:-1] * varies[:-1]
        return (early.mT @ (U @ L[1:] * varies[1:])).astype(float, copy=False)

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
            tables = self._precise.beliefs, self._roots, self._products
            across = np.empty(count, self._roots.dtype)
            run_pairs(
                count * n * n * len(self._mean).bit_length() / 2, *tables, early[apart], late[apart], across
            )
            out[apart] = across
        return out

    def _dense_cov(self) -> Array:
        (steps, n), L, links = self._mean.shape, self._precise.beliefs[:, 1:], self._precise.links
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


def _wide_moments(model: Trajectory) -> tuple[Array, Array] | None:
    if len(model.initial_mean) < WIDE_STATE:
        return None
    # It needs SciPy, which a small job does without.
    from truepost.exact.trajectory.tridiagonal import tridiagonal_moments

    return tridiagonal_moments(system_of(model))


def _moments(found: Forward) -> tuple[Array, Array]:
    means, covs, _ = _smooth(found)
    if isinstance(found.centre, np.ndarray):
        means += found.centre
    if found.system.has_exact_readings:
        step, state = np.nonzero(_fixed_by_readings(found, covs))
        covs[step, state] = covs[step, :, state] = 0.0
    return means.astype(float, copy=False), covs.astype(float, copy=False)


def _outruns_float64(found: Forward, means: Array, covs: Array) -> bool:
    """Whether the rounding errors of a very sharp reading reach the answer, and a wider type is at hand."""
    if found.sharpness < MAX_SHARPNESS or np.longdouble().itemsize == 8:
        return False
    sd = np.sqrt(covs.diagonal(0, 1, 2))
    filtered = np.abs(found.beliefs[:, 0] + found.centre)
    mean_cancels = (sd > 0) & (filtered > np.maximum(MAX_SHARPNESS * sd, 4 * np.abs(means)))
    return bool(mean_cancels.any()) or _stays_wide(found, sd.max(0))


def _stays_wide(found: Forward, sd: Array) -> bool:
    """The errors lie along the wide sources, so they go if later readings narrow all of those."""
    is_kept = sd * found.sharpness > MAX_SHARPNESS * found.widest_sd
    if len(sd) == 1 or not is_kept.any():
        return False
    # A state may also keep an sd that was never wide. The units are rough, so this test has a margin.
    system, (state_unit, reading_unit) = found.system, natural_units(found.system)
    noise = np.where(system.noise_sd > 0, system.noise_sd, found.innovation_sds) / reading_unit
    return bool(
        (is_kept & (sd / state_unit > MAX_SHARPNESS / 50 * noise[noise > 0].min(initial=np.inf))).any()
    )


def _smooth(found: Forward, keep_roots: bool = False) -> tuple[Array, Array, Array]:
    steps, _, n = found.beliefs.shape
    shapes = (steps, n), (steps, n, n), (steps * keep_roots, n + 1, n)
    means, covs, roots = (np.empty(shape, found.beliefs.dtype) for shape in shapes)
    run_smoother(
        operations(found.system), kernel_size(found.system), found.beliefs, found.links, means, covs, roots
    )
    return means, covs, roots


def _fixed_by_readings(found: Forward, covs: Array) -> NDArray[np.bool_]:
    """(T, n): where noise-free readings fix a state, and leave a rounding error for its variance."""
    variances = covs.diagonal(0, 1, 2)
    cancelled = (variances > 0) & (variances <= (CANCELLED * found.widest_sd) ** 2)
    if not cancelled.any():
        return cancelled
    # Very sharp readings or a decay could do the same.
    plain = run(balanced(found.system))
    L = plain.beliefs[:, 1:]
    return cancelled & (_smooth(plain)[1].diagonal(0, 1, 2) <= CANCELLED**2 * np.einsum("kji,kji->ki", L, L))
