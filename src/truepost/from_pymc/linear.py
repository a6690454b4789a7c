"""Matrix products of forms."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from truepost.from_pymc import varying
from truepost.from_pymc.forms import Form, Space, limit_size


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
    dense = varying.single_power(left.offsets) is None
    present = ((varying.example(left.offsets) != 0) | dense).reshape(left.shape)
    present = np.broadcast_to(present, (*batch, p, q))
    limit_size(int(np.count_nonzero(present)) * r)
    *stack, i, k = present.nonzero()
    shape = (*batch, p, r)
    targets = np.arange(math.prod(shape)).reshape(shape)[(*stack, i)]
    sources = np.broadcast_to(right.positions, (*batch, q, r))[(*stack, k)]
    weights = varying.take(left.offsets, np.broadcast_to(left.positions, present.shape)[present].repeat(r))
    return right.combine(targets.ravel(), sources.ravel(), weights, shape)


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
