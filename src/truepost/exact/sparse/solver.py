"""The posterior of a sparse quadratic log density, with a measure of what rounding did to it.

QR takes the residuals A w + b to R w + c, with RᵀR = AᵀA, the precision. Then E w = -R⁻¹ c, and

    log ∫ p(w) dw = constant - ½ (least cost) + (rank / 2) log 2π - log det R.

The rounding error is measured by solving again with every coefficient perturbed.
"""

import math
from dataclasses import replace

import numpy as np

from truepost.errors import NotExactError
from truepost.exact.sparse import elimination
from truepost.exact.sparse.factor import PrecisionFactor, blocks
from truepost.exact.sparse.gaussian import MAX_WHITENING_ERROR, GaussianBatch, SparseGaussian
from truepost.kernels import sparse_qr
from truepost.layout import Array, Indices
from truepost.models.quadratic import AffineMap, Quadratic

# Rounding is imitated this many times too large, so that its effect cannot round to nothing by chance.
MAGNIFIED = 2.0**16
# A pivot that rounding moves by this much of itself is rounding alone.
UNIDENTIFIED = 1e-2
# What rounding may do to a log integral, and to a pivot relative to itself, before the integral is withheld.
MAX_INTEGRAL_ERROR = 1e-3
# The draws that show how rounding moves the covariance.
TRIAL_DRAWS = 4
# Scaling the residuals and outputs by these changes no sd, and changes every rounding error.
SCALES = np.array([[1.1], [1.3], [1.7], [1.9]])
# From this many variables on, LAPACK's blocked QR beats rotations on a dense factor.
MIN_BLOCKED_SIZE = 64
MIN_BLOCKED_PIVOT = 1e-6


class Solver:
    """Solves statements that share the pattern of the first. A factor has `entries` numbers."""

    def __init__(self, statement: Quadratic) -> None:
        plan = elimination.plan(statement)
        terms, size, free = statement.terms, statement.size, statement.free.size
        self.entries = len(plan.columns)
        self._pattern, self._place = (plan.starts, plan.columns), np.argsort(plan.order)
        self._columns = self._place[terms.columns]
        self._definitions = np.where(plan.order < free, -1, plan.order - free)
        self._free_entries = statement.free_entries[plan.order[plan.order < free]]
        self._blocked = (
            plan.is_dense and size >= MIN_BLOCKED_SIZE and not statement.auxiliaries + statement.products
        )
        leads, filled = np.full(len(terms), size), np.flatnonzero(np.diff(terms.starts))
        leads[filled] = np.minimum.reduceat(self._columns, terms.starts[filled])
        residuals = np.arange(len(terms))[statement.sections[1]]
        residuals = residuals[np.argsort(leads[residuals], kind="stable")]
        self._arrivals = np.searchsorted(leads[residuals], np.arange(size + 2)), residuals
        rng, counts = (
            np.random.default_rng(0),
            (len(terms.columns), len(terms), len(statement.outputs.columns)),
        )
        self._jitters = [1 + MAGNIFIED * np.finfo(float).eps * rng.uniform(-1, 1, count) for count in counts]

    @np.errstate(all="ignore")
    def solve(self, statement: Quadratic, measured: bool = False) -> GaussianBatch:
        """If `measured`, a second solve turns each log integral that rounding has spoilt into NaN."""
        if not measured:
            return self._factorise(self._centred(statement))
        batch, perturbed, pivot_errors = self._solve_twice(statement)
        logs = batch.log_integrals
        accurate = np.abs(perturbed.log_integrals - logs) / MAGNIFIED < MAX_INTEGRAL_ERROR + 1e-9 * np.abs(
            logs
        )
        accurate &= (pivot_errors < MAX_INTEGRAL_ERROR).all(1)
        return replace(batch, log_integrals=np.where(accurate, logs, np.nan))

    def posterior(self, statement: Quadratic) -> SparseGaussian:
        """Of a statement in one version. Raises `NotExactError` if it is improper."""
        batch, _, pivot_errors = self._solve_twice(statement)
        return _proper(batch, pivot_errors[0])

    @np.errstate(all="ignore")
    def posterior_and_errors(self, statement: Quadratic, limit: float) -> tuple[SparseGaussian, Array]:
        """Also how far rounding may have moved each entry's mean, sd or draws, in sds.

        A Deterministic that is a small difference of large terms rounds in any float64 draw, PyMC's too,
        while its sd may yet be right. Where that passes `limit`, the sd is computed anew to settle it.
        """
        batch, perturbed, pivot_errors = self._solve_twice(statement)
        posterior, free = _proper(batch, pivot_errors[0]), batch.free_entries
        mean, sd = posterior.flat_mean, posterior.flat_sd
        mean_errors = np.abs(perturbed.means[0] - mean) / MAGNIFIED - np.spacing(np.abs(mean))
        white = np.random.default_rng(0).standard_normal((1, TRIAL_DRAWS, batch.rank))
        errors = np.abs(perturbed.deviations(white) - batch.deviations(white))[0].mean(0) / MAGNIFIED

        doubtful = (errors > limit * sd) & ((errors < MAX_WHITENING_ERROR * sd) | (sd == 0))
        doubtful[free] = False
        if doubtful.any():
            again = self._rescaled_sds(statement, np.flatnonzero(doubtful))
            errors[doubtful] = np.abs(again - sd[doubtful]).max(0)
        errors = np.maximum(errors, np.where(sd > 0, mean_errors, 0))
        errors = np.where(errors == 0, 0, errors / sd)
        errors[free] = np.maximum(errors[free], pivot_errors[0])
        return posterior, errors

    @np.errstate(all="ignore")
    def _solve_twice(self, statement: Quadratic) -> tuple[GaussianBatch, GaussianBatch, Array]:
        """As stated, then perturbed, and the pivots' relative errors, (K, rank)."""
        centred = self._centred(statement)
        # With twice the digits, the large offsets cancel before anything is rounded to float64.
        perturbed = (
            self._perturbed(centred) if statement.terms.precise else self._centred(self._perturbed(statement))
        )
        first, second = self._factorise(centred), self._factorise(perturbed)
        return first, second, np.abs(second.factor.pivots / first.factor.pivots - 1) / MAGNIFIED

    def _centred(self, statement: Quadratic) -> Quadratic:
        """One step of iterative refinement: around a first mean, large offsets are gone.

        It gains digits if the statement has more than float64's, and it spares products the offsets' squares.
        """
        if not (statement.terms.precise or statement.products):
            return statement
        return statement.centred_at(self._factorise(statement).factor.mode()[:, self._place])

    def _perturbed(self, statement: Quadratic) -> Quadratic:
        terms, outputs, (first, second, third) = statement.terms, statement.outputs, self._jitters
        return replace(
            statement,
            terms=replace(terms, coefficients=terms.coefficients * first, offsets=terms.offsets * second),
            outputs=replace(outputs, coefficients=outputs.coefficients * third),
        )

    def _rescaled_sds(self, statement: Quadratic, entries: Indices) -> Array:
        terms, outputs = statement.terms, statement.outputs.take(entries)
        scales = np.where(np.arange(len(terms.columns)) < terms.starts[statement.auxiliaries], 1, SCALES)
        terms = AffineMap(*terms.pattern, terms.coefficients * scales, terms.offsets * SCALES)
        outputs = replace(outputs, coefficients=outputs.coefficients * SCALES)
        return self._factorise(replace(statement, terms=terms, outputs=outputs)).sds

    def _factorise(self, statement: Quadratic) -> GaussianBatch:
        terms = replace(statement.terms, columns=self._columns)
        if self._blocked and (values := _dense_factors(terms, statement.size)) is not None:
            costs = values[:, -1] ** 2
        else:
            rows = terms.pattern, terms.coefficients, terms.offsets
            values, costs = sparse_qr.factorise(
                self._pattern, *rows, self._arrivals, self._definitions, statement.products
            )
        factor = PrecisionFactor(self._pattern, values, (self._definitions < 0).astype(float))
        logs = (
            statement.constant - costs / 2 + statement.free.size / 2 * math.log(2 * math.pi) - factor.log_dets
        )
        outputs = replace(statement.outputs, columns=self._place[statement.outputs.columns])
        return GaussianBatch(statement.layout, outputs, factor, self._free_entries, logs, statement.proper)


def _proper(batch: GaussianBatch, pivot_errors: Array) -> SparseGaussian:
    if (unidentified := ~(pivot_errors < UNIDENTIFIED)).any():
        label = batch.layout.label(batch.free_entries[unidentified.argmax()])
        raise NotExactError(
            "the posterior is improper, or too ill-conditioned to tell: the priors and the data leave "
            f"{label}, or a combination that includes it, with no precision above rounding error"
        )
    if not np.isfinite(batch.log_integrals[0]):
        raise NotExactError("the log density is not finite")
    return SparseGaussian(batch)


def _dense_factors(terms: AffineMap, size: int) -> Array | None:
    """By reflections. None if a column all but cancels, for they let heavy rows swamp light ones."""
    factors = []
    for version, offsets in enumerate(terms.offsets):
        rows, R = terms.matrix(size, version), np.zeros((0, size + 1))
        for part in blocks(len(terms), size // 8):
            R = np.linalg.qr(np.vstack([R, np.column_stack([rows[part].toarray(), offsets[part]])]), mode="r")
        R = np.pad(R, ((0, size + 1 - len(R)), (0, 0)))
        if (np.abs(R.diagonal()) < MIN_BLOCKED_PIVOT * np.linalg.norm(R, axis=0))[:-1].any():
            return None
        factors.append((R * np.sign(R.diagonal())[:, None])[np.triu_indices(size + 1)])
    return np.array(factors)
