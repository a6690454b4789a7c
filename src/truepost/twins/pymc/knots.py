"""A trajectory made quick for NUTS: centred at knots, and non-centred between them.

Over a few steps the prior outweighs the data, and its white noises are nearly independent in the
posterior. Over many steps the data win, and the states themselves are nearly independent. So a knot goes
wherever the sensors have caught up with the process noise since the last one, and its state gives
coordinates. Between two knots the coordinates are the prior's bridge. The matrices have O(T log spacing)
entries.
"""

import numpy as np
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory
from truepost.twins.pymc.bridges import PriorCoordinates
from truepost.twins.pymc.factors import at, factor, gap_patterns
from truepost.twins.pymc.residuals import Block, Residuals, declare, whitened_measurements

# A knot goes where the drift since the last one, summed over a series, reaches this many noise variances.
KNOT_SIGNAL = 2.0
# With an unknown noise sd that ratio is unknown too, so the knots are this many measurements apart.
UNKNOWN_SPACING = 4
# Stands in for the infinite weight of a noise-free reading.
_EXACT = 1e100


def knotted_trajectory(model: Trajectory) -> None:
    *_, C, d, R = model.stacks
    T = len(model.y)
    observed = {int(k): entries for rows, entries in gap_patterns(model.y) for k in rows}
    prior = PriorCoordinates(model, _readings(model, 0, observed))
    for step in _knots(model, observed):
        prior.add_knot(step, _readings(model, step, observed))
    prior.finish(T - 1)

    states = prior.assemble([prior.states[k] for k in range(T)])
    sensors = sparse.bsr_array((np.broadcast_to(C, (T, *C.shape[1:])), np.arange(T), np.arange(T + 1)))
    offsets = sparse.csr_array(np.broadcast_to(d, model.y.shape).reshape(-1, 1))
    predictions = sensors.tocsr() @ states + offsets @ sparse.eye_array(1, prior.width)
    white, exact, log_det = whitened_measurements(model.y, predictions, R)

    initial, motion = prior.assemble(prior.noises[:1]), prior.assemble(prior.noises[1:])
    blocks = (
        Block(initial, initial.shape[0]),
        Block(motion, motion.shape[0], "process_sd"),
        Block(white, white.shape[0], "observation_sd"),
    )
    innovations = np.array(prior.innovations, int) - 1
    declare(model, Residuals(states, blocks, exact, log_det + prior.log_det, innovations))


def _knots(model: Trajectory, observed: dict[int, Indices]) -> list[int]:
    if model.unknowns:
        return [k for k in sorted(observed)[::UNKNOWN_SPACING] if k > 0]
    A, _, Q, *_ = model.stacks
    n = len(model.initial_mean)
    knots, drift, signal = [], np.zeros((n, n)), np.zeros(model.y.shape[1])
    for k in range(1, len(model.y)):
        drift = at(A, k - 1) @ drift @ at(A, k - 1).T + at(Q, k - 1)
        sensor = _readings(model, k, observed)[:, 1:]
        signal[observed.get(k, [])] += ((sensor @ drift) * sensor).sum(1)
        if signal.max() >= KNOT_SIGNAL:
            knots.append(k)
            drift, signal = np.zeros_like(drift), np.zeros_like(signal)
    return knots


def _readings(model: Trajectory, k: int, observed: dict[int, Indices]) -> Array:
    """Rows over [1, x[k]] that give the errors of step k's measurements, in noise sds."""
    *_, C, d, R = model.stacks
    if (entries := observed.get(k)) is None:
        return np.empty((0, 1 + C.shape[-1]))
    noise = factor(at(R, k)[np.ix_(entries, entries)])
    errors = np.column_stack([at(d, k) - model.y[k], at(C, k)])[entries]
    return np.vstack([noise.whitener, _EXACT * noise.null]) @ errors
