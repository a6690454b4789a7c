"""Keeps Bambi's two intercepts, which have one name, from being held against each other.

The results of `fit` have the intercept at predictors of zero, and `backend.model` has it at their means.
A posterior's intercept says which it is by a scalar coordinate.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

from truepost.layout import Layout
from truepost.results import Result

type Place = Literal["zero", "mean"]

_COORDINATE = "predictors at"
_ADVICE = {
    "mean": "The posterior is that of a Bambi model's backend.model, where it belongs to centred predictors, "
    "and the results of fit have the uncentred one. For those, pass the bambi.Model itself to solve or "
    "check. If these are draws of backend.model, include mu with them",
    "zero": "These look like draws of the Bambi model's backend.model, where it belongs to centred "
    "predictors, and the posterior has the uncentred one, as the results of fit do. For such draws, "
    "use solve(model.backend.model)",
}


def mark_intercepts(layout: Layout, names: Collection[str], place: Place) -> None:
    """A marginal holds the same variables, and so keeps the mark."""
    for variable in layout.variables:
        if variable.name in names:
            variable.coords[_COORDINATE] = (place,)


def intercepts_in_doubt(draws: Any, layout: Layout) -> dict[str, Place]:
    """The posterior's intercepts for which the draws may hold the other kind."""
    marked = {v.name: v.coords[_COORDINATE][0] for v in layout.variables if _COORDINATE in v.coords}
    return {name: place for name, place in marked.items() if place != _place(draws, name)}


def failure_without_intercepts(
    draws: Any,
    arrays: Mapping[str, np.ndarray],
    layout: Layout,
    check: Callable[[Mapping[str, np.ndarray]], Result],
) -> Result:
    """Draws that failed must also fail without the intercepts in doubt, or else this raises `ValueError`.

    `arrays` are the draws as aligned with `layout`, and `check` judges some of those.
    """
    doubted = intercepts_in_doubt(draws, layout)
    if doubted.keys().isdisjoint(arrays):
        return check(arrays)
    tied = [v.name for v in layout.variables if v.name in doubted or "__obs__" in v.dims]
    others = {name: array for name, array in arrays.items() if name not in tied}
    if others and (result := check(others)).verdict == "fail":
        return result
    advice = _ADVICE[next(iter(doubted.values()))]
    raise ValueError(f"the draws cannot be judged, for only {' and '.join(doubted)} is off. {advice}")


def _place(draws: Any, intercept: str) -> Place:
    """Draws that show no origin are taken for the results of `fit`."""
    if "posterior" in getattr(draws, "children", ()):
        draws = draws["posterior"]
    attrs, held = getattr(draws, "attrs", {}), getattr(draws, "data_vars", draws)
    names = list(map(str, held)) if isinstance(held, Mapping) else []
    if attrs.get("modeling_interface") == "bambi" or f"{intercept}_centred" in names:
        return "zero"
    has_hidden = "mu" in names or any(name.endswith("_offset") for name in names)
    return "mean" if has_hidden or "inference_library" in attrs else "zero"
