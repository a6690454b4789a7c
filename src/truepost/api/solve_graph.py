"""Chooses how to read a model that is given as a PyMC graph, by hand or by another library."""

from truepost.api.models import BambiModel, PyMCModel, is_bambi
from truepost.api.solve_pymc import solve_pymc
from truepost.from_pymc import bambi
from truepost.io.bambi_draws import mark_intercepts
from truepost.posterior.base import Posterior


def solve_graph(model: PyMCModel | BambiModel) -> Posterior:
    if is_bambi(model):
        reported, intercepts = bambi.as_reported(model)
        posterior = solve_pymc(reported)
        mark_intercepts(posterior.layout, intercepts, "zero")
    else:
        posterior = solve_pymc(model)
        mark_intercepts(posterior.layout, bambi.centred_intercepts(model), "mean")
    return posterior
