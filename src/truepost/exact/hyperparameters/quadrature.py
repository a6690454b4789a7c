"""What the two rules over the hyperparameters share: their result, their limits and their moments.

With nodes s, weights w and x | s ~ N(m(s), P(s)), the law of total variance gives

    E x = Σ w m(s),    Var x = Σ w ((m(s) - E x)² + diag P(s)).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truepost.accuracy import EPS
from truepost.errors import NotExactError
from truepost.exact.hyperparameters.density import MarginalDensity
from truepost.exact.hyperparameters.modes import Mode
from truepost.layout import Array

# The largest error that is given out, in sds, by the number of hyperparameters.
ERROR_LIMITS = {1: 1e-5, 2: 1e-4, 3: 1e-4, 4: 1e-3, 5: 1e-3, 6: 1e-3}
UNSOLVED = "part of it lies at values so extreme that the model cannot be solved there"
UNRESOLVED = "it is too rough or too narrow a ridge, or its modes cannot all be resolved"


@dataclass(frozen=True, eq=False)
class Quadrature:
    points: Array  # (K, k)
    weights: Array  # each node's posterior probability
    coarse_weights: Array  # those of a rule on half of the nodes or fewer
    highest: int  # the node at or next to the mode
    log_norm: float  # the log integral of the unnormalised density
    mean: Array  # the entries of s first, and then x
    sd: Array
    error: float  # of any mean or sd, in posterior sds, and of log_norm


def refusal(density: MarginalDensity, cause: str) -> NotExactError:
    limit = ERROR_LIMITS[len(density.hyperparameters)]
    return NotExactError(
        f"the posterior of {density.names} cannot be integrated to within {limit:g} sd: {cause}"
    )


def moment_sums(weights: Array, shifts: Array, sds: Array) -> Array:
    """Σ w (1, shift, shift², sd²), (..., 4, D), for weights (..., K) and the nodes' means less an origin."""
    return np.stack([weights @ term for term in (np.ones_like(shifts), shifts, shifts**2, sds**2)], axis=-2)


def moments(sums: Array, origin: Array, density: MarginalDensity) -> tuple[float, Array, Array]:
    """The mass, the means less `origin`, and the sds."""
    _, shift, between, within = sums / sums[0]
    between = (between - shift**2).clip(0)
    # An entry of x that the model fixes differs between nodes by rounding alone.
    fixed = (within == 0) & (between <= (64 * EPS * np.abs(origin).max()) ** 2)
    fixed[: density.variables.size] = False
    return sums[0, 0], np.where(fixed, 0, shift), np.where(fixed, 0, np.sqrt(between + within))


def distance(first: tuple[float, Array, Array], second: tuple[float, Array, Array], origin: Array) -> float:
    """Between two results of `moments`, in the first's sds, beyond the rounding of a mean."""
    (mass, shift, sd), (other_mass, other_shift, other_sd) = first, second
    moved = np.maximum(np.abs(other_shift - shift), np.abs(other_sd - sd)) - 16 * EPS * np.abs(origin)
    return float((moved[sd > 0] / sd[sd > 0]).max(initial=abs(other_mass / mass - 1)))


def leverage(squares: Array, variance: Array) -> Array:
    """1, plus the largest second moment of each row in posterior variances."""
    return 1 + (squares[:, variance > 0] / variance[variance > 0]).max(1, initial=0)


def shares_of(density: MarginalDensity, modes: Sequence[Mode]) -> Array:
    """About the largest part that each mode takes in any moment, beside the heaviest mode."""
    if len(modes) == 1:
        return np.ones(1)
    masses = np.array([mode.log_mass for mode in modes])
    best = int(masses.argmax())
    points = np.array([*(mode.point for mode in modes), modes[best].point + modes[best].width])
    _, means, sds = density.with_moments(points)
    squares = (means - means[best]) ** 2 + sds**2
    return np.exp(masses - masses[best]) * np.fmax(leverage(squares[:-1], squares[-1]), 1)
