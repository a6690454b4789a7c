"""A function of each draw's own scalars, without a solve for each draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from numpy.typing import NDArray

from truepost.layout import Array, Indices

SPACING = 1 / 8
MAX_HALVINGS = 16


@dataclass(eq=False)
class Interpolant:
    """f(point, row) for many rows, each with its own point, from f at the nodes of a lattice.

    `evaluate(point, rows)` is f at one point, and NaN where there is no answer. A cell of the lattice is
    used only once it has been tried at its centre, where the error peaks: `miss(point, value)` is the
    error of an interpolated `value` for the row `probe(point)`. Rows in a cell that misses move to a
    lattice of half the spacing, and are evaluated directly when that takes fewer solves. So a function
    that is not smooth costs time, and no accuracy.
    """

    evaluate: Callable[[Array, Array], Array]
    probe: Callable[[Array], Array]
    miss: Callable[[Array, Array], float]
    width: int
    order: int  # the Lagrange stencil's nodes along each axis
    tolerance: float
    _trusted: dict[tuple[float, ...], bool] = field(default_factory=dict)

    def __call__(self, points: Array, rows: Array) -> Array:
        """(N, k) finite points and (N, ...) rows to (N, width)."""
        out = np.empty((len(rows), self.width))
        pending = np.arange(len(rows))
        for spacing in SPACING / 2.0 ** np.arange(MAX_HALVINGS):
            cells, owner = _distinct(np.floor(points[pending] / spacing))
            nodes, _ = _distinct(
                (cells[:, None] + self._stencil(points.shape[1])).reshape(-1, points.shape[1])
            )
            if len(nodes) >= len(_distinct(points[pending])[0]):
                break
            trusted = self._try((cells + 0.5) * spacing, spacing)[owner]
            done, pending = pending[trusted], pending[~trusted]
            out[done] = self._interpolate(points[done], rows[done], spacing)
        distinct, owner = _distinct(points[pending])
        for point, members in zip(distinct, _groups(owner), strict=True):
            out[pending[members]] = self.evaluate(point, rows[pending[members]])
        return out

    @property
    def _offsets(self) -> Array:
        return np.arange(self.order, dtype=float) - (self.order / 2 - 1)

    def _stencil(self, k: int) -> Array:
        return np.array(list(product(self._offsets, repeat=k)))

    def _try(self, centres: Array, spacing: float) -> NDArray[np.bool]:
        new = np.array([centre for centre in centres if tuple(centre) not in self._trusted])
        if len(new):
            values = self._interpolate(new, np.array([self.probe(centre) for centre in new]), spacing)
            for centre, value in zip(new, values, strict=True):
                self._trusted[tuple(centre)] = self.miss(centre, value) <= self.tolerance
        return np.array([self._trusted[tuple(centre)] for centre in centres])

    def _interpolate(self, points: Array, rows: Array, spacing: float) -> Array:
        k = points.shape[1]
        stencil, corners = self._stencil(k), np.floor(points / spacing)
        along = lagrange_weights(self._offsets, points / spacing - corners)
        weights = along[:, 0] if k == 1 else along[:, 0, :, None] * along[:, 1, None, :]
        weights = weights.reshape(len(points), len(stencil))
        cells, owner = _distinct(corners)
        members = list(_groups(owner))
        nodes, uses = _distinct((cells[:, None] + stencil).reshape(-1, k))
        out = np.zeros((len(rows), self.width))
        for node, use in zip(nodes, _groups(uses), strict=True):
            near = [members[cell] for cell in use // len(stencil)]
            chosen = np.concatenate(near)
            place = np.repeat(use % len(stencil), [len(group) for group in near])
            out[chosen] += weights[chosen, place, None] * self.evaluate(node * spacing, rows[chosen])
        return out


def lagrange_weights(nodes: Array, x: Array) -> Array:
    """The weights, (..., p), of the polynomial through `nodes`, (..., p), evaluated at x, (...)."""
    count = nodes.shape[-1]
    weights = np.ones((count, *x.shape))
    for i, j in product(range(count), repeat=2):
        if i != j:
            weights[i] *= (x - nodes[..., j]) / (nodes[..., i] - nodes[..., j])
    return np.moveaxis(weights, 0, -1)


def _distinct(points: Array) -> tuple[Array, Indices]:
    """The distinct rows of (N, k), and the place of each row among them."""
    # Pairs sort far faster as complex numbers than by np.unique(axis=0).
    keys = points[:, 0] if points.shape[1] == 1 else points[:, 0] + 1j * points[:, 1]
    _, first, owner = np.unique(keys, return_index=True, return_inverse=True)
    return points[first], owner


def _groups(owner: Indices) -> Iterator[Indices]:
    """The positions of the 0s, of the 1s, and so on."""
    order, start = np.argsort(owner, kind="stable"), 0
    for count in np.bincount(owner).tolist():
        yield order[start : start + count]
        start += count
