"""Arrays that sum to zero along some axes. The last entry on each such axis follows from the others."""

import math
from typing import Any

import numpy as np
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.utils import CheckParameterValue

from truepost.from_pymc.forms import Form, Shape, concatenate


def axes(transform: Any) -> tuple[int, ...]:
    return transform.zerosum_axes if type(transform) is ZeroSumTransform else ()


def free_shape(shape: Shape, summed: tuple[int, ...]) -> Shape:
    lengths = list(shape)
    for axis in summed:
        lengths[axis] -= 1
    return tuple(lengths)


def completed(form: Form, summed: tuple[int, ...]) -> Form:
    """The whole array, from its free entries."""
    for axis in summed:
        last = -form.sum([axis % len(form.shape)])
        after = np.expand_dims(last.positions, axis) + form.size
        form = concatenate([form, last]).take(np.concatenate([form.positions, after], axis))
    return form


def free_logp(rv: Any, logp: Any, shape: Shape, summed: tuple[int, ...]) -> Any:
    """The log density of the free entries. PyMC's is per unit volume of the subspace."""
    is_checked = isinstance(rv.owner.op, ZeroSumNormalRV) and isinstance(logp.owner.op, CheckParameterValue)
    if is_checked and {axis % len(shape) - len(shape) for axis in summed} >= {
        *range(-rv.owner.op.ndim_supp, 0)
    }:
        logp = logp.owner.inputs[0]  # The check is of the sums, which hold by construction.
    free = math.prod(free_shape(shape, summed))
    return logp.sum() + np.float64(sum(math.log(shape[a]) / 2 * free / max(shape[a] - 1, 1) for a in summed))
