"""A trajectory made quick for NUTS: centred at knots, and non-centred between them.

Over a few steps the prior outweighs the data, and its white noises are nearly independent in the
posterior. Over many steps the data win, and the states themselves are nearly independent. So a knot goes
wherever the sensors have caught up with the process noise since the last one, and its state gives
coordinates. Between two knots the coordinates are the prior's bridge. The matrices have O(T log spacing)
entries.

A knot's state cannot shrink with one sd among several. So where the process noise is a sum, the coordinates
are a partition of the data among the terms, or failing that each term's own noises.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array, Indices
from truepost.models.trajectory import Trajectory
from truepost.twins.factors import Factorisation, at, factorise, noise_by_row
from truepost.twins.statement import process_factors, typical_sds
from truepost.twins.tuned.bridges import MAX_STATE_WEIGHTS, PriorCoordinates
from truepost.twins.tuned.effects import Effects, with_effects
from truepost.twins.tuned.partition import partitioned
from truepost.twins.tuned.residuals import NormalTerm, ResidualForm, Stretch, whitened_errors

# A knot goes where the drift since the last one, summed over a series, reaches this many noise variances.
KNOT_SIGNAL = 2.0
# With an unknown noise sd that ratio is unknown too, so the knots are this many observations apart.
UNKNOWN_SPACING = 4
# Stands in for the infinite weight of a noise-free observation.
NOISE_FREE_WEIGHT = 1e100
# A term's share of a variance or a covariance below this is rounding.
NO_SHARE = 1e-12
# A partition takes O(N³) to find, for N observations.
MAX_PARTITIONED = 1_000

type NoiseByRow = dict[int, tuple[Indices, Factorisation]]


def knotted_trajectory(model: Trajectory) -> ResidualForm:
    A, _, Q, C, d, _ = model.stacks
    T, n = len(model.y), len(model.initial_mean)
    noise, shares = _observation_noise(model)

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
    initial, motion = prior.assemble(prior.noises[:1]), prior.assemble(prior.noises[1:])
    sd = model.process_terms[0].name
    form = _observed(model, states, initial, noise, shares)
    return replace(
        form,
        terms=(form.terms[0], NormalTerm(motion, motion.shape[0], sd), form.terms[1]),
        log_constant=form.log_constant + prior.log_det,
        stretches=(Stretch(sd, np.array(prior.innovations, int) - 1),),
    )


@np.errstate(over="ignore", invalid="ignore")
def partitioned_trajectory(model: Trajectory) -> ResidualForm | None:
    """The observations as a sum of the start and of every term's noises, the sensors' included."""
    is_flat, seen, (*_, C, d, _) = model.initial_cov is None, ~np.isnan(model.y), model.stacks
    if not model.unknowns or not seen.any() or not (is_flat or len(model.process_terms) > 1):
        return None
    if _weights(model) > MAX_STATE_WEIGHTS or seen.sum() > MAX_PARTITIONED:
        return None
    states, effects = _superposition(model)
    errors = C @ states
    errors[..., 0] += d - model.y
    columns = [errors[seen]]
    for term in model.observation_terms:
        noise = noise_by_row(model.y, term.times)
        columns.append(scipy.linalg.block_diag(*(noise[k][1].factor for k in sorted(noise))))
        effects.append(Effects(term.name, columns[-1].shape[1]))
    # Each series in units of its own, so that no rank depends on them.
    errors, series = np.hstack(columns), np.nonzero(seen)[1]
    typical = typical_sds(model)
    units = np.repeat([typical.get(sd or "", 1.0) for sd, _ in effects], [size for _, size in effects])
    variances = np.bincount(series, np.square(errors[:, errors.shape[1] - len(units) :] * units).sum(1))
    # An explosive model may have overflowed.
    if not (scales := np.sqrt(variances)[series]).all() or not np.isfinite(scales).all():
        return None
    effects = [effect for effect in effects if effect.size]
    form = partitioned(
        states.reshape(-1, states.shape[2]), errors / scales[:, None], effects, typical, is_flat
    )
    return form and replace(form, log_constant=form.log_constant - np.log(scales).sum())


def superposed_trajectory(model: Trajectory) -> ResidualForm:
    """The start and each term's noises, as the coefficients and the effects of a regression."""
    if (weights := _weights(model)) > MAX_STATE_WEIGHTS:
        raise ValueError(
            f'with a sum for process_cov, the "auto" twin needs {weights:,} weights from coordinates to '
            f'states, past its limit of {MAX_STATE_WEIGHTS:,}; parameterisation="non-centred" needs none'
        )
    states, effects = _superposition(model)
    width = states.shape[2]
    initial = sparse.eye_array(width - 1 - sum(size for _, size in effects), width, k=1, format="csr")
    form = _observed(model, sparse.csr_array(states.reshape(-1, width)), initial, *_observation_noise(model))
    return with_effects(form, effects, typical_sds(model))


def _weights(model: Trajectory) -> int:
    n = len(model.initial_mean)
    return len(model.y) * n * (1 + n + int(process_factors(model)[0].any(1).sum()))


def _superposition(model: Trajectory) -> tuple[Array, list[Effects]]:
    """The states as a dense function of [1, the start, each term's noises], which is O(T²)."""
    (A, u, *_), T, n = model.stacks, len(model.y), len(model.initial_mean)
    start = np.eye(n) if model.initial_cov is None else factorise(model.initial_cov).factor
    (factors, names), first = process_factors(model), 1 + start.shape[1]
    # The columns of one sd lie together.
    used, sds = factors.any(1), list(dict.fromkeys(names))
    columns = np.zeros(used.shape, int)
    effects: list[Effects] = []
    for sd in sds:
        own = used & np.array([name == sd for name in names])
        columns[own] = first + sum(effect.size for effect in effects) + np.arange(own.sum())
        effects.append(Effects(sd, int(own.sum())))
    states = np.zeros((T, n, first + used.sum()))
    states[0, :, :first] = np.column_stack([model.initial_mean, start])
    for k in range(T - 1):
        states[k + 1] = at(A, k) @ states[k]
        states[k + 1, :, 0] += at(u, k)
        states[k + 1][:, columns[k, used[k]]] = factors[k][:, used[k]]
    return states, effects


def _observed(
    model: Trajectory,
    states: sparse.csr_array,
    initial: sparse.csr_array,
    noise: NoiseByRow,
    shares: Array | None,
) -> ResidualForm:
    """With two terms: the start's prior, of which `initial` is the white noise, and the likelihood."""
    (*_, C, d, _), T = model.stacks, len(model.y)
    sensors = sparse.bsr_array((np.broadcast_to(C, (T, *C.shape[1:])), np.arange(T), np.arange(T + 1)))
    offsets = sparse.csr_array(np.broadcast_to(d, model.y.shape).reshape(-1, 1))
    predictions = sensors.tocsr() @ states + offsets @ sparse.eye_array(1, states.shape[1])
    white, exact, log_det = whitened_errors(model.y, predictions, noise)
    initial = initial[:0] if model.initial_cov is None else initial
    sd = model.observation_terms[0].name if shares is None else None
    terms = NormalTerm(initial, initial.shape[0]), NormalTerm(white, white.shape[0], sd, shares)
    return ResidualForm(states, terms, exact, log_det)


def _observation_noise(model: Trajectory) -> tuple[NoiseByRow, Array | None]:
    """For a sum, whiteners whose residuals are independent at any sds, and those residuals' `shares`."""
    terms, typical = model.observation_terms, typical_sds(model)
    if len(terms) == 1:
        return noise_by_row(model.y, model.stacks.R), None
    noise, shares = noise_by_row(model.y, model.given(**typical).stacks.R), []
    places = np.eye(1 + len(typical))[[[None, *typical].index(term.name) for term in terms]]
    squares = places @ np.square([1, *typical.values()])
    for row, (entries, factors) in noise.items():
        W = factors.whitener
        covs = np.array([W @ at(term.times, row)[np.ix_(entries, entries)] @ W.T for term in terms])
        covs *= squares[:, None, None]
        # Matrices that commute have the eigenvectors of any generic combination.
        V = np.linalg.eigh(np.tensordot(np.log(2 + np.arange(len(terms))), covs, 1))[1]
        if np.abs(np.triu(covs := V.T @ covs @ V, 1)).max(initial=0) > NO_SHARE:
            raise ValueError(
                f'at step {row}, no axes make all terms of observation_cov diagonal, which the "auto" twin '
                'needs; use parameterisation="non-centred" or "centred"'
            )
        noise[row], own = (entries, replace(factors, whitener=V.T @ W)), covs.diagonal(0, 1, 2).T
        shares.append(own * (own > NO_SHARE) / squares @ places)
    return noise, np.vstack([places[:0], *shares])
