"""The exact posterior of a user's own `pm.Model`."""

from typing import Any

from truepost.errors import NotExactError
from truepost.exact.hyperparameters import integrate
from truepost.exact.hyperparameters.sparse_family import QuadraticFamily
from truepost.exact.sparse.posterior import SparseGaussian
from truepost.exact.sparse.quadratic import Solver
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.probes import probe
from truepost.from_pymc.reading import Reading, read
from truepost.layout import Array
from truepost.models.conditional import Conditional
from truepost.posterior.base import Posterior

# What rounding may cost, with no scalar, one and two: in posterior sds for a mean, and relative for an sd.
ACCURACY = (1e-7, 1e-5, 1e-4)


def solve_pymc(model: Any) -> Posterior:
    """The posterior of the free variables and the affine Deterministics, or `NotExactError`."""
    graphs = Graphs(model)
    return solve_reading(graphs, read(graphs))


def solve_reading(graphs: Graphs, reading: Reading) -> Posterior:
    typical = reading.at(reading.typical)
    solver = Solver(typical)
    if not reading.scalars:
        return _vouched_for(graphs, reading, solver, reading.typical)
    solver.posterior(typical)  # If the Gaussian part is improper, this names the variable.
    statement = Conditional(reading.layout, reading.scalars, reading.log_prior, reading.proper)
    posterior = integrate(statement, QuadraticFamily(solver, reading.given, reading.given.entries))
    _vouched_for(graphs, reading, solver, posterior.node_values[posterior.rule.weights.argmax()])
    return posterior


def _vouched_for(graphs: Graphs, reading: Reading, solver: Solver, scalars: Array) -> SparseGaussian:
    posterior, errors = solver.with_errors(reading.at(scalars))
    if not errors.max(initial=0) <= ACCURACY[len(scalars)]:
        label = posterior.layout.label(int(errors.argmax()))
        raise NotExactError(
            "the model is too ill-conditioned for an exact answer: "
            f"rounding moves {label} by {errors.max():.0e} sd; centre and scale its data"
        )
    probe(graphs, reading, scalars, posterior)
    return posterior
