"""The posterior of a sparse quadratic log density, with a measure of what rounding did to it.

QR takes the residuals A w + b to R w + c, with RᵀR = AᵀA, the precision. Then E w = -R⁻¹ c, and

    log ∫ p(w) dw = constant - ½ (least cost) + (rank / 2) log 2π - log det R.

The rounding error is measured in two ways. Perturbing every coefficient shows how far the answer depends on
their last digits. Scaling every residual alike changes nothing but the rounding, and so shows the error of
the arithmetic itself, which rotations can make larger where rows differ hugely in size.
"""

import math
from dataclasses import replace

import numpy as np

from truepost.accuracy import EPS
from truepost.errors import NotExactError
from truepost.exact.sparse import elimination
from truepost.exact.sparse.factor import PrecisionFactor, blocks
from truepost.exact.sparse.gaussian import MAX_WHITENING_ERROR, GaussianBatch, SparseGaussian
from truepost.kernels import sparse_qr, sparse_qr_lanes
from truepost.layout import Array
from truepost.models.quadratic import AffineMap, Quadratic

# Rounding is imitated this many times too large, so that its effect cannot round to nothing by chance.
MAGNIFIED = 2.0**16
# A pivot that rounding moves by this much of itself is rounding alone.
UNIDENTIFIED = 1e-2
# What rounding may do to a log integral, and to a pivot relative to itself, before the integral is withheld.
MAX_INTEGRAL_ERROR = 1e-3
# The draws that show how rounding moves the covariance.
TRIAL_DRAWS = 4
SCALES = (1.1, 1.3, 1.7, 1.9)
# From this many variables on, LAPACK's blocked QR beats rotations on a dense factor.
MIN_BLOCKED_SIZE = 64
MIN_BLOCKED_PIVOT = 1e-6
# From this many versions on they are rotated side by side, which beats LAPACK too up to this size.
MIN_LANES, MAX_LANED_DENSE_SIZE = 8, 200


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
        self._jitters = [1 + MAGNIFIED * EPS * rng.uniform(-1, 1, count) for count in counts]

    @np.errstate(all="ignore")
    def solve(self, statement: Quadratic, measured: bool = False) -> GaussianBatch:
        """If `measured`, a second solve turns each log integral that rounding has spoilt into NaN."""
        centred = self._centred(statement)
        batch = self._factorise(centred)
        if not measured:
            return batch
        is_accurate = self._integral_errors(statement, centred, batch) < MAX_INTEGRAL_ERROR
        return replace(batch, log_integrals=np.where(is_accurate, batch.log_integrals, np.nan))

    @np.errstate(all="ignore")
    def integral_errors(self, statement: Quadratic) -> Array:
        """What rounding does to each log integral, or to a pivot relative to itself, (K,)."""
        centred = self._centred(statement)
        return self._integral_errors(statement, centred, self._factorise(centred))

    @np.errstate(all="ignore")
    def posterior(self, statement: Quadratic) -> SparseGaussian:
        """Of a statement in one version. Raises `NotExactError` if it is improper."""
        centred = self._centred(statement)
        return _proper(self._factorise(centred), self._perturbed(statement, centred))

    @np.errstate(all="ignore")
    def posterior_and_errors(self, statement: Quadratic, limit: float) -> tuple[SparseGaussian, Array]:
        """Also how far rounding may have moved each entry's mean, sd or draws, in sds.

        A Deterministic that is a small difference of large terms rounds in any float64 draw, PyMC's too,
        while its sd may yet be right. Where that passes `limit`, the sd is computed anew to settle it.
        """
        centred = self._centred(statement)
        batch, perturbed = self._factorise(centred), self._perturbed(statement, centred)
        posterior, rescaled = _proper(batch, perturbed), self._factorise(_scaled(centred, SCALES[0]))
        mean, sd, free = posterior.flat_mean, posterior.flat_sd, batch.free_entries
        white = np.random.default_rng(0).standard_normal((1, TRIAL_DRAWS, batch.rank))
        draws = batch.deviations(white)
        shifts = np.maximum(abs(perturbed.means - mean) / MAGNIFIED, abs(rescaled.means - mean))[0]
        errors = np.maximum(
            abs(perturbed.deviations(white) - draws) / MAGNIFIED,
            abs(rescaled.deviations(SCALES[0] * white) - draws),
        )[0].mean(0)

        doubtful = (errors > limit * sd) & ((errors < MAX_WHITENING_ERROR * sd) | (sd == 0))
        doubtful[free] = False
        if doubtful.any():
            part = replace(centred, outputs=centred.outputs.take(np.flatnonzero(doubtful)))
            again = np.array([scale * self._factorise(_scaled(part, scale)).sds[0] for scale in SCALES])
            errors[doubtful] = abs(again - sd[doubtful]).max(0)
        errors = np.maximum(errors, np.where(sd > 0, shifts - 2 * np.spacing(abs(mean)), 0))
        errors = np.where(errors == 0, 0, errors / sd)
        errors[free] = np.maximum(errors[free], _pivot_errors(batch, perturbed)[0])
        return posterior, errors

    def _integral_errors(self, statement: Quadratic, centred: Quadratic, batch: GaussianBatch) -> Array:
        logs, perturbed = batch.log_integrals, self._perturbed(statement, centred)
        moved = np.abs(perturbed.log_integrals - logs) / MAGNIFIED / (1 + 1e-6 * np.abs(logs))
        return np.maximum(moved, _pivot_errors(batch, perturbed).max(1, initial=0))

    def _centred(self, statement: Quadratic) -> Quadratic:
        """One step of iterative refinement: around a first mean, large offsets are gone.

        It gains digits if the statement has more than float64's, and it spares products the offsets' squares.
        """
        if not (statement.terms.precise or statement.products):
            return statement
        return statement.centred_at(self._factorise(statement).factor.mode()[:, self._place])

    def _perturbed(self, statement: Quadratic, centred: Quadratic) -> GaussianBatch:
        """With twice the digits, large offsets cancel before anything is rounded to float64."""
        rounded = centred if statement.terms.precise else statement
        terms, outputs, (first, second, third) = rounded.terms, rounded.outputs, self._jitters
        terms = replace(terms, coefficients=terms.coefficients * first, offsets=terms.offsets * second)
        outputs = replace(outputs, coefficients=outputs.coefficients * third)
        moved = replace(rounded, terms=terms, outputs=outputs)
        return self._factorise(moved if statement.terms.precise else self._centred(moved))

    def _factorise(self, statement: Quadratic) -> GaussianBatch:
        values, costs = self._factors(replace(statement.terms, columns=self._columns), statement.products)
        factor = PrecisionFactor(self._pattern, values, (self._definitions < 0).astype(float))
        logs = (
            statement.constant - costs / 2 + statement.free.size / 2 * math.log(2 * math.pi) - factor.log_dets
        )
        outputs = replace(statement.outputs, columns=self._place[statement.outputs.columns])
        return GaussianBatch(statement.layout, outputs, factor, self._free_entries, logs, statement.proper)

    def _factors(self, terms: AffineMap, products: int) -> tuple[Array, Array]:
        """The K factors and least costs, by the quickest kernel that is safe."""
        size, count = len(self._definitions), len(terms.offsets)
        in_lanes = count >= MIN_LANES and not products and not (self._blocked and size > MAX_LANED_DENSE_SIZE)
        if self._blocked and not in_lanes and (values := _dense_factors(terms, size)) is not None:
            return values, values[:, -1] ** 2

        def arguments(versions: slice | np.ndarray) -> tuple[object, ...]:
            numbers = terms.coefficients[versions], terms.offsets[versions]
            return self._pattern, terms.pattern, *numbers, self._arrivals, self._definitions

        if not in_lanes:
            return sparse_qr.factorise(*arguments(slice(None)), products or None)
        values = sparse_qr_lanes.factorise(*arguments(slice(None)))
        pivots, costs = values[:, self._pattern[0][:size]], values[:, -1] ** 2
        is_moderate = ((pivots > sparse_qr_lanes.MIN_PIVOT) & (pivots < np.inf)).all(1) & (costs < np.inf)
        if not is_moderate.all():
            values[~is_moderate], costs[~is_moderate] = sparse_qr.factorise(*arguments(~is_moderate), None)
        return values, costs


def _scaled(statement: Quadratic, scale: float) -> Quadratic:
    """The same mean, with every sd divided by `scale`."""
    terms = statement.terms
    scales = np.where(np.arange(len(terms)) < statement.auxiliaries, 1, scale)
    coefficients = terms.coefficients * np.repeat(scales, np.diff(terms.starts))
    return replace(statement, terms=replace(terms, coefficients=coefficients, offsets=terms.offsets * scales))


def _pivot_errors(batch: GaussianBatch, perturbed: GaussianBatch) -> Array:
    """Relative, (K, rank)."""
    return np.abs(perturbed.factor.pivots / batch.factor.pivots - 1) / MAGNIFIED


def _proper(batch: GaussianBatch, perturbed: GaussianBatch) -> SparseGaussian:
    if (unidentified := ~(_pivot_errors(batch, perturbed)[0] < UNIDENTIFIED)).any():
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
