"""How finely the draws were stored, and how far that alone can move what is tested."""

from dataclasses import dataclass

import numpy as np

from truepost.checks.draws import Draws
from truepost.kernels import kernel
from truepost.layout import Array
from truepost.posterior.base import Posterior

_SAMPLES = 32
_MOST_DIGITS = 13


@dataclass(frozen=True, eq=False)
class Blur:
    """What rounding does to coordinates of unit variance.

    `noise` is twice the root-mean-square rounding error. `slack` bounds the bias of a mean or mean square.
    """

    noise: Array
    slack: Array


@dataclass(frozen=True, eq=False)
class Rounding:
    step: Array  # between the values that each entry could be stored as, in the user's units
    user: Blur
    white: Blur
    off_support: Array  # how far from the support rounding can put each entry, in the user's units


def infer_rounding(draws: Draws, exact: Posterior) -> Rounding:
    rows, sd = draws.spaced(_SAMPLES), exact.flat_sd
    dtypes = [draws.arrays[variable.name].dtype for variable in exact.layout.variables]
    sizes = [variable.size for variable in exact.layout.variables]
    eps = [np.finfo(dtype if dtype.kind == "f" else float).eps for dtype in dtypes]
    stored = np.repeat(np.array(eps, float), sizes)
    # Steps grow with the values, so the few that pass a power of ten must be seen too.
    largest = np.abs(draws.spaced(8 * _SAMPLES)).max(0)
    step = np.maximum(_steps(rows, largest), stored * largest)
    step[np.repeat([dtype.kind != "f" for dtype in dtypes], sizes)] = 1
    relative = np.divide(step, sd, out=np.zeros_like(sd), where=sd > 0)

    # Whitening magnifies rounding, by as much as it magnifies any noise of that size.
    rows = rows[np.arange(_SAMPLES) % len(rows)]
    shaken = rows + step * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape)
    before, after = np.split(exact.whiten(np.vstack([rows, shaken])), 2)
    white = 2 * _rms(after - before)
    off_support = step
    if exact.rank < len(sd):
        off_support = step + 12 * _rms(exact.unwhiten(after) - exact.unwhiten(before) - (shaken - rows))

    # Rounding to less than an sd acts as independent noise (Sheppard). Coarser rounding may err all one way.
    coarse = relative > 1
    user, linear = 2 * relative / np.sqrt(12), 2 * white * coarse.any()
    return Rounding(
        step, Blur(user, user**2 + 2 * user * coarse), Blur(white, white**2 + linear), off_support
    )


def _rms(errors: Array) -> Array:
    return np.sqrt((np.where(np.isfinite(errors), errors, 0) ** 2).mean(0))


@kernel
def _steps(rows: Array, magnitudes: Array) -> Array:
    """For each column, the step at its largest value of the coarsest format that holds all its values."""
    steps = np.zeros(rows.shape[1])
    for column in range(rows.shape[1]):
        values = rows[:, column]
        largest = max(magnitudes[column], np.abs(values).max())
        if not 1e-280 < largest < 1e280:
            continue
        digits, bits = _digits(values), _bits(values)
        if values.min() == values.max():
            # One round number is no sign of a coarse format.
            digits, bits = max(digits, 6), max(bits, 24)
        steps[column] = 2.0 ** (np.floor(np.log2(largest)) + 1 - bits)
        if digits <= _MOST_DIGITS:
            steps[column] = max(steps[column], 10.0 ** (np.floor(np.log10(largest)) + 1 - digits))
            if _printed_from_float32(values, digits):
                steps[column] = max(steps[column], largest * 2.0**-23)
    return steps


@kernel
def _digits(values: Array) -> int:
    """The significant decimal digits that the values need."""
    digits = 1
    for value in values:
        if abs(value) > 1e-280:
            leading = abs(value) / 10.0 ** np.floor(np.log10(abs(value)))
            scaled = leading * 10.0 ** (digits - 1)
            while abs(scaled - np.rint(scaled)) > 1e-15 * scaled:
                digits += 1
                if digits > _MOST_DIGITS:
                    return digits
                scaled = leading * 10.0 ** (digits - 1)
    return digits


@kernel
def _bits(values: Array) -> int:
    """The significant binary digits that the values need."""
    used = 1 << 52
    for pattern in values.copy().view(np.int64):
        used |= pattern
    return 53 - int(np.log2(used & -used))


@kernel
def _printed_from_float32(values: Array, digits: int) -> bool:
    """Nine digits or fewer may be a float32's shortest form; with more, the float32 itself shows."""
    for value in values:
        if digits > 9 and abs(np.float32(value) - value) > abs(value) * 10.0 ** (1 - digits):
            return False
    return True
