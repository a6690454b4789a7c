"""Proves that an expression is affine in a model's free variables, whatever their priors."""

import numpy as np
from scipy import sparse

from truepost.from_pymc import parametric
from truepost.from_pymc.forms import Refusal, Shape, Space, as_form
from truepost.from_pymc.graphs import Graphs
from truepost.from_pymc.interpret import Interpreter
from truepost.layout import Array, Layout


class AffineReader:
    """The columns of its matrices are the flat entries of `layout`, which holds every free variable."""

    def __init__(self, graphs: Graphs) -> None:
        self.layout = Layout(tuple(graphs.labelled(rv.name, graphs.shapes[rv]) for rv in graphs.free))
        space = Space()
        entries = {rv: space.new(graphs.shapes[rv]) for rv in graphs.free}
        self._interpreter = Interpreter(graphs.bind(entries), space)

    def __call__(self, expression: object) -> tuple[sparse.csr_array, Array, Shape]:
        """A, b and the shape, where the flat expression is A x + b. Any other raises `Refusal`."""
        form = as_form(self._interpreter(expression))
        if (form.columns >= self.layout.size).any():
            raise Refusal("it multiplies variables, or has a recurrence")
        coefficients, offsets = (
            np.array(parametric.example(p), float) for p in (form.coefficients, form.offsets)
        )
        A = sparse.csr_array(
            (coefficients, form.columns, form.starts), (form.size, self.layout.size), copy=True
        )
        A.eliminate_zeros()
        return A, offsets, form.shape
