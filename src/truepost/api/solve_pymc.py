"""The exact posterior of a user's own `pm.Model`."""

from truepost.api.models import PyMCModel
from truepost.exact.hyperparameters.density import MarginalDensity
from truepost.exact.hyperparameters.mixture import Mixture
from truepost.exact.hyperparameters.sparse import SparseConditional
from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.parse import ParsedModel, parse_model
from truepost.from_pymc.verify import verified_posterior
from truepost.posterior.base import Posterior

# A hyperparameter may enter in any way, so a search covers its prior with solves of this many numbers in all.
SEARCH_NUMBERS = 1_000_000


def solve_pymc(model: PyMCModel) -> Posterior:
    """The posterior of the free variables and the affine Deterministics, or `NotExactError`."""
    return solve_parsed(parse_model(model))


def solve_parsed(parsed: ParsedModel) -> Posterior:
    typical = parsed.at(parsed.typical)
    solver = Solver(typical)
    if not parsed.hyperparameters:
        return verified_posterior(parsed, solver, parsed.typical)[0]
    solver.posterior(typical)  # If the Gaussian part is improper, this names the variable.
    conditional = SparseConditional(solver, parsed.given, parsed.given.entries)
    # The likelihood of a scale cannot oscillate, so a grid needs no more than its fewest points.
    is_plain = parsed.given.is_scaled and len(parsed.hyperparameters) <= 2
    conditional.search_points = 0 if is_plain else SEARCH_NUMBERS // (parsed.given.work + solver.entries)
    density = MarginalDensity(parsed.variables, parsed.log_prior, conditional)
    posterior = Mixture.of(parsed.layout, density, proper=parsed.proper)
    posterior.error = max(posterior.error, verified_posterior(parsed, solver, posterior.mode)[1])
    return posterior
