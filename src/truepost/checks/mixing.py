"""The Monte Carlo error of an average, and how well that error is itself known.

Each chain's batch means are projected on cosines, whose coefficients are nearly independent. The variance of
the average is their spectrum at frequency zero, which only the differences between chains show directly. The
other frequencies speak for it as far as the spectrum's shape is known. So each series weighs a grid of
shapes, white noise plus one slow mode, by their likelihood. The prior over the shapes is learned from many
series at once: a slow mode that is faint in each coordinate is plain in all of them together.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from truepost.layout import Array

# The slow mode's power at frequency zero, over the white noise's.
_STRENGTHS = np.array([1, 3, 10, 30, 100, 1000])
_LEARNING_STEPS = 12


@dataclass(frozen=True, eq=False)
class _Spectra:
    cosines: Array  # (frequency, batch), orthonormal
    bands: Array  # (band, frequency): ones where a frequency belongs to a band
    freedom: Array  # (band,)
    inverse: Array  # (shape, band): the power at zero over the power in the band
    prior: Array  # (shape,)

    def weigh(self, series: Array, prior: Array) -> tuple[Array, Array]:
        """Each shape's log variance for the average, and its posterior probability: (shape, series) each."""
        chains, batches, _ = series.shape
        coefficients = self.cosines @ series
        coefficients[:, 0] -= coefficients[:, 0].mean(0)
        energy = self.bands @ np.einsum("cfs,cfs->fs", coefficients, coefficients)
        freedom = self.freedom.sum()
        log_variance = np.log(self.inverse @ energy / (freedom * chains * batches) + np.finfo(float).tiny)
        fit = (np.log(prior) + np.log(self.inverse) @ self.freedom / 2)[:, None] - freedom / 2 * log_variance
        weights = np.exp(np.maximum(fit - fit.max(0), -50))
        return log_variance, weights / weights.sum(0)


@dataclass(frozen=True, eq=False)
class Mixing:
    """What a run's series say about the shapes of their spectra."""

    prior: Array

    @classmethod
    def learn(cls, series: Array) -> "Mixing":
        """From (chain, batch, series), by expectation-maximisation that is held toward a broad prior."""
        spectra, count = _spectra(*series.shape[:2]), series.shape[2]
        likelihood = spectra.weigh(series, np.ones_like(spectra.prior))[1]
        learned, prior = count / (1.1 * count + 8), spectra.prior
        for _ in range(_LEARNING_STEPS):
            shares = prior * (likelihood @ (1 / (prior @ likelihood))) / count
            prior = learned * shares + (1 - learned) * spectra.prior
        return cls(prior)

    def variance(self, series: Array) -> tuple[Array, Array]:
        """The variance of each series' average, and the degrees of freedom of that estimate."""
        spectra = _spectra(*series.shape[:2])
        log_variance, weights = spectra.weigh(series, self.prior)
        centre = np.einsum("ks,ks->s", weights, log_variance)
        log_variance -= centre
        # The log of a variance on ν degrees of freedom has a variance of about 2/ν.
        doubt = np.einsum("ks,ks,ks->s", weights, log_variance, log_variance)
        return np.exp(centre), 2 / (doubt + 2 / max(spectra.freedom.sum(), 1))


@lru_cache(maxsize=16)
def _spectra(chains: int, batches: int) -> _Spectra:
    frequency = np.arange(batches)
    cosines = np.cos(np.pi * np.outer(frequency, frequency + 0.5) / batches)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    band = np.where(frequency < 3, frequency, np.rint(2 * np.log2(frequency.clip(1))))
    bands = (np.unique(band)[:, None] == band).astype(float)
    freedom = chains * bands.sum(1)
    freedom[0] -= 1

    # From a mode that barely moves in a whole chain, to one that decays within a batch.
    decays = np.geomspace(0.5 / batches, 4, 8)
    slow = np.array([np.einsum("fi,fi->f", cosines @ _batch_cov(d, batches), cosines) for d in decays])
    slow /= slow[:, :1]
    mixed = (1 + _STRENGTHS[:, None, None] * slow) / (1 + _STRENGTHS[:, None, None])
    power = np.vstack([np.ones(batches), slow, *mixed])
    rarity = np.repeat(_STRENGTHS**-0.5, len(decays))
    prior = np.r_[0.5, np.full(len(decays), 0.3 / len(decays)), 0.2 * rarity / rarity.sum()]
    return _Spectra(cosines, bands, freedom, bands.sum(1) / (power @ bands.T), prior)


def _batch_cov(decay: float, batches: int) -> Array:
    """The covariance of the batch means of a series whose correlation is exp(-decay) a batch apart."""
    lag = np.abs(np.subtract.outer(np.arange(batches), np.arange(batches)))
    apart = np.expm1(-decay) ** 2 * np.exp(-decay * (lag - 1))
    return np.where(lag == 0, 2 * (decay + np.expm1(-decay)), apart) / decay**2
