"""Numbers and lists as a sentence has them."""

from collections.abc import Sequence

import numpy as np


def listed(items: Sequence[object], most: int = 6) -> str:
    """As in "0, 1 and 2"."""
    shown = [str(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else shown[0]


def rough(value: float, digits: int = 2) -> str:
    """A magnitude to a few significant digits."""
    return f"{float(f'{abs(value):.{digits}g}'):,.12g}" if abs(value) < 1e6 else f"{abs(value):.{digits}g}"


def percent(share: float) -> str:
    return f"{rough(100 * share, 1 if abs(share) < 0.1 else 2)}%"


def high_or_low(error: float) -> str:
    return "high" if np.sign(error) > 0 else "low"


def mean_error(error: float) -> str:
    return f"{rough(error, 1 if abs(error) < 0.1 else 2)} sd too {high_or_low(error)}"


def sd_error(ratio: float) -> str:
    return (
        f"{rough(ratio)} times too large" if ratio >= 2 else f"{percent(ratio - 1)} {high_or_low(ratio - 1)}"
    )
