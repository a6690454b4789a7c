"""`predict` and `fitted`, for every posterior of a regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_floats
from truepost.layout import Array, Indices, Layout, Variable
from truepost.models.coding import column_names
from truepost.models.factors import places
from truepost.models.groups import Group
from truepost.models.prior import Prior
from truepost.models.regression import Regression, as_noise_sd
from truepost.posterior.prediction import SIGNAL, Marginals, Prediction, chosen_rows

# The place of a level that the data do not have.
UNSEEN = -1


@dataclass(frozen=True, eq=False)
class NewRows:
    """N rows with the means X θ + Σ slopes · effects[levels], over G groups.

    `X` is (N, d), and `levels` and `slopes` are (N, G). An unknown noise_sd stands at 1 in `noise_sd`, (N,).
    """

    model: Regression
    shape: tuple[int, ...]
    X: Array
    levels: Indices
    slopes: Array
    noise_sd: Array

    @property
    def layout(self) -> Layout:
        return Layout((Variable("y", self.shape), Variable(SIGNAL, self.shape)))

    def take(self, rows: Indices) -> "NewRows":
        return NewRows(
            self.model, rows.shape, self.X[rows], self.levels[rows], self.slopes[rows], self.noise_sd[rows]
        )

    def with_noise(self, means: Array, variances: Array, values: Array) -> tuple[Array, Array]:
        """The layout's means and sds, (K, 2 N), from those of θ and the seen effects at K values of the sds.

        An unseen level's effect is N(0, sd²), as the prior has it.
        """
        sds = dict(zip(self.model.unknowns, values.T[..., None], strict=True))
        for group, levels, slopes in zip(self.model.groups, self.levels.T, self.slopes.T, strict=True):
            variances = variances + (sds.get(group.sd_name, group.sd) * slopes * (levels == UNSEEN)) ** 2
        observed = variances + (sds.get("noise_sd", 1.0) * self.noise_sd) ** 2
        return np.tile(means, 2), np.sqrt(np.hstack([observed, variances]))

    def gaussian(self, mean: Array, variance: Array, error: float) -> Marginals:
        """Where all sds are known."""
        (mean,), (sd,) = self.with_noise(mean[None], variance[None], np.empty((1, 0)))
        return Marginals.scaled(self.layout, mean, sd, error)


class Predictions:
    """A subclass says what the marginals of new rows are."""

    model: Regression

    def _marginals(self, rows: NewRows) -> Marginals:
        raise NotImplementedError

    def _prediction(self, marginals: Marginals) -> Prediction:
        return Prediction(marginals)

    def predict(
        self,
        X: Any,
        noise_sd: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        groups: Sequence[Mapping[str, Any]] | None = None,
    ) -> Prediction:
        """At new rows: X θ with any group effects, and as its `observation`, a new y.

        Parameters
        ----------
        X
            (..., d), or a DataFrame or dict with the columns that the model was made from.
        noise_sd
            Needed only where the model has a known sd for each row.
        weights
            They divide the noise's variance, and are 1 by default.
        groups
            For each of the model's groups, a dict with the labels "by" and, for a slope, its "X". By default
            they are columns of X. A label that the data do not have, or None, is a new level.
        """
        return self._prediction(self._marginals(new_rows(self.model, X, noise_sd, weights, groups)))

    def fitted(self, rows: Any = None) -> Prediction:
        """The same at the model's own rows, or at some. NaN at a gap in y, whose row may lack values."""
        model, chosen = self.model, chosen_rows(rows, len(self.model.y))
        y, sd = model.y[chosen], model.row_sd
        if model.noise_cov is not None:
            sd = np.sqrt(np.linalg.diagonal(model.noise_cov))
            sd = sd[..., 0] if y.ndim == 1 else sd
        own = NewRows(
            model,
            y.shape,
            model.X[chosen].reshape(y.size, model.X.shape[-1]),
            _columns([group.index[chosen] for group in model.groups], y.size).astype(np.intp),
            _columns([group.X[chosen] for group in model.groups], y.size),
            np.broadcast_to(sd, model.y.shape)[chosen].ravel(),
        )
        found, gaps = self._marginals(own), np.tile(0 * y.ravel(), 2)
        quantiles = partial(_with_gaps, found, gaps)
        return self._prediction(
            replace(
                found,
                flat_mean=found.flat_mean + gaps,
                flat_sd=found.flat_sd + gaps,
                flat_quantiles=quantiles,
            )
        )


def new_rows(
    model: Regression,
    table: Any,
    noise_sd: ArrayLike | None,
    weights: ArrayLike | None,
    groups: Sequence[Mapping[str, Any]] | None,
) -> NewRows:
    X = as_rows(model.design(table), model.X.shape[-1])
    if groups is None:
        groups = [_group_columns(group, table) for group in model.groups]
    if not isinstance(groups, list | tuple) or len(groups) != len(model.groups):
        raise ValueError(f"groups must be a list with a dict for each of {[g.name for g in model.groups]}")
    effects = [_effects(*pair) for pair in zip(model.groups, groups, strict=True)]
    shapes = [X.shape[:-1], *(array.shape for pair in effects for array in pair)]
    if len(set(shapes) - {()}) > 1:
        raise ValueError(f"the rows of X and the groups' columns differ in shape: {shapes}")
    y = np.empty(max(shapes, key=len))
    sd = new_noise_sd(model, noise_sd, y)
    if weights is not None:
        sd = sd / np.sqrt(as_noise_sd(weights, y, "weights"))
    levels, slopes = (_columns([pair[i] for pair in effects], y.size) for i in (0, 1))
    X = np.broadcast_to(X, (*y.shape, X.shape[-1])).reshape(y.size, X.shape[-1])
    return NewRows(model, y.shape, X, levels.astype(np.intp), slopes, np.broadcast_to(sd, y.shape).ravel())


def new_noise_sd(model: Regression, noise_sd: ArrayLike | None, y: Array) -> Array:
    if isinstance(model.noise_sd, Prior):
        if noise_sd is not None:
            raise ValueError("noise_sd is unknown in this model; give weights for rows that differ in noise")
        return np.ones(())
    if noise_sd is not None:
        return as_noise_sd(noise_sd, y)
    if model.noise_sd is None or model.noise_sd.ndim:
        raise ValueError("give noise_sd for the new rows: the model has no single sd for all rows")
    return model.noise_sd


def as_rows(X: ArrayLike, d: int) -> Array:
    """New inputs, (..., d)."""
    X = as_floats("X", X)
    if d == 1 and X.ndim < 2:
        return X[..., None]
    if X.shape[-1:] != (d,):
        raise ValueError(f"X has shape {X.shape}, but its rows must have {d} entries")
    return X


def _is_slope(group: Group) -> bool:
    return bool(group.X_column or (group.X != 1).any())


def _group_columns(group: Group, table: Any) -> dict[str, Any]:
    names = {"by": group.by_column} | ({"X": group.X_column} if _is_slope(group) else {})
    if missing := [name for name in names.values() if name not in column_names(table)]:
        raise ValueError(
            f"the new rows need their levels of {group.name}: give "
            + (f"X a column {missing[0]!r}, or " if missing[0] else "")
            + 'groups, as in [{"by": labels}]. None stands for a new level'
        )
    return {key: table[name] for key, name in names.items()}


def _effects(group: Group, given: Mapping[str, Any]) -> tuple[Indices, Array]:
    """Each row's place among the levels, and what multiplies that effect."""
    needed = {"by", "X"} if _is_slope(group) else {"by"}
    if not isinstance(given, Mapping) or not needed <= given.keys() <= {"by", "X"}:
        raise ValueError(f"the new rows of {group.name} must be a dict with {sorted(needed, reverse=True)}")
    levels = places(group.name, given["by"], group.levels, unseen=UNSEEN)
    return levels, as_floats(f"X of {group.name}", given.get("X", 1.0))


def _columns(columns: Sequence[Any], rows: int) -> Array:
    """(rows, columns), where a single value stands for a whole column."""
    return np.reshape([np.broadcast_to(np.ravel(column), rows) for column in columns], (len(columns), rows)).T


def _with_gaps(marginals: Marginals, gaps: Array, levels: Array, entries: Indices) -> Array:
    return marginals.flat_quantiles(levels, entries) + gaps[entries]
