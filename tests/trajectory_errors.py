"""How far each answer of a trajectory's posterior lies from the oracle's."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from oracle import true_steps

from truepost import Trajectory

# In the oracle's 600 digits, this prior variance is flat to far more digits than a float has.
VAST = 1e200


def errors(model, exact, digits=600):
    """The largest error of each kind of answer, in the units in which 1e-6 is the limit."""
    filtered, is_flat = exact.filtered, model.initial_cov is None
    if is_flat:
        model = replace(model, initial_cov=VAST)
    truth = true_steps(model, digits)
    steps, n = truth.smoothed.mean.shape

    def sds(moments):
        return np.sqrt(moments.cov.diagonal(0, 1, 2))

    def worst(error, unit):
        with np.errstate(all="ignore"):
            return np.where(error == 0, 0, np.abs(error) / unit).max(initial=0)

    def moments(mean, cov, true):
        if is_flat:
            kept = ~np.isnan(mean).all(1)
            mean, cov, true = mean[kept], cov[kept], SimpleNamespace(mean=true.mean[kept], cov=true.cov[kept])
        sd, size = sds(true), np.abs(true.mean)
        # 1e-6 of this is a few ulps: of the mean, or for a fixed entry of its state's largest mean.
        ulps = 8e6 * np.finfo(float).eps * np.where(sd > 0, size, 8 * size.max(0, initial=0))
        return max(
            worst(mean - true.mean, np.maximum(sd, ulps)), worst(cov - true.cov, sd[:, :, None] * sd[:, None])
        )

    def evidence(found):
        true = truth.log_evidence + is_flat * n * np.log(2 * np.pi * VAST) / 2
        return abs(found - true) / max(1, 1e-4 * abs(true))

    sd = sds(truth.smoothed)
    same, lagged = sd[:, :, None] * sd[:, None], sd[:-1, :, None] * sd[1:, None]
    # Long arms keep the mean's own rounding out of the differences.
    arm = 2.0**400
    points = exact.unwhiten(arm * np.eye(exact.rank))
    J = (points - exact.flat_mean) / arm
    W = exact.whiten(exact.flat_mean + arm * np.diag(sd.ravel())) / arm
    # What the rounding of a draw's own entries does to its white numbers.
    unavoidable = 100 * np.finfo(float).eps * np.abs(W).sum(0).max(initial=0)
    J = J.reshape(-1, steps, n).transpose(1, 0, 2)
    found = {
        "smoothed": moments(exact.mean["x"], exact.step_cov, truth.smoothed),
        "lags": worst(exact.lag_cov - truth.lag_cov, lagged),
        "filtered": moments(filtered.mean, filtered.cov, truth.filtered),
        "predicted": moments(filtered.predicted_mean, filtered.predicted_cov, truth.predicted),
        "evidence": max(map(evidence, [exact.log_integral] + [filtered.log_evidence] * (not is_flat))),
        "draws": max(
            worst(J.mT @ J - truth.smoothed.cov, same), worst(J[:-1].mT @ J[1:] - truth.lag_cov, lagged)
        ),
        "whitening": worst(exact.whiten(points) / arm - np.eye(exact.rank), 1 + 1e6 * unavoidable),
    }
    if all(len(stack) == 1 for stack in model.stacks) and steps > 2:
        ahead, (C, d, R) = exact.forecast(2), model.stacks[3:]
        # The observations' means are more states, one step late.
        m, unseen = model.y.shape[1], np.full((3, model.y.shape[1]), np.nan)
        A = np.block([[model.transition, np.zeros((n, m))], [C[0], np.zeros((m, m))]])
        Q, P0 = (np.pad(cov, (0, m)) for cov in (model.process_cov, model.initial_cov))
        start, u = np.pad(model.initial_mean, (0, m)), np.append(model.inputs, d)
        wider = Trajectory(
            np.vstack([model.y, unseen]), A, Q, np.pad(C[0], ((0, 0), (0, m))), R[0], start, P0, u, d[0]
        )
        true = true_steps(wider, digits).filtered
        states = SimpleNamespace(mean=true.mean[-3:-1, :n], cov=true.cov[-3:-1, :n, :n])
        series = SimpleNamespace(mean=true.mean[-2:, n:], cov=true.cov[-2:, n:, n:] + R)
        found["forecast"] = max(
            moments(ahead.mean, ahead.cov, states),
            moments(ahead.observation_mean, ahead.observation_cov, series),
        )
    return found
