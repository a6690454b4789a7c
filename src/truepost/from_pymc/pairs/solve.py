"""Reads a model as conjugate pairs, and holds the answer against the model's own log density."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.distributions.transforms import LogExpM1, LogTransform, _default_transform
from pytensor.graph.traversal import ancestors

from truepost.errors import NotExactError
from truepost.exact.pairs.product import Conjugate
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.forms import Refusal
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.pairs import counts, normals
from truepost.from_pymc.pairs.parameters import Reader, family, refusal
from truepost.from_pymc.parts import Parts
from truepost.from_pymc.priors import title
from truepost.layout import Array, Layout

PROBES = 4
# Of a change in the log density. PyMC computes some of its constants in float32.
AGREEMENT = 1e-6


def has_counts(model: Any) -> bool:
    """Whether some data are not Gaussian, but of a kind that a conjugate pair may take."""
    return any(family(rv) in counts.LIKELIHOODS or "int" in rv.dtype for rv in model.observed_RVs)


def may_be_pairs(model: Any) -> bool:
    return has_counts(model) or any(family(rv) in ("Dirichlet", "Wishart") for rv in model.free_RVs)


def solve_pairs(model: Any) -> Conjugate:
    """The posterior of the free variables, less imputed and predicted data, or `NotExactError`."""
    _require_plain_terms(model)
    graphs, predictions = _without_predictions(model)
    reader = Reader(graphs)
    exponents = counts.Exponents(reader)
    for rv, y in graphs.data.items():
        if family(rv) in counts.LIKELIHOODS:
            with graphs.blaming(title(rv)):
                exponents.observe(rv, np.asarray(y, float))
    for rv in predictions:  # Each integrates to 1, once it is known that its parameters are always valid.
        with graphs.blaming(title(rv)):
            counts.Exponents(reader).observe(rv, np.zeros(1))
    for rv in graphs.free:
        if family(rv) not in (*counts.PRIORS, *normals.PRIORS):
            raise refusal(rv, "every prior must be Beta, Gamma, Dirichlet or normal-Wishart")
    _log_densities(graphs, {rv: _any_value(rv, shape) for rv, shape in graphs.shapes.items()})

    with graphs.blaming("the model"):
        found = [exponents.posterior(rv) for rv in graphs.free if family(rv) in counts.PRIORS]
        found += normals.posteriors(reader)
    names = [name for factor, _ in found for name in factor.layout.names]
    for rv in graphs.free:
        if rv.name not in names:
            raise refusal(rv, "it is not the mean of an MvNormal with a Wishart precision")
    found.sort(key=lambda pair: reader.layout.names.index(pair[0].layout.names[0]))
    variables = {variable.name: variable for variable in reader.layout.variables}
    layout = Layout(tuple(variables[name] for factor, _ in found for name in factor.layout.names))
    log_evidence = float(exponents.log_constant + sum(log_ratio for _, log_ratio in found))
    is_proper = not any(family(rv) in ("Flat", "HalfFlat") for rv in graphs.free)
    posterior = Conjugate([factor for factor, _ in found], layout, log_evidence if is_proper else None)
    _probe(graphs, posterior)
    return posterior


def _require_plain_terms(model: Any) -> None:
    """A probe cannot see a wall that lies far from it, so whatever could hold one is refused."""
    for potential in model.potentials:
        raise NotExactError(
            f"{potential.name} (Potential) changes the density of a conjugate pair, which leaves no closed "
            "form; state it as a prior or as data"
        )
    for rv in model.observed_RVs:
        if family(rv) not in (*counts.LIKELIHOODS, "MvNormal"):
            raise refusal(rv, f"all the data must be {', '.join(map(str, counts.LIKELIHOODS))} or MvNormal")
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        if family(rv) and transform is not None and not _reaches_everywhere(transform, rv):
            raise refusal(
                rv, f"its transform {type(transform).__name__} may cut its support; use the default"
            )


def _reaches_everywhere(transform: Any, rv: Any) -> bool:
    default = _default_transform(rv.owner.op, rv)
    if (type(transform), type(default)) == (LogExpM1, LogTransform):
        return True
    return type(transform) is type(default) and _bounds_function(transform) == _bounds_function(default)


def _bounds_function(transform: Any) -> Any:
    """PyMC makes a new function for each Uniform, but from the same code."""
    return getattr(getattr(transform, "args_fn", None), "__code__", None)


def _without_predictions(model: Any) -> tuple[Graphs, Sequence[Any]]:
    """The model without the unobserved data that nothing depends on, and those."""
    random = model.basic_RVs
    parents = {rv: set(ancestors(rv.owner.inputs, blockers=random)).intersection(random) for rv in random}
    childless = set(model.free_RVs).difference(*parents.values())
    predictions = [
        rv
        for rv in model.free_RVs
        if rv in childless and family(rv) in counts.LIKELIHOODS and (parents[rv] or "int" in rv.dtype)
    ]
    if not predictions:
        return Graphs(model), []
    parts = Parts(model)
    parts.deterministics = {rv.name: parts.free.pop(rv.name) for rv in predictions}
    smaller = parts.assembled()
    return Graphs(smaller), [named.owner.inputs[0] for named in smaller.deterministics]


def _any_value(rv: Any, shape: tuple[int, ...]) -> Array:
    """A point inside the support."""
    if family(rv) == "Wishart":
        return np.broadcast_to(np.eye(shape[-1]), shape)
    return np.full(shape, 1 / shape[-1] if family(rv) == "Dirichlet" else 0.5)


def _log_densities(graphs: Graphs, point: dict[Any, Array]) -> Array:
    """Each term of the model's own log density."""
    evaluator, found = Evaluator(graphs.bind(point)), []
    for term in graphs.terms:
        with graphs.blaming(term.title):
            try:
                found.append(np.sum(evaluator(term.logp), dtype=float))
            except Refusal as fault:
                raise NotExactError(f"{term.title} has no density: {fault}") from None
        if not np.isfinite(found[-1]):
            raise NotExactError(f"{term.title} has values that are impossible under its distribution")
    return np.array(found)


def _probe(graphs: Graphs, posterior: Conjugate) -> None:
    """The two log densities must change alike between random points."""
    white = 2 * np.random.default_rng(0).standard_normal((PROBES, posterior.rank))
    centre = posterior.unwhiten(np.zeros(posterior.rank))
    centre = np.where(np.isfinite(posterior.flat_mean), posterior.flat_mean, centre)
    # A draw may be rounded onto an edge. The support is convex, so halfway to the mean lies inside.
    points = (posterior.unwhiten(white) + centre) / 2
    values = map(posterior.layout.split, points)
    terms = np.array([_log_densities(graphs, {rv: v[rv.name] for rv in graphs.free}) for v in values])
    changes = np.diff(terms, axis=0)
    missed = np.abs(changes.sum(1) - np.diff(posterior.flat_logpdf(points)))
    # Within a term, parts that cancel are as large as the counts, which are about (mean / sd)².
    counted = np.nansum(np.square(np.divide(centre, posterior.flat_sd)))
    sizes = 1 + np.abs(changes).sum(1) + math.sqrt(counted)
    if not (missed <= AGREEMENT * sizes).all():
        raise NotExactError(f"the log density differs from that of {posterior!r} by {missed.max():.1e}")
