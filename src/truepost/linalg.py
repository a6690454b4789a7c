"""Cholesky factors of covariances that may be singular. Ranks are judged on correlations, free of units."""

import numpy as np

from truepost.accuracy import EPS
from truepost.layout import Array

# Cholesky's pivots are trusted to show full rank while each keeps this share of its sd.
CLEAR_PIVOT = 1e-2


def cholesky_factor(cov: Array, rank: int | None = None) -> Array:
    """Upper-triangular G with GᵀG = cov, for a matrix or a stack. Its non-zero rows are independent."""
    size = cov.shape[-1]
    sd = np.sqrt(cov.diagonal(0, -2, -1))
    if np.count_nonzero(cov) == np.count_nonzero(sd):
        return np.sqrt(cov)
    cholesky = _cholesky(cov, sd)
    if cholesky is not None and (cholesky.diagonal(0, -2, -1) >= CLEAR_PIVOT * sd).all():
        return cholesky
    scale = _reciprocal(sd)
    values, vectors = np.linalg.eigh(cov * scale[..., :, None] * scale[..., None, :])
    # A negative eigenvalue shows how much rounding the matrix has been through.
    noise = np.maximum(4 * np.sqrt(size) * EPS * values[..., -1:], -2 * values[..., :1])
    kept = values > noise if rank is None else (np.arange(size) >= size - rank) & (values > 0)
    if cholesky is not None and np.count_nonzero(kept) == np.count_nonzero(sd):
        return cholesky
    rows = np.sqrt(np.where(kept, values, 0))[..., None] * vectors.mT
    factor = np.linalg.qr(rows[..., ::-1, :], mode="r")
    return factor * diagonal_signs(factor)[..., None] * sd[..., None, :]


def _cholesky(cov: Array, sd: Array) -> Array | None:
    """With a row of zeros for each variance of zero. None if the rest is not positive definite."""
    try:
        if np.count_nonzero(sd) == sd.size:
            return np.linalg.cholesky(cov, upper=True)
        is_fixed = (sd == 0)[..., None]
        return np.linalg.cholesky(cov + is_fixed * np.eye(cov.shape[-1]), upper=True) * ~is_fixed
    except np.linalg.LinAlgError:
        return None


def factor_inverse(factor: Array) -> Array:
    """W with (z G) W = z, apart from the entries of z for the zero rows of G, which come out as zero."""
    scale = _reciprocal(np.linalg.norm(factor, axis=-2))
    scaled = factor * scale[..., None, :]
    if factor.shape[-2] == factor.shape[-1] and np.diagonal(factor, axis1=-2, axis2=-1).all():
        return scale[..., None] * np.linalg.inv(scaled)
    return scale[..., None] * np.linalg.pinv(scaled, rtol=1e-12) * factor.any(-1)[..., None, :]


def diagonal_signs(factor: Array) -> Array:
    return np.where(np.diagonal(factor, axis1=-2, axis2=-1) < 0, -1.0, 1.0)


def triangle(rows: Array) -> Array:
    """R with RᵀR = rowsᵀ rows. Large rows go first, so that small ones keep their digits."""
    return np.linalg.qr(rows[np.argsort(-np.abs(rows).max(1, initial=0), kind="stable")], mode="r")


def log_determinant(factor: Array) -> float:
    """Of a triangular matrix, in absolute value."""
    return float(np.log(np.abs(np.diagonal(factor, axis1=-2, axis2=-1))).sum())


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
