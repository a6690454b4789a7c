"""The statement of a linear regression with Gaussian noise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_covariance, as_floats, as_vector, require_definite
from truepost.layout import Array, Layout, Variable
from truepost.models.labels import as_labels
from truepost.models.prior import Prior, as_prior

MAX_COEFFICIENTS = 5_000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Regression:
    """y[i] = X[i] θ + noise, with θ ~ N(prior_mean, prior_cov). The variable is "theta", of shape (d,).

    Parameters
    ----------
    X, y
        (N, d) and (N,); for vector measurements, (N, m, d) and (N, m). NaN in y is a gap. d is at most 5,000.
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
    coefficients
        Labels for the entries of θ. By default, the columns of a DataFrame X.
    name
        What results and reports call the model.
    """

    X: Array
    y: Array
    noise_sd: Array | Prior | None
    prior_mean: Array
    prior_cov: Array | None
    noise_cov: Array | None
    coefficients: tuple[Any, ...] | None
    name: str
    prior_is_stated: bool = field(init=False)

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        noise_sd: ArrayLike | Mapping[str, Any] | Prior | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_cov: ArrayLike | Literal["default"] | None = "default",
        *,
        noise_cov: ArrayLike | None = None,
        coefficients: Iterable[Any] | None = None,
        name: str = "regression",
    ) -> None:
        if coefficients is None and (columns := getattr(X, "columns", None)) is not None:
            coefficients = columns
        X, y = as_floats("X", X), as_floats("y", y, gaps=True)
        if X.ndim == 1:
            X = X[:, None]
        if X.ndim == 2 and y.shape == (len(X), 1):
            y = y[:, 0]
        if X.ndim not in (2, 3) or X.shape[:-1] != y.shape or X.shape[-1] == 0:
            raise ValueError(
                f"X has shape {X.shape} and y has {y.shape}, "
                "but they must be (N, d) and (N,), or (N, m, d) and (N, m)"
            )
        if (noise_sd is None) == (noise_cov is None):
            raise ValueError("give the noise as noise_sd or as noise_cov, one of the two")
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
            coefficients=as_labels("coefficients", coefficients, d),
            name=name,
            prior_is_stated=prior_is_stated,
        )

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The unknown noise scale, if there is one, by its variable's name."""
        return {"noise_sd": self.noise_sd} if isinstance(self.noise_sd, Prior) else {}

    def given(self, noise_sd: float) -> "Regression":
        """The model with its unknown noise scale fixed."""
        conjugate = self.unknowns["noise_sd"].family == "conjugate"
        if conjugate and self.prior_cov is not None:
            return replace(self, noise_sd=np.array(noise_sd), prior_cov=noise_sd**2 * self.prior_cov)
        return replace(self, noise_sd=np.array(noise_sd))

    @cached_property
    def layout(self) -> Layout:
        coords = {} if self.coefficients is None else {"coefficient": self.coefficients}
        theta = Variable("theta", self.X.shape[-1:], ("coefficient",), coords)
        return Layout((theta, *(Variable(name, ()) for name in self.unknowns)))

    def __repr__(self) -> str:
        return f"Regression({self.name!r}: {len(self.y)} rows, {self.X.shape[-1]} coefficients)"


def _noise_sd(value: Any, y: Array) -> Array | Prior:
    return as_prior("noise_sd", value) if isinstance(value, Mapping | Prior) else as_noise_sd(value, y)


def _noise_cov(value: Any, y: Array) -> Array:
    cov = as_covariance("noise_cov", value, y.shape[1] if y.ndim == 2 else 1, len(y))
    require_definite("noise_cov", cov)
    return cov


def as_noise_sd(value: Any, y: Array) -> Array:
    """Positive numbers that broadcast against y."""
    sd = as_floats("noise_sd", value)
    if y.ndim == 2 and sd.shape == y.shape[:1]:
        sd = sd[:, None]
    if sd.shape not in ((), y.shape, (*y.shape[:1], 1)[: y.ndim]):
        raise ValueError(f"noise_sd has shape {sd.shape}, but must be a scalar, {y.shape[:1]} or {y.shape}")
    if (sd <= 0).any():
        raise ValueError(f"noise_sd{np.argwhere(sd <= 0)[0].tolist() or ''} must be positive")
    return sd
