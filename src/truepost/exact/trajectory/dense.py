"""Three methods for a trajectory on the lifted matrices (Barfoot, State Estimation for Robotics, ch. 3).

They are there to be read and compared. Each answer is held against the default method's, and refused if
rounding has moved it.
"""

import numpy as np
from scipy.linalg import block_diag, cho_solve, lapack, solve_triangular

from truepost.exact.confirmed import refusal
from truepost.exact.trajectory.confirmed import DenseTrajectory, confirmed
from truepost.exact.trajectory.lifted import lift
from truepost.layout import Array
from truepost.linalg import log_determinant
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import white_logpdf


@np.errstate(all="ignore")
def covariance_form(model: Trajectory) -> DenseTrajectory:
    """Conditions the joint Gaussian of x and y: K = P Cᵀ (C P Cᵀ + R)⁻¹."""
    lifted = lift(model)
    P, C, R = lifted.cov, lifted.C, lifted.R
    S = _cholesky("the covariance of y", C @ P @ C.T + R)
    K = _solve(S, C @ P).T
    innovation = lifted.y - C @ lifted.mean
    mean = lifted.mean + K @ innovation
    cov = P - K @ C @ P
    return confirmed(model, mean, cov, _normal_logpdf(innovation, S))


@np.errstate(all="ignore")
def information_form(model: Trajectory) -> DenseTrajectory:
    """Adds precisions: Λ = A⁻ᵀ Q⁻¹ A⁻¹ + Cᵀ R⁻¹ C, and Λ mean = A⁻ᵀ Q⁻¹ v + Cᵀ R⁻¹ y."""
    lifted = lift(model)
    B, v, C, y = lifted.A_inverse, lifted.v, lifted.C, lifted.y
    Q, R = _cholesky("initial_cov or process_cov", lifted.Q), _cholesky("observation_cov", lifted.R)
    precision = _cholesky("the precision", B.T @ _solve(Q, B) + C.T @ _solve(R, C))
    # One Newton step finds the mean, and a second takes off the first one's rounding errors.
    mean = np.zeros(len(precision))
    for _ in range(2):
        mean = mean + _solve(precision, B.T @ _solve(Q, v - B @ mean) + C.T @ _solve(R, y - C @ mean))
    cov = _solve(precision, np.eye(len(mean)))

    # p(y) = p(x) p(y | x) / p(x | y), at x = mean.
    log_joint = _normal_logpdf(B @ mean - v, Q) + _normal_logpdf(y - C @ mean, R)
    log_posterior = white_logpdf(np.zeros_like(mean)) + log_determinant(precision)
    return confirmed(model, mean, cov, log_joint - log_posterior)


@np.errstate(all="ignore")
def map_form(model: Trajectory) -> DenseTrajectory:
    """Finds the mode: least squares for H x ≈ z with covariance W, by a QR of the whitened system."""
    lifted = lift(model)
    z, H = np.concatenate([lifted.v, lifted.y]), np.vstack([lifted.A_inverse, lifted.C])
    W = block_diag(_cholesky("initial_cov or process_cov", lifted.Q), _cholesky("observation_cov", lifted.R))
    if len(H) < H.shape[1]:
        raise refusal("the least-squares system has fewer rows than states")
    orthogonal, U = np.linalg.qr(_whitened(W, H))
    inverse, failed = lapack.dtrtri(U)
    if failed:
        raise refusal("the least-squares system is singular, or nearly so")
    mean = inverse @ (orthogonal.T @ _whitened(W, z))

    log_posterior = white_logpdf(np.zeros_like(mean)) + log_determinant(U)
    return confirmed(model, mean, inverse @ inverse.T, _normal_logpdf(z - H @ mean, W) - log_posterior)


def _cholesky(name: str, matrix: Array) -> Array:
    """The lower factor."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise refusal(f"{name} is singular, or nearly so")
    return factor


def _solve(cholesky: Array, right: Array) -> Array:
    return cho_solve((cholesky, True), right, check_finite=False)


def _whitened(cholesky: Array, values: Array) -> Array:
    return solve_triangular(cholesky, values, lower=True, check_finite=False)


def _normal_logpdf(deviation: Array, cholesky: Array) -> float:
    return float(white_logpdf(_whitened(cholesky, deviation)) - log_determinant(cholesky))
