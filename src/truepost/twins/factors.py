"""Factors of the model's covariances, singular ones included."""

from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Indices


@dataclass(frozen=True)
class Factorisation:
    """For e ~ N(0, cov) of rank r: e = factor w with w ~ N(0, I), w = whitener e, and null e = 0."""

    factor: Array  # (n, r)
    whitener: Array  # (r, n)
    null: Array  # (n - r, n)
    log_det: float  # of whitener and null, stacked


def factorise(cov: Array) -> Factorisation:
    # The rank is read from the correlation matrix, so that it does not depend on units.
    sd = np.sqrt(np.diag(cov).clip(0))
    scale = np.where(sd > 0, sd, 1.0)
    correlation = cov / np.outer(scale, scale) * np.outer(sd > 0, sd > 0)
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 4 * len(cov) * np.finfo(float).eps * values[-1]
    if kept.all():
        factor = np.linalg.cholesky(correlation)  # triangular, so independent entries stay apart
        whitener = np.tril(np.linalg.inv(factor))
    else:
        factor = vectors[:, kept] * np.sqrt(values[kept])
        whitener = factor.T / values[kept, None]
    log_det = -np.log(scale).sum() - 0.5 * np.log(values[kept]).sum()
    return Factorisation(sd[:, None] * factor, whitener / scale, vectors[:, ~kept].T / scale, log_det)


def gap_patterns(y: Array) -> list[tuple[Indices, Indices]]:
    """The rows of y, (N, m), grouped by which entries they hold: (rows, entries) for each group."""
    patterns, group = np.unique(~np.isnan(y), axis=0, return_inverse=True)
    return [(np.flatnonzero(group == i), np.flatnonzero(p)) for i, p in enumerate(patterns) if p.any()]


def noise_by_row(y: Array, covs: Array) -> dict[int, tuple[Indices, Factorisation]]:
    """For each row of y with data: the entries that it holds, and the factors of their noise."""
    noise = {}
    for rows, entries in gap_patterns(y):
        for alike in [rows] if len(covs) == 1 else rows[:, None]:
            factors = factorise(at(covs, alike[0])[np.ix_(entries, entries)])
            noise.update(dict.fromkeys(alike.tolist(), (entries, factors)))
    return noise


def at(stack: Array, steps: int | Indices) -> Array:
    """The entries of a stack at some steps. A constant stack has one entry, which serves them all."""
    return stack[0] if len(stack) == 1 else stack[steps]
