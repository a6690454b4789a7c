"""A density in several dimensions as the square of a tensor train, and its Rosenblatt map.

    q(v) = |G₁(v₁) G₂(v₂) … Gₖ(vₖ)|²,

where each core Gⱼ is a matrix of piecewise polynomials (Cui and Dolgov, "Deep composition of tensor trains
using squared inverse Rosenblatt transports", 2022). Once the later cores are orthonormal, ∫ G Gᵀ = I,

    q(vⱼ | v₁ … vⱼ₋₁) ∝ |G₁(v₁) … Gⱼ(vⱼ)|²,

a piecewise polynomial that is never negative and is integrated exactly. zⱼ = Φ⁻¹ of its CDF.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from truepost.exact.hyperparameters.density import batches
from truepost.layout import Array, Indices

# A polynomial is held by its values at this many Gauss-Legendre nodes of its panel.
ORDER = 10
NODES, WEIGHTS = legendre.leggauss(ORDER)
TO_LEGENDRE = np.linalg.inv(legendre.legvander(NODES, ORDER - 1))
# Twice as many nodes hold its square.
FINE_NODES, FINE_WEIGHTS = legendre.leggauss(2 * ORDER)
_FINE_TO_INTEGRAL = legendre.legint(np.linalg.inv(legendre.legvander(FINE_NODES, 2 * ORDER - 1)), lbnd=-1)
# Each panel has at least this probability, so that every CDF rises strictly.
FLOOR = 1e-12
_BRACKETS = np.linspace(-1, 1, 33)


def interpolation(x: Array) -> Array:
    """The weights, (N, ORDER), of a panel's nodes at places x in [-1, 1]."""
    return legendre.legvander(x, ORDER - 1) @ TO_LEGENDRE


_TO_FINE = interpolation(FINE_NODES)


@dataclass(frozen=True, eq=False)
class Panels:
    """One axis, cut at `edges`."""

    edges: Array

    @cached_property
    def halves(self) -> Array:
        return np.diff(self.edges) / 2

    def nodes(self, x: Array = NODES) -> Array:
        return (self.edges[:-1, None] + self.halves[:, None] * (1 + x)).ravel()

    def weights(self, w: Array = WEIGHTS) -> Array:
        return np.outer(self.halves, w).ravel()

    def locate(self, v: Array) -> tuple[Indices, Array]:
        """The nearest panel, and the nearest place in it."""
        panel = (np.searchsorted(self.edges, v) - 1).clip(0, len(self.halves) - 1)
        return panel, ((v - self.edges[panel]) / self.halves[panel] - 1).clip(-1, 1)


class Mapped(NamedTuple):
    values: Array
    log_density: Array  # that of the map: q, with the floor and with tails past the edges
    log_square: Array  # log q itself, at the nearest point inside the edges


class Train:
    """`cores` holds each core's values at its axis's nodes, (r, n, r'). It is scaled so that ∫ q = 1."""

    def __init__(self, axes: Sequence[Panels], cores: Sequence[Array]) -> None:
        self.axes, self.cores, carried = tuple(axes), list(cores), np.eye(cores[-1].shape[2])
        for j in reversed(range(len(axes))):
            core, roots = cores[j] @ carried, np.sqrt(axes[j].weights())[:, None]
            Q, R = np.linalg.qr((core * roots).reshape(len(core), -1).T)
            self.cores[j], carried = Q.T.reshape(-1, *core.shape[1:]) / roots, R.T
        self.log_norm = 2 * float(np.log(np.abs(carried.item())))
        self._conditionals = [_Conditional(*pair) for pair in zip(self.axes, self.cores, strict=True)]

    def whiten(self, points: Array) -> Mapped:
        """Points, (N, k), to their normal scores."""
        return self._through(points, inverse=False)

    def unwhiten(self, scores: Array) -> Mapped:
        return self._through(scores, inverse=True)

    def tilted(self, factors: Sequence[Array]) -> "Train":
        """q times a function of each coordinate, given at its nodes."""
        return Train(self.axes, [c * np.sqrt(f)[:, None] for c, f in zip(self.cores, factors, strict=True)])

    def marginal(self, axis: int) -> "Train":
        left = np.ones((1, 1))
        for panels, core in zip(self.axes[:axis], self.cores, strict=False):
            rows = np.tensordot(left, core, 1) * np.sqrt(panels.weights())[:, None]
            left = np.linalg.qr(rows.reshape(-1, core.shape[2]), mode="r")
        core = np.tensordot(left, self.cores[axis], 1).transpose(1, 0, 2)
        return Train([self.axes[axis]], [core.reshape(1, len(core), -1)])

    def expectations(self, functions: Sequence[Array], choices: Indices) -> Array:
        """E Πⱼ functions[j][choice[j]] for each row of `choices`. Functions are given at the FINE_NODES."""
        grams: dict[tuple[int, ...], Array] = {(): np.ones((1, 1))}
        for j, (panels, core) in enumerate(zip(self.axes, self.cores, strict=True)):
            fine = _TO_FINE @ core.reshape(len(core), -1, ORDER, core.shape[2])
            fine = fine.reshape(len(core), -1, core.shape[2]).transpose(1, 0, 2).copy()
            weighted, earlier, grams = functions[j] * panels.weights(FINE_WEIGHTS), grams, {}
            for prefix, gram in earlier.items():
                chosen = np.unique(choices[(choices[:, :j] == prefix).all(1), j])
                found = np.tensordot(weighted[chosen], fine.mT @ gram @ fine, 1)
                grams |= {(*prefix, int(index)): later for index, later in zip(chosen, found, strict=True)}
        return np.array([np.trace(grams[tuple(choice)]) for choice in choices.tolist()])

    def _through(self, given: Array, inverse: bool) -> Mapped:
        found, (logs, log_squares) = np.empty(given.shape), np.zeros((2, len(given)))
        for part in batches(len(given), 2 * ORDER * max(core.shape[2] + 4 for core in self.cores)):
            left = np.ones((len(given[part]), 1))
            for j, conditional in enumerate(self._conditionals):
                step = conditional.quantile if inverse else conditional.score
                found[part, j], log_density, left = step(left, given[part, j])
                squares = np.vecdot(left, left)
                left /= np.sqrt(squares)[:, None]
                logs[part] += log_density
                log_squares[part] += np.log(squares)
        return Mapped(found, logs, log_squares)


class _Conditional:
    """One coordinate given the earlier ones, of which it needs only `left`, their cores' unit product.

    Its cells are the lower tail, the panels and the upper tail. The tails are exponential.
    """

    def __init__(self, panels: Panels, core: Array) -> None:
        self._panels, self._scales = panels, (panels.halves[[0, -1]] / 4).clip(max=1)
        self._blocks = core.reshape(len(core), -1, ORDER, core.shape[2]).transpose(1, 0, 2, 3).copy()
        inner = self._blocks * np.sqrt(panels.weights()).reshape(-1, 1, ORDER, 1)
        ends = np.einsum("ep,erps->ers", interpolation(np.array([-1.0, 1])), self._blocks[[0, -1]])
        lower, upper = ends * np.sqrt(self._scales)[:, None, None]
        self._grams = np.array([f @ f.T for f in (lower, *inner.reshape(*inner.shape[:2], -1), upper)])

    def score(self, left: Array, v: Array) -> tuple[Array, Array, Array]:
        """z, the log density, and the next `left`."""
        masses, below, above = self._cells(left)
        (panel, x), rows = self._panels.locate(v), np.arange(len(v))
        values, integral = self._polynomials(left, panel)
        mass = masses[rows, panel + 1]
        part = _series(integral, x).clip(0, mass)
        lower, upper = below[rows, panel + 1] + part, above[rows, panel + 1] + (mass - part)
        z = np.sign(upper - lower) * ndtri(np.minimum(lower, upper) / (lower + upper))
        log_density, left = self._at(values, panel, x, lower + upper)
        for end, sign in ((0, -1), (-1, 1)):
            past = sign * (v - self._panels.edges[end]) / self._scales[end]
            log_tail = (np.log(masses[:, end] / masses.sum(1)) - past)[past > 0]
            z[past > 0], log_density[past > 0] = (
                -sign * ndtri_exp(log_tail),
                log_tail - np.log(self._scales[end]),
            )
        return z, log_density, left

    def quantile(self, left: Array, z: Array) -> tuple[Array, Array, Array]:
        """v, the log density, and the next `left`."""
        masses, below, above = self._cells(left)
        rows, total = np.arange(len(z)), masses.sum(1)
        # The smaller tail keeps its digits.
        tail = total * ndtr(-np.abs(z))
        cell = np.where(z < 0, (below[:, 1:] <= tail[:, None]).sum(1), (above > tail[:, None]).sum(1))
        panel = cell.clip(1, masses.shape[1] - 2) - 1
        values, integral = self._polynomials(left, panel)
        mass = masses[rows, panel + 1]
        share = np.where(z < 0, tail - below[rows, panel + 1], mass - (tail - above[rows, panel + 1])) / mass
        x = _root(integral / integral.sum(0), share.clip(0, 1))
        v = self._panels.edges[panel] + self._panels.halves[panel] * (1 + x)
        log_density, left = self._at(values, panel, x, total)
        for end, sign in ((0, -1), (-1, 1)):
            past = cell == end % masses.shape[1]
            log_tail = log_ndtr(-sign * z[past])
            v[past] += sign * self._scales[end] * (np.log(masses[past, end] / total[past]) - log_tail)
            log_density[past] = log_tail - np.log(self._scales[end])
        return v, log_density, left

    def _cells(self, left: Array) -> tuple[Array, Array, Array]:
        """Each cell's mass, and the mass below and above it, (N, cells)."""
        masses = np.vecdot(left @ self._grams, left).T.clip(0) + FLOOR
        below, above = (
            np.cumulative_sum(m, axis=1, include_initial=True)[:, :-1] for m in (masses, masses[:, ::-1])
        )
        return masses, below, above[:, ::-1]

    def _polynomials(self, left: Array, panel: Indices) -> tuple[Array, Array]:
        """left · G at each row's panel's nodes, (N, ORDER, r'), and the Legendre series of its CDF there."""
        values = np.empty((len(left), *self._blocks.shape[2:]))
        for index in np.unique(panel):
            values[panel == index] = np.tensordot(left[panel == index], self._blocks[index], 1)
        fine = _TO_FINE @ values
        densities = np.vecdot(fine, fine) * self._panels.halves[panel, None] + FLOOR / 2
        return values, _FINE_TO_INTEGRAL @ densities.T

    def _at(self, values: Array, panel: Indices, x: Array, total: Array) -> tuple[Array, Array]:
        left = np.einsum("np,nps->ns", interpolation(x), values)
        left[~left.any(1), 0] = 1e-100
        return np.log((np.vecdot(left, left) + FLOOR / 2 / self._panels.halves[panel]) / total), left


def _series(coefficients: Array, x: Array) -> Array:
    return np.asarray(legendre.legval(x, coefficients, tensor=False), float)


def _root(cdfs: Array, shares: Array) -> Array:
    """Where each Legendre series, which rises from 0 to 1, reaches its share, by Newton's method."""
    cell = (legendre.legvander(_BRACKETS[1:-1], len(cdfs) - 1) @ cdfs < shares).sum(0)
    low, high, slopes = _BRACKETS[cell], _BRACKETS[cell + 1], legendre.legder(cdfs).astype(float)
    x, rows = (low + high) / 2, np.arange(len(shares))
    for _ in range(60):
        now = x[rows]
        miss = _series(cdfs[:, rows], now) - shares[rows]
        low, high = np.where(miss < 0, now, low), np.where(miss < 0, high, now)
        newton = now - miss / _series(slopes[:, rows], now).clip(1e-300)
        x[rows] = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if not (is_moving := np.abs(x[rows] - now) > 1e-9).any():
            break
        rows, low, high = rows[is_moving], low[is_moving], high[is_moving]
    return x
