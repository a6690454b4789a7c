"""PyTensor's matrix operations on whole stacks of matrices, and matrix products of forms."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg import Cholesky, CholeskySolve, MatrixInverse, Solve, SolveTriangular
from pytensor.tensor.math import Dot
from scipy.linalg.blas import dtrsv

from truepost.from_pymc import parametric
from truepost.from_pymc.forms import Form, Space, limit_size
from truepost.layout import Array

# The least share of a variance that may be left once the earlier entries are known.
MIN_PIVOT = 1e-11
MIN_SUBSTITUTED = 12
SOLVES = (Solve, SolveTriangular, CholeskySolve)


def core(op: Any) -> Any:
    return op.core_op if isinstance(op, Blockwise) else op


def stacked(op: Any) -> Callable[..., Array] | None:
    """The op as a function that broadcasts over leading axes, if it is one of ours."""
    op = core(op)
    if isinstance(op, Dot):
        return np.matmul
    if isinstance(op, Cholesky):
        return partial(_cholesky, not op.lower)
    if isinstance(op, MatrixInverse):
        return np.linalg.inv
    if isinstance(op, SOLVES):
        return partial(_solve, op)
    return None


def inverse(op: Any, matrix: Array) -> Array:
    """The matrix by which a solve multiplies its right-hand side. It reads the entries that the op reads."""
    matrix = matrix.astype(float)
    if isinstance(op, Solve):
        return np.linalg.inv(_as_assumed(op, matrix))
    upper = np.triu(matrix.mT if op.lower else matrix)
    if getattr(op, "unit_diagonal", False):
        upper = np.triu(upper, 1) + np.eye(upper.shape[-1])
    inverted = np.linalg.inv(upper)  # an upper triangle needs no pivoting, so its zeros stay exact
    if isinstance(op, CholeskySolve):
        return inverted @ inverted.mT
    return inverted.mT if op.lower else inverted


def matrix_product(space: Space, left: Form, right: Form) -> Form:
    """(..., p, q) times (..., q, r)."""
    if not right.degree:
        return _transposed(matrix_product(space, _transposed(right), _transposed(left)))
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (p, q), r = left.shape[-2:], right.shape[-1]
    if left.degree:
        joint = (*batch, p, q, r)
        limit_size(math.prod(joint))
        left = replace(left, shape=(*left.shape, 1)).broadcast(joint)
        right = replace(right, shape=(*right.shape[:-2], 1, q, r)).broadcast(joint)
        return space.multiply(left, right).sum([len(joint) - 2])

    # A zero in the example is a zero throughout only if the matrix is a multiple of it.
    dense = parametric.single_power(left.offsets) is None
    present = ((parametric.example(left.offsets) != 0) | dense).reshape(left.shape)
    present = np.broadcast_to(present, (*batch, p, q))
    limit_size(int(np.count_nonzero(present)) * r)
    *stack, i, k = present.nonzero()
    shape = (*batch, p, r)
    targets = np.arange(math.prod(shape)).reshape(shape)[(*stack, i)]
    origins = np.broadcast_to(right.positions, (*batch, q, r))[(*stack, k)]
    weights = parametric.take(left.offsets, np.broadcast_to(left.positions, present.shape)[present].repeat(r))
    return right.combine(targets.ravel(), origins.ravel(), weights, shape)


def sparse_product(left: Any, right: Any) -> Form:
    """The product of a constant SciPy matrix and a form of one or two axes, in either order."""
    if isinstance(left, Form):
        return _transposed(sparse_product(right.T, _transposed(left)))
    width = math.prod(right.shape[1:])
    matrix = scipy.sparse.kron(left, scipy.sparse.eye_array(width), format="coo")
    shape = (left.shape[0], *right.shape[1:])
    return right.combine(matrix.row.astype(np.intp), matrix.col.astype(np.intp), matrix.data, shape)


def _transposed(form: Form) -> Form:
    return form if len(form.shape) < 2 else form.take(form.positions.mT)


def _cholesky(upper: bool, matrix: Array) -> Array:
    factor = np.linalg.cholesky(matrix, upper=upper)
    if (np.linalg.diagonal(factor) ** 2 < MIN_PIVOT * np.linalg.diagonal(matrix)).any():
        raise np.linalg.LinAlgError("a pivot is mostly rounding")
    return factor


def _as_assumed(op: Any, matrix: Array) -> Array:
    if op.assume_a in ("sym", "her", "pos"):
        upper = np.triu(matrix.mT if op.lower else matrix)
        return upper + np.triu(upper, 1).mT
    size = matrix.shape[-1]
    bands = {
        "diagonal": (0, 0),
        "tridiagonal": (1, 1),
        "upper triangular": (0, size),
        "lower triangular": (size, 0),
    }
    below, above = bands.get(op.assume_a, (size, size))
    return np.triu(np.tril(matrix, above), -below)


def _solve(op: Any, matrix: Array, right: Array) -> Array:
    if (
        isinstance(op, SolveTriangular)
        and op.b_ndim == 1
        and not op.unit_diagonal
        and _is_worth_substituting(matrix, right)
    ):
        return _substituted(matrix, right, op.lower)
    inverted = inverse(op, matrix)
    return (inverted @ right[..., None])[..., 0] if op.b_ndim == 1 else inverted @ right


def _is_worth_substituting(matrix: Array, right: Array) -> bool:
    """Beside an inverse, which costs n times as much but serves any number of right-hand sides."""
    return matrix.shape[-1] > MIN_SUBSTITUTED and right.size <= matrix.size // matrix.shape[-1]


def _substituted(matrix: Array, right: Array, lower: bool) -> Array:
    batch = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-1])
    matrix, solved = np.broadcast_to(matrix, batch + matrix.shape[-2:]), np.empty(batch + right.shape[-1:])
    solved[:] = right
    for index in np.ndindex(batch):
        solved[index] = dtrsv(matrix[index].T, solved[index], lower=not lower, trans=1)
    return solved
