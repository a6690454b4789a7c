"""The labels of the steps that follow a series, for a forecast."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

_QUARTER = re.compile(r"(?P<year>\d{4})[ :/-]?[Qq](?P<quarter>[1-4])")
# Besides these, pandas guesses formats.
_MONTHS = ("%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%YM%m", "%b-%y")


def later_times(time: Sequence[Any] | None, steps: int) -> tuple[Any, ...]:
    """Numbers, quarters, months and dates go on at their even step, in the form that they have.

    Any other labels are followed by "+1", "+2" and so on.
    """
    later = None
    if time is not None and len(time) > 1:
        is_text = isinstance(time[0], str)
        later = (_quarters(time, steps) or _dates(time, steps)) if is_text else _numbers(time, steps)
    return tuple(later or (f"+{step}" for step in range(1, steps + 1)))


def _numbers(time: Sequence[float], steps: int) -> list[Any] | None:
    """Fractions, such as months in 1949.083, need be even only to the decimals that they are written with."""
    if all(isinstance(label, int) for label in time):
        step = time[1] - time[0]
        return [time[-1] + step * k for k in range(1, steps + 1)] if (np.diff(time) == step).all() else None
    if not np.isfinite(time).all():
        return None
    step = (time[-1] - time[0]) / (len(time) - 1)
    line = time[0] + step * np.arange(len(time) + steps)
    decimals = max(-int(Decimal(str(label)).as_tuple().exponent) for label in time)
    rounding = max(10.0**-decimals, 1e-6 * abs(step))
    if np.abs(line[: len(time)] - time).max() > min(rounding, abs(step) / 10):
        return None
    # Six digits of the step tell the labels apart.
    return list(line[len(time) :].round(min(decimals, 5 - int(np.floor(np.log10(abs(step)))))).tolist())


def _quarters(time: Sequence[str], steps: int) -> list[str] | None:
    found = [match for label in time if (match := _QUARTER.fullmatch(label))]
    if len(found) < len(time):
        return None
    later = _numbers([4 * int(match["year"]) + int(match["quarter"]) - 1 for match in found], steps)
    return later and [f"{count // 4}{time[-1][4:-1]}{count % 4 + 1}" for count in later]


def _dates(time: Sequence[str], steps: int) -> list[str] | None:
    """If the labels have a frequency, and all the ways to read them agree on what follows."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(time[-1], dayfirst) for dayfirst in (False, True)]
    found = []
    for form in filter(None, dict.fromkeys([*guesses, *_MONTHS])):
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(list(time), format=form)
            # Nobody writes the year, the day and then the month.
            if not re.match("%Y.?%d", form) and (frequency := pd.infer_freq(dates)):
                found.append(
                    tuple(pd.date_range(dates[-1], periods=steps + 1, freq=frequency)[1:].strftime(form))
                )
    # 01/01/2024, 01/02/2024, 01/03/2024 may be days or months.
    return list(found[0]) if len(set(found)) == 1 else None
