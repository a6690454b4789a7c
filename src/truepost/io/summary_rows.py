"""Finds a row that holds a total, a mean or another statistic of a table's other rows.

A word alone does not prove it: "SD" is a state, "Max" a name and "average" a grade. So the row's place, its
neighbours' labels and its numbers count too.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal

import numpy as np

from truepost.layout import Array, Indices

# Each statistic's values under the usual conventions; its plain names; and names with other meanings too.
_STATISTICS: dict[str, tuple[Callable[[Array], list[float]], str, str]] = {
    "total": (
        lambda x: [x.sum()],
        "total totals subtotal subtotals grandtotal sum sums summe gesamt insgesamt somme suma totale totaal "
        "итого всего 合計 合计 总计",
        "all overall σ",
    ),
    "mean": (
        lambda x: [x.mean()],
        "mean means average averages avg mittelwert durchschnitt moyenne promedio gemiddelde среднее 平均",
        "all overall media média ave av ø",
    ),
    "median": (lambda x: [np.median(x)], "median", "med"),
    "sd": (
        lambda x: [x.std(), x.std(ddof=1)],
        "std stdev stddev stdevp stdevs stdeviation stddeviation standarddev standarddeviation écarttype "
        "standardabweichung",
        "sd dev deviation sigma σ",
    ),
    "se": (lambda x: [x.std(ddof=1) / len(x) ** 0.5], "stderr sterr stderror standarderror", "se sem error"),
    "variance": (lambda x: [x.var(), x.var(ddof=1)], "variance", "var"),
    "minimum": (lambda x: [x.min()], "minimum", "min lowest"),
    "maximum": (lambda x: [x.max()], "maximum", "max highest"),
    "range": (lambda x: [np.ptp(x)], "summary iqr", "range"),
    "count": (lambda x: [len(x)], "count", "n"),
}
_PLAIN = {word: name for name, (_, plain, _) in _STATISTICS.items() for word in plain.split()}
_WORDS = {name: {*plain.split(), *other.split()} for name, (_, plain, other) in _STATISTICS.items()}
_ANY_WORD = set().union(*_WORDS.values())
_WORD = re.compile(r"[^\W\d_][^\W_]*")


def find_summary(numbers: Array, texts: Mapping[int, list[str]]) -> tuple[int, str] | None:
    """The index and label of a summary row, if there is one. `numbers` is (column, row)."""
    for position, labels in texts.items():
        if (index := _named_summary(numbers, labels, is_first=position == 0)) is not None:
            return index, labels[index].strip()
    if 0 in texts and (index := _unnamed_summary(numbers, texts[0])) is not None:
        return index, texts[0][index].strip()
    return None


def _words(label: str) -> list[str]:
    """The label's words, and last all of them as one, without what stands in brackets."""
    text = label.casefold().replace(".", "").replace("n/a", "")
    return [*_WORD.findall(text), "".join(_WORD.findall(text.partition("(")[0]))]


def _named_summary(numbers: Array, labels: list[str], is_first: bool) -> int | None:
    suspects = {label for label in set(labels) if _WORD.search(label) and _ANY_WORD & {*_words(label)}}
    if not suspects:
        return None
    data = np.flatnonzero([label not in suspects for label in labels])
    if not len(data):
        return None
    rows = defaultdict(list)
    for index, label in enumerate(labels):
        if label in suspects:
            rows[label].append(index)
    among_numbers = is_first and all(labels[index].strip()[:1].isdigit() for index in data)
    runs = np.split(data, np.flatnonzero(np.diff(data) > 1) + 1)
    starts = np.array([run[0] for run in runs])

    def sums_up(index: int, statistics: list[str]) -> bool:
        """All the data, or the run of them above this row or below it."""
        below = int(np.searchsorted(starts, index))
        groups = [*runs[max(below - 1, 0) : below + 1], data]
        return any(_agrees(numbers, index, others, name) for others in groups for name in statistics)

    for label, indices in rows.items():
        words = _words(label)
        plain = _PLAIN.get(words[-1])
        at_an_end = len(indices) == 1 and not data[0] < indices[0] < data[-1]
        is_word_among_numbers = among_numbers and not label.strip()[0].isdigit()
        if plain == "total" or (plain and at_an_end) or is_word_among_numbers:
            return indices[0]
        statistics = [name for name in _STATISTICS if _WORDS[name].intersection(words)]
        if all(sums_up(index, statistics) for index in indices):
            return indices[0]
    return None


def _unnamed_summary(numbers: Array, labels: list[str]) -> int | None:
    """A first or last row that sums up the rest, and alone lacks a label or a row number."""
    for index in (0, len(labels) - 1) if len(labels) > 3 else ():
        label, others = labels[index].strip(), np.delete(np.arange(len(labels)), index)
        is_usual = (lambda text: text[:1].isdigit()) if label else bool
        if is_usual(label) or not all(is_usual(labels[other].strip()) for other in others):
            continue
        # A small whole number is too often a rounded mean by chance.
        is_whole = not np.nan_to_num(np.modf(numbers[:, index])[0]).any()
        statistics = ["total"] if is_whole else ["total", "mean", "sd"]
        if any(_agrees(numbers, index, others, name) for name in statistics):
            return index
    return None


def _agrees(numbers: Array, index: int, others: Indices, statistic: str) -> bool:
    """Whether each number in the row is that statistic of the other rows, to the digits that it shows."""
    compared = False
    for column in numbers:
        value, rest = float(column[index]), column[others]
        rest = rest[np.isfinite(rest)]
        if np.isfinite(value) and len(rest) > 1:
            last_digit = 10.0 ** min(int(Decimal(repr(value)).normalize().as_tuple().exponent), 0)
            rounding = min(0.501 * last_digit, 0.2 * abs(value))
            if not np.isclose(_STATISTICS[statistic][0](rest), value, 1e-6, rounding).any():
                return False
            # Zeros agree by chance too often.
            compared |= value != 0 or index in (0, len(column) - 1)
    return compared
