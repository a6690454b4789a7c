"""Users' arguments as checked, read-only float arrays. Every error names the argument and the step."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from truepost.accuracy import EPS
from truepost.layout import Array

# How far a correlation matrix may be from symmetric and non-negative, and still count as rounded.
ROUNDING = 1e-8


def as_floats(name: str, value: Any, *, gaps: bool = False) -> Array:
    """A private copy. Masked entries become NaN, which is allowed only with `gaps`."""
    try:
        array = _float_copy(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    # One fast pass clears most arrays.
    if not math.isfinite(np.vdot(array, array)):
        bad = np.isinf(array) if gaps else ~np.isfinite(array)
        if np.count_nonzero(bad):
            where = np.argwhere(bad)[0].tolist()
            raise ValueError(f"{name}{where or ''} is {array[tuple(where)]}, but must be finite")
    return read_only(array)


def require_counts(**counts: Any) -> None:
    """Each is a whole number from 1, but for `seed`, which may be 0."""
    for name, count in counts.items():
        least = 0 if name == "seed" else 1
        if not isinstance(count, Integral) or int(count) < least:
            raise ValueError(f"{name} must be a whole number, at least {least}; got {count!r}")


def require_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}")


def _float_copy(value: Any) -> Array:
    if isinstance(value, float) or (type(value) is np.ndarray and value.dtype == float):
        return np.array(value, order="C")
    if hasattr(value, "isna"):
        # pandas has gaps that are no floats, and columns of mixed types.
        value, gaps = value.to_numpy(), np.asarray(value.isna())
        value = np.where(gaps, np.nan, value) if value.dtype == object else value
    elif isinstance(value, list | tuple) and any(hasattr(item, "mask") for item in value):
        value = np.ma.array(value)
    array = np.asanyarray(value)
    if array.dtype.kind in "cmM":
        raise TypeError(f"its type is {array.dtype}")
    copy = np.array(array, dtype=float, order="C")
    if hasattr(array, "mask"):
        copy[array.mask] = np.nan
    return copy


def as_series(name: str, value: Any) -> Array:
    """(T, m), with NaN for a gap. A 1-D array is the only series."""
    array = as_floats(name, value, gaps=True)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}, but must be (T, m) or (T,), and not empty")
    return array.reshape(len(array), -1)


def last_axis(**arguments: Any) -> int | None:
    """The length of the last axis of the first argument that is not a scalar."""
    shapes = (
        value.shape if isinstance(value, np.ndarray) else as_floats(name, value).shape
        for name, value in arguments.items()
    )
    return next((shape[-1] for shape in shapes if shape), None)


def as_vector(name: str, value: Any, size: int, steps: int | None = None) -> Array:
    """(size,), or (steps, size) if it may vary with time. A scalar fills the vector."""
    array = as_floats(name, value)
    if array.ndim == 0:
        return read_only(np.full(size, array))
    return _shaped(name, array, (size,), steps)


def as_matrix(name: str, value: Any, shape: tuple[int, int], steps: int | None = None) -> Array:
    """`shape`, or (steps, *shape). A scalar is that multiple of I, and a 1-D array is the only row."""
    array = as_floats(name, value)
    if array.ndim == 0 and shape[0] == shape[1]:
        return read_only(array * np.eye(shape[0]))
    return _shaped(name, array[None] if array.shape == shape[1:] and shape[0] == 1 else array, shape, steps)


def as_covariance(name: str, value: Any, size: int, steps: int | None = None) -> Array:
    """(size, size), or (steps, size, size). A scalar is that multiple of I; a 1-D array is the diagonal."""
    array = as_floats(name, value)
    if array.ndim < 2:
        diagonal = as_vector(name, array, size)
        if diagonal.min() < 0:
            raise ValueError(f"{name} has the negative variance {diagonal.min():g}")
        return read_only(np.diag(diagonal))
    array = _shaped(name, array, (size, size), steps)

    variances = array.diagonal(0, -2, -1)
    if np.count_nonzero(array) == np.count_nonzero(variances) and not np.count_nonzero(variances < 0):
        return array
    if not np.count_nonzero(array != array.mT) and _is_definite(array):
        return array
    symmetric = (array + array.mT) / 2
    if _is_plainly_valid(array, symmetric):
        return read_only(symmetric)
    return read_only(_without_rounding(name, array))


def require_definite(name: str, cov: Array) -> None:
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1).clip(np.finfo(float).tiny))
    smallest = np.linalg.eigvalsh(cov / sd[..., :, None] / sd[..., None, :])[..., 0]
    _refuse(name, "is singular, but must be positive definite", smallest < 1e-13)


def _is_plainly_valid(array: Array, symmetric: Array) -> bool:
    """Whether the correlations are symmetric and semi-definite to a few digits short of full precision."""
    variances = np.diagonal(array, axis1=-2, axis2=-1)
    if variances.min() <= 0 and (variances.min() < 0 or symmetric[variances == 0].any()):
        return False
    if not np.array_equal(array, symmetric):
        sd = np.sqrt(variances)
        if (np.abs(array - symmetric) > ROUNDING * sd[..., :, None] * sd[..., None, :]).any():
            return False
    padded = symmetric.copy()
    np.einsum("...ii->...i", padded)[...] = np.where(variances > 0, variances * (1 + 1e-12), 1)
    return _is_definite(padded)


def _is_definite(symmetric: Array) -> bool:
    try:
        np.linalg.cholesky(symmetric)
    except np.linalg.LinAlgError:
        return False
    return True


def _without_rounding(name: str, array: Array) -> Array:
    """The covariance that an array was before rounding, if rounding can account for its faults."""
    variances = np.diagonal(array, axis1=-2, axis2=-1)
    asymmetry, values, _ = _faults(array, np.sqrt(np.abs(variances)))
    is_faulty = (asymmetry > ROUNDING) | (values[..., 0] < -ROUNDING)
    # A row that should be zero comes out as a few ulps of the variances that it was computed with.
    coupled, sizes = (array != 0) | (array.mT != 0), np.abs(variances)
    ulps = 2 * array.shape[-1] * EPS * (coupled * sizes[..., None, :]).max(-1)
    # A variance far below those ulps, or with covariances far above them, is in small units of its own.
    is_rounding = ((sizes == 0) | (sizes > 1e-6 * ulps)) & (np.abs(array).max(-1) < 1e4 * ulps)
    ulps *= is_faulty[..., None] & (is_rounding | (sizes > ulps))
    sd = np.sqrt(np.maximum(sizes, ulps / ROUNDING))
    asymmetry, values, vectors = _faults(array, sd)
    _refuse(name, "has a negative variance", (variances < -ulps).any(-1))
    _refuse(name, "is not symmetric", asymmetry > ROUNDING)
    _refuse(name, "is not positive semi-definite", values[..., 0] < -ROUNDING)

    values = np.where(values > -2 * values[..., :1].clip(max=0), values, 0)
    factor = vectors * np.sqrt(values)[..., None, :] * (sd * (variances > ulps))[..., None]
    return factor @ factor.mT


def _faults(array: Array, sd: Array) -> tuple[Array, Array, Array]:
    """In units of `sd`: the asymmetry, and the eigenvalues and eigenvectors."""
    sd = sd.clip(np.sqrt(np.finfo(float).tiny))
    with np.errstate(over="ignore"):
        scaled = (array / sd[..., :, None] / sd[..., None, :]).clip(-2, 2)
    return np.abs(scaled - scaled.mT).max((-2, -1)) / 2, *np.linalg.eigh((scaled + scaled.mT) / 2)


def _shaped(name: str, array: Array, shape: tuple[int, ...], steps: int | None) -> Array:
    if array.shape == shape or (steps is not None and array.shape == (steps, *shape)):
        return array
    varying = "" if steps is None else f", or {(steps, *shape)} to vary by step"
    raise ValueError(f"{name} has shape {array.shape}, but must have {shape}{varying}")


def _refuse(name: str, fault: str, faulty: Any) -> None:
    if faulty.any():
        step = f" at step {faulty.argmax()}" if faulty.ndim else ""
        raise ValueError(f"{name}{step} {fault}")


def read_only(array: Array) -> Array:
    """A view in C order that cannot be written to."""
    view = np.asarray(array, order="C").view()
    view.setflags(write=False)
    return view
