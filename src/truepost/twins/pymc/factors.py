"""Square roots of the statement's covariances, singular ones included."""

from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Indices


@dataclass(frozen=True)
class Factors:
    """For e ~ N(0, cov) of rank r: e = root w with w ~ N(0, I), w = whitener e, and null e = 0."""

    root: Array  # (n, r)
    whitener: Array  # (r, n)
    null: Array  # (n - r, n)
    log_det: float  # of whitener and null, stacked


def factor(cov: Array) -> Factors:
    # The rank is read from the correlation matrix, so that it does not depend on units.
    sd = np.sqrt(np.diag(cov).clip(0))
    scale = np.where(sd > 0, sd, 1.0)
    correlation = cov / np.outer(scale, scale) * np.outer(sd > 0, sd > 0)
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 4 * len(cov) * np.finfo(float).eps * values[-1]
    if kept.all():
        root = np.linalg.cholesky(correlation)  # triangular, so independent entries stay apart
        whitener = np.tril(np.linalg.inv(root))
    else:
        root = vectors[:, kept] * np.sqrt(values[kept])
        whitener = root.T / values[kept, None]
    log_det = -np.log(scale).sum() - 0.5 * np.log(values[kept]).sum()
    return Factors(sd[:, None] * root, whitener / scale, vectors[:, ~kept].T / scale, log_det)


def cholesky(name: str, covs: Array, parameterisation: str) -> Array:
    """The factors of one covariance or of a stack, for a form that needs its density."""
    for step, cov in enumerate(covs.reshape(-1, *covs.shape[-2:])):
        if len(factor(cov).null):
            where = f" at step {step}" if covs.ndim == 3 and len(covs) > 1 else ""
            raise ValueError(
                f"{name}{where} is singular, so the {parameterisation} form has no density for NUTS; "
                'parameterisation="auto" samples on the support'
            )
    return np.linalg.cholesky(covs)


def gap_patterns(y: Array) -> list[tuple[Indices, Indices]]:
    """The rows of y, (N, m), grouped by which entries they hold: (rows, entries) for each group."""
    patterns, group = np.unique(~np.isnan(y), axis=0, return_inverse=True)
    return [(np.flatnonzero(group == i), np.flatnonzero(p)) for i, p in enumerate(patterns) if p.any()]


def at(stack: Array, steps: int | Indices) -> Array:
    """The entries of a stack at some steps. A constant stack has one entry, which serves them all."""
    return stack[0] if len(stack) == 1 else stack[steps]
