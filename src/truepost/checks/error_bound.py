"""How closely the draws pin the means, sds and correlations down, and how many more would pin them closer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from truepost.checks import statistics
from truepost.checks.batch_means import PRODUCT, SQUARE
from truepost.checks.marginals import NormalScores
from truepost.checks.mcse import Variance
from truepost.checks.significance import standard_error
from truepost.checks.summary import Frame, Summary
from truepost.layout import Array, Indices

_MISSED = 0.01
_DFS = np.geomspace(1, 1024, 11)
_LOG_QUANTILES = np.log(-special.stdtrit(_DFS, _MISSED / 2))
_EXAMINED_PAIRS = 128


@dataclass(frozen=True, eq=False)
class MomentErrors:
    """Estimated errors, in posterior sds. Each array is (2, live) for means and sds, or (pair,)."""

    error: Array
    se: Array
    df: Array
    bias: Array  # that right draws may show
    plain_se: Array  # by batch means, with little allowance for slow modes
    count: int  # how many quantities they speak for

    @cached_property
    def limits(self) -> Array:
        """The largest errors that the draws allow, with 99% confidence.

        For the largest to fall short, the one interval of the entry that is truly worst must miss. So the
        intervals need no correction for their number.
        """
        quantile = np.exp(np.interp(-1 / self.df, -1 / _DFS, _LOG_QUANTILES))
        return np.abs(self.error) + quantile * self.se + self.bias

    @cached_property
    def plain_z(self) -> Array:
        return np.nan_to_num((np.abs(self.error) - self.bias) / self.plain_se, posinf=0)

    def growth_needed(self, tolerance: float, allow_bias: bool) -> float:
        """The factor on the number of draws that would bring a right sampler's bound within the tolerance.

        Where bias is allowed, the error that is already plain leaves less room.
        """
        largest_z = max(np.sqrt(2 * np.log(self.count)), 2)
        room = np.maximum(tolerance - self.bias, tolerance / 2)
        if allow_bias:
            room = np.maximum(room - (np.abs(self.error) - largest_z * self.se).clip(0), room / 4)
        # The largest z is unlikely to fall on the one quantity with the largest standard error.
        quantile, se = -special.ndtri(_MISSED / 2), self.se / room
        return float(max((largest_z + quantile) * np.quantile(se, 0.9), (2 + quantile) * se.max()) ** 2)


class Bounded(NamedTuple):
    """All that a pass bounds."""

    entries: MomentErrors
    white: MomentErrors | None  # where the posterior is not Gaussian
    correlations: MomentErrors | None
    worst_pairs: Indices  # (2, pair): those of `correlations`, whose last element stands for all the others

    @property
    def parts(self) -> list[MomentErrors]:
        return [part for part in (self.entries, self.white, self.correlations) if part]

    @property
    def bound(self) -> float:
        return float(np.max([part.limits.max() for part in self.parts]))


def bounded_errors(summary: Summary) -> Bounded:
    white = None if summary.exact.is_gaussian else moment_errors(summary.white, summary.white.live)
    return Bounded(_entry_errors(summary), white, *_correlation_errors(summary))


def moment_errors(frame: Frame, chosen: Indices) -> MomentErrors:
    moments, sd = frame.moments, frame.moments.sd[chosen]
    mean, square = (Variance(*(part[chosen] for part in of)) for of in (frame.mean, frame.square))
    mean_se = np.sqrt(frame.inverse_ess[chosen]) * np.maximum(sd, 1)
    square_se = standard_error(square, moments.square[chosen], statistics.square_floor(frame)[chosen])
    plain = [np.sqrt(v.independent * v.dependence.clip(1, 2)) for v in (mean, square)]
    return MomentErrors(
        error=np.array([moments.mean[chosen], sd - 1]),
        se=np.array([mean_se, square_se / 2 / np.maximum(sd, 1)]),
        df=np.array([mean.df, square.df]),
        bias=np.tile(frame.bias[chosen], (2, 1)),
        plain_se=np.array([plain[0], plain[1] / 2 / np.minimum(sd, 1) ** 2]),
        count=2 * len(chosen),
    )


def _entry_errors(summary: Summary) -> MomentErrors:
    """A regular entry's own errors. For the others, the shift and the scaling that their scores imply."""
    marginals, live = summary.marginals, summary.marginals.live
    own = moment_errors(summary.entries, live)
    if not isinstance(marginals, NormalScores) or marginals.regular.all():
        return own
    scores, sensitivity = moment_errors(summary.scores, live), marginals.sensitivity[:, live]
    ratio = np.minimum((1 + scores.error[1]) ** (1 / sensitivity[1]), 1e6)
    error = np.array([scores.error[0] / sensitivity[0], ratio - 1])
    gain = np.array([np.ones_like(ratio), np.maximum(ratio, 1)]) / sensitivity
    robust = error, gain * scores.se, scores.df, gain * scores.bias, gain * scores.plain_se
    both = zip((own.error, own.se, own.df, own.bias, own.plain_se), robust, strict=True)
    error, se, df, bias, plain_se = (np.where(marginals.regular[live], *choices) for choices in both)
    return MomentErrors(error, se, df, bias, plain_se, own.count)


def _correlation_errors(summary: Summary) -> tuple[MomentErrors | None, Indices]:
    """The pairs with the largest errors get their own standard errors. One last element stands for the rest.

    It has the largest of their errors, and the root mean square of those standard errors.
    """
    frame, moments = summary.scores, summary.scores.moments
    pairs, screen = moments.pairs.indices, moments.pairs.screen
    errors = moments.correlation - frame.correlation
    live = np.flatnonzero(
        (summary.marginals.scale[pairs] > 0).all(0) & (np.abs(frame.correlation) < 1 - 1e-9)
    )
    if not len(live):
        return None, pairs[:, :0]
    chosen = live[np.argsort(-np.abs(errors[live]))[:_EXAMINED_PAIRS]]
    first, second = pairs[:, chosen]

    # The delta method: a sample correlation varies as the mean of xy - r (x² + y²) / 2.
    r, squares = moments.correlation[chosen], moments.series(SQUARE)
    series = moments.series(PRODUCT)[..., chosen] - r / 2 * (squares[..., first] + squares[..., second])
    variance = summary.spectra.even.variance(series)
    scale = np.minimum(moments.sd[first] * moments.sd[second], 1).clip(0.1)
    se = np.sqrt(np.maximum(variance.value / scale**2, (1 - r**2) ** 2 / frame.draws))
    error, df = errors[chosen], variance.df
    bias = frame.bias[first] + frame.bias[second]

    rest_error, rest_variance = abs(error[-1]), np.mean(se**2)
    if screen:
        rest_error = max(rest_error, screen.cutoff)
        rest_variance += max(1 / screen.draws - 1 / summary.tally.effective, 0)
    if screen or len(chosen) < len(live):
        error, se = np.append(error, rest_error), np.append(se, np.sqrt(rest_variance))
        df, bias = np.append(df, np.median(df)), np.append(bias, frame.bias.max())
    count = moments.pairs.possible if screen else len(live)
    return MomentErrors(error, se, df, bias, se, count), pairs[:, chosen]
