"""The user's labels for one axis of a model."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np


def as_labels(name: str, labels: Iterable[Any] | None, size: int) -> tuple[Any, ...] | None:
    """Distinct labels, one for each entry. Numbers stay numbers, and anything else becomes text."""
    if labels is None:
        return None
    plain = (label.item() if isinstance(label, np.number) else label for label in labels)
    kept = tuple(label if isinstance(label, int | float) else str(label) for label in plain)
    if len(kept) != size:
        raise ValueError(f"{name} has {len(kept)} labels, but needs {size}")
    if len(set(kept)) != size:
        raise ValueError(f"{name} repeats the label {Counter(kept).most_common(1)[0][0]!r}")
    return kept
