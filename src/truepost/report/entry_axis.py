"""The entries of a layout along one axis of a plot."""

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator

from truepost.layout import Indices, Layout
from truepost.report.canvas import label, set_ticks

MAX_SERIES = 6


def series_by_series(layout: Layout) -> Indices:
    """Flat indices with each variable's first axis fastest, so that a state's steps stand together."""
    blocks = layout.split(np.arange(layout.size, dtype=float)).values()
    return np.concatenate([block.ravel("F") for block in blocks]).astype(np.intp)


def label_entries(axis: Axis, layout: Layout, entries: Indices, most: int) -> None:
    """Names each series if there are a few of like length, and otherwise `most` evenly spread entries."""
    names, series = _series(layout)
    shown, starts, counts = np.unique(series[entries], return_index=True, return_counts=True)
    is_x = axis.axis_name == "x"  # type: ignore[attr-defined]
    # A few single numbers, such as noise sds, go unnamed.
    long = counts >= len(entries) / 8
    if len(entries) > most and 1 < long.sum() <= MAX_SERIES and counts[long].sum() >= 0.8 * len(entries):
        edges, (shown, starts, counts) = starts[1:] - 0.5, (each[long] for each in (shown, starts, counts))
        if is_x:
            longest = int(44 * counts.min() / len(entries))
            texts = ["\n".join(label(word, longest) for word in names[i].split(" ", 1)) for i in shown]
        else:
            texts = [label(names[i], 18) for i in shown]
        set_ticks(axis, starts + (counts - 1) / 2, texts)
        axis.set_minor_locator(FixedLocator(edges.tolist()))
        axis.set_tick_params(which="major", length=0)
        axis.set_tick_params(which="minor", length=7)
    else:
        count = min(len(entries), most)
        places = ((np.arange(count) + 0.5) * len(entries) / count).astype(int)
        texts = [layout.label(i) for i in entries[places].tolist()]
        set_ticks(axis, places, [_on_two_lines(text) if is_x else label(text, 17) for text in texts])


def _on_two_lines(entry: str, longest: int = 15) -> str:
    """If it is too long for one: parted after its first comma, or else before its bracket."""
    cut = entry.find(", ") + 1 or entry.find("[")
    lines = [entry[:cut], entry[cut:].lstrip()] if len(entry) > longest and cut > 0 else [entry]
    return "\n".join(label(line, longest) for line in lines)


def _series(layout: Layout) -> tuple[list[str], Indices]:
    """The names of the series, and the one that each entry is in. A narrow matrix has one for each column."""
    names: list[str] = []
    series = []
    for variable in layout.variables:
        columns = [variable.name]
        if len(variable.shape) == 2 and 1 < (width := variable.shape[1]) <= MAX_SERIES:
            labels = variable.coords.get(variable.dims[1] or "") if variable.dims else None
            columns = list(map(str, labels)) if labels else [f"{variable.name}[:,{j}]" for j in range(width)]
        series.append(len(names) + np.arange(variable.size) % len(columns))
        names += columns
    return names, np.concatenate(series)
