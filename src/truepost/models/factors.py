"""A factor: a column of labels, each of which is one of its levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from truepost.layout import Indices
from truepost.models.labels import as_labels


def as_factor(key: str, by: Any, needed: np.ndarray) -> tuple[tuple[Any, ...], Indices]:
    """The levels in rising order, and each row's. A row that is not `needed` may lack one."""
    labels = np.array(by, dtype=object)
    if labels.shape != needed.shape:
        raise ValueError(
            f"{key} has shape {labels.shape}, but must hold a label for each of {len(needed)} rows"
        )
    is_missing = np.array(by.isna() if hasattr(by, "isna") else [v is None or v != v for v in labels], bool)
    if (lacking := np.flatnonzero((is_missing := is_missing | np.ma.getmask(by)) & needed)).size:
        raise ValueError(f"{key}[{lacking[0]}] is missing, but y is observed there")
    distinct = list(dict.fromkeys(labels[~is_missing]))
    if not (names := as_labels(key, distinct, len(distinct))):
        raise ValueError(f"{key} has no levels")
    order = sorted(range(len(names)), key=names.__getitem__)
    ranks = {distinct[old]: new for new, old in enumerate(order)}
    index = np.zeros(len(needed), np.intp)
    index[~is_missing] = [ranks[label] for label in labels[~is_missing]]
    index.setflags(write=False)
    return tuple(names[old] for old in order), index


def places(key: str, labels: Any, levels: Sequence[Any], unseen: int | None = None) -> Indices:
    """Where each of some new labels stands among a factor's levels. Any other gets `unseen`, or an error."""
    known, labels = {level: place for place, level in enumerate(levels)}, np.array(labels, dtype=object)
    # Levels that are not all numbers were made text.
    written = [str(label) if isinstance(levels[0], str) else label for label in labels.flat]
    for label in written:
        # Text among levels that are numbers is more likely a slip, as in "308", than a new level.
        if label not in known and (unseen is None or isinstance(label, str) > isinstance(levels[0], str)):
            listed = ", ".join(map(repr, levels[:10])) + ", ..." * (len(levels) > 10)
            raise ValueError(f"{key} has no level {label!r} in the data; its levels are {listed}")
    return np.array([known.get(label, unseen) for label in written], np.intp).reshape(labels.shape)
