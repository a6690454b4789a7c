"""The posterior of a sparse quadratic log density, with a measure of what rounding did to it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from truepost.errors import NotExactError
from truepost.exact.sparse import elimination, rotations, triangle
from truepost.exact.sparse.posterior import SparseGaussian
from truepost.exact.sparse.root import Root, blocks
from truepost.exact.sparse.spreads import Spreads
from truepost.layout import Array, Indices
from truepost.models.quadratic import Quadratic, Rows

# Rounding is imitated this many times too large, so that its effect cannot round to nothing by chance.
MAGNIFIED = 2.0**16
# A pivot that rounding moves by this much of itself is rounding alone.
UNIDENTIFIED = 1e-2
# From this many variables on, LAPACK's blocked QR beats rotations on a dense factor.
MIN_BLOCKED_SIZE = 64
MIN_BLOCKED_PIVOT = 1e-6


@dataclass(frozen=True, eq=False)
class Solution:
    """K factors with their means and log integrals, in the order of elimination.

    The errors are the changes that follow when each number moves by about its last digit.
    """

    factors: Array
    means: NDArray[np.floating]  # perhaps in extended precision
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
        self._carriers = statement.carriers[plan.order[plan.order < free]]
        self._pivots = plan.starts[:size]
        self._blocked = (
            plan.is_dense and size >= MIN_BLOCKED_SIZE and not statement.links + statement.products
        )
        self.entries = len(plan.columns)

        residuals = np.arange(len(terms))[statement.sections[1]]
        leads = _per_row(np.minimum, terms.starts, self._terms[1][None], size)[0, residuals]
        arrivals = np.argsort(leads, kind="stable")
        self._arrivals = np.searchsorted(leads[arrivals], np.arange(size + 2)), residuals[arrivals]
        rng = np.random.default_rng(0)
        self._jitter = 1 + MAGNIFIED * np.finfo(float).eps * rng.uniform(-1, 1, len(terms.columns))
        # Huge offsets cancel in the deviation from a first mean. That spares products their squares, and is
        # worth a second solve for residuals if they come with more digits than the factor has.
        extended = terms.coefficients.dtype == terms.offsets.dtype == np.longdouble
        self._recentres = extended or statement.products > 0
        self._offset_jitter = (
            MAGNIFIED * np.finfo(np.longdouble if extended else float).eps * rng.uniform(-1, 1, len(terms))
        )

    def solve(self, statement: Quadratic) -> Solution:
        terms, coefficients = statement.terms, statement.terms.coefficients.astype(float)
        offsets, centre = terms.offsets, np.zeros(1)
        with np.errstate(all="ignore"):
            if self._recentres:
                centre = self._factorise(statement, coefficients, offsets)[1].astype(np.longdouble)
                offsets = _values(terms, self._terms, centre)
                offsets[:, : statement.links] -= centre[:, self._link_places]
            factors, step, logs = self._factorise(statement, coefficients, offsets)
            jittered = coefficients * self._jitter, offsets + terms.offsets * self._offset_jitter
            moved, moved_step, moved_logs = self._factorise(statement, *jittered)
            pivot_changes = moved[:, self._pivots] / factors[:, self._pivots] - 1
            changes = np.abs(pivot_changes), moved_step - step, np.abs(moved_logs - logs)
            return Solution(factors, centre + step, logs, *(change / MAGNIFIED for change in changes))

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
            statement.layout, mean, outputs, root, self._carriers, log_integral, statement.proper
        )
        return posterior, solution

    def with_errors(self, statement: Quadratic) -> tuple[SparseGaussian, Array]:
        """The posterior, and how far rounding may have moved each entry: in sds, or relative for an sd."""
        posterior, solution = self.posterior(statement)
        sd, free = posterior.flat_sd, posterior.carriers
        shifts = np.abs(posterior.outputs @ solution.mean_errors[0]) - np.spacing(np.abs(posterior.flat_mean))
        errors = np.divide(shifts.clip(0), sd, out=np.zeros_like(sd), where=sd > 0)
        errors[free] = np.maximum(errors[free], solution.pivot_errors[0, posterior.root.free])
        return posterior, errors

    def moments(self, statement: Quadratic, solution: Solution) -> tuple[Array, Array]:
        """Means and sds of the outputs, (K, D)."""
        outputs = statement.outputs
        spreads = Spreads(
            self._pattern, solution.factors, self._noisy, self._outputs, outputs.coefficients.astype(float)
        )
        return _values(outputs, self._outputs, solution.means).astype(float), spreads.sds()

    def _factorise(
        self, statement: Quadratic, coefficients: Array, offsets: Array
    ) -> tuple[Array, Array, Array]:
        offsets = offsets.astype(float)
        factors = self._dense_factors(coefficients, offsets) if self._blocked else None
        if factors is None:
            rows = self._terms, coefficients, offsets
            factors, costs = rotations.factorise(
                self._pattern, *rows, self._arrivals, self._link_rows, statement.products
            )
        else:
            costs = factors[:, -1] ** 2
        log_volume = statement.free.size / 2 * math.log(2 * math.pi) - np.log(factors[:, self._pivots]).sum(1)
        return factors, triangle.centres(self._pattern, factors), statement.constant - costs / 2 + log_volume

    def _dense_factors(self, coefficients: Array, offsets: Array) -> Array | None:
        """None if a column all but cancels, for reflections let heavy rows swamp light ones."""
        size, factors = len(self._order), []
        for values, last in zip(coefficients, offsets, strict=True):
            rows, R = csr_array((values, *self._terms[::-1]), (len(last), size)), np.zeros((0, size + 1))
            for part in blocks(len(last), size // 8):
                R = np.linalg.qr(
                    np.vstack([R, np.column_stack([rows[part].toarray(), last[part]])]), mode="r"
                )
            R = np.pad(R, ((0, size + 1 - len(R)), (0, 0)))
            if (np.abs(R.diagonal()) < MIN_BLOCKED_PIVOT * np.linalg.norm(R, axis=0))[:-1].any():
                return None
            factors.append((R * np.sign(R.diagonal())[:, None])[np.triu_indices(size + 1)])
        return np.array(factors)


def _values(rows: Rows, pattern: tuple[Indices, Indices], points: NDArray[np.floating]) -> NDArray[Any]:
    """The rows at K points."""
    terms = rows.coefficients * points[:, pattern[1]]
    return rows.offsets + _per_row(np.add, pattern[0], terms, 0.0)


def _per_row(reduction: np.ufunc, starts: Indices, values: NDArray[Any], empty: float) -> NDArray[Any]:
    out = np.full((len(values), len(starts) - 1), empty, values.dtype)
    filled = np.flatnonzero(np.diff(starts))
    out[:, filled] = reduction.reduceat(values, starts[filled], axis=1)
    return out
