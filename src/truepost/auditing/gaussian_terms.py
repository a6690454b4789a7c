"""The Gaussian factors of a model's joint density, against the array API."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from truepost.arrays import require_definite
from truepost.auditing.target import Namespace, Tensor, like
from truepost.layout import Array
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import ScaledCovariance, Trajectory


@dataclass(frozen=True)
class GaussianTerm:
    """Whitened residuals r[k] = Σ_lag matrices[lag][k] x[k + lag] - offsets[k], of states x (..., T, n).

        log density = constant - count log sd - (Σ r² + leftover) / (2 sd²)

    `sd` names an unknown sd, and None stands for 1. A matrix is (m, n), or (K, m, n) if it varies with k.
    """

    matrices: tuple[Array, ...]
    offsets: Array
    count: int
    constant: float
    sd: str | None
    leftover: float = 0.0

    def log_density(self, xp: Namespace, states: Tensor, sds: Mapping[str, Tensor]) -> Tensor:
        squares = self._squares(xp, states)
        if self.sd is None:
            return self.constant - squares / 2
        return self.constant - self.count * xp.log(sds[self.sd]) - squares / (2 * sds[self.sd] ** 2)

    def gradient(self, xp: Namespace, states: Tensor, sds: Mapping[str, Tensor]) -> Tensor:
        """With respect to the states: -Σ matrixᵀ r / sd²."""
        residuals, zeros, total = self._residuals(xp, states), xp.zeros_like(states), 0.0
        for lag, matrix in enumerate(self.matrices):
            before, after = zeros[..., :lag, :], zeros[..., lag + len(self.offsets) :, :]
            total = total - xp.concat([before, _times(xp, matrix.mT, residuals), after], axis=-2)
        return total if self.sd is None else total / sds[self.sd][..., None, None] ** 2

    def sd_slope(self, xp: Namespace, states: Tensor, sd: Tensor) -> Tensor:
        return self._squares(xp, states) / sd**3 - self.count / sd

    def _squares(self, xp: Namespace, states: Tensor) -> Tensor:
        return xp.sum(self._residuals(xp, states) ** 2, axis=(-2, -1)) + self.leftover

    def _residuals(self, xp: Namespace, states: Tensor) -> Tensor:
        steps = len(self.offsets)
        parts = (_times(xp, M, states[..., lag : lag + steps, :]) for lag, M in enumerate(self.matrices))
        return sum(parts, start=-like(xp, states, self.offsets))


def _times(xp: Namespace, matrix: Array, vectors: Tensor) -> Tensor:
    if matrix.ndim == 2 and matrix.shape[1] > 1:
        return vectors @ like(xp, vectors, matrix.T)
    return xp.sum(like(xp, vectors, matrix) * vectors[..., None, :], axis=-1)


def _term(
    name: str, matrices: tuple[Array, ...], offsets: Array, cov: Array, sd: str | None = None
) -> GaussianTerm:
    """The density of Σ matrices x - offsets ~ N(0, cov), at K steps. A NaN in offsets, (K, m), is a gap."""
    seen = ~np.isnan(offsets)
    cov = np.where(seen[:, :, None] & seen[:, None, :], cov, np.eye(seen.shape[1]))
    try:
        require_definite(name, cov if len(cov) > 1 else cov[0])
    except ValueError as error:
        raise ValueError(f"the model has no density to sample: {error}") from None
    cholesky, count = np.linalg.cholesky(cov), int(seen.sum())
    whitener = np.linalg.inv(cholesky) * seen[:, None, :]
    whitened = (whitener @ matrix for matrix in matrices)
    return GaussianTerm(
        tuple(stack[0] if (stack == stack[0]).all() else stack for stack in whitened),
        (whitener @ np.nan_to_num(offsets)[..., None])[..., 0],
        count,
        -float(np.log(np.diagonal(cholesky, axis1=1, axis2=2)).sum()) - count * math.log(2 * math.pi) / 2,
        sd,
    )


def trajectory_terms(model: Trajectory) -> tuple[tuple[GaussianTerm, ...], tuple[GaussianTerm, ...]]:
    """The prior's terms, and the likelihood's."""
    (A, u, _, C, d, _), steps, identity = model.stacks, len(model.y), np.eye(len(model.initial_mean))
    prior = []
    if model.initial_cov is not None:
        prior.append(_term("initial_cov", (identity,), model.initial_mean[None], model.initial_cov))
    if steps > 1:
        inputs = np.broadcast_to(u, (steps - 1, len(identity)))
        prior += _sum("process_cov", (-A, identity), inputs, model.process_terms)
    return tuple(prior), tuple(_sum("observation_cov", (C,), model.y - d, model.observation_terms))


def _sum(
    name: str, matrices: tuple[Array, ...], offsets: Array, covs: tuple[ScaledCovariance, ...]
) -> list[GaussianTerm]:
    """`_term` for a sum of covariances, each on entries of its own."""
    owned = [np.broadcast_to(cov.times.diagonal(0, 1, 2) > 0, offsets.shape) for cov in covs]
    if (np.sum(owned, axis=0) > 1)[~np.isnan(offsets)].any():
        raise ValueError(
            f"two terms of {name} add to one entry's variance, and a target takes one sd for each; "
            "validate takes this model, with a sampler of your own too"
        )
    # An entry that has no noise at all goes to the first, which refuses it.
    owned[0] = ~np.any(owned[1:], axis=0)
    return [
        _term(name, matrices, np.where(own, offsets, np.nan), cov.times, cov.name)
        for cov, own in zip(covs, owned, strict=True)
    ]


def regression_terms(model: Regression) -> tuple[tuple[GaussianTerm, ...], tuple[GaussianTerm, ...]]:
    """The prior's terms, of which a flat one has none, and the likelihood's. The effects follow θ."""
    size, places = model.gaussian.size, model.gaussian.slices
    prior: tuple[GaussianTerm, ...] = ()
    if model.prior_cov is not None:
        sd, theta = "noise_sd" if model.is_conjugate else None, np.eye(size)[places["theta"]]
        prior = (_term("prior_cov", (theta,), model.prior_mean[None], model.prior_cov, sd),)
    for group in model.groups:
        sd, variance = (group.sd_name, 1.0) if isinstance(group.sd, Prior) else (None, group.sd**2)
        effects, count = np.eye(size)[places[group.name]], len(group.levels)
        prior += (_term(group.name, (effects,), np.zeros((1, count)), variance * np.eye(count), sd),)
    if model.y.size == 0:
        return prior, ()

    y, cov = model.y.reshape(len(model.y), -1), model.noise_cov
    if cov is None:
        cov = np.broadcast_to(model.row_sd, model.y.shape).reshape(*y.shape, 1) ** 2 * np.eye(y.shape[1])
    X = np.concatenate([model.X, *(group.columns(slice(None)) for group in model.groups)], axis=-1)
    sd = "noise_sd" if "noise_sd" in model.unknowns else None
    rows = _term("the noise", (X.reshape(*y.shape, size),), y, cov, sd)
    # |X θ - y|² = |R θ - c|² + leftover, from the QR factorisation of [X y], whatever the number of rows.
    X = np.broadcast_to(rows.matrices[0], (*y.shape, size)).reshape(-1, size)
    R = np.linalg.qr(np.column_stack([X, rows.offsets.ravel()]), mode="r")
    leftover = float(np.sum(R[size:, size] ** 2))
    return prior, (
        replace(rows, matrices=(R[:size, :size],), offsets=R[None, :size, size], leftover=leftover),
    )
