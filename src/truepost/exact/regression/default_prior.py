"""Refuses the default prior N(prior_mean, I) where the data contradict it, since nobody stated it."""

import numpy as np
from scipy.special import stdtrit

from truepost.accuracy import EPS
from truepost.exact.regression.observations import Observations
from truepost.models.regression import Regression

# "Clearly outside": a confidence interval from the data alone lies wholly beyond this many prior sds.
PRIOR_SDS = 5
# The chance that any of the intervals misses its coefficient.
ALPHA = 1e-4


def require_compatible(model: Regression, observations: Observations) -> None:
    """With X = U diag(s) Vᵀ, the data alone say Vᵀ θ ~ N(Uᵀ y / s, σ² / s²), in the directions with s > 0.

    Both those directions and the coefficients are looked at. An unknown σ is estimated from the residuals.
    """
    R = observations.triangle[0]
    X, y = R[:, :-1], R[:, -1] - R[:, :-1] @ model.prior_mean
    U, s, Vt = np.linalg.svd(X[: observations.count], full_matrices=False)
    seen = s > len(R) * EPS * s.max(initial=0)
    U, s, Vt, y = U[:, seen], s[seen], Vt[seen], y[: observations.count]
    degrees_of_freedom, noise_sd, prior_sd = np.inf, 1.0, 1.0
    if prior := model.unknowns.get("noise_sd"):
        degrees_of_freedom = observations.count - len(s)
        noise_sd = np.hypot.reduce(np.abs(y - U @ (y @ U))) / np.sqrt(max(degrees_of_freedom, 1))
        if prior.family == "conjugate":
            prior_sd = max(noise_sd, (prior.parameters["scale"] / prior.parameters["shape"]) ** 0.5)
    if degrees_of_freedom == 0 or not len(s):
        return

    along = y @ U / s
    estimates = np.append(along @ Vt, along)
    errors = noise_sd * np.append(np.hypot.reduce(np.abs(Vt) / s[:, None]), 1 / s)
    nearest = np.abs(estimates) + stdtrit(degrees_of_freedom, ALPHA / 2 / len(estimates)) * errors
    outside, d = nearest > PRIOR_SDS * prior_sd, len(model.prior_mean)
    if not outside.any():
        return
    worst = int(nearest[:d].argmax() if outside[:d].any() else nearest.argmax())
    what = model.layout.label(worst) if worst < d else "a combination of the coefficients"
    raise ValueError(
        f"prior_cov was left out, so each coefficient has the prior sd {prior_sd:.3g}. But the data alone "
        f"put {what} {abs(estimates[worst]):.3g} from its prior mean (standard error {errors[worst]:.2g}). "
        'State the prior: prior_mean and prior_cov, or prior_cov=None ("flat" in a model file). '
        "To keep this one, say prior_cov=1"
    )
