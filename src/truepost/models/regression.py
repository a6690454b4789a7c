"""The statement of a linear regression with Gaussian noise."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_vector, read_only, require_definite
from truepost.layout import Array, Layout, Variable
from truepost.models.coding import MAX_COEFFICIENTS, Coding, code, column_names, is_table
from truepost.models.groups import Group, as_groups
from truepost.models.labels import as_labels, require_distinct
from truepost.models.prior import Prior, as_prior


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Regression:
    """y[i] = X[i] θ + noise, with θ ~ N(prior_mean, prior_cov). The variable is "theta", of shape (d,).

    Parameters
    ----------
    X, y
        (N, d) and (N,); for vector measurements, (N, m, d) and (N, m). NaN in y is a gap. d is at most 5,000.
        X may be a table: a DataFrame, or a dict of columns.
    noise_sd
        A scalar, one sd for each row, or the shape of y. A prior, such as
        `{"prior": "half-normal", "scale": 1}`, makes it the unknown variable "noise_sd".
    prior_mean
        A scalar or (d,).
    prior_cov
        A scalar for that multiple of I, (d,) for the diagonal, or (d, d). None is a flat prior. If left out
        it is I, and `solve` raises an error where the data alone put a coefficient clearly outside that.
    noise_cov
        In place of `noise_sd`, for correlated vector measurements: (m, m) or (N, m, m).
    weights
        Positive numbers, shaped as `noise_sd` may be, that divide the noise's variance, known or not.
    groups
        Intercepts and slopes that vary by level, each a dict. "by" has a label for each row, and "sd" is
        the effects' sd or a prior on it. For a slope, "X" is its column. "name" names the effects' variable,
        and with "_sd" their sd; by default it joins the names of "by" and "X", or else is "group0" and so on.
    intercept
        True puts a column of ones before those of X.
    categorical
        The columns of a table X that hold levels. Each level has a coefficient, such as "diet=B", but the
        first, which is the reference. With no intercept or constant column, the first factor has all of its.
    coding
        Set from a table X: how its columns became those of the array `X`. `design` applies it to new rows.
    coefficients
        Labels for the entries of θ. By default, they come from the columns of a table X.
    name
        What results and reports call the model.
    """

    X: Array
    y: Array
    noise_sd: Array | Prior | None
    prior_mean: Array
    prior_cov: Array | None
    noise_cov: Array | None
    weights: Array | None
    groups: tuple[Group, ...]
    coding: Coding | None
    coefficients: tuple[Any, ...] | None
    name: str
    prior_is_stated: bool = field(init=False)

    def __init__(
        self,
        X: ArrayLike | Mapping[Any, Any],
        y: ArrayLike,
        noise_sd: ArrayLike | Mapping[str, Any] | Prior | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_cov: ArrayLike | Literal["default"] | None = "default",
        *,
        noise_cov: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        groups: Sequence[Mapping[str, Any] | Group] = (),
        intercept: bool = False,
        categorical: Sequence[Any] = (),
        coding: Coding | None = None,
        coefficients: Iterable[Any] | None = None,
        name: str = "regression",
    ) -> None:
        y = as_floats("y", y, gaps=True)
        if is_table(X):
            coding, X = code(X, ~np.isnan(y[:, 0] if y.shape[1:] == (1,) else y), categorical, intercept)
            X, coefficients = read_only(X), coding.labels if coefficients is None else coefficients
        elif len(categorical):
            raise ValueError("categorical names columns, so X must be a DataFrame or a dict of columns")
        else:
            X = as_floats("X", X)
            X = X[:, None] if X.ndim == 1 else X
            X = read_only(np.insert(X, 0, 1, axis=-1)) if intercept and X.ndim else X
        if X.ndim == 2 and y.shape == (len(X), 1):
            y = y[:, 0]
        if X.ndim not in (2, 3) or X.shape[:-1] != y.shape or X.shape[-1] == 0:
            raise ValueError(
                f"X has shape {X.shape} and y has {y.shape}, "
                "but they must be (N, d) and (N,), or (N, m, d) and (N, m)"
            )
        if (noise_sd is None) == (noise_cov is None):
            raise ValueError("give the noise as noise_sd or as noise_cov, one of the two")
        if weights is not None and noise_cov is not None:
            raise ValueError("weights go with noise_sd; with noise_cov, give a covariance for each row")
        if groups and y.ndim > 1:
            raise ValueError("groups need one series: y must be (N,), with a row for each measurement")
        if (d := X.shape[-1]) > MAX_COEFFICIENTS:
            raise ValueError(
                f"X has {d:,} columns, past the limit of {MAX_COEFFICIENTS:,} coefficients: "
                "their covariance is held as a dense matrix"
            )
        prior_is_stated = not (isinstance(prior_cov, str) and prior_cov == "default")
        prior_cov = prior_cov if prior_is_stated else 1.0
        vars(self).update(
            X=X,
            y=y,
            noise_sd=None if noise_sd is None else _noise_sd(noise_sd, y),
            prior_mean=as_vector("prior_mean", prior_mean, d),
            prior_cov=None if prior_cov is None else as_covariance("prior_cov", prior_cov, d),
            noise_cov=None if noise_cov is None else _noise_cov(noise_cov, y),
            weights=None if weights is None else as_noise_sd(weights, y, "weights"),
            groups=as_groups(groups, y),
            coding=coding if coding and len(coding.labels) == d else None,
            coefficients=as_labels("coefficients", coefficients, d),
            name=name,
            prior_is_stated=prior_is_stated,
        )
        if self.groups:
            self._require_groups_fit()

    def _require_groups_fit(self) -> None:
        if self.noise_cov is not None or self.is_conjugate:
            raise ValueError('with groups, give the noise as noise_sd, under any prior but "conjugate"')
        if self.prior_cov is not None:
            require_definite("with groups, prior_cov", self.prior_cov)
        names = (name for g in self.groups for name in (g.name, g.sd_name, *g.variable.coords))
        require_distinct(["noise_sd", *names], "group")

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The unknown sds, of the noise and of the groups, by their variables' names."""
        sds = {"noise_sd": self.noise_sd} | {group.sd_name: group.sd for group in self.groups}
        return {name: sd for name, sd in sds.items() if isinstance(sd, Prior)}

    @property
    def is_conjugate(self) -> bool:
        """Whether the noise variance multiplies the prior covariance."""
        return isinstance(self.noise_sd, Prior) and self.noise_sd.family == "conjugate"

    @property
    def is_proper(self) -> bool:
        """Whether no prior is flat, so that there is an evidence."""
        return self.prior_cov is not None and all(p.family != "flat" for p in self.unknowns.values())

    @property
    def row_sd(self) -> Array:
        """Each measurement's noise sd, to broadcast against y. An unknown noise_sd stands here at 1."""
        sd = self.noise_sd if isinstance(self.noise_sd, np.ndarray) else np.array(1.0)
        return sd if self.weights is None else np.asarray(sd / np.sqrt(self.weights))

    def design(self, X: Any) -> Any:
        """New rows of a table, coded as the model's own were. Rows already coded stay as they are."""
        if self.coding is None or not is_table(X):
            return X
        is_coded = not isinstance(X, Mapping) and column_names(X) == self.coding.labels
        return X if is_coded else self.coding.design(X)

    def given(self, /, noise_sd: float | None = None, **group_sds: float) -> "Regression":
        """The model with its unknown sds fixed."""
        groups = [
            replace(group, sd=float(group_sds[group.sd_name])) if isinstance(group.sd, Prior) else group
            for group in self.groups
        ]
        if noise_sd is None:
            return replace(self, groups=tuple(groups))
        if self.is_conjugate and self.prior_cov is not None:
            return replace(self, noise_sd=np.array(noise_sd), prior_cov=noise_sd**2 * self.prior_cov)
        return replace(self, noise_sd=np.array(noise_sd), groups=tuple(groups))

    @property
    def gaussian(self) -> Layout:
        """The variables that are Gaussian given the sds: "theta", and each group's effects."""
        coords = {} if self.coefficients is None else {"coefficient": self.coefficients}
        theta = Variable("theta", self.X.shape[-1:], ("coefficient",), coords)
        return Layout((theta, *(group.variable for group in self.groups)))

    @cached_property
    def layout(self) -> Layout:
        return Layout((*self.gaussian.variables, *(Variable(name, ()) for name in self.unknowns)))

    def __repr__(self) -> str:
        effects = "".join(f", {len(group.levels)} of {group.name}" for group in self.groups)
        return f"Regression({self.name!r}: {len(self.y)} rows, {self.X.shape[-1]} coefficients{effects})"


def _noise_sd(value: Any, y: Array) -> Array | Prior:
    return as_prior("noise_sd", value) if isinstance(value, Mapping | Prior) else as_noise_sd(value, y)


def _noise_cov(value: Any, y: Array) -> Array:
    cov = as_covariance("noise_cov", value, y.shape[1] if y.ndim == 2 else 1, len(y))
    require_definite("noise_cov", cov)
    return cov


def as_noise_sd(value: Any, y: Array, name: str = "noise_sd") -> Array:
    """Positive numbers that broadcast against y."""
    sd = as_floats(name, value)
    if y.ndim == 2 and sd.shape == y.shape[:1]:
        sd = sd[:, None]
    if sd.shape not in ((), y.shape, (*y.shape[:1], 1)[: y.ndim]):
        raise ValueError(f"{name} has shape {sd.shape}, but must be a scalar, {y.shape[:1]} or {y.shape}")
    if (sd <= 0).any():
        raise ValueError(f"{name}{np.argwhere(sd <= 0)[0].tolist() or ''} must be positive")
    return sd
