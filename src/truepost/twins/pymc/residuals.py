"""A model as standard normal residuals in coordinates of the twin's choice, and its `pm.Model`.

One matrix product then gives the whole log density, which is what makes the gradient cheap.
"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import scipy.linalg
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.factors import at, factor, gap_patterns
from truepost.twins.pymc.noise import typical_sd, unknown_sds

MAX_CONSTRAINT_ENTRIES = 50_000_000


@dataclass(frozen=True)
class Block:
    """The rows of `matrix` @ [1, v] have the density of `count` independent N(0, sd²) numbers."""

    matrix: sparse.csr_array
    count: int
    sd: str | None = None  # the name of an unknown scale; 1 if the model has no such unknown


@dataclass(frozen=True)
class Residuals:
    """Each matrix multiplies [1, v], where v holds the coordinates."""

    values: sparse.csr_array  # the model's variable, flattened
    blocks: tuple[Block, ...]
    constraints: sparse.csr_array  # rows that a noise-free sensor holds at zero
    log_constant: float
    innovations: Indices  # the coordinates that are process noise, and so grow with its sd


def whitened_measurements(
    y: Array, predictions: sparse.csr_array, covs: Array
) -> tuple[sparse.csr_array, sparse.csr_array, float]:
    """For y, (N, m), with row noises `covs`: white residuals, exact constraints, and their log scale."""
    m, width = y.shape[1], predictions.shape[1]
    errors = predictions - sparse.csr_array(np.nan_to_num(y).reshape(-1, 1)) @ sparse.eye_array(1, width)
    whiteners, nulls, order, log_det = [], [], [], 0.0
    for rows, entries in gap_patterns(y):
        for group in [rows] if len(covs) == 1 else rows[:, None]:
            factors = factor(at(covs, group[0])[np.ix_(entries, entries)])
            whiteners += [factors.whitener] * len(group)
            nulls += [factors.null] * len(group)
            order.append((m * group[:, None] + entries).ravel())
            log_det += len(group) * factors.log_det
    if not order:
        return errors[:0], errors[:0], 0.0
    errors = errors[np.concatenate(order)]
    empty = sparse.coo_array((0, 0))  # makes the result a sparse array, and not a matrix
    white, exact = (sparse.block_diag([empty, *parts], "csr") @ errors for parts in (whiteners, nulls))
    return white, exact, log_det


def declare(model: Regression | Trajectory, form: Residuals) -> None:
    """Adds the coordinates "z", their log density and the model's variable to the current `pm.Model`."""
    typical = {name: typical_sd(prior) for name, prior in model.unknowns.items()}
    if form.constraints.shape[0]:
        form = _on_support(form)
    form = _scale_columns(form, typical)

    sds = unknown_sds(model.unknowns)
    v = pm.Flat("z", shape=form.values.shape[1] - 1)
    log_density = form.log_constant - 0.5 * np.log(2 * np.pi) * sum(block.count for block in form.blocks)
    if "process_sd" in sds:
        stretch = sds["process_sd"] / typical["process_sd"]
        is_innovation = np.isin(np.arange(v.type.shape[0]), form.innovations).astype(float)
        v = v * (1 - is_innovation + is_innovation * stretch)
        log_density += len(form.innovations) * pt.log(stretch)

    if known := [block.matrix for block in form.blocks if block.sd not in sds]:
        log_density -= 0.5 * pt.sum(_affine(sparse.vstack(known), v) ** 2)
    for block in form.blocks:
        if block.sd in sds:
            sd = sds[block.sd]
            log_density -= 0.5 * pt.sum(_affine(block.matrix, v) ** 2) / sd**2 + block.count * pt.log(sd)
    pm.Potential("log_density", log_density)
    variable = model.layout.variables[0]
    pm.Deterministic(variable.name, _affine(form.values, v).reshape(variable.shape), dims=variable.dims)


def substitute(form: Residuals, change: sparse.csr_array, log_det: float) -> Residuals:
    """The same model in coordinates v', where [1, v] = change @ [1, v']."""
    return replace(
        form,
        values=form.values @ change,
        blocks=tuple(replace(block, matrix=block.matrix @ change) for block in form.blocks),
        constraints=form.constraints @ change,
        log_constant=form.log_constant + log_det,
    )


def _affine(matrix: sparse.csr_array, v: pt.TensorVariable) -> pt.TensorVariable:
    matrix = sparse.csr_matrix(matrix)
    offset, linear = matrix[:, 0].toarray().ravel(), matrix[:, 1:].sorted_indices()
    linear.eliminate_zeros()
    if 4 * linear.nnz >= np.prod(linear.shape):
        return offset + pt.dot(linear.toarray(), v)
    return offset + pytensor.sparse.structured_dot(linear, v[:, None])[:, 0]


def _scale_columns(form: Residuals, typical: dict[str, float]) -> Residuals:
    """Columns of unit length, so that the sampler meets the same numbers in any units."""
    rows = sparse.vstack([block.matrix / typical.get(block.sd or "", 1.0) for block in form.blocks])
    lengths = np.sqrt(rows.power(2).sum(0))
    lengths[0] = 1
    lengths[lengths == 0] = 1
    return substitute(form, sparse.diags_array(1 / lengths).tocsr(), -np.log(lengths).sum())


def _on_support(form: Residuals) -> Residuals:
    """Solves the constraints for some of the coordinates, and keeps the others."""
    count, size = form.constraints.shape
    if count * size > MAX_CONSTRAINT_ENTRIES:
        raise ValueError(
            f"the twin of a model with {count:,} noise-free measurements and {size - 1:,} coordinates is "
            f"past the limit of {MAX_CONSTRAINT_ENTRIES:,} for their product"
        )
    rows = form.constraints.toarray()
    # Equilibrated both ways, so that the rank does not depend on units.
    column_scale = np.sqrt(sparse.vstack([block.matrix for block in form.blocks]).power(2).sum(0))[1:]
    column_scale[column_scale == 0] = 1
    row_scale = np.linalg.norm(rows[:, 1:] / column_scale, axis=1)
    rows, row_scale = rows[row_scale > 0] / row_scale[row_scale > 0, None], row_scale[row_scale > 0]
    q, r, order = scipy.linalg.qr(rows[:, 1:] / column_scale, mode="economic", pivoting=True)
    rank = int((np.abs(np.diag(r)) > size * np.finfo(float).eps).sum())
    solved, free = order[:rank], order[rank:]

    known = np.column_stack([q[:, :rank].T @ rows[:, 0], r[:rank, rank:] * column_scale[free]])
    solution = -scipy.linalg.solve_triangular(r[:rank, :rank], known) / column_scale[solved, None]
    change = sparse.vstack([sparse.eye_array(1 + len(free)), sparse.csr_array(solution)]).tocsr()
    change = change[np.argsort(np.r_[0, 1 + free, 1 + solved])]
    log_det = np.log(np.abs(np.diag(r)[:rank]) * column_scale[solved]).sum() + np.log(row_scale).sum()
    return replace(substitute(form, change, -log_det), innovations=np.empty(0, int))
