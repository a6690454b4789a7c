"""How finely the draws were stored, and how far that alone can move what is tested."""

from dataclasses import dataclass

import numpy as np

from truepost.checks.draws import Draws
from truepost.checks.marginals import Marginals, NormalScores
from truepost.checks.stored_digits import format_steps
from truepost.layout import Array
from truepost.posterior.base import Posterior

_SAMPLES = 32


@dataclass(frozen=True, eq=False)
class RoundingError:
    """What rounding does to coordinates of unit variance.

    `noise` is twice the root-mean-square rounding error. `bias` bounds the bias of a mean or mean square.
    """

    noise: Array
    bias: Array


@dataclass(frozen=True, eq=False)
class Rounding:
    step: Array  # between the values that each entry could be stored as, in the user's units
    entries: RoundingError
    scores: RoundingError
    white: RoundingError
    off_support: Array  # how far from the support rounding can put each entry, in the user's units


def infer_rounding(draws: Draws, exact: Posterior, marginals: Marginals) -> Rounding:
    rows = draws.spaced(_SAMPLES)
    dtypes = [draws.arrays[variable.name].dtype for variable in exact.layout.variables]
    sizes = [variable.size for variable in exact.layout.variables]
    eps = [np.finfo(dtype if dtype.kind == "f" else float).eps for dtype in dtypes]
    stored = np.repeat(np.array(eps, float), sizes)
    # Steps grow with the values, so the few that pass a power of ten must be seen too.
    largest = np.abs(draws.spaced(8 * _SAMPLES)).max(0)
    step = np.maximum(format_steps(rows, largest), stored * largest)
    step[np.repeat([dtype.kind != "f" for dtype in dtypes], sizes)] = 1
    relative = step * marginals.inverse_scale

    # Whitening magnifies rounding, by as much as it magnifies any noise of that size.
    rows = rows[np.arange(_SAMPLES) % len(rows)]
    steps = np.broadcast_to(step, rows.shape)
    if not exact.is_gaussian:
        # The values may span many powers of ten, and a float's step shrinks with its value.
        steps = np.where(step <= 2 * stored * largest, 2 * stored * np.abs(rows), step)
    shaken = rows + steps * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape)
    before, after = np.split(exact.whiten(np.vstack([rows, shaken])), 2)
    white = 2 * _rms(after - before)
    off_support = step
    if exact.rank < exact.layout.size:
        off_support = step + 12 * _rms(exact.unwhiten(after) - exact.unwhiten(before) - (shaken - rows))
        off_support += 1e-9 * np.nan_to_num(exact.flat_sd, posinf=0)  # a skewed entry's scale may be far less

    # Rounding to less than an sd acts as independent noise (Sheppard). Coarser rounding may err all one way.
    coarse = relative > 1
    noise, linear = 2 * relative / np.sqrt(12), 2 * white * coarse.any()
    entries = scores = RoundingError(noise, noise**2 + 2 * noise * coarse)
    if isinstance(marginals, NormalScores):
        noise = 2 * _rms(marginals.of_rows(shaken) - marginals.of_rows(rows))
        scores = RoundingError(noise, noise**2 + 2 * noise * coarse)
    return Rounding(step, entries, scores, RoundingError(white, white**2 + linear), off_support)


def _rms(errors: Array) -> Array:
    return np.sqrt((np.where(np.isfinite(errors), errors, 0) ** 2).mean(0))
