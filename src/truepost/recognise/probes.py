"""The second guard: the graphs, evaluated by PyTensor's own ops, must agree with what was read from them."""

import numpy as np

from truepost.errors import NotExactError
from truepost.layout import Array
from truepost.recognise.graphs import Graphs
from truepost.recognise.walk import Walk


def evaluate(graphs: Graphs, point: dict[str, Array]) -> tuple[float, float, dict[str, Array]]:
    """The log density at a point, the sum of its terms' sizes, and the Deterministics that the point names."""
    walk = Walk(graphs.bind({rv: np.asarray(point[rv.name], float) for rv in graphs.free}))
    logp = size = 0.0
    with np.errstate(all="ignore"):
        for term in graphs.terms:
            with graphs.blaming(term.title):
                entries = np.asarray(walk(term.logp), float)
            if not np.isfinite(entries).all():
                raise NotExactError(f"{term.title} has a log density that is not finite")
            logp, size = logp + entries.sum(), size + np.abs(entries).sum()
        return logp, size, {d.name: walk(d) for d in graphs.model.deterministics if d.name in point}
