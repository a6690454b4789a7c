"""The former interface of `solver`."""

from typing import Any

import numpy as np

from truepost.exact.sparse import solver


class Solution:
    def __init__(self, batch: Any) -> None:
        self.batch, self.log_integrals = batch, batch.log_integrals
        self.integral_errors = np.zeros(len(self.log_integrals))
        self.pivot_errors = self.integral_errors[:, None]


class Solver:
    def __init__(self, statement: Any) -> None:
        self._new = solver.Solver(statement)
        self.entries = self._new.entries

    def solve(self, statement: Any) -> Solution:
        return Solution(self._new.solve(statement, measured=True))

    def posterior(self, statement: Any) -> tuple[Any, Solution]:
        return self._new.posterior(statement), self.solve(statement)

    def with_errors(self, statement: Any) -> Any:
        return self._new.posterior_and_errors(statement, 1e-7)

    def moments(self, statement: Any, solution: Solution) -> Any:
        return solution.batch.means, solution.batch.sds
