"""The coarsest number format that holds some values: so many decimal digits, or so many bits."""

import numpy as np

from truepost.layout import Array, Indices

_MOST_DIGITS = 13


@np.errstate(all="ignore")
def format_steps(rows: Array, magnitudes: Array) -> Array:
    """For each column, the step at its largest value of the coarsest format that holds all its values."""
    low, high = rows.min(0), rows.max(0)
    largest = np.fmax(magnitudes, np.maximum(-low, high))
    # One round number is no sign of a coarse format.
    is_constant = high - low < 1e-14 * largest
    digits, bits = np.maximum(_digits(rows), 6 * is_constant), np.maximum(_bits(rows), 24 * is_constant)
    steps = 2.0 ** (np.floor(np.log2(largest)) + 1 - bits)

    printed = np.flatnonzero(digits <= _MOST_DIGITS)
    values, size, last_digit = rows[:, printed], largest[printed], 10.0 ** (1 - digits[printed])
    # Nine digits or fewer may be a float32's shortest form; with more, the float32 itself shows.
    is_double = (digits[printed] > 9) & (
        abs(values.astype(np.float32) - values) > abs(values) * last_digit
    ).any(0)
    decimal = 10.0 ** np.floor(np.log10(size)) * last_digit
    steps[printed] = np.max([steps[printed], decimal, size * 2.0**-23 * ~is_double], axis=0)
    return np.where((largest > 1e-280) & (largest < 1e280), steps, 0)


def _digits(rows: Array) -> Indices:
    """The significant decimal digits that each column needs, or one more than the most."""
    digits = np.ones(rows.shape[1], np.intp)
    for row in np.abs(rows):
        short = np.flatnonzero((row > 1e-280) & (digits <= _MOST_DIGITS))
        leading = row[short] / 10.0 ** np.floor(np.log10(row[short]))
        while len(short):
            scaled = leading * 10.0 ** (digits[short] - 1)
            needs_more = (abs(scaled - np.rint(scaled)) > 1e-15 * scaled) & (digits[short] <= _MOST_DIGITS)
            short, leading = short[needs_more], leading[needs_more]
            digits[short] += 1
    return digits


def _bits(rows: Array) -> Array:
    """The significant binary digits that each column needs."""
    used = np.bitwise_or.reduce(rows.view(np.int64), axis=0) | 1 << 52
    return 53 - np.log2(used & -used)
