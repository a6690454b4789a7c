"""The posterior of a sparse quadratic log density, with a measure of what rounding did to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from truepost.errors import NotExactError
from truepost.exact import elimination, rotations
from truepost.layout import Array, Indices
from truepost.posterior import triangle
from truepost.posterior.family import GaussianFamily
from truepost.posterior.sparse import FEW_OPERATIONS, SparseGaussian
from truepost.posterior.sparse_root import Root
from truepost.statements.quadratic import Quadratic, Rows

# A pivot that rounding moves by this much of itself is rounding alone.
UNIDENTIFIED = 1e-2
# What rounding may do to the log integral at a node of the quadrature.
NODE_ERROR = 1e-3
# From this many variables on, LAPACK's blocked QR beats rotations on a dense factor.
MIN_BLOCKED_SIZE = 64
MAX_BATCH_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class Solution:
    """K factors with their means and log integrals, in the order of elimination.

    The errors are the changes that follow when each coefficient moves by about its last digit.
    """

    factors: Array
    means: Array
    log_integrals: Array
    pivot_errors: Array  # relative
    mean_errors: Array
    integral_errors: Array


class Solver:
    """Solves statements that share the pattern of the first."""

    def __init__(self, statement: Quadratic) -> None:
        plan = elimination.plan(statement)
        terms, size, free = statement.terms, statement.size, statement.free.size
        place = np.argsort(plan.order)
        self._order, self._pattern = plan.order, (plan.starts, plan.columns)
        self._terms = terms.starts, place[terms.columns]
        self._outputs = statement.outputs.starts, place[statement.outputs.columns]
        self._link_rows = np.where(plan.order < free, -1, plan.order - free)
        self._link_places = place[free:]
        self._noisy = (plan.order < free).astype(float)
        self._pivots = plan.starts[:size]
        self._blocked = (
            plan.is_dense and size >= MIN_BLOCKED_SIZE and not statement.links + statement.products
        )
        self.entries = len(plan.columns)

        residuals = np.arange(len(terms))[statement.sections[1]]
        leads = _per_row(np.minimum, terms.starts, self._terms[1][None], size)[0, residuals]
        arrivals = np.argsort(leads, kind="stable")
        self._arrivals = np.searchsorted(leads[arrivals], np.arange(size + 2)), residuals[arrivals]
        self._jitter = 1 + np.finfo(float).eps * np.random.default_rng(0).integers(-1, 2, len(terms.columns))

    def solve(self, statement: Quadratic) -> Solution:
        """Solves once, and again for the deviation from that mean, where huge offsets have cancelled."""
        terms, coefficients = statement.terms, statement.terms.coefficients.astype(float)
        with np.errstate(all="ignore"):
            rough = self._factorise(statement, coefficients, terms.offsets)[1]
            offsets = _values(terms, self._terms, rough)
            offsets[:, : statement.links] -= rough[:, self._link_places]
            factors, step, logs = self._factorise(statement, coefficients, offsets)
            moved, moved_step, moved_logs = self._factorise(statement, coefficients * self._jitter, offsets)
            pivot_errors = np.abs(moved[:, self._pivots] / factors[:, self._pivots] - 1)
            means = rough.astype(np.longdouble) + step
            return Solution(factors, means, logs, pivot_errors, moved_step - step, np.abs(moved_logs - logs))

    def posterior(self, statement: Quadratic) -> tuple[SparseGaussian, Solution]:
        """The first version's posterior. Raises `NotExactError` if it is improper."""
        solution = self.solve(statement)
        if (loose := ~(solution.pivot_errors[0] < UNIDENTIFIED) & (self._noisy > 0)).any():
            label = statement.free.label(self._order[loose.argmax()])
            raise NotExactError(
                f"the posterior is improper: the priors and the data leave {label}, or a combination that "
                "includes it, without a finite variance"
            )
        if not np.isfinite(solution.log_integrals[0]):
            raise NotExactError("the log density is not finite")
        shape = len(statement.outputs), statement.size
        outputs = csr_array(
            (statement.outputs.coefficients[0].astype(float), *self._outputs[::-1]), shape, copy=True
        )
        outputs.sum_duplicates()
        mean = _values(statement.outputs, self._outputs, solution.means)[0].astype(float)
        root = Root(self._pattern, solution.factors[0], self._noisy)
        log_integral = float(solution.log_integrals[0])
        posterior = SparseGaussian(
            statement.layout, mean, outputs, root, self._order[root.free], log_integral, statement.proper
        )
        return posterior, solution

    def moments(self, statement: Quadratic, solution: Solution) -> tuple[Array, Array]:
        """Means and sds of the outputs, (K, D)."""
        outputs = statement.outputs
        variances = triangle.variances(
            self._pattern,
            solution.factors,
            self._noisy,
            self._outputs,
            outputs.coefficients.astype(float),
            np.arange(len(outputs)),
        )
        return _values(outputs, self._outputs, solution.means).astype(float), np.sqrt(variances)

    def _factorise(
        self, statement: Quadratic, coefficients: Array, offsets: Array
    ) -> tuple[Array, Array, Array]:
        offsets = offsets.astype(float)
        if self._blocked:
            factors = np.array(
                [self._dense_qr(*version) for version in zip(coefficients, offsets, strict=True)]
            )
            costs = factors[:, -1] ** 2
        else:
            factors, costs = rotations.factorise(
                self._pattern,
                self._terms,
                coefficients,
                offsets,
                self._arrivals,
                self._link_rows,
                statement.products,
            )
        log_volume = statement.free.size / 2 * math.log(2 * math.pi) - np.log(factors[:, self._pivots]).sum(1)
        return factors, triangle.centres(self._pattern, factors), statement.constant - costs / 2 + log_volume

    def _dense_qr(self, coefficients: Array, offsets: Array) -> Array:
        size = len(self._order)
        rows = csr_array((coefficients, *self._terms[::-1]), (len(offsets), size))
        # With the heaviest rows first, Householder reflections do not swamp the light ones.
        order = np.argsort(-_per_row(np.maximum, self._terms[0], np.abs(coefficients)[None], 0.0)[0])
        R = np.zeros((0, size + 1))
        for part in np.array_split(order, 1 + len(order) // max(8 * size, MAX_BATCH_ENTRIES // size)):
            R = np.linalg.qr(np.vstack([R, np.column_stack([rows[part].toarray(), offsets[part]])]), mode="r")
        R = np.pad(R, ((0, size + 1 - len(R)), (0, 0)))
        return (R * np.sign(R.diagonal())[:, None])[np.triu_indices(size + 1)]


def solve_quadratic(statement: Quadratic) -> tuple[SparseGaussian, Array]:
    """The posterior, and how far rounding may have moved each entry: in sds, or relative for an sd."""
    posterior, solution = Solver(statement).posterior(statement)
    shifts = np.abs(posterior.outputs @ solution.mean_errors[0])
    errors = np.divide(shifts, posterior.flat_sd, out=np.zeros_like(shifts), where=posterior.flat_sd > 0)
    free = posterior.carriers
    errors[free] = np.maximum(errors[free], solution.pivot_errors[0, posterior.root.free])
    return posterior, errors


class QuadraticFamily(GaussianFamily):
    """The Gaussian part at many values of the scalars at once."""

    def __init__(self, given: Callable[[Array], Quadratic], typical: Array, entries: int) -> None:
        """`given` maps (K, scalars) values to a statement, and holds about `entries` numbers for each."""
        super().__init__(self._posterior)
        statement = given(typical[None])
        self._given, self._solver = given, Solver(statement)
        self._batch = max(MAX_BATCH_ENTRIES // (entries + self._solver.entries), 1)
        self._is_small = len(statement.outputs) * self._solver.entries < FEW_OPERATIONS

    def log_integrals(self, values: Array) -> Array:
        return np.concatenate([_sound(self._solver.solve(self._given(part))) for part in self._parts(values)])

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        if not self._is_small:
            return super().moments(values)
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


def _values(rows: Rows, pattern: tuple[Indices, Indices], points: Array) -> Array:
    """The rows at K points, in extended precision."""
    terms = rows.coefficients * points.astype(np.longdouble)[:, pattern[1]]
    return rows.offsets + _per_row(np.add, pattern[0], terms, 0.0)


def _per_row(reduction: np.ufunc, starts: Indices, values: Array, empty: float) -> Array:
    out = np.full((len(values), len(starts) - 1), empty, values.dtype)
    filled = np.flatnonzero(np.diff(starts))
    out[:, filled] = reduction.reduceat(values, starts[filled], axis=1)
    return out
