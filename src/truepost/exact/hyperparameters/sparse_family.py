"""The Gaussian part of a PyMC model, at many values of its hyperparameters at once."""

import math
from collections.abc import Callable

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.hyperparameters.family import GaussianFamily
from truepost.exact.sparse.posterior import SparseGaussian
from truepost.exact.sparse.quadratic import Solution, Solver
from truepost.layout import Array
from truepost.models.quadratic import Quadratic

# What rounding may do to the log integral at a node of the quadrature.
NODE_ERROR = 1e-3
MAX_BATCH_ENTRIES = 4_000_000
FEW_ENTRIES = 2_000


class QuadraticFamily(GaussianFamily):
    """The Gaussian part at many values of the scalars at once."""

    def __init__(self, solver: Solver, given: Callable[[Array], Quadratic], entries: int) -> None:
        """`given` maps (K, scalars) values to a statement, and holds about `entries` numbers for each."""
        super().__init__(self._posterior)
        self._given, self._solver = given, solver
        self._batch = max(MAX_BATCH_ENTRIES // (entries + solver.entries), 1)
        self.pays_by_the_batch = entries + solver.entries < FEW_ENTRIES

    def log_integrals(self, values: Array) -> Array:
        return np.concatenate([_sound(self._solver.solve(self._given(part))) for part in self._parts(values)])

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        found = []
        for part in self._parts(values):
            statement = self._given(part)
            solution = self._solver.solve(statement)
            found.append((_sound(solution), *self._solver.moments(statement, solution)))
        logs, means, sds = map(np.concatenate, zip(*found, strict=True))
        return logs, means, sds

    def _parts(self, values: Array) -> list[Array]:
        return np.array_split(values, max(math.ceil(len(values) / self._batch), 1))

    def _posterior(self, values: Array) -> SparseGaussian:
        posterior, solution = self._solver.posterior(self._given(values[None]))
        if np.isnan(_sound(solution)[0]):
            raise NotExactError("the Gaussian part is too ill-conditioned to be solved")
        return posterior


def _sound(solution: Solution) -> Array:
    """The log integrals, with NaN where rounding has spoilt them."""
    logs = solution.log_integrals
    sound = solution.integral_errors < NODE_ERROR + 1e-9 * np.abs(logs)
    return np.where(sound & (solution.pivot_errors < NODE_ERROR).all(1), logs, np.nan)
