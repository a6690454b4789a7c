"""A `bambi.Model` as a `pm.Model` whose variables mean what those of its `fit` mean.

Bambi's graph centres the predictors, and puts its prior on the intercept at their means. Its results hold

    intercept = centred intercept - x̄ · β

under the same name. They leave out the response's parameters, and the offsets of non-centred group effects.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Add
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import NormalRV

from truepost.from_pymc.parts import Parts


def as_sampled(model: Any) -> Any:
    """The density that Bambi samples. Each intercept is a Deterministic of the free "NAME_centred"."""
    backend = _backend(model)
    parts = _parts(backend)
    for name, shift in _shifts(backend):
        _add_uncentred(parts, name, shift)
    return parts.assembled()


def as_reported(model: Any) -> tuple[Any, list[str]]:
    """The same posterior with the reported variables as the free ones, and the intercepts that were moved.

    Both changes of variable are exact: c ~ N(m, s) is c - x̄ · β ~ N(m - x̄ · β, s), and σ z is N(0, σ).
    """
    backend = _backend(model)
    parts, substitutes, shifts = _parts(backend), {}, dict(_shifts(backend))
    for name, shift in shifts.items():
        centred = parts.free[name]
        op = centred.owner.op
        if parts.transforms[name] is not None or not isinstance(op, NormalRV | FlatRV):
            _add_uncentred(parts, name, shift)
            continue
        if isinstance(op, NormalRV):
            mean, sd = op.dist_params(centred.owner)
            parts.free[name] = pm.Normal.dist(mean - shift, sd)
        else:
            parts.free[name] = pm.Flat.dist(shape=shift.shape)
        substitutes[centred] = parts.free[name] + shift
    for name in [name for name in parts.deterministics if f"{name}_offset" in parts.free]:
        effect, offset = parts.deterministics.pop(name), parts.free.pop(f"{name}_offset")
        _, sd = effect.owner.inputs[0].owner.inputs  # Bambi writes offset * sigma.
        parts.free[name] = pm.Normal.dist(0.0, sd, size=offset.owner.op.size_param(offset.owner))
        substitutes |= {effect: parts.free[name], offset: parts.free[name] / sd}
    return parts.assembled(substitutes), list(shifts)


def centred_intercepts(model: Any) -> list[str]:
    """If the `pm.Model` is a Bambi model's `backend.model`: the intercepts that `fit` would move."""
    names = []
    for parameter in model.deterministics:
        if "__obs__" not in model.named_vars_to_dims.get(parameter.name, ()):
            continue
        graph = list(ancestors([parameter], blockers=model.free_RVs))
        if not any(map(_is_centred_matrix, graph)):
            continue
        sums = [v.owner for v in graph if v.owner and isinstance(getattr(v.owner.op, "scalar_op", None), Add)]
        terms = [term.owner for node in sums for term in node.inputs if term.owner]
        added = {node.inputs[0] for node in terms if isinstance(node.op, DimShuffle)}
        names += [rv.name for rv in model.free_RVs if rv in added]
    return names


def _is_centred_matrix(variable: Any) -> bool:
    if not isinstance(variable, Constant) or getattr(variable, "ndim", 0) != 2:
        return False
    columns = variable.data
    # Centring a column far from zero leaves its rounding in the mean.
    return isinstance(columns, np.ndarray) and bool((np.abs(columns.mean(0)) <= 1e-3 * columns.std(0)).all())


def _backend(model: Any) -> Any:
    """The one that `fit` would use. An unbuilt model stays unbuilt."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model.backend


def _parts(backend: Any) -> Parts:
    parts = Parts(backend.model)
    for built in backend.distributional_components.values():
        del parts.deterministics[_name(built.component)]
    return parts


def _shifts(backend: Any) -> Iterator[tuple[str, Any]]:
    """The name of each centred intercept, and x̄ · β."""
    for built in backend.distributional_components.values():
        if (X := built.design_matrix_without_intercept) is not None:
            intercept = backend.model[_name(built.component.intercept_term)]
            slopes = [backend.model[_name(term)] for term in built.component.common_terms.values()]
            rows = [slope if slope.ndim > intercept.ndim else slope[None] for slope in slopes]
            yield intercept.name, pt.dot(X.mean(0), pt.concatenate(rows))


def _add_uncentred(parts: Parts, name: str, shift: Any) -> None:
    centred = f"{name}_centred"
    parts.deterministics[name] = parts.free[name] - shift
    parts.free = {centred if own == name else own: rv for own, rv in parts.free.items()}
    for record in (parts.transforms, parts.initvals, parts.dims):
        if name in record:
            record[centred] = record[name]


def _name(term: Any) -> str:
    return term.alias or term.name
