"""The exact posterior of a user's own `pm.Model`."""

from typing import Any

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.quadratic import QuadraticFamily, solve_quadratic
from truepost.layout import Array
from truepost.posterior.base import Posterior
from truepost.posterior.sparse import SparseGaussian
from truepost.recognise.graphs import Graphs
from truepost.recognise.probes import evaluate
from truepost.recognise.reading import Reading, read
from truepost.statements.conditional import Conditional

# In posterior sds for a mean, and relative for an sd.
ACCURACY = 1e-7


def solve_pymc(model: Any) -> Posterior:
    """The posterior of the free variables and the affine Deterministics, or `NotExactError`."""
    graphs = Graphs(model)
    reading = read(graphs)
    if reading.scalars:
        return _integrate(graphs, reading)
    posterior, errors = solve_quadratic(reading.given(reading.typical[None]))
    if errors.max() > ACCURACY:
        raise NotExactError(
            f"the model is too ill-conditioned for an exact answer: rounding moves "
            f"{posterior.layout.label(errors.argmax())} by {errors.max():.0e} sd; centre and scale its predictors"
        )
    probe(graphs, reading, reading.typical, posterior)
    return posterior


def _integrate(graphs: Graphs, reading: Reading) -> Posterior:
    from truepost.exact.unknown import integrate

    family = QuadraticFamily(reading.given, reading.typical, reading.given.entries)
    family.at(reading.typical)  # if the Gaussian part is improper, this names the variable
    statement = Conditional(reading.layout, reading.scalars, reading.log_prior, reading.given, reading.proper)
    posterior = integrate(statement, family)
    values = np.array([posterior.mean[scalar.name] for scalar in reading.scalars])
    probe(graphs, reading, values, family.at(values))
    return posterior


def probe(graphs: Graphs, reading: Reading, scalars: Array, given: SparseGaussian) -> None:
    """Holds the posterior, given the scalars, against the model's own graph at a near point and a far one."""
    rng = np.random.default_rng(0)
    named = {scalar.name: value for scalar, value in zip(reading.scalars, scalars, strict=True)}
    peak = (
        given.log_integral
        + reading.log_prior(scalars[None])[0]
        + given.root.log_det
        - given.rank * np.log(2 * np.pi) / 2
    )
    for distance in (1.0, 100.0):
        white = distance * rng.standard_normal(given.rank)
        flat = given.unwhiten(white)
        logp, size, deterministics = evaluate(graphs, given.layout.split(flat) | named)
        # The point is itself rounded, and the graph rounds again by about as much.
        blur = np.abs(given.whiten(flat + np.spacing(flat) * rng.choice([-1, 1], len(flat))) - white)
        slack = 1e-6 * (1 + size) + 100 * blur @ (np.abs(white) + 100 * blur)
        if not abs(logp - peak + white @ white / 2) <= slack:
            raise NotExactError(
                f"the model's log density is {logp:.9g} at a point where its Gaussian form gives "
                f"{peak - white @ white / 2:.9g}"
            )
        for name, values in deterministics.items():
            place = given.layout.slices[name]
            reach = np.abs(flat[place]) + distance * given.flat_sd[place]
            allowed = 1e-6 * reach + 100 * np.linalg.norm(blur) * given.flat_sd[place]
            if not (np.abs(np.ravel(values) - flat[place]) <= allowed).all():
                raise NotExactError(f"the Deterministic {name} differs from its affine form")
