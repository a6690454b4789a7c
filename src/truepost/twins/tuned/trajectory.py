"""A trajectory made quick for NUTS: centred at knots, and non-centred between them.

Over a few steps the prior outweighs the data, and its white noises are nearly independent in the
posterior. Over many steps the data win, and the states themselves are nearly independent. So a knot goes
wherever the sensors have caught up with the process noise since the last one, and its state gives
coordinates. Between two knots the coordinates are the prior's bridge. The matrices have O(T log spacing)
entries.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from truepost.layout import Array
from truepost.models.trajectory import Trajectory
from truepost.twins.factors import at, noise_by_row
from truepost.twins.tuned.bridges import PriorCoordinates
from truepost.twins.tuned.residuals import NormalTerm, ResidualForm, whitened_errors

# A knot goes where the drift since the last one, summed over a series, reaches this many noise variances.
KNOT_SIGNAL = 2.0
# With an unknown noise sd that ratio is unknown too, so the knots are this many observations apart.
UNKNOWN_SPACING = 4
# Stands in for the infinite weight of a noise-free observation.
NOISE_FREE_WEIGHT = 1e100


def knotted_trajectory(model: Trajectory) -> ResidualForm:
    A, _, Q, C, d, R = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    noise = noise_by_row(model.y, R)

    def errors(k: int) -> Array:
        """Rows over [1, x[k]] that give R⁻½ (C x[k] + d - y[k]), for the entries of y[k] that are there."""
        if k not in noise:
            return np.empty((0, 1 + n))
        entries, factors = noise[k]
        whitener = np.vstack([factors.whitener, NOISE_FREE_WEIGHT * factors.null])
        return whitener @ np.column_stack([at(d, k) - model.y[k], at(C, k)])[entries]

    def knots() -> Iterator[int]:
        if model.unknowns:
            yield from (k for k in sorted(noise)[::UNKNOWN_SPACING] if k > 0)
            return
        drift, signal = np.zeros((n, n)), np.zeros(model.y.shape[1])
        for k in range(1, T):
            drift = at(A, k - 1) @ drift @ at(A, k - 1).T + at(Q, k - 1)
            if k in noise:
                sensor = errors(k)[:, 1:]
                signal[noise[k][0]] += ((sensor @ drift) * sensor).sum(1)
            if signal.max() >= KNOT_SIGNAL:
                yield k
                drift[:], signal[:] = 0, 0

    prior = PriorCoordinates(model, errors(0))
    for k in knots():
        prior.add_knot(k, errors(k))
    prior.finish(T - 1)

    states = prior.assemble([prior.states[k] for k in range(T)])
    sensors = sparse.bsr_array((np.broadcast_to(C, (T, *C.shape[1:])), np.arange(T), np.arange(T + 1)))
    offsets = sparse.csr_array(np.broadcast_to(d, model.y.shape).reshape(-1, 1))
    predictions = sensors.tocsr() @ states + offsets @ sparse.eye_array(1, prior.width)
    white, exact, log_det = whitened_errors(model.y, predictions, noise)

    initial, motion = prior.assemble(prior.noises[:1]), prior.assemble(prior.noises[1:])
    terms = (
        NormalTerm(initial, initial.shape[0]),
        NormalTerm(motion, motion.shape[0], "process_sd"),
        NormalTerm(white, white.shape[0], "observation_sd"),
    )
    innovations = np.array(prior.innovations, int) - 1
    return ResidualForm(states, terms, exact, log_det + prior.log_det, innovations)
