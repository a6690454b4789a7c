"""A regression with unknown noise, as rows of a least-squares problem in its prior's coordinates."""

import numpy as np
from scipy.linalg.lapack import dgeqrt

from truepost.errors import NotExactError
from truepost.layout import Array
from truepost.posterior.basis import Basis
from truepost.posterior.gaussian import Gaussian
from truepost.statements.regression import Regression

EPS = np.finfo(float).eps
BLOCK_ROWS = 4096


def observed_rows(model: Regression) -> Array:
    """[X y], (n, d + 1), with the gaps left out."""
    rows = np.column_stack([model.X.reshape(-1, model.X.shape[-1]), model.y.ravel()])
    gaps = np.isnan(rows[:, -1])
    return rows[~gaps] if gaps.any() else rows


def triangle(rows: Array) -> Array:
    """The square R of a QR decomposition, taken in blocks that stay in cache."""
    width = rows.shape[1]
    R = np.zeros((width, width))
    for start in range(0, len(rows), BLOCK_ROWS):
        stacked = np.vstack([R, rows[start : start + BLOCK_ROWS]])
        R = np.triu(dgeqrt(min(width, 8), stacked)[0][:width])
    return R


def compress(rows: Array) -> Array:
    """`triangle`, with a residual that is mere rounding set to zero, as a perfect fit's is."""
    R = triangle(rows)
    if abs(R[-1, -1]) <= 16 * EPS * np.linalg.norm(R[:, -1]):
        R[-1, -1] = 0
    return R


def prior_basis(model: Regression, R: Array) -> Basis:
    """Coordinates in which the prior is N(0, I). Under a flat prior, the columns of X get length 1."""
    d = len(model.prior_mean)
    if model.prior_cov is not None:
        prior = Gaussian(np.zeros(d), model.prior_cov)
        log_volume = -float(prior.flat_logpdf(np.zeros(d))) - prior.rank * np.log(2 * np.pi) / 2
        columns = prior.unwhiten(np.eye(prior.rank)).T
        return Basis(model.prior_mean, columns, prior.whiten(np.eye(d)), log_volume)
    lengths = np.linalg.norm(R[:, :-1], axis=0)
    if not lengths.all() or np.linalg.svd(R[:, :-1] / lengths, compute_uv=False)[-1] < 100 * d * EPS:
        raise NotExactError(
            "the posterior is improper: the prior is flat, and the data do not determine every coefficient "
            "(the columns of X are collinear, or there are too few rows)"
        )
    return Basis(np.zeros(d), np.diag(1 / lengths), np.diag(lengths), -np.log(lengths).sum())


def in_basis(rows: Array, basis: Basis) -> Array:
    """Rows [X y] for θ become the rows for z."""
    X, y = rows[:, :-1], rows[:, -1]
    return np.column_stack([X @ basis.columns, y - X @ basis.origin])
