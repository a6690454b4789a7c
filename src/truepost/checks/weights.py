"""Importance weights: how many draws they are worth, and whether they can be relied on.

The average of f is Σ w f / Σ w. Section 7 of docs/methods.md has its standard error and these allowances.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from truepost.accuracy import EPS
from truepost.checks import calibration
from truepost.checks.words import rough
from truepost.layout import Array
from truepost.results import Finding

# Past this, no feasible number of draws makes the average reliable (Vehtari and others, 2024).
MOST_PARETO_K = 0.7
_FEWEST_EFFECTIVE = 100


@dataclass(frozen=True, eq=False)
class Weights:
    values: Array  # (chain, draw), with a mean of 1
    ess: float  # (Σ w)² / Σ w², after Kish
    least_ess: float  # that of the worst chain
    pareto_k: float  # the shape of the largest weights' tail; the variance is finite below 1/2
    has_tail: bool  # whether the largest weights stand out at all. If not, their shape does not matter
    tail_size: int

    @property
    def effective(self) -> float:
        """The number of independent draws that they are credited with."""
        # A sample that misses the tail also underrates k, whose standard error is (1 + k) / √tail.
        cautious_k = self.pareto_k + (1 + self.pareto_k) / np.sqrt(self.tail_size)
        k = np.clip(cautious_k * self.has_tail, 0, MOST_PARETO_K)
        return float(self.ess * (1 - k) ** calibration.PARETO_POWER)

    @property
    def bias(self) -> float:
        """A ratio of two averages is biased, by a multiple of 1/ESS."""
        return calibration.RATIO_BIAS / self.least_ess

    def obstacle(self) -> tuple[Finding, float | None] | None:
        """Why no average can be relied on, if so; and the factor on the draws that would mend it, if any."""
        worth = f"the {self.values.size:,} draws are worth {rough(self.ess)}"
        if self.has_tail and not self.pareto_k <= MOST_PARETO_K:
            message = (
                f"the weights are too uneven for any average to be relied on: Pareto k is "
                f"{self.pareto_k:.2f}, above {MOST_PARETO_K}, and {worth}; the proposal needs wider tails"
            )
            return Finding(message, "weights"), None
        growth = _FEWEST_EFFECTIVE / min(self.ess, 5 * self.least_ess)
        return (Finding(f"too few effective draws: {worth}", "too few"), 2 * growth) if growth > 1 else None


def from_logs(log_weights: Array) -> Weights:
    """Each chain is normalised alone, since independent runs need not share a constant."""
    values = np.exp(log_weights - log_weights.max(1, keepdims=True))
    values = np.ascontiguousarray(values / values.mean(1, keepdims=True))
    values[values < EPS] = 0
    by_chain = values.shape[1] / (values**2).mean(1)
    ess = values.size / (values**2).mean()
    return Weights(values, float(ess), float(by_chain.min()), *_pareto_tail(values[values > 0]))


def _pareto_tail(weights: Array) -> tuple[float, bool, int]:
    from arviz_stats.base import array_stats

    # The fit takes no ties, so equal weights are spread over the gap below them.
    distinct, counts = np.unique(weights, return_counts=True)
    ascending = np.interp(np.arange(len(weights)), np.cumsum(counts) - 1, distinct)
    tail = ascending[-int(min(len(weights) / 5, 3 * np.sqrt(len(weights)))) - 1 :]
    if len(tail) <= 5 or tail[0] == tail[-1]:
        return 0.0, False, len(tail)
    with warnings.catch_warnings(action="ignore"):
        k = float(array_stats.pareto_khat(ascending[None], r_eff=1, tail="right"))
    return k, bool(tail[-1] > 2 * tail[0]), len(tail)
