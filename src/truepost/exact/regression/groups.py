"""A regression with group effects u, given its sds: sparse least squares in θ and u.

The residuals, each N(0, 1), are (X θ + Σ Z u - y) / sd for the data, u / sd for each group, and the prior's
whitened θ - m₀. They are Henderson's mixed-model equations in square-root form.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from truepost.accuracy import LIMIT
from truepost.errors import NotExactError
from truepost.exact.regression.observations import Observations
from truepost.exact.regression.posterior import fitted
from truepost.exact.regression.prediction import UNSEEN, NewRows, Predictions
from truepost.exact.sparse.gaussian import GaussianBatch, SparseGaussian
from truepost.exact.sparse.solver import Solver
from truepost.layout import Array, Indices
from truepost.linalg import cholesky_factor, factor_inverse, log_determinant
from truepost.models.prior import Prior
from truepost.models.quadratic import AffineMap, Quadratic
from truepost.models.regression import Regression
from truepost.posterior.prediction import Marginals


@dataclass(frozen=True, eq=False, repr=False)
class GroupedPosterior(SparseGaussian, Predictions):
    """The posterior of "theta" and the groups' effects, with every sd known."""

    model: Regression = field(kw_only=True)
    error: float = 0.0

    def _marginals(self, rows: NewRows) -> Marginals:
        (mean,), (variance,) = row_moments(rows, self.batch)
        return rows.gaussian(mean, variance, self.error)


def row_moments(rows: NewRows, batch: GaussianBatch) -> tuple[Array, Array]:
    """The means and variances of X θ plus the seen effects, (K, N), from K versions of their posterior."""
    (count, d), versions, layout = rows.X.shape, len(batch.log_integrals), batch.layout
    starts = [layout.slices[group.name].start for group in rows.model.groups]
    entries = np.hstack([np.broadcast_to(np.arange(d), rows.X.shape), rows.levels + starts])
    factors = np.hstack([rows.X, rows.slopes * (rows.levels != UNSEEN)])
    # Each of the batch's own outputs is one column of its factor.
    outputs = AffineMap(
        np.cumulative_sum(np.count_nonzero(factors, axis=1), include_initial=True),
        batch.outputs.columns[entries[factors != 0]],
        np.tile(factors[factors != 0], (versions, 1)),
        np.zeros((versions, count)),
    )
    combined = replace(batch, outputs=outputs)
    return combined.means, combined.sds**2


def solve_grouped(model: Regression) -> GroupedPosterior:
    """Of a model that has passed `require_identified`."""
    statement = GroupResiduals(model, compress=False)(np.empty((1, 0)))
    posterior, errors = Solver(statement).posterior_and_errors(statement, LIMIT)
    if not errors.max() <= LIMIT:
        raise NotExactError(
            "the regression is too ill-conditioned for an exact answer: rounding moves "
            f"{posterior.layout.label(int(errors.argmax()))} by {errors.max():.0e} sd. Centre y and X"
        )
    return GroupedPosterior(posterior.batch, model=model, error=float(errors.max()))


def require_default_method(method: str | None) -> None:
    if method not in (None, "batch"):
        raise ValueError(f"a regression with groups has no {method!r} method; leave out `method`")


def require_identified(model: Regression) -> None:
    """The effects have proper priors, so a flat θ is identified just where it would be without them."""
    if model.prior_cov is None:
        fitted(model)


class GroupResiduals:
    """Maps values of the unknown sds, (K, k), to the log density as a `Quadratic` in K versions.

    `compress` puts fewer rows with the same sum of squares in place of the data's.
    """

    def __init__(self, model: Regression, *, compress: bool) -> None:
        self._layout, self._proper = model.gaussian, model.prior_cov is not None
        size, d, data = self._layout.size, model.X.shape[1], Observations.of(model)
        rows = _data_rows(model, compress)
        # Each block's rows over [θ, u, 1], the number of normal variables that they stand for, and their sd.
        blocks = [(rows, data.count, "noise_sd")]
        self._constant = data.log_constant - (size - d) * math.log(2 * math.pi) / 2
        for group in model.groups:
            count, sd = len(group.levels), 1.0 if isinstance(group.sd, Prior) else group.sd
            own = sparse.eye_array(count, size + 1, k=self._layout.slices[group.name].start)
            blocks.append((own / sd, count, group.sd_name))
            self._constant -= count * math.log(sd)
        if model.prior_cov is not None:
            factor = cholesky_factor(model.prior_cov)
            W = factor_inverse(factor).T
            blocks.append(
                (sparse.hstack([W, sparse.csr_array((d, size - d)), -W @ model.prior_mean[:, None]]), d, "")
            )
            self._constant -= log_determinant(factor) + d * math.log(2 * math.pi) / 2

        stacked = sparse.vstack([sparse.csr_array(block) for block, _, _ in blocks], "csr")
        self._matrix, self._offsets = stacked[:, :size].sorted_indices(), stacked[:, [size]].toarray().ravel()
        # Places in [1, the unknown sds].
        names = list(model.unknowns)
        places = [1 + names.index(name) if name in names else 0 for _, _, name in blocks]
        self._row_sds = np.repeat(places, [block.shape[0] for block, _, _ in blocks])
        self._entry_sds = self._row_sds.repeat(np.diff(self._matrix.indptr))
        self._counts = np.bincount(places, [count for _, count, _ in blocks], 1 + len(names))
        self.entries = self._matrix.nnz + len(self._offsets) + 2 * size

    def __call__(self, values: Array) -> Quadratic:
        sds, matrix, size = np.column_stack([np.ones(len(values)), values]), self._matrix, self._layout.size
        terms = AffineMap(
            matrix.indptr.astype(np.intp),
            matrix.indices.astype(np.intp),
            matrix.data / sds.take(self._entry_sds, 1),
            self._offsets / sds.take(self._row_sds, 1),
        )
        identity = AffineMap(
            np.arange(size + 1), np.arange(size), np.ones((len(sds), size)), np.zeros((len(sds), size))
        )
        constant = self._constant - np.log(sds) @ self._counts
        return Quadratic(self._layout, 0, 0, terms, constant, self._layout, identity, self._proper)


def _data_rows(model: Regression, compress: bool) -> sparse.csr_array:
    """[X, Z, -y] / sd, for the observed rows."""
    seen, layout, d = ~np.isnan(model.y), model.gaussian, model.X.shape[1]
    # A row holds one entry for each group, which lies in the column `levels`; then X and -y.
    levels = np.column_stack([layout.slices[g.name].start + g.index for g in model.groups])[seen]
    rows = np.column_stack([*(g.X for g in model.groups), model.X, -model.y])
    rows = (rows / model.row_sd[..., None])[seen]
    if compress and len(rows):
        levels, rows = _compressed(levels, rows)
    columns = np.hstack([levels, np.broadcast_to([*range(d), layout.size], (len(rows), d + 1))])
    filled = rows.nonzero()
    return sparse.csr_array((rows[filled], (filled[0], columns[filled])), (len(rows), layout.size + 1))


def _compressed(levels: Indices, rows: Array) -> tuple[Indices, Array]:
    """A QR of each cell, the rows that share all their levels. Then one of all that is left in θ alone."""
    groups = levels.shape[1]
    cells, owner, counts = np.unique(levels, axis=0, return_inverse=True, return_counts=True)
    rows, starts = rows[np.argsort(owner.ravel(), kind="stable")], counts.cumsum() - counts
    kept_levels, kept, rest = [], [], []
    for count in np.unique(counts):
        R = np.linalg.qr(rows[starts[counts == count, None] + np.arange(count)], mode="r")
        kept_levels.append(cells[counts == count].repeat(min(count, groups), axis=0))
        kept.append(R[:, :groups].reshape(-1, rows.shape[1]))
        rest.append(R[:, groups:, groups:].reshape(-1, rows.shape[1] - groups))
    left = np.pad(np.linalg.qr(np.vstack(rest), mode="r"), ((0, 0), (groups, 0)))
    return np.vstack([*kept_levels, cells[:1].repeat(len(left), axis=0)]), np.vstack([*kept, left])
