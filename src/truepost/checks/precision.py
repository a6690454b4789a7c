"""How closely the draws pin the means and sds down, and how many more would pin them closer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.mixing import Variance
from truepost.checks.run import Frame
from truepost.checks.significance import standard_error
from truepost.layout import Array

_MISSED = 0.01
_FREEDOMS = np.geomspace(1, 1024, 11)
_LOG_QUANTILES = np.log(-special.stdtrit(_FREEDOMS, _MISSED / 2))


@dataclass(frozen=True, eq=False)
class Errors:
    """For each live coordinate, the errors of its mean and of its sd: (2, live) each, in posterior sds."""

    error: Array
    se: Array
    freedom: Array
    slack: Array

    def of_means(self) -> "Errors":
        return Errors(self.error[:1], self.se[:1], self.freedom[:1], self.slack[:1])

    @cached_property
    def limits(self) -> Array:
        """The largest errors that the draws allow, with 99% confidence.

        For the largest to fall short, the one interval of the entry that is truly worst must miss. So the
        intervals need no correction for their number.
        """
        quantile = np.exp(np.interp(-1 / self.freedom, -1 / _FREEDOMS, _LOG_QUANTILES))
        return np.abs(self.error) + quantile * self.se + self.slack

    def growth_needed(self, tolerance: float) -> float:
        """The factor on the number of draws that would bring a right sampler's bound within the tolerance."""
        luck = max(np.sqrt(2 * np.log(self.se.size)), 2)
        reach = (luck - special.ndtri(_MISSED / 2)) * self.se / (tolerance - self.slack)
        return float(reach.max() ** 2)


def moment_errors(frame: Frame) -> Errors:
    live, tally = frame.live, frame.tally
    sd = tally.sd[live]
    mean_se = np.sqrt(frame.slowness[live]) * np.maximum(sd, 1)
    squares, variance = statistics.squares(frame), Variance(*(part[live] for part in frame.square))
    square_se = standard_error(variance, squares.spread, squares.floor)
    slack = frame.blur.slack[live]
    return Errors(
        error=np.array([tally.mean[live], sd - 1]),
        se=np.array([mean_se, square_se / 2 / np.maximum(sd, 1)]),
        freedom=np.array([frame.mean.freedom[live], variance.freedom]),
        slack=np.array([slack, slack]),
    )
