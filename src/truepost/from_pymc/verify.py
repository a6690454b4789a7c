"""The two guards on an answer: its rounding error, and probes of the graphs that it came from."""

import math

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.sparse.gaussian import SparseGaussian
from truepost.exact.sparse.solver import Solver
from truepost.from_pymc.evaluate import Evaluator
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.parse import ParsedModel
from truepost.layout import Array

# What rounding may cost, with no hyperparameter, one and more: in posterior sds, or relative for an sd.
ACCURACY = (1e-7, 1e-5, 1e-4)
DISTANCES = (1.0, 100.0)  # in sds
# Relative. PyMC computes some of its constants in float32.
AGREEMENT = 1e-6
NOISE_MARGIN = 20
# Along one line, rounding errors may chance to grow evenly.
NOISE_LINES = 4


def verified_posterior(parsed: ParsedModel, solver: Solver, values: Array) -> tuple[SparseGaussian, float]:
    """The Gaussian part at these values of the hyperparameters and its rounding error, or `NotExactError`."""
    limit = ACCURACY[min(len(values), 2)]
    posterior, errors = solver.posterior_and_errors(parsed.at(values), limit)
    if not errors.max(initial=0) <= limit:
        label = posterior.layout.label(int(errors.argmax()))
        raise NotExactError(
            "the model is too ill-conditioned for an exact answer: "
            f"rounding moves {label} by {errors.max():.0e} sd; centre and scale its data"
        )
    probe(parsed, values, posterior)
    return posterior, float(errors.max(initial=0))


def probe(parsed: ParsedModel, values: Array, given: SparseGaussian) -> None:
    """Raises `NotExactError` unless the graphs, evaluated op by op, agree with `given`, their posterior."""
    graphs, rng = parsed.graphs, np.random.default_rng(0)
    fixed = parsed.variables.by_name(values)
    peak = given.log_integral + given.batch.log_dets[0] - given.rank * math.log(2 * math.pi) / 2
    peak += (parsed.log_prior(values[None]) - parsed.variables.log_jacobian(values[None]))[0]
    names = [
        "the log density",
        *(d.name for d in graphs.model.deterministics if d.name in given.layout.names),
    ]

    def misses(white: Array) -> Array:
        """The errors of the log density and of each Deterministic, (names,), above the sizes of those."""
        flat = given.unwhiten(white)
        logp, size, deterministics = _evaluate(graphs, given.layout.split(flat) | fixed)
        found = [(logp - peak + white @ white / 2, 1 + size)]
        for name, entries in deterministics.items():
            place = given.layout.slices[name]
            reach = np.abs(flat[place]) + given.flat_sd[place]
            errors = (np.ravel(entries) - flat[place]) / (reach + 1e-6 * reach.max() + np.finfo(float).tiny)
            found.append((errors[np.abs(errors).argmax()], 1.0))
        return np.array(found).T

    for distance in DISTANCES:
        white = distance * rng.standard_normal(given.rank)
        missed, sizes = np.abs(misses(white))
        if (missed <= AGREEMENT * sizes).all():
            continue
        # A wrong rule misses smoothly along a line, and the graph's own rounding does not.
        steps = 1e-2 * rng.standard_normal((NOISE_LINES, given.rank))
        along = [[misses(white + k * step)[0] for step in steps] for k in range(8)]
        noise = np.abs(np.diff(along, 3, axis=0)).max((0, 1))
        if (wrong := ~(missed <= AGREEMENT * sizes + NOISE_MARGIN * noise)).any():
            raise NotExactError(
                f"{names[wrong.argmax()]} differs from its Gaussian form at a point, "
                f"by {(missed / sizes)[wrong.argmax()]:.1e} of its size"
            )


def _evaluate(graphs: Graphs, point: dict[str, Array]) -> tuple[float, float, dict[str, Array]]:
    """The log density, the sum of its terms' sizes, and the Deterministics that the point names."""
    evaluator = Evaluator(
        graphs.constants | graphs.bind({rv: np.asarray(point[rv.name], float) for rv in graphs.free})
    )
    logp = size = 0.0
    for term in graphs.terms:
        with graphs.blaming(term.title):
            entries = np.asarray(evaluator(term.logp), float)
        if not np.isfinite(entries).all():
            raise NotExactError(f"{term.title} has a log density that is not finite")
        logp, size = logp + entries.sum(), size + np.abs(entries).sum()
    deterministics = {}
    for deterministic in graphs.model.deterministics:
        if deterministic.name in point:
            with graphs.blaming(deterministic.name):
                deterministics[deterministic.name] = evaluator(deterministic)
    return logp, size, deterministics
