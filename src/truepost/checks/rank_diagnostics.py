"""Rank-normalised R-hat, bulk ESS and tail ESS (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

They equal ArviZ's, which takes one entry at a time. Here all are (entries, chains, draws) at once.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from truepost.layout import Array

FEWEST_DRAWS = 4


def rank_diagnostics(values: Array) -> Array:
    """(3, entries): R-hat, which needs two chains; the bulk ESS; and the ESS of the 5% and 95% quantiles."""
    entries, chains, draws = values.shape
    if draws < FEWEST_DRAWS:
        return np.full((3, entries), np.nan)
    halves = _halves(values)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    r_hat = np.fmax(_r_hat(scores), _r_hat(folded)) if chains > 1 else np.full(entries, np.nan)
    tails = [_ess(1.0 * (halves <= q)) for q in np.quantile(values, (0.05, 0.95), (1, 2), keepdims=True)]
    return np.where(np.isnan(values).any(axis=(1, 2)), np.nan, [r_hat, _ess(scores), np.minimum(*tails)])


def _halves(values: Array) -> Array:
    half = values.shape[-1] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def _normal_scores(values: Array) -> Array:
    """Φ⁻¹((rank - 3/8) / (S + 1/4)) among all S draws, where ties share their mean rank."""
    flat = values.reshape(len(values), -1)
    order, S = flat.argsort(), flat.shape[1]
    rises = np.diff(np.take_along_axis(flat, order, 1), prepend=-np.inf, append=np.inf) > 0
    first = np.maximum.accumulate(np.where(rises[:, :-1], np.arange(S), 0), axis=1)
    last = np.minimum.accumulate(np.where(rises[:, :0:-1], np.arange(S)[::-1], S - 1), axis=1)[:, ::-1]
    scores = np.empty_like(flat)
    np.put_along_axis(
        scores, order, ndtri((np.arange(2, 2 * S + 1) / 2 - 3 / 8) / (S + 1 / 4))[first + last], 1
    )
    return scores.reshape(values.shape)


def _variances(values: Array) -> tuple[Array, Array]:
    """W, the mean variance within a chain, and var⁺ = (N - 1) / N W + the variance of the chains' means."""
    N, within = values.shape[-1], values.var(axis=2, ddof=1).mean(axis=1)
    return within, (N - 1) / N * within + values.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(values: Array) -> Array:
    within, total = _variances(values)
    return np.sqrt(total / within)


def _ess(values: Array) -> Array:
    """S / τ, where τ = -1 + 2 Σ (ρ[2k] + ρ[2k + 1]) over Geyer's (1992) initial monotone sequence."""
    entries, chains, N = values.shape
    within, total = _variances(values)
    length = fft.next_fast_len(2 * N, real=True)
    spectrum = fft.rfft(values - values.mean(axis=2, keepdims=True), length)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :N] / N
    rho = 1 - (within[:, None] - autocovariance) / total[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : 2 * max((N - 1) // 2, 1)].reshape(entries, -1, 2).sum(axis=2)
    count = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1).sum(axis=1)
    summed = np.minimum.accumulate(pairs, axis=1).sum(
        axis=1, where=np.arange(pairs.shape[1]) < count[:, None]
    )
    # The next even lag lessens the variance of τ for antithetic chains.
    next_lag, next_pair = rho[np.arange(entries), 2 * count], pairs[np.arange(entries), count]
    tau = 2 * summed - 1 + np.where(next_pair >= 0, next_lag, next_lag.clip(0))
    S = chains * N
    return np.where(total == 0, S, S / np.maximum(tau, 1 / np.log10(S)))
