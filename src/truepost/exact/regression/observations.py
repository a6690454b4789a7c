"""A regression's data, as the rows [X y] / sd of a least-squares problem."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from truepost.exact.regression.triangle import Chunks, by_cholesky, by_householder
from truepost.kernels import compensated
from truepost.kernels.decorrelate import decorrelate
from truepost.layout import Array
from truepost.models.regression import Regression

# A chunk of this many numbers stays in the processor's cache.
CHUNK_SIZE = 40_000
SQRT_TWO_PI = math.sqrt(2 * math.pi)
# The check of a default prior and the fit then share one `triangle`.
_of_model: "WeakKeyDictionary[Regression, Observations]" = WeakKeyDictionary()


@dataclass(eq=False)
class Observations:
    """y = X θ + noise, with NaN in y for a gap. X is (N, d) and y is (N,).

    `noise` is an sd, as a scalar or like y. If it is 3-D, it holds the covariances of the groups of
    consecutive rows that are measured together: one for all groups, or one for each.
    """

    X: Array
    y: Array
    noise: Array

    @staticmethod
    def of(model: Regression) -> "Observations":
        """An unknown noise_sd stands at 1."""
        if model.noise_cov is None:
            return _of_model.setdefault(model, Observations.flattened(model.X, model.y, model.row_sd))
        X = model.X.reshape(-1, model.X.shape[-1])
        cov = model.noise_cov.reshape(-1, *model.noise_cov.shape[-2:])
        return _of_model.setdefault(model, Observations(X, model.y.ravel(), cov))

    @staticmethod
    def flattened(X: Array, y: Array, sd: Array) -> "Observations":
        sd = np.broadcast_to(sd, y.shape).ravel() if sd.ndim else sd
        return Observations(X.reshape(-1, X.shape[-1]), y.ravel(), sd)

    @staticmethod
    def joined(batches: Sequence["Observations"]) -> "Observations":
        if len(batches) == 1:
            return batches[0]
        parts = [batch.independent for batch in batches]
        X, y = np.concatenate([part.X for part in parts]), np.concatenate([part.y for part in parts])
        return Observations(X, y, np.concatenate([np.full(part.y.shape, part.noise) for part in parts]))

    def first(self, count: int) -> "Observations":
        data = self.independent
        return Observations(
            data.X[:count], data.y[:count], data.noise[:count] if data.noise.ndim else data.noise
        )

    @cached_property
    def count(self) -> int:
        return len(self.y) - int(np.count_nonzero(np.isnan(self.y)))

    @property
    def independent(self) -> "Observations":
        """The same likelihood, from rows with independent noises."""
        return self if self.noise.ndim < 3 else self._decorrelated

    @cached_property
    def _decorrelated(self) -> "Observations":
        m, d = self.noise.shape[-1], self.X.shape[-1]
        y, X, sd = decorrelate(self.y.reshape(-1, m), self.X.reshape(-1, m, d), self.noise)
        return Observations.flattened(X, y, sd)

    @property
    def log_constant(self) -> float:
        """The log of the likelihood's constant factor: -Σ log(√(2π) sd)."""
        sd = self.independent.noise
        if sd.ndim:
            return -float(np.log(SQRT_TWO_PI * sd[~np.isnan(self.y)]).sum())
        return -self.count * math.log(SQRT_TWO_PI * float(sd))

    def rows(self) -> Array:
        """[X y] / sd, with zeros for a gap."""
        data = self.independent
        rows = np.concatenate([data.X, data.y[:, None]], axis=1) / data.noise[..., None]
        rows[np.isnan(data.y)] = 0.0
        return rows

    @cached_property
    def triangle(self) -> tuple[Array, float]:
        """R, (d+1, d+1), with RᵀR = [X y]ᵀ [X y] / sd²; and how many times a QR's its rounding errors are."""
        (count, d), sd = self.X.shape, self.independent.noise
        fast = by_cholesky(self._chunks, d) if count > d and count * d >= CHUNK_SIZE else None
        R, magnification = fast or (by_householder(self._chunks(), d), 1.0)
        return (R if sd.ndim else R / sd), magnification

    def _chunks(self) -> Chunks:
        """X and y without gaps. They are divided by the sd, unless it is the same for all."""
        data = self.independent
        for part in self._parts():
            X, y = data.X[part], data.y[part]
            if data.noise.ndim:
                X, y = X / data.noise[part, None], y / data.noise[part]
            seen = ~np.isnan(y)
            yield (X, y) if seen.all() else (X[seen], y[seen])

    def transformed(self, high: Array, low: Array) -> "Observations":
        """With [X y] (high + low) for [X y]. The product keeps its digits however much its terms cancel."""
        product, gaps = np.empty((len(self.y), high.shape[1])), np.isnan(self.y)
        # Rows are brought near the scale on which they count, by powers of two, which round nothing.
        scale = np.broadcast_to(np.ldexp(1.0, np.frexp(self.independent.noise)[1]), self.y.shape)[:, None]
        for part in self._parts():
            rows = (
                np.where(gaps[part, None], 0.0, np.column_stack([self.X[part], self.y[part]])) / scale[part]
            )
            product[part] = (compensated.matmul(rows, high)[0] + rows @ low) * scale[part]
        return replace(self, X=product[:, :-1], y=np.where(gaps, np.nan, product[:, -1]))

    def residuals(self, theta: Array) -> "Observations":
        """With y - X θ for y."""
        weights = np.append(-theta, 1.0)[:, None]
        return replace(self, y=self.transformed(weights, np.zeros_like(weights)).y)

    def _parts(self) -> Iterator[slice]:
        length = max(CHUNK_SIZE // max(self.X.shape[1], 1), 8 * self.X.shape[1])
        return (slice(start, start + length) for start in range(0, len(self.y), length))
