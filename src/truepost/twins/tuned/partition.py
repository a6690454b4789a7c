"""Coordinates for data that are a sum of noises, any one of which could account for them all.

A level, a season and an observation error are such noises. Whichever of them is left to make up the
difference from the data has a funnel as its sd goes to zero. So none is: along each of some axes, the
coordinates say how the data are divided among the noises, about shares that follow the sds (see `Partition`).
The axes depend on the design alone. They affect how well NUTS mixes, and not the density.
"""

from itertools import pairwise

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array
from truepost.twins.tuned.effects import Effects
from truepost.twins.tuned.residuals import NormalTerm, Partition, ResidualForm, Stretch, distinct_rows

# A matrix has full rank if its singular values exceed this, in units of the size of what it was made from.
RANK_TOLERANCE = 1e-8
# A prior on the start that the noises move by more of its sds than this would make the posterior thin.
MAX_START_MOVE = 10.0
# Where the start cancels all but this share of the effects, as in an explosive model, the states lose digits.
MIN_LEFT = 0.05
MAX_AXIS_STEPS = 20
ROUNDING = 1e-11


def partitioned(
    values: Array, errors: Array, effects: list[Effects], typical: dict[str, float], is_flat: bool
) -> ResidualForm | None:
    """None unless the data determine the start, and each set of effects could account for the rest of them.

    `values` and `errors` multiply [1, start, effects], and the data say that the errors are zero.
    The start is N(0, I), unless it `is_flat`.
    """
    ends = errors.shape[1] - np.cumsum([0, *(size for _, size in effects[::-1])])[::-1]
    first, blocks = ends[0], [slice(*pair) for pair in pairwise(ends)]
    units = [typical.get(sd or "", 1.0) for sd, _ in effects]
    if len(effects) < 2 or len(errors) < first or not _has_full_rank(errors[:, 1:first].T):
        return None
    # The start takes up some of the data, as in least squares. The contrasts are the rest.
    q, triangle = np.linalg.qr(errors[:, 1:first], "complete")
    contrasts, triangle = q[:, first - 1 :].T, triangle[: first - 1]
    loadings = [unit * contrasts @ errors[:, block] for unit, block in zip(units, blocks, strict=True)]
    sizes = [unit * np.linalg.norm(errors[:, block]) for unit, block in zip(units, blocks, strict=True)]
    if not all(map(_has_full_rank, loadings, sizes)):
        return None
    if any(np.linalg.norm(loading) < MIN_LEFT * size for loading, size in zip(loadings, sizes, strict=True)):
        return None
    start = -scipy.linalg.solve_triangular(triangle, q[:, : first - 1].T @ errors)
    moves = [unit * start[:, block] for unit, block in zip(units, blocks, strict=True)]
    if not is_flat and np.linalg.norm(np.hstack(moves)) > MAX_START_MOVE:
        return None
    axes = _common_axes(loadings)
    loadings, count = [axes @ loading for loading in loadings], len(axes)
    log_det = np.linalg.slogdet(axes)[1] - np.log(np.abs(np.diag(triangle))).sum()

    # v holds each set's effects that the contrasts do not see, and then each set's part of each axis.
    width = errors.shape[1] - first + 1
    free, part = 1, width - count * len(effects)
    change, terms, stretches = np.zeros((errors.shape[1], width)), [], []
    change[0, 0] = 1
    for (sd, size), unit, block, loading in zip(effects, units, blocks, loadings, strict=True):
        rotation, root = np.linalg.qr(loading.T, "complete")
        # Where the axes are exact, as for any two sets, the root is diagonal but for rounding.
        root[np.abs(root) < ROUNDING * np.abs(np.diag(root))] = 0
        unseen, own = slice(free, free := free + size - count), slice(part, part := part + count)
        white = np.zeros((size, width))
        white[:count, own] = unit * scipy.linalg.solve_triangular(root[:count], np.eye(count), trans="T")
        white[count:, unseen] = unit * np.eye(size - count)
        change[block] = rotation @ white
        log_det += size * np.log(unit) - np.log(np.abs(np.diag(root))).sum()
        terms.append(NormalTerm(sparse.csr_array(white), size, sd))
        stretches.append(Stretch(sd, np.r_[unseen] - 1))
    change[1:first] = start @ change
    if not is_flat:
        terms.append(NormalTerm(sparse.csr_array(change[1:first]), first - 1))

    places = np.array([[None, *typical].index(sd) for sd, _ in effects])
    variances = np.array([np.square(loading).sum(1) for loading in loadings])
    partition = Partition(-axes @ contrasts @ errors[:, 0], places, variances)
    distinct, copies = distinct_rows(values)
    values = sparse.csr_array(distinct @ change[: values.shape[1]])[copies]
    return ResidualForm(values, tuple(terms), values[:0], log_det, tuple(stretches), partition)


def _has_full_rank(rows: Array, size: float | None = None) -> bool:
    """With no `size`, each row is measured by its own length."""
    if size is None:
        rows, size = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(float).tiny), 1.0
    return np.linalg.matrix_rank(rows, RANK_TOLERANCE * size) == len(rows) if rows.size else not len(rows)


def _common_axes(loadings: list[Array]) -> Array:
    """W such that each C = (W B)(W B)ᵀ is nearly diagonal, and their sum has a unit diagonal.

    It starts from axes that are exact for two of them, and lowers Pham's (2001) criterion, the mean of
    log det diag C - log det C, by the quasi-Newton steps of Ablin, Cardoso and Gramfort (arXiv 1811.11433).
    """

    def loss(W: Array) -> float:
        lengths = [np.linalg.norm(W @ B, axis=1) for B in loadings]
        return float(np.log(lengths).mean(0).sum() - np.linalg.slogdet(W)[1])

    whitener = np.linalg.inv(np.linalg.qr(loadings[-1].T, "r").T)
    W = min((np.linalg.svd(whitener @ B, False)[0].T @ whitener for B in loadings[:-1]), key=loss)
    for _ in range(MAX_AXIS_STEPS if len(loadings) > 2 else 0):
        C = np.array([(rows := W @ B) @ rows.T for B in loadings])
        diagonals = np.diagonal(C, 0, 1, 2)
        G = (C / diagonals[:, :, None]).mean(0) - np.eye(len(W))
        H = (1 / diagonals).T @ diagonals / len(C)
        step, before = -((G * H.T - G.T) / (H * H.T - 1).clip(1e-4)) @ W, loss(W)
        trials = (W + step / 2**halvings for halvings in range(12))
        W = next((trial for trial in trials if loss(trial) < before), W)
    return W / np.linalg.norm(W @ np.hstack(loadings), axis=1, keepdims=True)
