"""Coordinates for independent effects that share an sd: those of a group, or the noises of one term.

Two changes of coordinates, which depend on the design and not on the sds' posterior, take out what NUTS finds
hard. The other coordinates take up whatever of the effects the data cannot tell from them, as in hierarchical
centring (Gelfand, Sahu and Carlin 1995). Then each set of effects is rotated to the axes along which the data
are most and least informative, and each axis is centred as far as they are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from truepost.twins.tuned.residuals import NormalTerm, ResidualForm, Stretch, substitute


class Effects(NamedTuple):
    """So many coordinates, each N(0, sd²). The sd is 1 unless it names an unknown."""

    sd: str | None
    size: int


def with_effects(form: ResidualForm, effects: list[Effects], typical: dict[str, float]) -> ResidualForm:
    """The last coordinates of `form` are the effects, whose prior it lacks."""
    rows = sparse.vstack([term.at_typical(typical) for term in form.terms]).toarray()
    first, change = 1 + form.size - sum(size for _, size in effects), np.eye(1 + form.size)
    lengths = np.linalg.norm(rows[:, 1:first], axis=0)
    lengths[lengths == 0] = 1
    others = np.r_[0, first : 1 + form.size]
    change[1:first, others] = (
        -np.linalg.lstsq(rows[:, 1:first] / lengths, rows[:, others])[0] / lengths[:, None]
    )

    priors, stretches = [], []
    for sd, size in effects:
        own = slice(first, first := first + size)
        left = typical.get(sd or "", 1.0) * rows @ change[:, own]
        precisions, axes = np.linalg.eigh(left.T @ left)
        change[:, own], precisions = change[:, own] @ axes, precisions.clip(0)
        priors.append(NormalTerm(sparse.eye_array(size, 1 + form.size, k=own.start, format="csr"), size, sd))
        stretches.append(Stretch(sd, np.r_[own] - 1, precisions / (1 + precisions)))
    form = substitute(form, sparse.csr_array(change), 0.0)
    return replace(form, terms=(*form.terms, *priors), stretches=tuple(stretches))
