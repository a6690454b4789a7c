"""Many rows of a regression, reduced to a triangle with the same sums of squares and products."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from truepost.exact.readings import independent_readings
from truepost.layout import Array
from truepost.linalg import triangle
from truepost.models.regression import Regression

# A chunk of this many numbers stays in the processor's cache.
CHUNK_SIZE = 40_000
# A QR loses as many digits as the condition has, and sums of products lose twice as many.
MAX_QR_CONDITION = 1e6
MAX_GRAM_CONDITION = 200.0
ROOT_TWO_PI = math.sqrt(2 * math.pi)


@dataclass(frozen=True, eq=False)
class Rows:
    """Independent readings y = X θ + N(0, sd²), with NaN in y for a gap. `sd` is a scalar or like y."""

    X: Array
    y: Array
    sd: Array
    # Whether the fit at its centre has already been taken off y.
    is_centred: bool = False

    @staticmethod
    def of(X: Array, y: Array, sd: Array) -> "Rows":
        """From readings of any shape."""
        return Rows(
            X.reshape(-1, X.shape[-1]), y.ravel(), np.broadcast_to(sd, y.shape).ravel() if sd.ndim else sd
        )

    def residuals(self, theta: Array) -> "Rows":
        """With y - X θ for y, worked out in extended precision where the machine has it."""
        fitted = np.einsum("ij,j->i", self.X, theta, dtype=np.longdouble)
        return Rows(self.X, (self.y - fitted).astype(float), self.sd, is_centred=True)

    @property
    def count(self) -> int:
        return len(self.y) - int(np.count_nonzero(np.isnan(self.y)))

    @property
    def log_scale(self) -> float:
        """The log of the constant factor in the readings' density."""
        if self.sd.ndim:
            return -float(np.log(ROOT_TWO_PI * self.sd[~np.isnan(self.y)]).sum())
        return -self.count * math.log(ROOT_TWO_PI * float(self.sd))

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """X and y without gaps. They are divided by the sd, unless it is the same for all."""
        length = max(CHUNK_SIZE // self.X.shape[1], 8 * self.X.shape[1])
        for start in range(0, len(self.y), length):
            part = slice(start, start + length)
            X, y = self.X[part], self.y[part]
            if self.sd.ndim:
                X, y = X / self.sd[part, None], y / self.sd[part]
            seen = ~np.isnan(y)
            yield (X, y) if seen.all() else (X[seen], y[seen])


def rows_of(model: Regression) -> Rows:
    X, y, sd = model.X, model.y, np.asarray(model.noise_sd)
    if model.noise_cov is not None:
        m, d = model.noise_cov.shape[-1], X.shape[-1]
        y, X, sd = independent_readings(
            y.reshape(-1, m), X.reshape(-1, m, d), model.noise_cov.reshape(-1, m, m)
        )
    return Rows.of(X, y, sd)


def compress(rows: Rows) -> Array:
    """R with RᵀR = [X y]ᵀ [X y] / sd²."""
    factor = _cholesky_qr(rows)
    if factor is None:
        factor = np.empty((0, rows.X.shape[1] + 1))
        for X, y in rows.chunks():
            factor = triangle(np.concatenate([factor, np.concatenate([X, y[:, None]], axis=1)]))
    return factor if rows.sd.ndim else factor / rows.sd


def _cholesky_qr(rows: Rows) -> Array | None:
    """The triangle of the rows' chunks, from sums of products, which is several times faster than a QR.

    If the columns are too alike, a second pass repeats it on those that the first made orthogonal.
    None where that too would lose digits, and for a small job.
    """
    if rows.X.size < CHUNK_SIZE or len(rows.y) <= rows.X.shape[1]:
        return None
    first, condition = _cholesky(rows.chunks(), rows.X.shape[1])
    if condition <= MAX_GRAM_CONDITION:
        return first
    if condition > MAX_QR_CONDITION:
        return None
    inverted = inverse(first)
    turn, last = np.ascontiguousarray(inverted[:-1, :-1]), inverted[:, -1]
    turned = ((X @ turn, X @ last[:-1] + y * last[-1]) for X, y in rows.chunks())
    second, condition = _cholesky(turned, rows.X.shape[1])
    return second @ first if condition <= MAX_GRAM_CONDITION else None


def _cholesky(chunks: Iterator[tuple[Array, Array]], d: int) -> tuple[Array, float]:
    """The upper factor of the sums of products, and its condition."""
    gram = np.zeros((d + 1, d + 1))
    with np.errstate(all="ignore"):
        for X, y in chunks:
            gram[:d, :d] += X.T @ X
            gram[d, :d] += y @ X
            gram[d, d] += y @ y
    squares = np.diag(gram)
    factor, failed = lapack.dpotrf(gram.T)
    if failed or not 1e-280 < squares.min() <= squares.max() < 1e280:
        return factor, np.inf
    return factor, conditions(factor).max()


def inverse(R: Array) -> Array:
    """Of an upper triangle, or of a stack of them."""
    return lapack.dtrtri(R)[0] if R.ndim == 2 and len(R) else np.linalg.inv(R)


def conditions(R: Array) -> Array:
    """For each column of a triangle: how many times it cancels, if the earlier columns are taken off it."""
    scaled = R / np.abs(R).max(-2, keepdims=True, initial=1e-300)
    diagonal = np.einsum("...ii->...i", scaled)
    np.maximum(diagonal, 1e-20, out=diagonal)
    return np.fmin(np.abs(inverse(scaled)).max(-2, initial=0), np.inf)
