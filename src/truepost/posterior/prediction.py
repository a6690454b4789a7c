"""What `forecast`, `predict` and `fitted` return, whether the noise is known or not."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.layout import Array, Indices, Layout, Variable
from truepost.posterior.base import as_probabilities, interval_levels, summary_frame

if TYPE_CHECKING:
    import pandas as pd

# The name of X θ and of C x + d. No variable of a model can have it.
SIGNAL = "mean of y"
_NORMAL = NormalDist()


@dataclass(frozen=True, eq=False)
class Marginals:
    """The distribution of each flat entry of a layout. `flat_quantiles` is as a `Posterior` has it."""

    layout: Layout
    flat_mean: Array
    flat_sd: Array
    flat_quantiles: Callable[[Array, Indices], Array]
    error: float

    @classmethod
    def scaled(
        cls,
        layout: Layout,
        mean: Array,
        sd: Array,
        error: float,
        standard: Callable[[float], float] = _NORMAL.inv_cdf,
    ) -> "Marginals":
        """Each is its mean plus its sd times a variable whose quantile function is `standard`."""
        return cls(layout, mean, sd, partial(_scaled_quantiles, mean, sd, standard), error)


class Predicted:
    """One variable of some marginals. Its arrays have the variable's shape."""

    def __init__(self, marginals: Marginals, variable: Variable) -> None:
        self._marginals, self.variable = marginals, variable
        self._place = marginals.layout.slices[variable.name]

    @property
    def error(self) -> float:
        """An estimate of the largest error of a mean or an sd, in sds."""
        return self._marginals.error

    @property
    def mean(self) -> Array:
        return self._marginals.flat_mean[self._place].reshape(self.variable.shape).copy()[()]

    @property
    def sd(self) -> Array:
        return self._marginals.flat_sd[self._place].reshape(self.variable.shape).copy()[()]

    @property
    def var(self) -> Array:
        return self.sd**2

    def quantile(self, q: ArrayLike) -> Array:
        """`q` is a probability strictly between 0 and 1, or an array of them, whose axes then come first."""
        levels = as_probabilities("q", q)
        found = self._marginals.flat_quantiles(levels.ravel(), np.r_[self._place])
        return found.reshape(levels.shape + self.variable.shape)[()]

    def summary(self, probability: float = 0.95) -> "pd.DataFrame":
        """A row for each entry: the mean, the sd and the ends of the central interval of that mass."""
        levels, marginals, entries = interval_levels(probability), self._marginals, self._summarised
        columns = marginals.flat_mean[entries], marginals.flat_sd[entries]
        labels = map(marginals.layout.label, entries)
        return summary_frame(labels, levels, [*columns, *marginals.flat_quantiles(levels, entries)])

    @property
    def _summarised(self) -> Indices:
        return np.r_[self._place]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.variable.name}, of shape {self.variable.shape})"


class Prediction(Predicted):
    """A quantity without the observation's noise, such as X θ. `observation` is y, with that noise.

    `summary` lists y, and then the quantity. The marginals hold the two in that order.
    """

    def __init__(self, marginals: Marginals) -> None:
        y, own = marginals.layout.variables
        super().__init__(marginals, own)
        self.observation = Predicted(marginals, y)

    @property
    def observation_mean(self) -> Array:
        return self.observation.mean

    @property
    def observation_var(self) -> Array:
        return self.observation.var

    @property
    def _summarised(self) -> Indices:
        return np.arange(self._marginals.layout.size)


class Forecast(Prediction):
    """The states at the steps T, T + 1, and so on, (steps, n), with their `observation`, (steps, m)."""

    def __init__(self, marginals: Marginals, covs: Callable[[], tuple[Array, Array]]) -> None:
        super().__init__(marginals)
        self._find_covs = covs

    @property
    def observation_cov(self) -> Array:
        """(steps, m, m)"""
        return self._covs[0]

    @property
    def cov(self) -> Array:
        """(steps, n, n)"""
        return self._covs[1]

    @cached_property
    def _covs(self) -> tuple[Array, Array]:
        return self._find_covs()


def chosen_rows(rows: Any, count: int) -> Indices:
    """Some of `count` rows, as NumPy would index them, or by default all."""
    try:
        return np.arange(count)[slice(None) if rows is None else rows].reshape(-1)
    except IndexError as error:
        raise ValueError(f"rows must choose among the model's {count} rows: {error}") from None


def _scaled_quantiles(
    mean: Array, sd: Array, standard: Callable[[float], float], levels: Array, entries: Indices
) -> Array:
    return mean[entries] + np.outer([standard(level) for level in levels], sd[entries])
