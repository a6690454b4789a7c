"""The "auto" twin: the coordinates "z", and one Potential of standard normal residuals."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.noise import unknown_sds
from truepost.twins.statement import typical_sd
from truepost.twins.tuned import residual_form
from truepost.twins.tuned.residuals import split


def tuned(model: Regression | Trajectory) -> None:
    form, sds = residual_form(model), unknown_sds(model.unknowns)
    v = pm.Flat("z", shape=form.size)
    log_density = form.log_constant - 0.5 * np.log(2 * np.pi) * sum(term.count for term in form.terms)
    if "process_sd" in sds:
        stretch = sds["process_sd"] / typical_sd(model.unknowns["process_sd"])
        is_innovation = np.isin(np.arange(form.size), form.innovations).astype(float)
        v = v * (1 - is_innovation + is_innovation * stretch)
        log_density += len(form.innovations) * pt.log(stretch)

    for term in form.terms_by_sd(sds):
        squares = pt.sum(_affine(term.matrix, v) ** 2)
        if term.sd is None:
            log_density -= 0.5 * squares
        else:
            log_density -= 0.5 * squares / sds[term.sd] ** 2 + term.count * pt.log(sds[term.sd])
    pm.Potential("log_density", pt.as_tensor(log_density))
    variable = model.layout.variables[0]
    pm.Deterministic(variable.name, _affine(form.values, v).reshape(variable.shape), dims=variable.dims)


def _affine(matrix: sparse.csr_array, v: pt.TensorVariable) -> pt.TensorVariable:
    offset, linear = split(matrix)
    if isinstance(linear, np.ndarray):
        return offset + pt.dot(linear, v)
    return offset + pytensor.sparse.structured_dot(sparse.csr_matrix(linear), v[:, None])[:, 0]
