"""Fewer residuals with the same sum of squares, at every value s of the hyperparameters.

If the residuals are Σₚ fₚ(s) (Aₚ w + bₚ), one QR factorisation [A₁ … b₁ …] = Q R serves all s, since Qᵀ
keeps lengths. The rows of R are the data's sufficient statistics, such as each group's count and mean.
"""

import numpy as np

from truepost.from_pymc import expansion
from truepost.from_pymc.forms import Form
from truepost.from_pymc.parametric import Parametric
from truepost.layout import Array

MAX_COLUMNS = 600
# A dense copy may hold this many numbers, or this many for each coefficient.
MAX_DENSE, MAX_FILL = 5_000_000, 20
# Beside its column's length: what is rounding alone, and the least pivot that rounding leaves accurate.
ROUNDING, MIN_PIVOT = 1e-14, 1e-7


def reduced(form: Form) -> Form:
    """The form itself, unless that saves work at each value of the hyperparameters."""
    dependent = [part for part in (form.coefficients, form.offsets) if isinstance(part, Parametric)]
    if (
        not dependent
        or not 1.5 * (width := len(np.unique(form.columns))) + 2 < form.size
        or width > MAX_COLUMNS
    ):
        return form
    slopes, offsets = expansion.expand(form.coefficients), expansion.expand(form.offsets)
    if slopes is None or offsets is None:
        return form
    # One column of the matrix for each function and variable. The sparsest go first, and so stay sparse.
    values = np.reshape(list(slopes.values()), (len(slopes), len(form.columns)))
    (functions, entries), rows, reference = values.nonzero(), form.rows, dependent[0].reference
    keys, places, counts = np.unique(
        form.columns[entries] * len(slopes) + functions, return_inverse=True, return_counts=True
    )
    size = form.size * (len(keys) + len(offsets))
    if len(keys) > MAX_COLUMNS or size > max(MAX_DENSE, MAX_FILL * (len(form.columns) + form.size)):
        return form
    order = np.argsort(counts, kind="stable")
    matrix = np.zeros((form.size, len(keys)))
    matrix[rows[entries], np.argsort(order)[places]] = values[functions, entries]
    if (R := _echelon(np.column_stack([matrix, *offsets.values()]), len(keys))) is None:
        return form

    (variables, functions), (rows, kept) = (
        np.divmod(keys[order], max(len(slopes), 1)),
        R[:, : len(keys)].nonzero(),
    )
    pattern, entries = np.unique(np.c_[rows, variables[kept]], axis=0, return_inverse=True)
    if len(pattern) + len(R) > 0.8 * (len(form.columns) + form.size):
        return form
    values = np.zeros((len(slopes), len(pattern)))
    values[functions[kept], entries] = R[rows, kept]
    return Form(
        (len(R),),
        np.searchsorted(pattern[:, 0], np.arange(len(R) + 1)),
        pattern[:, 1].copy(),
        expansion.summed(list(slopes), values, reference),
        expansion.summed(list(offsets), R[:, len(keys) :].T, reference),
    )


def _echelon(matrix: Array, width: int) -> Array | None:
    """R, with no row for any of the first `width` columns that repeats earlier ones.

    None if one all but does, for the solver could not tell that pivot's rounding from information.
    """
    # Large rows go first, so that small ones keep their digits.
    R = np.linalg.qr(matrix[np.argsort(-np.abs(matrix[:, :width]).max(1, initial=0))], mode="r")
    lengths, row = np.linalg.norm(R, axis=0), 0
    for j in range(width):
        rest = R[row : j + 1, j:]
        if (pivot := np.linalg.norm(rest[:, 0])) <= ROUNDING * lengths[j]:
            rest[:, 0] = 0
            continue
        if pivot <= MIN_PIVOT * lengths[j]:
            return None
        if len(rest) > 1:  # Householder's reflection
            v = rest[:, 0].copy()
            v[0] += np.copysign(pivot, v[0])
            rest -= np.outer(v, 2 * (v @ rest) / (v @ v))
            rest[1:, 0] = 0
        row += 1
    R[:, :width] *= np.abs(R[:, :width]) > ROUNDING * lengths[:width]
    return np.vstack([R[:row], np.pad(np.linalg.qr(R[row:, width:], mode="r"), ((0, 0), (width, 0)))])
