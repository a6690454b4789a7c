"""What the default method can be asked, what it answers, and how far apart two answers are."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepost.accuracy import LIMIT, evidence_unit
from truepost.layout import Array

# Two computations must agree this well. The margin is for their agreeing by chance.
AGREEMENT = LIMIT / 100
# A redundant observation may miss the value that the others fix by this share of the numbers involved.
MISFIT = 1e-9


class Projection(NamedTuple):
    """Asks for the filtered moments of C[k] x[k] + d[k] at the last len(C) steps."""

    C: Array
    d: Array


# "filtered" gives the filtered and then the predicted moments along a first axis.
type Query = Literal["filtered", "smoothed"] | Projection


@dataclass(eq=False, repr=False)
class Chain:
    """The posterior as a Markov chain that runs backwards: with independent e[k] ~ N(0, I),

        z[k] = z[k+1] F[k] + e[k] H[k],    x[k] = mean[k] + z[k] L[k],    Cov z[k] = U[k]ᵀ U[k].

    Each is a stack of T matrices, n by n. The last F is zero.
    """

    F: Array
    H: Array
    L: Array
    U: Array
    # (T, n): which entries of e[k] move a state. Singular noises leave some over.
    is_used: NDArray[np.bool_]
    # (T, 2n, 3n): [s[k], e[k-1]] = inverse[k] @ [s[k-1], d[k], d[k-1]], where d = x - mean.
    # The last s is the last e. Where noises are singular, this inverts the chain on its support.
    inverse: Array


class Answer(NamedTuple):
    mean: Array
    cov: Array
    log_evidence: float
    # The estimate that is held to LIMIT.
    error: float = np.inf
    chain: Chain | None = None

    @property
    def sd(self) -> Array:
        return np.sqrt(self.cov.diagonal(0, -2, -1))

    def distance(self, other: "Answer", mean_unit: Array) -> float:
        """The largest difference, in the units of `error` but for the means. NaN if either has one."""
        sd = self.sd
        return float(
            np.max(
                [
                    ratio(self.mean - other.mean, mean_unit),
                    ratio(self.cov - other.cov, np.einsum("...i,...j->...ij", sd, sd)),
                    abs(self.log_evidence - other.log_evidence) / evidence_unit(self.log_evidence),
                ]
            )
        )


def ratio(errors: Array, units: Array) -> float:
    """The largest error over its unit, where 0 / 0 is 0."""
    with np.errstate(all="ignore"):
        return (np.abs(errors) / np.maximum(units, np.finfo(float).tiny)).max(initial=0)
