"""Fits a tensor train to φ = √p from its values on a few lines (Oseledets and Tyrtyshnikov, "TT-cross
approximation for multidimensional arrays", 2010).

A sweep takes one axis at a time. It evaluates φ at (a near pivot, a node of the axis, a far point), and the
singular vectors of that slab are the core. The rows that span them best are the next axis's near pivots.
Sweeps alternate in direction, so one's pivots are the next one's far points, along with any others that the
caller adds. Only those can raise a rank.

Errors are weighed by a tilt, Πⱼ tiltⱼ(vⱼ), which grows as the second moments do. So a tail that holds little
mass and much of a variance is fitted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag, qr

from truepost.exact.hyperparameters import quadrature
from truepost.exact.hyperparameters.density import MarginalDensity
from truepost.exact.hyperparameters.frame import TrainFrame
from truepost.exact.hyperparameters.modes import Mode
from truepost.exact.hyperparameters.train import ORDER, TO_LEGENDRE, Panels, Train
from truepost.layout import Array

# The first panels' edges, in sds from each mode.
FIRST_EDGES = (-2.0, 2.0, -6.0, 6.0)
MAX_PANELS, MAX_RANK, MAX_SOLVES = 60, 150, 3_000_000
# A second moment of this many variances doubles the tilt.
TILT_SCALE = 4.0


@dataclass(frozen=True, eq=False)
class _Pivots:
    """Points, (r, k), with only the coordinates on one side of a cut set, and the rest zero.

    `to_basis` takes a function's values at them to its coefficients on that side's orthonormal basis.
    """

    points: Array
    to_basis: Array
    # Whether the cut's rank was still rising.
    is_saturated: bool = True


class Cross:
    """`tolerance` is the share of any moment that one axis or one cut may lose."""

    def __init__(self, density: MarginalDensity, modes: Sequence[Mode], tolerance: float) -> None:
        self.density, self.tolerance, self.frame = density, tolerance, TrainFrame.around(density, modes)
        self.top, self.k, self.solves = max(mode.height for mode in modes), len(modes[0].point), 0
        self.centres = self.frame.to_train(np.array([mode.point for mode in modes]))
        self.heights = np.array([mode.height - self.top for mode in modes])
        # (modes, k, k): each row is one sd of a mode, in some direction.
        self.spreads = self.frame.to_train(np.linalg.cholesky([mode.cov for mode in modes]).mT)
        sds = np.linalg.norm(self.spreads, axis=1)
        self.axes = [_first_panels(*pair) for pair in zip(self.centres.T, sds.T, strict=True)]
        self.tilts = [np.ones(len(panels.nodes())) for panels in self.axes]
        self.mean, self.variance = self._rough_moments(np.exp([mode.log_mass - self.top for mode in modes]))
        # The highest point seen, and its height. If it is above `top`, the search missed a mode.
        self.highest = modes[0].point, self.top
        # Of the last sweep: whether any rank was still rising, and the density where the solver gave out.
        self.is_saturated, self.lost = True, 0.0
        self._path = list(range(self.k))
        self._far = [_Pivots(np.zeros((0, self.k)), np.zeros((0, 0)))] * self.k

    def log_density(self, v: Array) -> Array:
        """Less `top`."""
        if (solves := self.solves + len(v)) > MAX_SOLVES:
            raise quadrature.refusal(self.density, quadrature.UNRESOLVED)
        self.solves, logs = solves, self.density(points := self.frame.from_train(v))
        if (logs > self.highest[1]).any():
            self.highest = points[np.nanargmax(logs)], np.nanmax(logs)
        return logs - self.top

    def sweep(self, extra: Array, shares: Array, always: int) -> Train:
        """Tries the first `always` of the `extra` points as far points, and more where the rank is rising.

        `shares` are the parts of the tilted mass that they stand for.
        """
        near, found, cores = _Pivots(np.zeros((1, self.k)), np.ones((1, 1))), [], []
        self.is_saturated, self.lost = False, 0.0
        for place, (axis, far) in enumerate(zip(self._path, self._far, strict=True)):
            found.append(near)
            if is_last := place == self.k - 1:
                far = found[0]
            count = 0 if is_last else always + far.is_saturated * (2 + len(far.points) // 3)
            more = extra[:count] * np.isin(np.arange(self.k), self._path[place + 1 :])
            slab, to_columns = self._slab(place, near, far, more, shares[:count])
            if is_last:
                cores.append(np.tensordot(near.to_basis, slab, 1))
            else:
                core, near = self._core(axis, near, slab @ to_columns)
                cores.append(core)
                near = replace(near, is_saturated=len(near.points) > len(far.points) + count // 3)
                self.is_saturated |= near.is_saturated
        if self._path[0]:
            cores = [core.transpose(2, 1, 0) for core in reversed(cores)]
        self._path, self._far = self._path[::-1], found[::-1]
        return Train(self.axes, cores)

    def tilt(self, v: Array, axes: Sequence[int]) -> Array:
        """The product of the tilts of some axes."""
        logs = [np.interp(v[..., j], self.axes[j].nodes(), np.log(self.tilts[j])) for j in axes]
        return np.exp(sum(logs, np.zeros(v.shape[:-1])))

    def _slab(
        self, place: int, near: _Pivots, far: _Pivots, more: Array, shares: Array
    ) -> tuple[Array, Array]:
        """φ, (near, nodes, far and more), on panels that resolve it, and the weights of its columns."""
        axis, others = self._path[place], self._path[:place] + self._path[place + 1 :]
        lines = near.points[:, None] + np.vstack([far.points, more])
        known: dict[tuple[float, float], tuple[Array, Array]] = {}
        edges = self.axes[axis].edges
        while len(edges) <= MAX_PANELS:
            panels = self.axes[axis] = Panels(edges)
            new = [i for i, pair in enumerate(pairwise(edges)) if pair not in known]
            roots, tilts = self._along(lines, axis, panels.nodes().reshape(-1, ORDER)[new].ravel(), others)
            parts = zip(np.split(roots, len(new), axis=1), np.split(tilts, len(new)), strict=True)
            known |= {(edges[i], edges[i + 1]): part for i, part in zip(new, parts, strict=True)}
            roots = np.concatenate([known[pair][0] for pair in pairwise(edges)], axis=1)
            self.tilts[axis] = tilt = np.concatenate([known[pair][1] for pair in pairwise(edges)])

            slab, weights = np.nan_to_num(roots), panels.weights() * tilt
            in_basis, old = np.tensordot(near.to_basis, slab, 1), len(far.points)
            norms = np.einsum("anb,anb,n->b", *[in_basis[..., old:]] * 2, weights).clip(1e-200)
            whole = ((in_basis[..., :old] @ far.to_basis.T) ** 2).sum((0, 2)) @ weights
            to_columns = block_diag(far.to_basis.T / np.sqrt(whole), np.diag(np.sqrt(shares / norms)))
            if len(edges := self._refined(panels, tilt, in_basis @ to_columns)) == len(panels.edges):
                # Next to where the solver gives out, the density must have all but vanished.
                is_unsolved = np.pad(np.isnan(roots), ((0, 0), (1, 1), (0, 0)))
                rim = np.tensordot(near.to_basis, slab * (is_unsolved[:, 2:] | is_unsolved[:, :-2]), 1)
                self.lost = max(self.lost, (((rim @ to_columns) ** 2).sum((0, 2)) * tilt).max())
                return slab, to_columns
        raise quadrature.refusal(
            self.density, quadrature.UNSOLVED if np.isnan(roots).any() else quadrature.UNRESOLVED
        )

    def _along(self, lines: Array, axis: int, nodes: Array, others: list[int]) -> tuple[Array, Array]:
        """φ where the lines, (a, b, k), cross the nodes, (a, n, b), and each node's tilt.

        That is the leverage at the node's highest point, less what the other axes' tilts give it.
        """
        points = lines[:, :, None] + np.outer(nodes, np.arange(self.k) == axis)
        logs = self.log_density(points.reshape(-1, self.k)).reshape(-1, len(nodes)).clip(max=300)
        given = self.tilt(lines, others).ravel()
        best = np.nan_to_num(logs + np.log(given)[:, None], nan=-np.inf).argmax(0)
        highest = points.reshape(-1, len(nodes), self.k)[best, np.arange(len(nodes))]
        _, means, sds = self.density.with_moments(self.frame.from_train(highest))
        wanted = np.ones(len(nodes))
        if means.shape[1] == len(self.mean):
            wanted += quadrature.leverage((means - self.mean) ** 2 + sds**2, self.variance) / TILT_SCALE
        tilts = np.fmax(wanted / np.maximum(given[best] / TILT_SCALE, 1), 1).clip(max=1e40)
        return np.exp(logs / 2).reshape(points.shape[:3]).mT, tilts

    def _refined(self, panels: Panels, tilt: Array, columns: Array) -> Array:
        """Halves each panel whose last Legendre terms matter, and adds one past an end that matters."""
        edges, halves = panels.edges, panels.halves
        densities = (columns**2).sum((0, 2)) * tilt
        masses = (densities * panels.weights()).reshape(-1, ORDER).sum(1)
        last = TO_LEGENDRE[-2:] @ columns.reshape(len(columns), len(halves), ORDER, -1)
        errors = (last**2).sum((0, 2, 3)) * halves / ORDER * tilt.reshape(-1, ORDER).max(1)
        is_rough = np.sqrt(masses * errors) > 2 * self.tolerance * masses.sum()
        is_live = densities[[0, -1]] * halves[[0, -1]] > self.tolerance / 10 * masses.sum()
        further = edges[[0, -1]] + np.array([-3, 3]) * halves[[0, -1]]
        return np.sort(np.r_[edges, (edges[:-1] + halves)[is_rough], further[is_live]])

    def _core(self, axis: int, near: _Pivots, slab: Array) -> tuple[Array, _Pivots]:
        """The orthonormal core that spans a slab, and the pivots past it."""
        panels, in_basis = self.axes[axis], np.tensordot(near.to_basis, slab, 1)
        roots = np.sqrt(panels.weights() * self.tilts[axis])[:, None]
        triangle = np.linalg.qr((in_basis * roots).reshape(-1, slab.shape[2]), mode="r")
        _, sizes, directions = np.linalg.svd(triangle, full_matrices=False)
        if (rank := int((sizes > self.tolerance / 2 * sizes[0]).sum())) > MAX_RANK:
            raise quadrature.refusal(self.density, quadrature.UNRESOLVED)
        to_core = directions[:rank].T / sizes[:rank]
        at_rows, volumes = slab @ to_core, np.linalg.norm(near.to_basis, axis=0)[:, None, None]
        rows = qr((at_rows * roots * volumes).reshape(-1, rank).T, mode="r", pivoting=True)[1][:rank]
        pivot, node = np.divmod(rows, slab.shape[1])
        points = near.points[pivot] + np.outer(panels.nodes()[node], np.arange(self.k) == axis)
        return in_basis @ to_core, _Pivots(points, np.linalg.inv(at_rows[pivot, node]))

    def _rough_moments(self, masses: Array) -> tuple[Array, Array]:
        """Every entry's mean and variance, from points on either side of the modes."""
        points = self.centres[:, None] + np.concatenate([self.spreads, -self.spreads], axis=1)
        logs, means, sds = self.density.with_moments(self.frame.from_train(points.reshape(-1, self.k)))
        solved = np.isfinite(logs)
        if not solved.any():
            raise quadrature.refusal(self.density, quadrature.UNSOLVED)
        weights, means, sds = masses.repeat(2 * self.k)[solved], means[solved], sds[solved]
        origin = means[weights.argmax()]
        sums = quadrature.moment_sums(weights, means - origin, sds)
        _, shift, sd = quadrature.moments(sums, origin, self.density)
        # Each pair of points moves along one of k directions, and so shows a kth of the variance between.
        return origin + shift, self.k * sd**2 - (self.k - 1) * np.where(sd > 0, sums[3] / sums[0], 0)


def _first_panels(centres: Array, sds: Array) -> Panels:
    """Around each mode, the narrowest first, but for edges that would all but repeat one."""
    edges: list[float] = []
    for mode in np.argsort(sds):
        for edge in centres[mode] + sds[mode] * np.array(FIRST_EDGES):
            if all(abs(edge - other) > 1.5 * sds[mode] for other in edges):
                edges.append(edge)
    return Panels(np.sort(edges))
