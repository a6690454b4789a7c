"""What the draws showed: the numbers behind a report's tables and plots."""

from dataclasses import dataclass

import numpy as np

from truepost.layout import Array, Indices, Layout


@dataclass(frozen=True, eq=False)
class Moments:
    """Exact and sampled moments of every entry, (D,) each, in the user's units.

    An exact moment that does not exist is NaN or infinite.
    """

    layout: Layout
    exact_mean: Array
    exact_sd: Array
    mean: Array
    sd: Array
    mean_mcse: Array
    sd_mcse: Array

    def z(self) -> Array:
        """(2, D): (sampled − exact) / MCSE of the means and the sds. NaN where there is no exact moment."""
        exact = np.array([self.exact_mean, self.exact_sd])
        with np.errstate(all="ignore"):
            z = (np.array([self.mean, self.sd]) - exact) / [self.mean_mcse, self.sd_mcse]
        return np.where(np.isfinite(exact), z, np.nan)

    def error_sizes(self) -> Array:
        """(D,): each entry's larger |z|, to rank the entries by."""
        exists = np.isfinite([self.exact_mean, self.exact_sd])
        sizes = np.where(exists, np.nan_to_num(np.abs(self.z()), nan=np.inf), 0).max(axis=0)
        # An entry that the model fixes has no Monte Carlo error, and rounding is no error.
        fixed = (self.exact_sd == 0) & np.isclose(self.mean, self.exact_mean, rtol=1e-5, atol=0)
        return np.where(fixed, 0, sizes)


@dataclass(frozen=True, eq=False)
class Covariances:
    """Exact and sampled covariances among a few dozen flat `indices`, the worst pair among them."""

    indices: Indices
    exact: Array
    sampled: Array
    mcse: Array
    worst_pair: tuple[int, int]  # positions in `indices`; equal where D is 1
    worst_pair_draws: Array  # (a few hundred, 2)


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """Root-mean-square error in posterior sds against the number of draws, beside a right sampler's."""

    draws: Array
    error: Array
    expected: Array
    low: Array
    high: Array
    slope: float | None  # on log axes; -0.5 for a right sampler


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the draws showed."""

    chains: int
    draws: int  # in each chain
    moments: Moments
    covariances: Covariances
    mean_convergence: ErrorCurve
    cov_convergence: ErrorCurve


@dataclass(frozen=True)
class Diagnostics:
    """R-hat and ESS, the worst over all entries. They take no part in the verdict.

    Where there are very many entries, they cover only so many `entries`: those that mix worst. Of a run
    that came in pieces they cover the first, of so many `draws` a chain; but all its divergences count.
    Weighted draws have only the last two: Kish's ESS, and the shape of the largest weights' tail.
    """

    r_hat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    divergences: int | None
    entries: int | None = None
    draws: int | None = None
    ess_weights: float | None = None
    pareto_k: float | None = None


@dataclass(frozen=True)
class AuditCell:
    """What the kernel audit saw on one target at one step size."""

    target: str
    dim: int
    step_size: float
    transitions: int
    moved: float  # the share of transitions that moved
    drift: str  # the most suspect drift, in words
    z: float  # of that drift
    detectable_drift: float | None  # in sds a step; None where the kernel hardly moved
