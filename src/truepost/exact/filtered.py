"""What a filter finds at each step."""

from dataclasses import dataclass

from truepost.layout import Array


@dataclass(frozen=True, eq=False)
class FilteredMoments:
    """The moments of x[k] given y[:k + 1], and as predicted from y[:k]. They are (T, n) and (T, n, n).

    After a flat start they are NaN until the data identify x[0], and there is no evidence.
    """

    mean: Array
    cov: Array
    predicted_mean: Array
    predicted_cov: Array
    log_evidence: float | None
