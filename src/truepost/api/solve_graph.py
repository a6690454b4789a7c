"""Chooses how to read a model that is given as a PyMC graph, by hand or by another library."""

from truepost.api.models import BambiModel, PyMCModel, is_bambi
from truepost.api.solve_pymc import solve_pymc
from truepost.errors import NotExactError
from truepost.from_pymc import bambi
from truepost.from_pymc.pairs.solve import has_counts, may_be_pairs, solve_pairs
from truepost.from_pymc.state_space import filtered_data, solve_state_space
from truepost.io.bambi_draws import mark_intercepts
from truepost.posterior.base import Posterior


def solve_graph(model: PyMCModel | BambiModel) -> Posterior:
    if is_bambi(model):
        reported, intercepts = bambi.as_reported(model)
        posterior = _solve(reported)
        mark_intercepts(posterior.layout, intercepts, "zero")
    else:
        posterior = _solve(model)
        mark_intercepts(posterior.layout, bambi.centred_intercepts(model), "mean")
    return posterior


def _solve(model: PyMCModel) -> Posterior:
    if filtered_data(model):
        return solve_state_space(model, solve_pymc)
    if not may_be_pairs(model):
        return solve_pymc(model)
    try:
        return solve_pairs(model)
    except NotExactError as no_pair:
        try:
            return solve_pymc(model)
        except NotExactError as not_gaussian:
            reason = (
                str(no_pair) if has_counts(model) else f"{no_pair}. Nor does quadrature apply: {not_gaussian}"
            )
            raise NotExactError(reason) from None
