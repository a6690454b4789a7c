"""The "auto" twin: the coordinates "z", and Potentials of standard normal residuals."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.noise import unknown_sds
from truepost.twins.statement import typical_sds
from truepost.twins.tuned import residual_form
from truepost.twins.tuned.residuals import distinct_rows, split

LOG_ROOT = np.log(2 * np.pi) / 2


def tuned(model: Regression | Trajectory) -> None:
    form, sds = residual_form(model), unknown_sds(model.unknowns)
    v = pm.Flat("z", shape=form.size)
    log_density = form.log_constant - LOG_ROOT * sum(term.count for term in form.terms if term.shares is None)
    # `check_model` takes a Potential that has only powers and logarithms of the sds. Normals hold the rest.
    ratios = [np.float64(1), *(sds[name] / sd for name, sd in typical_sds(model).items())]
    if (table := form.stretch_table(sds)) is not None:
        counts = np.bincount(table.sd, table.counts, len(ratios))
        log_density += sum(
            count * pt.log(ratio) for count, ratio in zip(counts, ratios, strict=True) if count
        )
        # PyTensor would turn an index into a stack of scalars into one node with an input for each entry.
        stretch = pt.add(*(1.0 * (table.sd == place) * ratio for place, ratio in enumerate(ratios)))
        if table.centring.any():
            divisor = pt.sqrt(1 - table.centring + table.centring * stretch**2)
            pm.Normal("z_jacobian", 0, divisor[table.row], observed=np.zeros(form.size))  # -Σ log divisor
            stretch, log_density = stretch / divisor, log_density + form.size * LOG_ROOT
        v = v * stretch[table.row]
    if (partition := form.partition) is not None:
        parts, variance = partition.parts(v, ratios)
        pm.Normal("z_partition", 0, pt.sqrt(variance), observed=0 * partition.total)  # -Σ log √variance
        log_density += np.log(partition.variances).sum() / 2
        log_density += len(partition.total) * (
            LOG_ROOT + sum(pt.log(ratios[place]) for place in partition.sd)
        )
        v = pt.concatenate(parts)

    for number, term in enumerate(form.terms_by_sd(sds)):
        residuals = _affine(term.matrix, v)
        if term.shares is not None:
            scales = zip(term.shares.T, [1.0, *sds.values()], strict=True)
            variances = sum(share * sd**2 for share, sd in scales if share.any())
            pm.Normal("y_residuals", residuals, pt.sqrt(variances), observed=np.zeros(term.count))
        else:
            sd = sds[term.sd] if term.sd else 1.0
            pm.Potential(f"z_squares_{number}", -0.5 * pt.sum(residuals**2) / sd**2)
            log_density -= term.count * pt.log(sd) if term.sd else 0.0
    pm.Potential("log_density", pt.as_tensor(log_density))
    for variable in model.gaussian.variables:
        values = _affine(form.values[model.gaussian.slices[variable.name]], v)
        pm.Deterministic(variable.name, values.reshape(variable.shape), dims=variable.dims)


def _affine(matrix: sparse.csr_array, v: pt.TensorVariable) -> pt.TensorVariable:
    offset, linear = split(matrix)
    if isinstance(linear, np.ndarray):
        distinct, copies = distinct_rows(linear)
        return offset + (pt.dot(linear, v) if len(distinct) == len(linear) else pt.dot(distinct, v)[copies])
    return offset + pytensor.sparse.structured_dot(sparse.csr_matrix(linear), v[:, None])[:, 0]
