"""The user's labels for one axis of a model, and names for its variables."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

# What the statements, their twins and the samplers call their own variables and axes.
RESERVED = (
    *("theta", "x", "y", "z", "w", "coefficient", "time", "state", "chain", "draw"),
    *("start", "motion", "x_first", "x_later", "log_density", "sd_ratio"),
)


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


def as_name(key: str, name: Any) -> str:
    """A name that every sampler takes for a variable."""
    if not isinstance(name, str) or not re.fullmatch(r"[^\W_](\w*[^\W_])?", name):
        raise ValueError(f"{key} must be letters and digits, with any underscores between them; got {name!r}")
    if name in RESERVED:
        raise ValueError(f"{key} would be {name!r}, which is in use; give another name")
    return name


def require_distinct(names: Iterable[str], owner: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"two variables would be called {name!r}; give each {owner} a name of its own")
