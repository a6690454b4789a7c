"""The Monte Carlo error of an average, and how well that error is itself known.

Each chain's batch means are projected on cosines, whose coefficients are nearly independent. The variance of
the average is their spectrum at frequency zero, which only the differences between chains show directly. The
other frequencies speak for it as far as the spectrum's shape is known. So each series weighs a grid of
shapes, white noise plus one slow mode, by their likelihood. The prior over the shapes is learned from many
series at once: a slow mode that is faint in each coordinate is plain in all of them together.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from truepost.layout import Array

# The slow mode's power at frequency zero, over the white noise's.
_STRENGTHS = np.array([1, 4, 20, 200])
_DECAYS = 11
_LEARNING_STEPS = 12
_LOWEST_FREQUENCIES = 4
_LEAST_FREEDOM = 4
_TINY = np.finfo(float).tiny


class Variance(NamedTuple):
    """For each series."""

    value: Array  # of its average
    freedom: Array  # the degrees of freedom of that estimate
    dependence: Array  # the value, over what it would be if the batches were independent


@dataclass(frozen=True, eq=False)
class _Spectra:
    cosines: Array  # (frequency, batch), orthonormal
    bands: Array  # (band, frequency): ones where a frequency belongs to a band
    freedom: Array  # (band,)
    inverse: Array  # (shape, band): the power at zero over the power in the band. The first shape is flat
    prior: Array  # (shape,)

    def energy(self, series: Array) -> Array:
        """(band, series). The chains' common mean, which is under test, is left out."""
        coefficients = self.cosines @ series
        coefficients[:, 0] -= coefficients[:, 0].mean(0)
        return self.bands @ np.einsum("cfs,cfs->fs", coefficients, coefficients)

    def weigh(self, energy: Array, prior: Array) -> tuple[Array, Array]:
        """Each shape's log variance for the average, and its posterior probability: (shape, series) each."""
        freedom = self.freedom.sum()
        log_variance = np.log(self.inverse / (freedom * (freedom + 1)) @ energy + _TINY)
        fit = (np.log(prior) + np.log(self.inverse) @ self.freedom / 2)[:, None] - freedom / 2 * log_variance
        weights = np.exp(np.maximum(fit - fit.max(0), -50))
        return log_variance, weights / weights.sum(0)


@dataclass(frozen=True, eq=False)
class Mixing:
    """What a run's series say about the shapes of their spectra. All series are (chain, batch, series)."""

    prior: Array
    rise: float  # the log of the pooled power at the lowest frequencies over the average, beyond chance

    @classmethod
    def learn(cls, examples: Array, whitened: Array) -> "Mixing":
        """The prior comes from expectation-maximisation that is held toward a broad one."""
        spectra, count = _spectra(*examples.shape[:2]), examples.shape[2]
        likelihood = spectra.weigh(spectra.energy(examples), np.ones_like(spectra.prior))[1]
        learned, prior = count / (1.1 * count + 3), spectra.prior
        for _ in range(_LEARNING_STEPS):
            shares = prior * (likelihood @ (1 / (prior @ likelihood))) / count
            prior = learned * shares + (1 - learned) * spectra.prior
        return cls(prior, _rise(spectra.energy(whitened), spectra.freedom))

    def variance(self, series: Array) -> Variance:
        spectra = _spectra(*series.shape[:2])
        log_variance, weights = spectra.weigh(spectra.energy(series), self.prior)
        centre = np.einsum("ks,ks->s", weights, log_variance)
        log_variance -= centre
        log_dependence, total = -log_variance[0], spectra.freedom.sum()
        # The log of a variance on ν degrees of freedom has a variance of about 2/ν. The second term is the
        # least that a fitted slow mode leaves, however sure the grid is.
        doubt = np.einsum("ks,ks,ks->s", weights, log_variance, log_variance)
        doubt = np.maximum(doubt, 2 * np.expm1(log_dependence) / total) + 2 / total
        # Where the run has a slow mode, it may lie unseen in a series that looks fast, if chains are few.
        chains, looks_fast = len(series), (1 - log_dependence / (2 * self.rise + _TINY)).clip(0, 1)
        unseen = min(8 * self.rise / chains, 1) * looks_fast**2
        freedom = np.maximum(2 / np.maximum(doubt, unseen / (chains + 1) * 2), min(_LEAST_FREEDOM, total))
        return Variance(np.exp(centre + 1.5 * unseen / chains), freedom, np.exp(log_dependence))


def _rise(energy: Array, freedom: Array) -> float:
    total = energy.sum(0)
    if len(freedom) <= _LOWEST_FREQUENCIES or not (total**2).any():
        return 0.0
    low, count = freedom[:_LOWEST_FREQUENCIES].sum(), total.sum() ** 2 / (total**2).sum()
    ratio = energy[:_LOWEST_FREQUENCIES].sum() / low / (total.sum() / freedom.sum())
    chance = special.chdtri(count * low, 0.03) / (count * low)
    return float(np.log(max(ratio / chance, 1)))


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
    decays = np.geomspace(0.5 / batches, 4, _DECAYS)
    slow = np.array([np.einsum("fi,fi->f", cosines @ _batch_cov(d, batches), cosines) for d in decays])
    slow /= slow[:, :1]
    mixed = (1 + _STRENGTHS[:, None, None] * slow) / (1 + _STRENGTHS[:, None, None])
    power = np.vstack([np.ones(batches), slow, *mixed])
    rarity = np.repeat(_STRENGTHS**-0.5, _DECAYS)
    prior = np.r_[0.75, np.full(_DECAYS, 0.15 / _DECAYS), 0.1 * rarity / rarity.sum()]
    return _Spectra(cosines, bands, freedom, bands.sum(1) / (power @ bands.T), prior)


def _batch_cov(decay: float, batches: int) -> Array:
    """The covariance of the batch means of a series whose correlation is exp(-decay) a batch apart."""
    lag = np.abs(np.subtract.outer(np.arange(batches), np.arange(batches)))
    apart = np.expm1(-decay) ** 2 * np.exp(-decay * (lag - 1))
    return np.where(lag == 0, 2 * (decay + np.expm1(-decay)), apart) / decay**2
