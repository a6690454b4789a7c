"""A model as standard normal residuals in coordinates of the twin's choice.

One matrix product then gives the whole log density, which is what makes the gradient cheap.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.twins.factors import Factorisation

MAX_CONSTRAINT_ENTRIES = 50_000_000


@dataclass(frozen=True)
class NormalTerm:
    """Adds -|matrix @ [1, v]|² / (2 sd²) - count log(sd √2π) to the log density."""

    matrix: sparse.csr_array
    count: int
    sd: str | None = None  # the name of an unknown scale; 1 if the model has no such unknown
    # In place of one sd: a matrix whose product with [1, the unknown sds²] is each row's variance.
    shares: Array | None = None

    def at_typical(self, typical: dict[str, float]) -> sparse.csr_array:
        """The rows over their sds, where the unknown ones are typical. With `shares`, those sds are 1."""
        return self.matrix / typical.get(self.sd or "", 1.0)


class Stretch(NamedTuple):
    """Some coordinates are z ρ / √(1 - h + h ρ²), where ρ is an sd over its typical value.

    h is their `centring`, the data's share of their precision at ρ = 1, so z has about the same sd at any ρ.
    At h = 0 they are non-centred, and at h = 1 centred (Papaspiliopoulos, Roberts and Sköld 2007).
    """

    sd: str | None
    coordinates: Indices
    centring: Array | float = 0.0


class StretchTable(NamedTuple):
    """The distinct stretches, with their sds' places in [1, the unknown sds]; and each coordinate's `row`."""

    sd: Indices
    centring: Array
    counts: Array
    row: Indices


class Partition(NamedTuple):
    """The last coordinates divide each entry of `total` into K parts, one after another, as a bridge does.

    Part k has the variance s = ρ² variances[k], where ρ is an sd over its typical value. If the later parts
    have the variance r, then of what is left it takes s / (s + r), plus z √(s r / (s + r)). The last takes
    the rest. The Jacobian from z to all parts but the last is √(Π s / Σ s).
    """

    total: Array  # (N,)
    sd: Indices  # (K,), places in [1, the unknown sds]
    variances: Array  # (K, N)

    def parts(self, z: Any, ratios: Sequence[Any]) -> tuple[list[Any], Any]:
        """From a twin's own z and [1, each ρ]: the earlier coordinates and then each part; and Σ s."""
        count = len(self.total)
        own = [ratios[place] ** 2 * variance for place, variance in zip(self.sd, self.variances, strict=True)]
        later = list(accumulate(own[::-1]))[::-1]
        parts, left = [z[: -count * (len(own) - 1)]], self.total
        for k in range(len(own) - 1):
            first = count * (k + 1 - len(own))
            share, rest = own[k] / later[k], later[k + 1] / later[k]
            departure = (own[k] * rest) ** 0.5 * z[first : first + count or None]
            parts.append(share * left + departure)
            left = rest * left - departure
        return [*parts, left], later[0]


@dataclass(frozen=True)
class ResidualForm:
    """Each matrix multiplies [1, v], where v holds the coordinates."""

    values: sparse.csr_array  # the model's Gaussian variables, flattened
    terms: tuple[NormalTerm, ...]
    constraints: sparse.csr_array  # rows that a noise-free sensor holds at zero
    log_constant: float
    stretches: tuple[Stretch, ...] = ()
    partition: Partition | None = None

    @property
    def size(self) -> int:
        """Of z. The last part of a partition needs no coordinates."""
        return self.values.shape[1] - 1 - (len(self.partition.total) if self.partition else 0)

    def terms_by_sd(self, unknowns: Collection[str]) -> list[NormalTerm]:
        """One term for each unknown sd that scales any, and one whose `sd` is None for all the rest.

        A term with `shares` comes last.
        """
        groups: dict[str | None, list[NormalTerm]] = {}
        for term in self.terms:
            if term.count and term.shares is None:
                groups.setdefault(term.sd if term.sd in unknowns else None, []).append(term)
        return [
            NormalTerm(sparse.vstack([t.matrix for t in terms], "csr"), sum(t.count for t in terms), sd)
            for sd, terms in groups.items()
        ] + [term for term in self.terms if term.count and term.shares is not None]

    def stretch_table(self, unknowns: Collection[str]) -> StretchTable | None:
        """None if no coordinate depends on an unknown sd."""
        each, names = np.zeros((self.size, 2)), list(unknowns)
        for sd, coordinates, centring in self.stretches:
            if sd in names:
                each[coordinates, 0], each[coordinates, 1] = 1 + names.index(sd), centring
        if not each.any():
            return None
        distinct, row, counts = np.unique(each, axis=0, return_inverse=True, return_counts=True)
        return StretchTable(distinct[:, 0].astype(np.intp), distinct[:, 1], counts.astype(float), row.ravel())


def whitened_errors(
    y: Array, predictions: sparse.csr_array, noise: dict[int, tuple[Indices, Factorisation]]
) -> tuple[sparse.csr_array, sparse.csr_array, float]:
    """For y, (N, m), and its `noise_by_row`: white residuals, exact constraints, and their log scale."""
    m, width = y.shape[1], predictions.shape[1]
    errors = predictions - sparse.csr_array(np.nan_to_num(y).reshape(-1, 1)) @ sparse.eye_array(1, width)
    if not noise:
        return errors[:0], errors[:0], 0.0
    errors = errors[np.concatenate([m * row + entries for row, (entries, _) in noise.items()])]
    factors = [factors for _, factors in noise.values()]
    empty = sparse.coo_array((0, 0))  # makes the result a sparse array, and not a matrix
    white = sparse.block_diag([empty, *(f.whitener for f in factors)], "csr") @ errors
    exact = sparse.block_diag([empty, *(f.null for f in factors)], "csr") @ errors
    return white, exact, math.fsum(f.log_det for f in factors)


def substitute(form: ResidualForm, change: sparse.csr_array, log_det: float) -> ResidualForm:
    """The same model in coordinates v', where [1, v] = change @ [1, v']."""
    return replace(
        form,
        values=form.values @ change,
        terms=tuple(replace(term, matrix=term.matrix @ change) for term in form.terms),
        constraints=form.constraints @ change,
        log_constant=form.log_constant + log_det,
    )


def split(matrix: sparse.csr_array) -> tuple[Array, Array | sparse.csr_array]:
    """matrix @ [1, v] as offset + linear @ v, where linear is dense if that is the quicker."""
    offset, linear = matrix[:, [0]].toarray().ravel(), matrix[:, 1:].sorted_indices()
    linear.eliminate_zeros()
    return offset, linear.toarray() if 4 * linear.nnz >= math.prod(linear.shape) else linear


def distinct_rows(matrix: Array) -> tuple[Array, Indices]:
    """The rows without their copies, as a season's lags are, and where among them each row is."""
    places: dict[bytes, int] = {}
    copies = np.array([places.setdefault(row.tobytes(), len(places)) for row in matrix], np.intp)
    return matrix[np.unique(copies, return_index=True)[1]], copies


def scale_columns(form: ResidualForm, typical: dict[str, float]) -> ResidualForm:
    """Columns of unit length, so that the sampler meets the same numbers in any units."""
    rows = sparse.vstack([term.at_typical(typical) for term in form.terms])
    lengths = np.sqrt(rows.power(2).sum(0))
    lengths[0] = 1
    lengths[lengths == 0] = 1
    return substitute(form, sparse.diags_array(1 / lengths).tocsr(), -np.log(lengths).sum())


def on_support(form: ResidualForm) -> ResidualForm:
    """Solves the constraints for some of the coordinates, and keeps the others."""
    count, size = form.constraints.shape
    if count * size > MAX_CONSTRAINT_ENTRIES:
        raise ValueError(
            f"the twin of a model with {count:,} noise-free observations and {size - 1:,} coordinates is "
            f"past the limit of {MAX_CONSTRAINT_ENTRIES:,} for their product"
        )
    rows = form.constraints.toarray()
    # Equilibrated both ways, so that the rank does not depend on units.
    column_scale = np.sqrt(sparse.vstack([term.matrix for term in form.terms]).power(2).sum(0))[1:]
    column_scale[column_scale == 0] = 1
    row_scale = np.linalg.norm(rows[:, 1:] / column_scale, axis=1)
    rows, row_scale = rows[row_scale > 0] / row_scale[row_scale > 0, None], row_scale[row_scale > 0]
    q, r, order = scipy.linalg.qr(rows[:, 1:] / column_scale, mode="economic", pivoting=True)
    rank = int((np.abs(np.diag(r)) > size * np.finfo(float).eps).sum())
    solved, free = order[:rank], order[rank:]

    known = np.column_stack([q[:, :rank].T @ rows[:, 0], r[:rank, rank:] * column_scale[free]])
    solution = -scipy.linalg.solve_triangular(r[:rank, :rank], known) / column_scale[solved, None]
    change = sparse.vstack([sparse.eye_array(1 + len(free)), sparse.csr_array(solution)]).tocsr()
    change = change[np.argsort(np.r_[0, 1 + free, 1 + solved])]
    log_det = np.log(np.abs(np.diag(r)[:rank]) * column_scale[solved]).sum() + np.log(row_scale).sum()
    return replace(substitute(form, change, -log_det), stretches=())
