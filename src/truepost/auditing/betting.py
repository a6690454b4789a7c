"""A bet against the claim that a kernel leaves its target invariant. docs/audit.md has the proof.

For an exact draw x and its image x', and any function g with |g| < 1/2 that was chosen beforehand,

    wealth ← wealth · (1 + g(x') - g(x) - allowance)

is a nonnegative supermartingale if the kernel is right. By Ville's inequality the wealth, which starts
at 1, ever reaches 1 / α with probability at most α. See Ramdas, Grünwald, Vovk and Shafer (2023),
"Game-theoretic statistics and safe anytime-valid inference".

The rest of this file chooses g = clip(w · features). A poor choice costs power, and never validity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from truepost.layout import Array, Indices

MAX_PAYOFF = 0.45
# The largest sd of w · features, so that little of it is clipped.
MAX_STAKE = 0.25
RIDGE = 1e-3
# Differences under this many allowances may be rounding, which can be biased, and raise no suspicion.
NOISE_FLOOR = 30


@dataclass(frozen=True)
class Hypothesis:
    """That the drift lies in these columns of the features; and its prior probability."""

    columns: Indices
    weight: float


@dataclass(frozen=True)
class Suspicion:
    """The drift that the past suggests: a z-score that allows for the search, and the stake w on it."""

    z: float = 0.0
    stake: Array | None = None


class Bettor:
    """A wealth, and the sums of the differences d = features(x') - features(x)."""

    def __init__(self, pilot: Array, groups: Sequence[Hypothesis] = ()) -> None:
        """`pilot` holds typical features, one row a draw. Each single feature is a hypothesis too."""
        size = pilot.shape[1]
        self.pilot, self.groups, self.pairs = pilot, groups, 0
        self.single_weight = (1 - sum(group.weight for group in groups)) / size
        self.sum, self.products = np.zeros(size), np.zeros((size, size))
        self.log_wealth, self.floor, self.suspicion = 0.0, 0.0, Suspicion()

    def play(self, before: Array, after: Array, pairs: int, allowance: float) -> None:
        """Settles the standing bet on a batch of features. Only then does it learn from that batch.

        The batch has so many `pairs`. Those with x' = x may be left out of `before` and `after`.
        """
        stake = self.suspicion.stake
        if stake is not None and stake @ self.sum > 2 * allowance * self.pairs:  # or it would not pay
            start, end = ((values @ stake).clip(-MAX_PAYOFF, MAX_PAYOFF) for values in (before, after))
            self.log_wealth += float(np.log1p(end - start - allowance).sum())
            self.log_wealth += (pairs - len(before)) * math.log1p(-allowance)
        differences = after - before
        self.pairs += pairs
        self.sum += differences.sum(0)
        self.products += differences.T @ differences
        self.floor = self.pairs * (NOISE_FLOOR * allowance) ** 2
        single = Hypothesis(np.abs(self.z_scores).argmax(keepdims=True), self.single_weight)
        self.suspicion = max(map(self._suspect, [single, *self.groups]), key=lambda s: s.z)

    @property
    def standard_errors(self) -> Array:
        """Of each feature's mean difference."""
        return np.sqrt(np.diag(self.products)) / self.pairs

    @property
    def z_scores(self) -> Array:
        return self.sum / np.sqrt(np.diag(self.products) + self.floor).clip(1e-100)

    def _suspect(self, hypothesis: Hypothesis) -> Suspicion:
        """E log(1 + w·d) ≈ w·E d - wᵀ E[d dᵀ] w / 2 is greatest at w = E[d dᵀ]⁻¹ E d (Kelly, 1956)."""
        columns, size = hypothesis.columns, len(hypothesis.columns)
        total, products = self.sum[columns], self.products.take(columns, 0).take(columns, 1)
        products.flat[:: size + 1] += RIDGE * products.trace() / size + self.floor
        kelly = lapack.dposv(products.T, total, lower=True, overwrite_a=True)[1]
        chi2 = float(total @ kelly)
        p_value = special.chdtrc(size, chi2) / hypothesis.weight
        if p_value >= 1:
            return Suspicion()
        z = -special.ndtri(p_value / 2) if p_value > 1e-300 else math.sqrt(chi2 - size)
        # Chance alone would give a chi2 of about this much, so the stake shrinks as James and Stein's does.
        chance = size - math.log(hypothesis.weight)
        if chi2 <= chance:
            return Suspicion(z)
        stake = np.zeros(len(self.sum))
        stake[columns] = (1 - chance / chi2) * kelly
        return Suspicion(z, stake / max(1, (self.pilot @ stake).std() / MAX_STAKE))
