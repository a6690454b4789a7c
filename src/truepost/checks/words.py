"""Numbers and lists as a sentence has them."""

import math
from collections.abc import Sequence


def listed(items: Sequence[object], most: int = 6) -> str:
    """As in "0, 1 and 2"."""
    shown = [str(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else shown[0]


def rough(value: float, digits: int = 2) -> str:
    """A magnitude to a few significant digits."""
    text = f"{abs(value):.{digits}g}"
    return f"{float(text):,g}" if abs(value) < 1e5 else text


def percent(share: float, digits: int = 2) -> str:
    return f"{rough(100 * share, digits)}%"


def mean_error(error: float) -> str:
    return f"{rough(error, 1 if abs(error) < 0.1 else 2)} sd too {'high' if error > 0 else 'low'}"


def sd_error(ratio: float) -> str:
    if ratio < 0.1:
        return f"{rough(1 / ratio)} times too small" if ratio > 1e-6 else "100% low"
    if ratio >= 2:
        return f"{rough(ratio)} times too large"
    return f"{percent(ratio - 1, 1 if abs(ratio - 1) < 0.1 else 2)} {'high' if ratio > 1 else 'low'}"


def side_by_side(sampled: float, exact: float) -> str:
    """Both, to three digits, and to two of their difference."""
    gap = abs(sampled - exact) or 1.0
    places = max(1 - math.floor(math.log10(gap)), 2 - math.floor(math.log10(max(abs(exact), gap))))
    if 0 <= places <= 7:
        return f"{sampled:z.{places}f}, exact {exact:z.{places}f}"
    digits = min(3 + math.ceil(math.log10(max(abs(sampled), abs(exact), gap) / gap)), 17)
    return f"{sampled:.{digits}g}, exact {exact:.{digits}g}"
