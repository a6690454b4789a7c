"""Many rows of a regression, reduced to a triangle with the same sums of squares and products."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from truepost.exact.readings import independent_readings
from truepost.layout import Array
from truepost.posterior.roots import triangle
from truepost.statements.regression import Regression

# A chunk of this many numbers stays in the processor's cache.
CHUNK_SIZE = 40_000
# Sums of products lose the square of the condition number. Up to this one, they keep eleven digits.
MAX_GRAM_CONDITION = 300.0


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
        return len(self.y) - np.count_nonzero(np.isnan(self.y))

    @property
    def log_scale(self) -> float:
        """The log of the constant factor in the readings' density."""
        log_sd = np.log(self.sd[~np.isnan(self.y)]).sum() if self.sd.ndim else self.count * np.log(self.sd)
        return float(-log_sd - self.count * np.log(2 * np.pi) / 2)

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
    factor = _by_products(rows) if rows.X.size > CHUNK_SIZE and len(rows.y) > rows.X.shape[1] else None
    if factor is None:
        factor = np.empty((0, rows.X.shape[1] + 1))
        for X, y in rows.chunks():
            factor = triangle(np.vstack([factor, np.column_stack([X, y])]))
    return factor if rows.sd.ndim else factor / rows.sd


def _by_products(rows: Rows) -> Array | None:
    """Cholesky QR, which is several times faster than Householder's. None where it would be less exact.

    If the columns are too alike, a second pass repeats it on those that the first pass made orthogonal.
    """
    d = rows.X.shape[1]
    gram = np.zeros((d + 1, d + 1))
    with np.errstate(all="ignore"):
        for X, y in rows.chunks():
            gram[:d, :d] += X.T @ X
            gram[:d, d] += y @ X
            gram[d, d] += y @ y
    first, condition = _cholesky(gram)
    if condition <= MAX_GRAM_CONDITION:
        return first
    if not condition <= 1e7:
        return None
    inverse, gram = lapack.dtrtri(first)[0], np.zeros_like(gram)
    for X, y in rows.chunks():
        turned = np.column_stack([X, y]) @ inverse
        gram += turned.T @ turned
    second, condition = _cholesky(gram)
    return second @ first if condition <= MAX_GRAM_CONDITION else None


def _cholesky(gram: Array) -> tuple[Array, float]:
    """The upper factor, and an estimate of its condition number once its columns have unit length."""
    squares = np.diag(gram)
    factor, failed = lapack.dpotrf(gram)
    if failed or not 1e-280 < squares.min() <= squares.max() < 1e280:
        return factor, np.inf
    scaled = factor / np.sqrt(squares)
    reciprocal = lapack.dpocon(scaled, np.abs(scaled.T @ scaled).sum(0).max())[0]
    return factor, reciprocal**-0.5 if reciprocal else np.inf
