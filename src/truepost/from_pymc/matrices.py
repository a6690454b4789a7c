"""PyTensor's matrix operations on whole stacks of matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg import Cholesky, CholeskySolve, MatrixInverse, Solve, SolveTriangular
from pytensor.tensor.math import Dot

from truepost.layout import Array

# The least share of a variance that may be left once the earlier entries are known.
MIN_PIVOT = 1e-11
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


def _cholesky(upper: bool, matrix: Array) -> Array:
    root = np.linalg.cholesky(matrix, upper=upper)
    if (np.linalg.diagonal(root) ** 2 < MIN_PIVOT * np.linalg.diagonal(matrix)).any():
        raise np.linalg.LinAlgError("a pivot is mostly rounding")
    return root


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
    inverted = inverse(op, matrix)
    return (inverted @ right[..., None])[..., 0] if op.b_ndim == 1 else inverted @ right
