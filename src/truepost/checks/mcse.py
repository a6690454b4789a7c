"""The Monte Carlo error of an average, and how well that error is itself known.

Each chain's batch means are projected on cosines, whose coefficients are nearly independent. The variance of
the average is their spectrum at frequency zero, which only the differences between chains show directly. The
other frequencies speak for it as far as the spectrum's shape is known. So the estimate is averaged over a
grid of shapes, white noise plus one slow mode, with Whittle's likelihood. Their prior is learned from many
series at once: a slow mode that is faint in each coordinate is plain in all of them together.
Section 3 of docs/methods.md has the formulas.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from truepost.checks import calibration
from truepost.layout import Array

_TINY = np.finfo(float).tiny


class Variance(NamedTuple):
    """For each series."""

    value: Array  # of its average
    df: Array  # the degrees of freedom of that estimate
    dependence: Array  # the fitted variance, over `independent`
    independent: Array  # what the variance would be if the batches were independent


@dataclass(frozen=True, eq=False)
class _Spectra:
    cosines: Array  # (frequency, batch), orthonormal
    bands: Array  # (band, frequency): ones where a frequency belongs to a band
    df: Array  # (band,)
    inverse: Array  # (shape, band): the power at zero over the power in the band. The first shape is flat
    prior: Array  # (shape,)

    def energy(self, series: Array) -> Array:
        """(band, series). The chains' common mean, which is under test, is left out."""
        coefficients = self.cosines @ series
        coefficients[:, 0] -= coefficients[:, 0].mean(0)
        return self.bands @ np.einsum("cfs,cfs->fs", coefficients, coefficients)

    def fit(self, energy: Array, prior: Array) -> tuple[Array, Array]:
        """Each shape's log variance for the average, and its posterior probability: (shape, series) each."""
        df = self.df.sum()
        log_variance = np.log(self.inverse / (df * (df + 1)) @ energy + _TINY)
        log_p = (np.log(prior) + np.log(self.inverse) @ self.df / 2)[:, None] - df / 2 * log_variance
        weights = np.exp(np.maximum(log_p - log_p.max(0), -50))
        return log_variance, weights / weights.sum(0)


@dataclass(frozen=True, eq=False)
class SpectrumPrior:
    """What a run's series say about the shapes of their spectra. All series are (chain, batch, series)."""

    prior: Array
    excess: float  # the log of the pooled power at the lowest frequencies over the average, beyond chance

    @classmethod
    def learn(cls, examples: Array, whitened: Array) -> "SpectrumPrior":
        """The prior comes from expectation-maximisation that is held toward a broad one."""
        spectra, count = _spectra(*examples.shape[:2]), examples.shape[2]
        likelihood = spectra.fit(spectra.energy(examples), np.ones_like(spectra.prior))[1]
        learned = count / ((1 + calibration.PRIOR_SHRINKAGE) * count + calibration.PRIOR_SERIES)
        prior = spectra.prior
        for _ in range(calibration.LEARNING_STEPS):
            shares = prior * (likelihood @ (1 / (prior @ likelihood))) / count
            prior = learned * shares + (1 - learned) * spectra.prior
        return cls(prior, _low_frequency_excess(spectra.energy(whitened), spectra.df))

    @classmethod
    def white(cls, examples: Array) -> "SpectrumPrior":
        """For batches that are known to be independent."""
        return cls(np.eye(len(_spectra(*examples.shape[:2]).prior))[0], 0.0)

    def variance(self, series: Array) -> Variance:
        spectra = _spectra(*series.shape[:2])
        log_variance, weights = spectra.fit(spectra.energy(series), self.prior)
        centre = np.einsum("ks,ks->s", weights, log_variance)
        log_variance -= centre
        log_dependence, total = -log_variance[0], spectra.df.sum()
        # The log of a variance on ν degrees of freedom has a variance of about 2/ν. The second term is the
        # least that a fitted slow mode leaves, however sure the grid is.
        uncertainty = np.einsum("ks,ks,ks->s", weights, log_variance, log_variance)
        uncertainty = np.maximum(uncertainty, 2 * np.expm1(log_dependence) / total) + 2 / total
        # Where the run has a slow mode, it may lie unseen in a series that looks fast, if chains are few.
        chains, looks_fast = len(series), (1 - log_dependence / (2 * self.excess + _TINY)).clip(0, 1)
        unseen = min(calibration.UNSEEN_GAIN * self.excess / chains, 1) * looks_fast**2
        df = 2 / np.maximum(uncertainty, unseen / (chains + 1) * 2)
        value = np.exp(centre + calibration.UNSEEN_INFLATION * unseen / chains)
        return Variance(value, df, np.exp(log_dependence), np.exp(centre - log_dependence))


def _low_frequency_excess(energy: Array, df: Array) -> float:
    total = energy.sum(0)
    if len(df) <= calibration.LOW_BANDS or not (total**2).any():
        return 0.0
    low, count = df[: calibration.LOW_BANDS].sum(), total.sum() ** 2 / (total**2).sum()
    ratio = energy[: calibration.LOW_BANDS].sum() / low / (total.sum() / df.sum())
    chance = special.chdtri(count * low, calibration.EXCESS_LEVEL) / (count * low)
    return float(np.log(max(ratio / chance, 1)))


@lru_cache(maxsize=16)
def cosine_basis(batches: int) -> Array:
    """(frequency, batch), orthonormal: the discrete cosine transform of type II."""
    cosines = np.cos(np.pi * np.outer(np.arange(batches), np.arange(batches) + 0.5) / batches)
    return cosines / np.linalg.norm(cosines, axis=1, keepdims=True)


@lru_cache(maxsize=16)
def _spectra(chains: int, batches: int) -> _Spectra:
    frequency, cosines = np.arange(batches), cosine_basis(batches)
    band = np.where(frequency < 3, frequency, np.rint(2 * np.log2(frequency.clip(1))))
    bands = (np.unique(band)[:, None] == band).astype(float)
    df = chains * bands.sum(1)
    df[0] -= 1

    # From a mode that barely moves in a whole chain, to one that decays within a batch.
    decays = np.geomspace(0.5 / batches, 4, calibration.SLOW_MODE_DECAYS)
    slow = np.array([np.einsum("fi,fi->f", cosines @ _batch_cov(d, batches), cosines) for d in decays])
    slow /= slow[:, :1]
    powers = np.array(calibration.SLOW_MODE_POWERS, float)
    mixed = (1 + powers[:, None, None] * slow) / (1 + powers[:, None, None])
    power = np.vstack([np.ones(batches), slow, *mixed])
    counts = np.array([1, len(slow), len(slow) * len(powers)])
    prior = np.repeat(calibration.PRIOR_MASSES / counts, counts)
    return _Spectra(cosines, bands, df, bands.sum(1) / (power @ bands.T), prior)


def _batch_cov(decay: float, batches: int) -> Array:
    """The covariance of the batch means of a series whose correlation is exp(-decay) a batch apart."""
    lag = np.abs(np.subtract.outer(np.arange(batches), np.arange(batches)))
    apart = np.expm1(-decay) ** 2 * np.exp(-decay * (lag - 1))
    return np.where(lag == 0, 2 * (decay + np.expm1(-decay)), apart) / decay**2
