"""Finds a row that holds a total, a mean or another statistic of a table's other rows.

A word alone does not prove it: "SD" is a state, "Max" a name and "average" a grade. So a row is a summary if
its label leaves no doubt, or if its numbers are a statistic of other rows more closely than chance explains.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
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
        lambda x: [x.std(), x.std(ddof=1), x.std(ddof=1) / len(x) ** 0.5],
        "std stdev stddev stdevp stdevs stdeviation stddeviation standarddev standarddeviation écarttype "
        "standardabweichung stderr sterr stderror standarderror",
        "sd dev deviation sigma σ se sem error",
    ),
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


# How unlikely the numbers' agreement must be, in a row whose label is out of place and in any other end row.
MAX_CHANCE_IF_ODD, MAX_CHANCE = 0.02, 1e-4


def find_summary(numbers: Array, texts: Mapping[int, list[str]]) -> int | None:
    """The index of a summary row, if there is one. `numbers` is (column, row)."""
    first_column, rows = texts.get(0, []), np.arange(numbers.shape[1])
    for labels in texts.values():
        for index in _named_summaries(numbers, labels, first_column):
            return index
    for index in (0, len(rows) - 1) if len(rows) > 3 else ():
        chance = _chance(numbers, index, np.delete(rows, index), ["total", "mean", "sd"])
        if chance < MAX_CHANCE or (chance < MAX_CHANCE_IF_ODD and _is_odd(first_column, index)):
            return index
    return None


def _is_odd(labels: list[str], index: int) -> bool:
    """Whether this row alone lacks a label, or alone lacks a number for a label."""
    starts = [label.strip()[:1] for label in labels]
    return any([i for i, x in enumerate(starts) if not has(x)] == [index] for has in (bool, str.isdigit))


def _words(label: str) -> list[str]:
    """The label's words, and last all of them as one, without what stands in brackets."""
    text = label.casefold().replace(".", "").replace("n/a", "")
    return [*_WORD.findall(text), "".join(_WORD.findall(text.partition("(")[0]))]


def _named_summaries(numbers: Array, labels: list[str], first_column: list[str]) -> Iterator[int]:
    suspects = {label for label in set(labels) if _WORD.search(label) and _ANY_WORD & {*_words(label)}}
    if not suspects or suspects == set(labels):
        return
    rows = defaultdict(list)
    for index, label in enumerate(labels):
        rows[label if label in suspects else None].append(index)
    data = np.array(rows.pop(None))
    among_numbers = labels is first_column and all(labels[index].strip()[:1].isdigit() for index in data)
    runs = np.split(data, np.flatnonzero(np.diff(data) > 1) + 1)
    starts = np.array([run[0] for run in runs])

    def sums_up(index: int, statistics: list[str]) -> bool:
        """All the data, or the run of them above this row or below it."""
        below = int(np.searchsorted(starts, index))
        groups = [*runs[max(below - 1, 0) : below + 1], data]
        return any(_chance(numbers, index, others, statistics) < 1 for others in groups)

    for indices in rows.values():
        index, is_single, is_alone = indices[0], len(indices) == 1, len(data) == len(labels) - 1
        *words, whole = _words(labels[index])
        # Further right, a word is as likely to be a category or a remark.
        leads = labels is first_column or (bool(first_column) and not first_column[index].strip())
        is_named = (
            (_PLAIN.get(whole) == "total" and (leads or is_single))
            or (whole in _PLAIN and leads and is_single and not data[0] < index < data[-1])
            or (len(words) > 1 and _PLAIN.get(words[-1]) in ("total", "mean") and leads and is_alone)
            or (among_numbers and not labels[index].strip()[0].isdigit())
        )
        statistics = [name for name in _STATISTICS if _WORDS[name] & {*words, whole}]
        if is_named or 2 * sum(sums_up(row, statistics) for row in indices) > len(indices):
            yield index


@np.errstate(over="ignore", invalid="ignore")
def _chance(numbers: Array, index: int, others: Indices, statistics: list[str]) -> float:
    """Roughly, how often data would agree as well with these statistics of the other rows. 1 if they do not.

    Each number must agree to the digits that it shows. Its chance is that of its last digit under a Cauchy
    law with the others' mean and sd, whose heavy tails allow for an outlier.
    """
    chance = 1.0
    for column in numbers:
        value, rest = float(column[index]), column[others]
        rest = rest[np.isfinite(rest)]
        # What a whole group has in common, such as its year, says nothing.
        if np.isfinite(value) and len(rest) > 1 and (rest != value).any():
            digit = 10.0 ** int(Decimal(repr(value)).normalize().as_tuple().exponent)
            candidates = [x for name in statistics for x in _STATISTICS[name][0](rest)]
            if not np.isclose(candidates, value, 1e-6, min(0.501 * digit, 0.501, 0.2 * abs(value))).any():
                return 1.0
            # Zeros agree by chance too often.
            if value != 0:
                width = max(digit, 2e-6 * abs(value))
                scale = max(rest.std(), width)
                chance *= width / (np.pi * scale * (1 + ((value - rest.mean()) / scale) ** 2))
    return chance
