"""The textbook routes for a trajectory, on the lifted matrices. They refuse where they would lose digits."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, cho_solve, lapack, solve_triangular

from truepost.exact.trajectory.lifted import lift
from truepost.exact.trajectory.posterior import TrajectoryPosterior
from truepost.layout import Array
from truepost.linalg import log_determinant, root
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import white_logpdf
from truepost.posterior.gaussian import Gaussian

# The most that a route may magnify rounding errors by. This leaves six digits.
MAX_LOSS = 1e10


class LiftedPosterior(TrajectoryPosterior, Gaussian):
    def __init__(self, model: Trajectory, mean: Array, cov: Array, log_evidence: Array, rank: int) -> None:
        if (np.abs(mean) > MAX_LOSS / 10 * np.sqrt(np.diag(cov)))[np.diag(cov) > 0].any():
            raise _refusal("a mean is so many sds from zero that its last digits matter")
        self.model, self._mean, self._cov = model, mean, (cov + cov.T) / 2
        self._log_evidence, self._rank = float(log_evidence), rank

    @cached_property
    def factor(self) -> Array:
        factor = root(self._cov, self._rank)
        return factor[factor.any(1)]

    @property
    def log_evidence(self) -> float | None:
        return self._log_evidence

    @cached_property
    def step_cov(self) -> Array:
        entries = np.arange(len(self._mean)).reshape(len(self.model.y), -1, 1)
        return self.pair_cov(entries, entries.mT)

    @cached_property
    def lag_cov(self) -> Array:
        entries = np.arange(len(self._mean)).reshape(len(self.model.y), -1, 1)
        return self.pair_cov(entries[:-1], entries[1:].mT)


def covariance_form(model: Trajectory) -> LiftedPosterior:
    """Conditions the joint Gaussian of x and y: K = P Cᵀ (C P Cᵀ + R)⁻¹."""
    lifted = lift(model)
    P, C, R = lifted.cov, lifted.C, lifted.R
    S = _cholesky("the covariance of y", C @ P @ C.T + R)
    K = cho_solve((S, True), C @ P).T
    innovation = lifted.y - C @ lifted.mean
    mean = lifted.mean + K @ innovation
    cov = P - K @ C @ P
    log_evidence = white_logpdf(solve_triangular(S, innovation, lower=True)) - log_determinant(S)

    noise_free = len(R) - _rank(R)
    # Only noise-free readings can fix a state, and they leave a rounding error for its variance.
    fixed = (np.diag(cov) <= 1e-13 * np.diag(P)) & (noise_free > 0)
    if (np.diag(cov) < 10 * np.diag(P) / MAX_LOSS)[~fixed].any():
        raise _refusal("the prior is so much wider than the posterior that their difference is inexact")
    cov[fixed] = cov[:, fixed] = 0.0
    return LiftedPosterior(model, mean, cov, log_evidence, _rank(lifted.Q) - noise_free)


def information_form(model: Trajectory) -> LiftedPosterior:
    """Adds precisions: Λ = A⁻ᵀ Q⁻¹ A⁻¹ + Cᵀ R⁻¹ C, and Λ mean = A⁻ᵀ Q⁻¹ v + Cᵀ R⁻¹ y."""
    lifted = lift(model)
    B, C = lifted.A_inverse, lifted.C
    Q, R = _cholesky("initial_cov or process_cov", lifted.Q), _cholesky("observation_cov", lifted.R)
    precision = _cholesky("the precision", B.T @ cho_solve((Q, True), B) + C.T @ cho_solve((R, True), C))
    # One Newton step finds the mean, and a second takes off the first one's rounding errors.
    mean = np.zeros_like(lifted.v)
    for _ in range(2):
        motion, reading = lifted.v - B @ mean, lifted.y - C @ mean
        gradient = B.T @ cho_solve((Q, True), motion) + C.T @ cho_solve((R, True), reading)
        mean = mean + cho_solve((precision, True), gradient)
    cov = cho_solve((precision, True), np.eye(len(mean)))

    # p(y) = p(x) p(y | x) / p(x | y), at x = mean.
    log_prior = white_logpdf(solve_triangular(Q, B @ mean - lifted.v, lower=True)) - log_determinant(Q)
    log_likelihood = white_logpdf(solve_triangular(R, lifted.y - C @ mean, lower=True)) - log_determinant(R)
    log_posterior = white_logpdf(np.zeros_like(mean)) + log_determinant(precision)
    return LiftedPosterior(model, mean, cov, log_prior + log_likelihood - log_posterior, len(mean))


def map_form(model: Trajectory) -> LiftedPosterior:
    """Finds the mode: least squares for H x ≈ z with covariance W, by a QR of the whitened system."""
    lifted = lift(model)
    z, H = np.concatenate([lifted.v, lifted.y]), np.vstack([lifted.A_inverse, lifted.C])
    W = block_diag(_cholesky("initial_cov or process_cov", lifted.Q), _cholesky("observation_cov", lifted.R))
    z, H = solve_triangular(W, z, lower=True), solve_triangular(W, H, lower=True)
    orthogonal, U = np.linalg.qr(H)
    if lapack.dtrcon(U / np.linalg.norm(U, axis=0))[0] < 1 / MAX_LOSS:
        raise _refusal("the least-squares system is singular, or nearly so")
    mean = solve_triangular(U, orthogonal.T @ z)
    factor = solve_triangular(U, np.eye(len(mean)))

    log_joint = white_logpdf(z - H @ mean) - log_determinant(W)
    log_posterior = white_logpdf(np.zeros_like(mean)) + log_determinant(U)
    return LiftedPosterior(model, mean, factor @ factor.T, log_joint - log_posterior, len(mean))


def _cholesky(name: str, matrix: Array) -> Array:
    """The lower factor. The condition is judged on the correlations, which have no units."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if len(matrix) and not failed:
        sd = np.sqrt(np.diag(matrix))
        norm = np.linalg.norm(matrix / np.outer(sd, sd), 1)
        failed = not lapack.dpocon(factor / sd[:, None], norm, uplo="L")[0] >= 1 / MAX_LOSS
    if failed:
        raise _refusal(f"{name} is singular, or nearly so")
    return factor


def _rank(cov: Array) -> int:
    return int(root(cov).any(1).sum())


def _refusal(reason: str) -> ValueError:
    return ValueError(f'this route cannot solve the model: {reason}; use method="kalman"')
