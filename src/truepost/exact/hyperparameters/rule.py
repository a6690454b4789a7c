"""What the quadrature over the scalars hands to the posterior."""

from dataclasses import dataclass

from truepost.layout import Array


@dataclass(frozen=True, eq=False)
class Rule:
    """K nodes in the scalars' real coordinates, spaced evenly in asinh((u - centre) / reach)."""

    points: Array  # (K, k)
    weights: Array  # each node's posterior probability
    coarse_weights: Array  # the same for the rule of twice the step
    centre: Array
    reach: Array
    step: Array
    log_norm: float  # the log integral of the unnormalised density
    mean: Array  # (k + D,): the scalars first, then the Gaussian part
    sd: Array
    error: float  # of any mean or sd, in posterior sds, and of log_norm
