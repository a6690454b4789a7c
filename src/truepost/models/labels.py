"""The user's labels for one axis of a model."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np


def as_labels(name: str, labels: Iterable[Any] | None, size: int) -> tuple[Any, ...] | None:
    """Distinct labels, one for each entry. They are all numbers, or else all text, as samplers require."""
    if labels is None:
        return None
    kept = tuple(label.item() if isinstance(label, np.number) else label for label in labels)
    if not set(map(type, kept)) <= {int, float}:
        kept = tuple(map(str, kept))
    if len(kept) != size:
        raise ValueError(f"{name} has {len(kept)} labels, but needs {size}")
    if len(set(kept)) != size:
        raise ValueError(f"{name} repeats the label {Counter(kept).most_common(1)[0][0]!r}")
    return kept
