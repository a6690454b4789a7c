"""The pairs whose prior is Wishart: multivariate normals whose precisions are known multiples of it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle

from truepost.exact.pairs.families import Family
from truepost.exact.pairs.wishart import Wishart, update
from truepost.from_pymc.hyperparameter_ops import op_name
from truepost.from_pymc.interpret import UNCHANGED
from truepost.from_pymc.pairs.parameters import Reader, family, parameters, refusal
from truepost.layout import Array, Indices
from truepost.linalg import triangle

PRIORS = ("Wishart", "MvNormal", "Flat")


def posteriors(reader: Reader) -> Iterator[tuple[Family, float]]:
    """For each Wishart variable and its means: their posterior, and the log integral of their density."""
    model = reader.graphs.model
    normals = {rv: _multiple(reader, rv) for rv in model.basic_RVs if family(rv) == "MvNormal"}
    taken: set[Any] = set()
    for precision in (rv for rv in reader.graphs.free if family(rv) == "Wishart"):
        prior = _prior(reader, precision)
        d = len(prior.R)
        rows = [_rows(reader, rv, 1 / c) for rv, (own, c) in normals.items() if own is precision]
        empty = np.zeros((0, d)), np.zeros(0), np.zeros(0, np.intp)
        y, weights, firsts = map(np.concatenate, zip(empty, *rows, strict=True))
        means, groups, count = reader.owners(firsts[firsts >= 0]), np.full(len(y), -1), 0
        for mean in means:
            place, shape = reader.layout.slices[mean.name], reader.graphs.shapes[mean]
            own = (firsts >= place.start) & (firsts < place.stop)
            group, misfit = np.divmod(firsts[own] - place.start, d)
            if (
                family(mean) not in ("MvNormal", "Flat")
                or mean in taken
                or shape[-1:] != (d,)
                or misfit.any()
            ):
                raise refusal(
                    mean, f"as a mean it needs the prior MvNormal(tau=kappa * {precision.name}), or Flat"
                )
            groups[own], count = count + group, count + math.prod(shape[:-1])
        taken.update(means)
        yield update(prior, {mean.name: reader.graphs.shapes[mean] for mean in means}, y, weights, groups)


def _prior(reader: Reader, rv: Any) -> Wishart:
    if rv.ndim > 2:
        raise refusal(rv, "it holds several matrices; give each a variable of its own")
    nu, scale_chol = (reader.constant(rv, parameter) for parameter in parameters(rv))
    return Wishart(rv.name, float(nu), triangle(np.linalg.inv(np.tril(scale_chol))))


def _multiple(reader: Reader, rv: Any) -> tuple[Any, Array]:
    """The Wishart variable T and the c, for a covariance c T⁻¹."""
    cov = parameters(rv)[1]
    match _power_of_wishart(reader, cov):
        case (precision, c, -1):
            return precision, c[..., 0, 0]
        case (precision, _, 1):
            raise refusal(
                rv, f"a Wishart is conjugate as a precision, and {precision.name} is its covariance; use tau="
            )
    raise refusal(rv, "its precision must be a known multiple of one Wishart variable, as in tau=kappa * T")


def _power_of_wishart(reader: Reader, matrix: Any) -> tuple[Any, Array, int] | None:
    """T, c and k, if the matrix is c Tᵏ. The last two axes of c have the length 1."""
    matrix = _unwrapped(matrix)
    if matrix.owner is None:
        return None
    if family(matrix) == "Wishart" and matrix in reader.graphs.free:
        return matrix, np.ones((1, 1)), 1
    name, inputs = op_name(matrix.owner.op), matrix.owner.inputs
    if name == "Dot" and (product := _of_cholesky_product(*inputs)) is not None:
        return _power_of_wishart(reader, product)
    if name not in ("MatrixInverse", "Mul", "TrueDiv"):
        return None
    for place in range(len(inputs) if name == "Mul" else 1):
        if found := _power_of_wishart(reader, inputs[place]):
            precision, c, k = found
            if name == "MatrixInverse":
                return precision, 1 / c, -k
            for other in inputs[:place] + inputs[place + 1 :]:
                factor = reader.entries(other)
                if factor is None or factor.slope.any() or factor.offset.shape[-2:] != (1, 1):
                    return None
                c = c * factor.offset if name == "Mul" else c / factor.offset
            return precision, c, k
    return None


def _of_cholesky_product(left: Any, right: Any) -> Any:
    """S, from cholesky(S) @ cholesky(S).mT."""
    left, right = _unwrapped(left), _unwrapped(right)
    if not (left.owner and right.owner and op_name(left.owner.op) == "Cholesky"):
        return None
    is_lower = getattr(left.owner.op, "core_op", left.owner.op).lower
    is_transpose = getattr(right.owner.op, "is_matrix_transpose", False)
    return (
        left.owner.inputs[0]
        if is_lower and is_transpose and _unwrapped(right.owner.inputs[0]) is left
        else None
    )


def _rows(reader: Reader, rv: Any, weights: Array) -> tuple[Array, Array, Indices]:
    """Its vectors as observations: their values, their weights, and the first column of each mean, or -1.

    A vector's residual is b ± μ, which makes it the observation ∓b of μ.
    """
    mean = _unwrapped(parameters(rv)[0])
    residuals = reader.entries(rv - mean)
    if residuals is not None:
        column, slope, offset = (part.reshape(-1, part.shape[-1]) for part in residuals)
        s, has_mean = slope[:, :1], slope[:, 0] != 0
        if (slope == s).all() and (np.diff(column[has_mean]) == 1).all() and (np.abs(s[has_mean]) == 1).all():
            weights = np.broadcast_to(weights, residuals.slope.shape[:-1]).ravel()
            return -offset / np.where(s == 0, 1, s), weights, np.where(has_mean, column[:, 0], -1)
    wanted = "known" if rv in reader.graphs.free else "known, or a vector of one MvNormal or Flat variable"
    raise refusal(rv, f"it makes its mean of {reader.involved(mean)}, where a closed form needs it {wanted}")


def _unwrapped(variable: Any) -> Any:
    """Without the nodes that only name it, or that broadcast it as NumPy would."""
    while variable.owner:
        op, inputs = variable.owner.op, variable.owner.inputs
        if isinstance(op, (*UNCHANGED, Alloc)) or (isinstance(op, DimShuffle) and op.is_left_expand_dims):
            variable = inputs[0]
        elif op_name(op) == "Second":
            variable = inputs[1]
        else:
            break
    return variable
