"""A level, a slope and a season, stated as a `Trajectory`: the basic structural model of Harvey (1989)."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truepost.arrays import as_series
from truepost.layout import Array
from truepost.models.prior import Prior, as_sd
from truepost.models.trajectory import Covariance, ScaledCovariance, Trajectory

MAX_PERIOD = 1_000

type Sd = float | Mapping[str, Any] | Prior


def structural(
    y: ArrayLike,
    *,
    level_sd: Sd,
    observation_sd: Sd,
    slope_sd: Sd | None = None,
    period: int | None = None,
    seasonal_sd: Sd | None = None,
    initial_mean: ArrayLike | None = None,
    initial_cov: ArrayLike | None = None,
    time: Iterable[Any] | None = None,
    states: Iterable[Any] | None = None,
    series: Iterable[Any] | None = None,
    name: str = "structural",
) -> Trajectory:
    """A series as a level that wanders, with a slope and a season if asked for.

        y[k]        = level[k] + season[k]                     + N(0, observation_sd²)
        level[k+1]  = level[k] + slope[k]                      + N(0, level_sd²)
        slope[k+1]  = slope[k]                                 + N(0, slope_sd²)
        season[k+1] = -(season[k] + ... + season[k-period+2])  + N(0, seasonal_sd²)

    The state is "level", "slope", "season", and "season lag 1" to "season lag `period - 2`".

    Parameters
    ----------
    y
        One series, with a value for each step. NaN is a gap.
    level_sd, slope_sd, seasonal_sd, observation_sd
        Each is a number, or a prior such as `{"prior": "half-normal", "scale": 1}`, which makes it a variable
        of that name. An sd of 0 fixes its part. Without `slope_sd` there is no slope.
    period
        The steps in one round of the seasons, such as 12 for months; at most 1,000. It needs `seasonal_sd`.
    initial_mean, initial_cov
        The prior of the first state, which is flat unless both are given.
    time, states, series, name
        As for `Trajectory`.
    """
    if (y := as_series("y", y)).shape[1] != 1:
        raise ValueError(f"y has shape {y.shape}, but a structural model takes one series")
    if (period is None) != (seasonal_sd is None):
        raise ValueError("a season needs both period and seasonal_sd; seasonal_sd = 0 keeps it fixed")
    if period is not None and not (isinstance(period, Integral) and 2 <= period <= MAX_PERIOD):
        raise ValueError(f"period must be a whole number of steps, from 2 to {MAX_PERIOD:,}; got {period!r}")
    if (initial_mean is None) != (initial_cov is None):
        raise ValueError("give both initial_mean and initial_cov, or neither for a flat start")

    # The noise of each part moves the state in that place.
    sds: dict[str, Sd] = {"level_sd": level_sd}
    labels = ["level"]
    if slope_sd is not None:
        sds["slope_sd"] = slope_sd
        labels += ["slope"]
    trend = len(labels)
    if period is not None and seasonal_sd is not None:
        sds["seasonal_sd"] = seasonal_sd
        labels += ["season", *(f"season lag {lag}" for lag in range(1, period - 1))]

    n = len(labels)
    transition = np.eye(n, k=-1)
    transition[:trend, :trend] = np.triu(np.ones((trend, trend)))
    transition[trend : trend + 1] = np.where(np.arange(n) < trend, 0, -1)
    return Trajectory(
        y,
        transition,
        _covariance(sds, n),
        [label in ("level", "season") for label in labels],
        _covariance({"observation_sd": observation_sd}, 1),
        initial_mean,
        initial_cov,
        time=time,
        states=labels if states is None else states,
        series=series,
        name=name,
    )


def _covariance(sds: Mapping[str, Sd], size: int) -> Covariance:
    """The diagonal that starts with these sds' squares: a term for each unknown one, and one for the rest."""
    known: Array = np.zeros(size)
    terms = []
    for place, (name, value) in enumerate(sds.items()):
        if isinstance(sd := as_sd(name, value, may_be_zero=True), Prior):
            terms.append(ScaledCovariance(np.eye(size)[place], sd, name))
        else:
            known[place] = sd**2
    if not terms:
        return known
    if known.any():
        terms.append(ScaledCovariance(known))
    return terms[0] if len(terms) == 1 else tuple(terms)
