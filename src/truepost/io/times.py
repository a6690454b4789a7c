"""Checks that a table's times rise from row to row, so that no series is solved backwards."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

# pandas guesses no format that has a year of two digits, or none.
_SHORT_DATES = (
    *("%d %b %y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%b %y", "%B %y", "%m %y", "%b %d", "%B %d", "%m %d", "%d %m", "%b", "%B"),
)
_CENTURY = 36525 * 86400
_NUMBER = re.compile(r"(?:(?<!\S)-)?(?:(?<![\d.])\d+\.\d+(?![\d.])|\d+)")
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_ADVICE = "If the rows are in order as they stand, set ordered = true in the model file"


def require_rising(labels: Sequence[Any], place: Callable[[int], str]) -> None:
    """Labels are numbers or text. `place` locates one in the file.

    Text such as 01/02/2024 has several interpretations. One of them must rise, and none may fall throughout.
    """
    if len(labels) < 2:
        return
    is_text = isinstance(labels[0], str)
    steps = [np.diff(times) for times in (_interpretations([*labels]) if is_text else [np.array(labels)])]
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


def _interpretations(labels: list[str]) -> list[np.ndarray]:
    """Each way to put all the labels on one scale, by the first of these methods that finds any."""
    with suppress(ValueError):
        dates = map(datetime.fromisoformat, labels)
        return [np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])]
    numbered = _by_their_numbers(labels)
    with warnings.catch_warnings(action="ignore"):
        if formatted := _parsed(_fixed_formats(labels)):
            return formatted
        # The free-form parser would take "t5" for a day and "t50" for a year.
        if len(numbered) == 1:
            return numbered
        return (
            _parsed((labels, {"format": "mixed", "dayfirst": first}) for first in (False, True)) or numbered
        )


def _fixed_formats(labels: list[str]) -> Iterator[tuple[list[str], dict[str, Any]]]:
    from pandas.tseries.api import guess_datetime_format

    guesses = {
        guess_datetime_format(label, first) for label in labels[:: len(labels) - 1] for first in (0, 1)
    }
    for guess in sorted(filter(None, guesses)):
        # Nobody writes the year, the day and then the month.
        if not re.match("%Y.?%d", guess):
            yield labels, {"format": guess}
    spaced = [re.sub(r"[-/.' ]+|(?<=[a-z])(?=\d)", " ", label) for label in labels]
    yield from ((spaced, {"format": short}) for short in _SHORT_DATES)


def _parsed(attempts: Iterator[tuple[list[str], dict[str, Any]]]) -> list[np.ndarray]:
    import pandas as pd

    found = []
    for labels, options in attempts:
        with suppress(ValueError, OverflowError):
            if not (dates := pd.to_datetime(labels, utc=True, **options)).hasnans:
                seconds = np.asarray((dates - dates[0]).total_seconds())
                # A year of two digits is in the century that puts it nearest to the row before.
                found.append(np.unwrap(seconds, period=_CENTURY) if "%y" in options["format"] else seconds)
    return found


def _by_their_numbers(labels: list[str]) -> list[np.ndarray]:
    """Ranks of labels that differ only in their numbers, such as "week 3" or "Q3 2020".

    A year is the largest unit. The other units may shrink from left to right, or from right to left.
    """
    if len({tuple(_NUMBER.split(label)) for label in labels}) > 1 or not _NUMBER.search(labels[0]):
        return []
    fields = np.array([_NUMBER.findall(label) for label in labels], dtype=float).T
    varying = [field for field in fields if np.ptp(field) > 0] or [fields[0]]
    orders = [varying, varying[::-1]][: len(varying)]
    years_first = (sorted(order, key=lambda field: field.min() < 1000) for order in orders)
    return [np.unique(np.transpose(order), axis=0, return_inverse=True)[1].ravel() for order in years_first]
