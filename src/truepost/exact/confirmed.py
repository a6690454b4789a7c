"""The methods that are there to be read and compared: each is confirmed by the default method, or refused."""

from collections.abc import Callable

import numpy as np

from truepost.accuracy import EPS, LIMIT, evidence_unit
from truepost.errors import NotExactError
from truepost.layout import Array


def evaluated[T](equations: Callable[..., T], *arguments: object) -> T:
    try:
        with np.errstate(all="ignore"):
            return equations(*arguments)
    except np.linalg.LinAlgError:
        raise refusal("it inverts a covariance that is singular") from None


def confirm(mean: Array, cov: Array, default_mean: Array, default_cov: Array) -> tuple[Array, Array, float]:
    """Of one Gaussian, or of a stack of them. Returns the moments, and their distance from the default's.

    An entry that the model fixes comes out of the equations with a rounding error for its variance. It is
    held to the scale of the other entries, and then given its exact value.
    """
    sd = np.sqrt(np.diagonal(default_cov, axis1=-2, axis2=-1))
    varies = sd > 0
    unit = np.where(varies, sd, max(sd.max(), np.abs(default_mean).max()) or 1.0)
    of_means = np.abs(mean - default_mean) / np.maximum(unit, 4 * EPS * np.abs(default_mean) / LIMIT)
    of_covs = np.abs(cov - default_cov) / unit[..., :, None] / unit[..., None, :]
    if not (error := np.maximum(of_means.max(), of_covs.max())) <= LIMIT:
        raise refusal(f"rounding moves its moments by more than {LIMIT:g} sd")
    cov = (cov + cov.mT) / 2 * (varies[..., :, None] & varies[..., None, :])
    return np.where(varies, mean, default_mean), cov, float(error)


def confirm_evidence(log_evidence: float | None, default: float | None) -> None:
    if log_evidence is None or default is None:
        return
    if not abs(log_evidence - default) <= LIMIT * evidence_unit(default):
        raise refusal(f"rounding moves its log evidence by more than {LIMIT:g}")


def refusal(reason: str) -> NotExactError:
    return NotExactError(f"this method cannot solve the model: {reason}; leave out `method`")
