"""Where the Gaussian posterior of a PyMC model differs from the exact one, beyond rounding."""

from dataclasses import dataclass

import numpy as np

from truepost.exact.sparse.gaussian import SparseGaussian
from truepost.layout import Array, Indices
from truepost.posterior.base import Posterior

# In sds. Parameters typed with float32's seven digits stay within it.
MIN_TOLERANCE = 1e-5
ROUNDING_MARGIN = 20
POINTS = 4
MAX_NAMED_PAIRS = 200_000


@dataclass(frozen=True)
class Difference:
    kind: str
    size: float  # in sds, or relative
    message: str


def differences(
    theirs: SparseGaussian, indices: Indices, rounding: float, offsets: Array, exact: Posterior
) -> tuple[list[Difference], float]:
    """How the entries `indices` of `theirs` differ from `exact`, worst first, and the tolerance in sds.

    Solving for `theirs` cost `rounding` sds, and its model computes each entry by adding to its `offsets`.
    """
    mean, sd, label = exact.flat_mean, exact.flat_sd, exact.layout.label
    their_mean, their_sd = theirs.flat_mean[indices], theirs.flat_sd[indices]
    rng = np.random.default_rng(0)
    magnitude = np.abs(mean) + sd + np.abs(offsets[indices])
    resolution = np.abs(exact.whiten(mean + np.spacing(magnitude) * rng.choice([-1, 1], len(mean))))
    tolerance = (
        MIN_TOLERANCE
        + ROUNDING_MARGIN * (resolution.max(initial=0) + rounding)
        + 2 * np.linalg.norm(resolution)
    )

    # An entry that the model fixes has no sd to be measured in, and is the sum of others' rounded terms.
    fixed = sd <= np.spacing(magnitude)
    floor = np.where(fixed, 1e-11 * magnitude.max(), ROUNDING_MARGIN * np.spacing(magnitude))
    scale = np.maximum(sd, floor / tolerance)
    found = []
    for kind, mine, other in (("mean", mean, their_mean), ("sd", sd, their_sd)):
        gaps = np.abs(other - mine) / scale
        if not gaps[worst := int(gaps.argmax())] <= tolerance:
            count = int((gaps > tolerance).sum())
            apart = (
                ""
                if fixed[worst] or kind == "sd"
                else f", {abs(other - mine)[worst] / sd[worst]:.2g} sd away"
            )
            others = f"; {count:,} of {len(sd):,} {kind}s differ" if count > 1 else ""
            message = (
                f"{label(worst)}: the PyMC model's posterior {kind} is {other[worst]:.7g}, "
                f"and the exact one is {mine[worst]:.7g}{apart}{others}"
            )
            found.append(Difference(kind, gaps[worst], message))
    if not found and not _same_shape(theirs, indices, exact, scale, tolerance, rng):
        found.append(_worst_correlation(theirs, indices, exact))
    return sorted(found, key=lambda difference: -difference.size), tolerance


def _same_shape(
    theirs: SparseGaussian,
    indices: Indices,
    exact: Posterior,
    scale: Array,
    tolerance: float,
    rng: np.random.Generator,
) -> bool:
    """Whether the two log densities fall alike from their common mean to some arbitrary points."""
    if theirs.rank == exact.rank:
        white = rng.standard_normal((POINTS, theirs.rank))
    else:
        # Their other variables are integrated out by keeping to directions that move these entries.
        pulls = rng.standard_normal((len(indices), POINTS)) * (exact.flat_sd > 0)[:, None] / scale[:, None]
        factor, outputs = theirs.batch.factor, theirs.batch.outputs.take(indices)
        white = factor.loadings((outputs.matrix(factor.size).T @ pulls)[None])[0].T
        white *= np.sqrt(exact.rank / (white**2).sum(1, keepdims=True).clip(np.finfo(float).tiny))
    points = exact.flat_mean + theirs.batch.deviations(white[None])[0][:, indices]
    whitened = exact.whiten(points)
    falls = np.abs((whitened**2).sum(1) - (white**2).sum(1))
    on_support = np.abs(exact.unwhiten(whitened) - points) <= 10 * tolerance * scale
    return bool(on_support.all() and (falls <= 10 * tolerance * np.sqrt(exact.rank)).all())


def _worst_correlation(theirs: SparseGaussian, indices: Indices, exact: Posterior) -> Difference:
    random = np.flatnonzero(exact.flat_sd > 0)
    lags = np.arange(min(len(random), 2 + MAX_NAMED_PAIRS // len(random), 64))
    first = np.repeat(np.arange(len(random)), len(lags))
    first, second = random[first], random[np.minimum(first + np.tile(lags, len(random)), len(random) - 1)]
    sds = exact.flat_sd[first] * exact.flat_sd[second]
    mine, other = exact.pair_cov(first, second) / sds, theirs.pair_cov(indices[first], indices[second]) / sds
    worst, label = np.abs(other - mine).argmax(), exact.layout.label
    message = (
        f"{label(first[worst])} and {label(second[worst])}: the PyMC model's posterior correlation is "
        f"{other[worst]:.7g}, and the exact one is {mine[worst]:.7g}"
    )
    return Difference("correlation", abs(other[worst] - mine[worst]), message)
