"""The Student-t predictive of a conjugate regression."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, stdtr, stdtrit

from truepost.exact.regression.posterior import Prediction
from truepost.layout import Array


@dataclass(frozen=True, eq=False)
class StudentPrediction(Prediction):
    """Each new reading is mean + scale · t, where t has `df` degrees of freedom."""

    df: float

    @property
    def scale(self) -> Array:
        return np.sqrt(self.observation_var * (self.df - 2) / self.df)

    def cdf(self, y: ArrayLike) -> Array:
        return stdtr(self.df, (np.asarray(y) - self.mean) / self.scale)

    def logpdf(self, y: ArrayLike) -> Array:
        squares = ((np.asarray(y) - self.mean) / self.scale) ** 2 / self.df
        norm = betaln(self.df / 2, 0.5) + np.log(self.scale * math.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(squares) - norm

    def interval(self, probability: float = 0.95) -> tuple[Array, Array]:
        """The central interval of each reading."""
        if not 0 < probability < 1:
            raise ValueError(f"probability must lie between 0 and 1; got {probability}")
        half = self.scale * stdtrit(self.df, (1 + probability) / 2)
        return self.mean - half, self.mean + half
