"""A regression in square-root information form, to which rows can be added."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from truepost.exact.regression.compress import MAX_QR_CONDITION, Rows, compress, conditions
from truepost.kernels import Tiered
from truepost.layout import Array
from truepost.linalg import diagonal_signs, root, root_inverse
from truepost.models.regression import Regression

# Past this, the rounding errors that a QR spreads over the rows' zeros show in the posterior.
MAX_COMPRESSED_CONDITION = 1e9


@dataclass(frozen=True, eq=False)
class Fit:
    """With θ = centre + z G, the joint density of θ and the data is a constant times exp(-|R [z, -1]|² / 2).

    G is the prior's root, less its zero rows, so z has independent N(·, 1) priors. Under a flat prior G is
    None and stands for I. `data` is R without the prior, and for θ - centre. Both are upper triangular.
    """

    centre: Array
    G: Array | None
    R: Array
    data: Array
    log_scale: float

    def spread(self, z: Array) -> Array:
        return z if self.G is None else z @ self.G

    def with_all(self, rows: Rows) -> "Fit":
        """Adds all rows at once to a fit that has none: the precision becomes P₀⁻¹ + XᵀX / σ²."""
        data = np.zeros_like(self.data)
        factor = compress(rows)
        data[: len(factor)] = factor * diagonal_signs(factor)[:, None]
        if not rows.is_centred:
            data[:, -1] -= data[:, :-1] @ self.centre
        R = data
        if self.G is not None:
            # Householder's QR is faster than rotations, and as exact unless the result is badly conditioned.
            R = lapack.dtpqrt(0, min(len(self.R), 32), self.R, self._for_z(data))[0]
            R = np.multiply(R, diagonal_signs(R)[:, None], order="C")
            condition = conditions(R[:-1, :-1]).max(initial=0)
            if condition > MAX_COMPRESSED_CONDITION:
                return self.with_each(rows)
            if condition > MAX_QR_CONDITION:
                R = _rotate_in(self.R, self._for_z(data))
        return Fit(self.centre, self.G, R, data, self.log_scale + rows.log_scale)

    def with_each(self, rows: Rows) -> "Fit":
        """Adds one row after another: each posterior is the next prior."""
        columns = self._columns(rows)
        data = _rotate_in(self.data, columns)
        R = data if self.G is None else _rotate_in(self.R, self._for_z(columns))
        return Fit(self.centre, self.G, R, data, self.log_scale + rows.log_scale)

    def stages(self, rows: Rows) -> Array:
        """R after each row of `with_each`."""
        kept = np.empty((len(rows.y), *self.R.shape))
        _rotate_in(self.R, self._for_z(self._columns(rows)), kept)
        return kept

    def centred_at(self, z: Array) -> "Fit":
        """The same fit without rows, about another centre."""
        R, centre = self.R.copy(), self.centre + self.spread(z)
        if self.G is not None:
            # The centre is rounded, and the prior must not move with it.
            R[:, -1] -= R[:, :-1] @ ((centre - self.centre) @ root_inverse(self.G))
        return replace(self, centre=centre, R=R)

    def _columns(self, rows: Rows) -> Array:
        columns = np.empty((len(rows.y), len(self.centre) + 1))
        columns[:, :-1], columns[:, -1] = (
            rows.X,
            rows.y if rows.is_centred else rows.y - rows.X.dot(self.centre),
        )
        columns /= rows.sd[..., None]
        return columns

    def _for_z(self, columns: Array) -> Array:
        if self.G is None:
            return columns
        return np.concatenate([columns[:, :-1].dot(self.G.T), columns[:, -1:]], axis=1)


def prior_fit(model: Regression) -> Fit:
    empty = np.zeros((len(model.prior_mean) + 1,) * 2)
    if model.prior_cov is None:
        return Fit(np.zeros_like(model.prior_mean), None, empty, empty, 0.0)
    G = root(model.prior_cov)
    G = G[G.any(1)]
    return Fit(model.prior_mean, G, np.diag(np.append(np.ones(len(G)), 0.0)), empty, 0.0)


def _rotate_in(R: Array, rows: Array, kept: Array | None = None) -> Array:
    R = R.copy()
    _run_rotations(rows.size * len(R) / 4, R, rows, np.empty((0, *R.shape)) if kept is None else kept)
    return R


@Tiered
def _run_rotations(R: Array, rows: Array, kept: Array) -> None:
    """Givens rotations, which keep the digits of a small row beside a large one. NaN marks a gap."""
    size = len(R)
    row = np.empty(size)
    for k in range(len(rows)):
        for j in range(size):
            row[j] = rows[k, j]
        for i in range(0 if math.isnan(row[-1]) else size):
            if row[i] == 0:
                continue
            larger = max(abs(row[i]), R[i, i])
            a, b = R[i, i] / larger, row[i] / larger
            length = math.sqrt(a * a + b * b)
            cos, sin = a / length, b / length
            upper, lower = R[i, i:], row[i:]
            for j in range(size - i):
                upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
        if len(kept):
            for i in range(size):
                for j in range(size):
                    kept[k, i, j] = R[i, j]
