"""The coarsest number format that holds some values: so many decimal digits, or so many bits."""

import numpy as np

from truepost.kernels import kernel
from truepost.layout import Array

_MOST_DIGITS = 13


@kernel
def format_steps(rows: Array, magnitudes: Array) -> Array:
    """For each column, the step at its largest value of the coarsest format that holds all its values."""
    steps = np.zeros(rows.shape[1])
    for column in range(rows.shape[1]):
        values = rows[:, column]
        largest = max(magnitudes[column], np.abs(values).max())
        if not 1e-280 < largest < 1e280:
            continue
        digits, bits = _digits(values), _bits(values)
        if values.max() - values.min() < 1e-14 * largest:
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
