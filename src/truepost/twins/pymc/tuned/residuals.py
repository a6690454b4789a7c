"""A model as standard normal residuals in coordinates of the twin's choice, and its `pm.Model`.

One matrix product then gives the whole log density, which is what makes the gradient cheap.
"""

import math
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
from truepost.twins.pymc.factors import Factorisation
from truepost.twins.pymc.noise import typical_sd, unknown_sds

MAX_CONSTRAINT_ENTRIES = 50_000_000


@dataclass(frozen=True)
class NormalTerm:
    """Adds -|matrix @ [1, v]|² / (2 sd²) - count log(sd √2π) to the log density."""

    matrix: sparse.csr_array
    count: int
    sd: str | None = None  # the name of an unknown scale; 1 if the model has no such unknown


@dataclass(frozen=True)
class ResidualForm:
    """Each matrix multiplies [1, v], where v holds the coordinates."""

    values: sparse.csr_array  # the model's variable, flattened
    terms: tuple[NormalTerm, ...]
    constraints: sparse.csr_array  # rows that a noise-free sensor holds at zero
    log_constant: float
    innovations: Indices  # the coordinates that are process noise, and so grow with its sd


def whitened_errors(
    y: Array, predictions: sparse.csr_array, noise: dict[int, tuple[Indices, Factorisation]]
) -> tuple[sparse.csr_array, sparse.csr_array, float]:
    """For y, (N, m), and its `noise_by_row`: white residuals, exact constraints, and their log scale."""
    m, width = y.shape[1], predictions.shape[1]
    errors = predictions - sparse.csr_array(np.nan_to_num(y).reshape(-1, 1)) @ sparse.eye_array(1, width)
    if not noise:
        return errors[:0], errors[:0], 0.0
    errors = errors[np.concatenate([m * row + entries for row, (entries, _) in noise.items()])]
    factors = [factors for _, factors in noise.values()]
    empty = sparse.coo_array((0, 0))  # makes the result a sparse array, and not a matrix
    white = sparse.block_diag([empty, *(f.whitener for f in factors)], "csr") @ errors
    exact = sparse.block_diag([empty, *(f.null for f in factors)], "csr") @ errors
    return white, exact, math.fsum(f.log_det for f in factors)


def declare(model: Regression | Trajectory, form: ResidualForm) -> None:
    """Adds the coordinates "z", their log density and the model's variable to the current `pm.Model`."""
    typical = {name: typical_sd(prior) for name, prior in model.unknowns.items()}
    if form.constraints.shape[0]:
        form = _on_support(form)
    form = _scale_columns(form, typical)

    sds = unknown_sds(model.unknowns)
    v = pm.Flat("z", shape=form.values.shape[1] - 1)
    log_density = form.log_constant - 0.5 * np.log(2 * np.pi) * sum(term.count for term in form.terms)
    if "process_sd" in sds:
        stretch = sds["process_sd"] / typical["process_sd"]
        is_innovation = np.isin(np.arange(v.type.shape[0]), form.innovations).astype(float)
        v = v * (1 - is_innovation + is_innovation * stretch)
        log_density += len(form.innovations) * pt.log(stretch)

    if known := [term.matrix for term in form.terms if term.sd not in sds]:
        log_density -= 0.5 * pt.sum(_affine(sparse.vstack(known), v) ** 2)
    for term in form.terms:
        if term.sd in sds:
            sd = sds[term.sd]
            log_density -= 0.5 * pt.sum(_affine(term.matrix, v) ** 2) / sd**2 + term.count * pt.log(sd)
    pm.Potential("log_density", log_density)
    variable = model.layout.variables[0]
    pm.Deterministic(variable.name, _affine(form.values, v).reshape(variable.shape), dims=variable.dims)


def substitute(form: ResidualForm, change: sparse.csr_array, log_det: float) -> ResidualForm:
    """The same model in coordinates v', where [1, v] = change @ [1, v']."""
    return replace(
        form,
        values=form.values @ change,
        terms=tuple(replace(term, matrix=term.matrix @ change) for term in form.terms),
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


def _scale_columns(form: ResidualForm, typical: dict[str, float]) -> ResidualForm:
    """Columns of unit length, so that the sampler meets the same numbers in any units."""
    rows = sparse.vstack([term.matrix / typical.get(term.sd or "", 1.0) for term in form.terms])
    lengths = np.sqrt(rows.power(2).sum(0))
    lengths[0] = 1
    lengths[lengths == 0] = 1
    return substitute(form, sparse.diags_array(1 / lengths).tocsr(), -np.log(lengths).sum())


def _on_support(form: ResidualForm) -> ResidualForm:
    """Solves the constraints for some of the coordinates, and keeps the others."""
    count, size = form.constraints.shape
    if count * size > MAX_CONSTRAINT_ENTRIES:
        raise ValueError(
            f"the twin of a model with {count:,} noise-free observations and {size - 1:,} coordinates is "
            f"past the limit of {MAX_CONSTRAINT_ENTRIES:,} for their product"
        )
    rows = form.constraints.toarray()
    # Equilibrated both ways, so that the rank does not depend on units.
    column_scale = np.sqrt(sparse.vstack([term.matrix for term in form.terms]).power(2).sum(0))[1:]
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
