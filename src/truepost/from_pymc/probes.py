"""The second guard: the graphs, evaluated op by op, must agree with the posterior that was read from them."""

import math

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.sparse.posterior import SparseGaussian
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.reading import Reading
from truepost.from_pymc.walk import Walk
from truepost.layout import Array

DISTANCES = (1.0, 100.0)  # in sds
# Relative. PyMC computes some of its constants in float32.
AGREEMENT = 1e-6
NOISE_MARGIN = 20


def probe(graphs: Graphs, reading: Reading, scalars: Array, given: SparseGaussian) -> None:
    """Raises `NotExactError` unless the model agrees with `given`, its posterior at these scalars."""
    rng = np.random.default_rng(0)
    fixed = {scalar.name: value for scalar, value in zip(reading.scalars, scalars, strict=True)}
    peak = given.log_integral + given.root.log_det - given.rank * math.log(2 * math.pi) / 2
    peak += reading.log_prior(scalars[None])[0]
    names = [
        "the log density",
        *(d.name for d in graphs.model.deterministics if d.name in given.layout.names),
    ]

    def misses(white: Array) -> Array:
        """The errors of the log density and of each Deterministic, (names,), above the sizes of those."""
        flat = given.unwhiten(white)
        logp, size, deterministics = _evaluate(graphs, given.layout.split(flat) | fixed)
        found = [(logp - peak + white @ white / 2, 1 + size)]
        for name, values in deterministics.items():
            place = given.layout.slices[name]
            reach = np.abs(flat[place]) + given.flat_sd[place]
            errors = (np.ravel(values) - flat[place]) / (reach + 1e-6 * reach.max() + np.finfo(float).tiny)
            found.append((errors[np.abs(errors).argmax()], 1.0))
        return np.array(found).T

    for distance in DISTANCES:
        white = distance * rng.standard_normal(given.rank)
        missed, sizes = np.abs(misses(white))
        if (missed <= AGREEMENT * sizes).all():
            continue
        # A wrong reading misses smoothly along a line, and the graph's own rounding does not.
        step = 1e-2 * rng.standard_normal(given.rank)
        noise = np.abs(np.diff([misses(white + k * step)[0] for k in range(8)], 3, axis=0)).max(0)
        if (wrong := ~(missed <= AGREEMENT * sizes + NOISE_MARGIN * noise)).any():
            raise NotExactError(
                f"{names[wrong.argmax()]} differs from its Gaussian form at a point, "
                f"by {(missed / sizes)[wrong.argmax()]:.1e} of its size"
            )


def _evaluate(graphs: Graphs, point: dict[str, Array]) -> tuple[float, float, dict[str, Array]]:
    """The log density, the sum of its terms' sizes, and the Deterministics that the point names."""
    walk = Walk(graphs.constants | graphs.bind({rv: np.asarray(point[rv.name], float) for rv in graphs.free}))
    logp = size = 0.0
    with np.errstate(all="ignore"):
        for term in graphs.terms:
            with graphs.blaming(term.title):
                entries = np.asarray(walk(term.logp), float)
            if not np.isfinite(entries).all():
                raise NotExactError(f"{term.title} has a log density that is not finite")
            logp, size = logp + entries.sum(), size + np.abs(entries).sum()
        return logp, size, {d.name: walk(d) for d in graphs.model.deterministics if d.name in point}
