"""How closely the draws pin the means and sds down, and how many more would pin them closer."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.run import Frame, Run
from truepost.checks.significance import error
from truepost.layout import Array

_FREEDOMS = np.geomspace(2, 1024, 10)


@dataclass(frozen=True, eq=False)
class Errors:
    """For each live coordinate, the errors of its mean and of its sd: (2, live) each, in posterior sds."""

    error: Array
    se: Array
    freedom: Array
    slack: Array

    def of_means(self) -> "Errors":
        return Errors(self.error[:1], self.se[:1], self.freedom[:1], self.slack[:1])

    def margins(self, alpha: float) -> Array:
        quantiles = np.log(-special.stdtrit(_FREEDOMS, alpha / 2))
        return self.se * np.exp(np.interp(-1 / self.freedom, -1 / _FREEDOMS, quantiles))

    def bound(self, alpha: float) -> float:
        """The largest error that the draws allow.

        To understate it, the one interval of the entry that is truly worst must miss. So the intervals
        need no correction for their number.
        """
        return float((np.abs(self.error) + self.margins(alpha) + self.slack).max())

    def growth_needed(self, alpha: float, tolerance: float) -> float:
        """The factor on the number of draws that would bring a right sampler's bound within the tolerance."""
        luck = max(np.sqrt(2 * np.log(self.se.size)), 2)
        reach = (luck - special.ndtri(alpha / 2)) * self.se / (tolerance - self.slack)
        return float(reach.max() ** 2)


def moment_errors(run: Run, frame: Frame) -> Errors:
    live, tally = frame.live, frame.tally
    sd = tally.sd[live]
    mean_se = np.sqrt(frame.slowness[live]) * np.maximum(sd, 1)
    square_se, freedom = error(run, statistics.squares(frame), slice(None))
    slack = frame.blur.slack[live]
    return Errors(
        error=np.array([tally.mean[live], sd - 1]),
        se=np.array([mean_se, square_se / 2 / np.maximum(sd, 1)]),
        freedom=np.array([frame.freedom[live], freedom]),
        slack=np.array([slack, slack]),
    )
