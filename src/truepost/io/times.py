"""Checks that a table's times rise row by row, so that no series is solved backwards or out of season."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from typing import Any

import numpy as np

# pandas guesses no format that has a year of two digits, or none.
_SHORT_FORMATS = (
    *("%d %b %y", "%d %m %y", "%m %d %y", "%y %m %d", "%b %y", "%B %y", "%m %y"),
    *("%b %d", "%B %d", "%d %b", "%m %d", "%d %m", "%b", "%B"),
    *("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I %p", "%I%p"),
)
_DAY = 86400
_NUMBER = re.compile(r"(?:(?<!\S)-)?(?:(?<![\d.])\d+\.\d+(?![\d.])|\d+)")
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_ADVICE = "If the rows are in order as they stand, set ordered = true in the model file"


def require_rising(labels: Sequence[Any], place: Callable[[int], str], period: int | None = None) -> None:
    """Labels are numbers or text. `place` locates one in the file.

    Text such as 01/02/2024 has several interpretations. One of them must rise, and none may fall throughout.
    With a `period`, it must also rise evenly, since a row that is left out would shift every later season.
    """
    if len(labels) < 2:
        return
    steps = _possible_steps([*labels]) if isinstance(labels[0], str) else [np.diff(labels)]
    if not steps:
        _check_years(labels, place)
    elif not any((step > 0).all() for step in steps):
        faults = min((np.flatnonzero(step <= 0) for step in steps), key=len)
        raise _out_of_order(labels, int(faults[0]) + 1, place)
    elif any((step < 0).all() for step in steps):
        raise ValueError(
            f"{place(1)}: {labels[1]!r} may be before or after {labels[0]!r}; write the dates as 2024-01-31. "
            + _ADVICE
        )
    elif period is not None and period > 1:
        evenest = min((step for step in steps if (step > 0).all()), key=lambda step: step.max() / step.min())
        for index in _uneven(evenest, period)[:1] + 1:
            raise ValueError(
                f"{place(index)}: the step from {labels[index - 1]!r} to {labels[index]!r} is uneven, "
                "which would shift the seasons; give every step a row, with y empty where it is missing. "
                "If each row is the next season as it stands, set ordered = true in the model file"
            )


def _uneven(steps: np.ndarray, period: int) -> np.ndarray:
    """Where a step is unusual, unless one is so in every period, as at weekends or from 202312 to 202401."""
    ratios = steps / np.quantile(steps, 0.5, method="lower")
    is_odd = (ratios > 1.4) | (ratios < 1 / 1.4)
    for phase in range(min(period, len(steps) - period)):
        if is_odd[phase::period].all() and np.ptp(ratios[phase::period]) < 0.4 * ratios.min():
            is_odd[phase::period] = False
    return np.flatnonzero(is_odd)


def _out_of_order(labels: Sequence[Any], index: int, place: Callable[[int], str]) -> ValueError:
    return ValueError(
        f"{place(index)}: {labels[index]!r} follows {labels[index - 1]!r}, but the rows must be in order of "
        f"time, oldest first and one for each step. {_ADVICE}"
    )


def _check_years(labels: Sequence[str], place: Callable[[int], str]) -> None:
    """Of labels such as "spring 2020", only the year can be understood."""
    years = [int(year[0]) for label in labels if (year := _YEAR.search(label))]
    if len(years) == len(labels) and (falls := np.flatnonzero(np.diff(years) < 0)).size:
        raise _out_of_order(labels, int(falls[0]) + 1, place)
    warnings.warn(
        f"{place(0)}: the order of times such as {labels[0]!r} cannot be checked, so the first row is taken "
        f"to be the oldest. {_ADVICE}",
        stacklevel=2,
    )


def _possible_steps(labels: list[str]) -> list[np.ndarray]:
    """From row to row, for each way to read all the labels by the first of these methods that finds any."""
    with suppress(ValueError):
        dates = map(datetime.fromisoformat, labels)
        return [np.diff([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])]
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(labels[end], first) for end in (0, -1) for first in (False, True)}
        spaced = [re.sub(r"[-/.' ]+|(?<=[a-z])(?=\d)", " ", label) for label in labels]
        # Nobody writes the year, the day and then the month.
        steps = _as_dates(labels, [guess for guess in guesses if guess and not re.match("%Y.?%d", guess)])
        if steps := steps + _as_dates(spaced, _SHORT_FORMATS):
            return steps
        # The free-form parser would take "t5" for a day and "t50" for a year.
        if len(numbered := _by_their_numbers(labels)) == 1:
            return numbered
        return _as_dates(labels, ["mixed"]) + _as_dates(labels, ["mixed"], dayfirst=True) or numbered


def _as_dates(labels: list[str], formats: Sequence[str], dayfirst: bool = False) -> list[np.ndarray]:
    """The steps in seconds, under each of the formats that fits all the labels."""
    import pandas as pd

    found = []
    for form in formats:
        with suppress(ValueError, OverflowError):
            if not (dates := pd.to_datetime(labels, utc=True, format=form, dayfirst=dayfirst)).hasnans:
                found.append(_carried(np.diff((dates - dates[0]).total_seconds()), form))
    return found


def _carried(steps: np.ndarray, form: str) -> np.ndarray:
    """A format without the century, the year or the day starts again where that turns, as at midnight."""
    if "%y" in form:
        return steps - 36525 * _DAY * np.round(steps / (36525 * _DAY))
    if "%Y" in form or form == "mixed" or not (steps > 0).any():
        return steps
    period = _DAY if re.match("%[HI]", form) else 366 * _DAY
    return np.where(steps < -period / 2, steps + period, steps)


def _by_their_numbers(labels: list[str]) -> list[np.ndarray]:
    """Steps in the places of labels that differ only in their numbers, such as "week 3" or "Q3 2020".

    A year is the largest unit. The other units may shrink from left to right, or from right to left.
    """
    if len({tuple(_NUMBER.split(label)) for label in labels}) > 1 or not _NUMBER.search(labels[0]):
        return []
    fields = np.array([_NUMBER.findall(label) for label in labels], dtype=float).T
    # A year of two digits goes on from 99 to 00.
    is_turn = (np.abs(np.diff(fields)) == 99) & (fields.max(1, keepdims=True) == 99)
    fields[:, 1:] -= 100 * np.cumsum(np.sign(np.diff(fields)) * is_turn, axis=1)
    varying = [field for field in fields if np.ptp(field) > 0] or [fields[0]]
    orders = [varying, varying[::-1]][: len(varying)]
    years_first = (sorted(order, key=lambda field: field.min() < 1000) for order in orders)
    return [np.diff(reduce(_subdivided, order)) for order in years_first]


def _subdivided(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """One count from those of two units, such as years and quarters."""
    values, places = np.unique(smaller, return_inverse=True)
    return len(values) * np.unique(larger, return_inverse=True)[1] + places
