"""The default method's answer, by the cheapest of three ways that shows its error to be under the limit.

1. One run in float64, if a bound on its rounding errors is small. That serves ordinary models.
2. Careful runs in float64, if three of them agree. Each is in other units, so that all its roundings differ
   (the idea of stochastic arithmetic: Vignes 1993), and two have their products nudged by a rounding error.
   That serves most singular noises, diffuse priors and explosive transitions.
3. The plain recursion in decimal arithmetic, with more digits until two precisions agree.
"""

import numpy as np
from numpy.typing import NDArray

from truepost.accuracy import EPS, LIMIT
from truepost.exact.trajectory.answer import AGREEMENT, MISFIT, Answer, Projection, Query, ratio
from truepost.exact.trajectory.fast import FastRun, StateSpace
from truepost.exact.trajectory.multiprecision import multiprecision_answer
from truepost.kernels.compensated import affine
from truepost.kernels.rows import RELIABLE_SD
from truepost.layout import Array
from truepost.models.trajectory import Trajectory

# The bound leaves out small factors, such as the number of operations in a step.
MAX_BOUND = LIMIT / 30
# Past this many steps, noise-free observations fix a mean only to the last digits of its state's median size.
LONG_SERIES = 50
# An sd that has decayed to this share of its state's largest may underflow to zero.
NEGLIGIBLE = 1e-80


def refined(model: Trajectory, query: Query) -> Answer:
    """Raises NotExactError if none of the three ways is accurate enough."""
    space = StateSpace.of(model)
    # An observation without noise leaves the first way no bound.
    if space.R.diagonal(0, 1, 2).all():
        answer = FastRun(space, query).answer()
        if answer.error <= MAX_BOUND:
            return answer._replace(mean=answer.mean + query.d) if isinstance(query, Projection) else answer
        del answer
    with np.errstate(all="ignore"):
        return replicated_answer(model, query) or multiprecision_answer(model, query)


def replicated_answer(model: Trajectory, query: Query) -> Answer | None:
    """None unless the runs agree.

    They solve for the deviations from a first answer, which is a step of iterative refinement. So a mean of
    many sds costs no digits. Where the first answer is good enough to agree, it counts as one of the three.
    """
    first = _in_other_units(StateSpace.of(model), "smoothed", np.random.default_rng(2))
    centre = first.mean
    space = _centred(model, centre)
    run = FastRun(space, query, noise_means=True)
    answer = run.answer()
    sd = answer.sd
    mean, floor = _uncentred(answer.mean, centre, query), RELIABLE_SD * max(1.0, run.out.sizes.max())
    is_finite = np.isfinite(centre.sum() + mean.sum() + answer.log_evidence + floor)
    if not is_finite or _is_contradictory(model, run, centre) or _underflows(run, sd, floor):
        return None
    has_decayed = (sd > 0) & (sd < floor)
    answer = _without(answer, has_decayed)

    # No mean can be nearer than its last digit.
    unit = np.maximum(np.where(has_decayed, floor, sd), EPS * np.abs(mean) / LIMIT)
    if run.system.has_noise_free and len(model.y) > LONG_SERIES:
        unit = np.maximum(unit, 64 * EPS * np.median(np.abs(mean), axis=-2, keepdims=True) / AGREEMENT)
    # Where a sum cancels altogether, all runs may find the same zero.
    terms = run.out.states[:, 0] if query == "smoothed" else 0.0
    errors = [ratio(EPS * (np.abs(terms) + np.abs(answer.mean)), unit)]
    del run
    if query == "smoothed":
        distance = answer.distance(_without(first._replace(mean=np.zeros_like(centre)), has_decayed), unit)
        errors += [distance] if distance <= AGREEMENT else []
    del first
    for seed in range(3 - len(errors)):
        other = _in_other_units(space, query, np.random.default_rng(seed))
        errors.append(answer.distance(_without(other, has_decayed), unit))
        if not np.max(errors) <= AGREEMENT:
            return None
    return answer._replace(mean=mean, error=max(errors))


def _without(answer: Answer, has_decayed: NDArray[np.bool_]) -> Answer:
    """With covariances of zero for these entries."""
    if not has_decayed.any():
        return answer
    return answer._replace(cov=answer.cov * ~(has_decayed[..., :, None] | has_decayed[..., None, :]))


def _centred(model: Trajectory, centre: Array) -> StateSpace:
    """The model of x - centre."""
    assert model.initial_cov is not None
    A, u, Q, C, d, R = model.stacks
    inputs, y = affine(A, centre[:-1], u, -centre[1:]), affine(C, -centre, -d, model.y)
    # A residual that overflows must not pass for a gap.
    y[np.isnan(y) & ~np.isnan(model.y)] = np.inf
    return StateSpace(model.initial_mean - centre[0], model.initial_cov, A, inputs, Q, y, C, R)


def _uncentred(deviations: Array, centre: Array, query: Query) -> Array:
    if isinstance(query, Projection):
        return affine(query.C, centre[-len(query.C) :], query.d, deviations)
    return deviations + centre


def _is_contradictory(model: Trajectory, run: FastRun, centre: Array) -> bool:
    """Whether a redundant observation misses the value that the others fix."""
    if np.isnan(run.out.misfits).all():
        return False
    terms = np.abs(model.stacks.C) @ np.abs(centre).max(0) + np.abs(model.y)
    return bool((np.abs(run.out.misfits) > MISFIT * terms).any())


def _underflows(run: FastRun, sd: Array, floor: float) -> bool:
    """Whether a noise is too small for float64, or an sd that has not merely decayed."""
    system = run.system
    noises = system.initial[1:], system.G, system.noise_sd / np.abs(system.C).max(-1).clip(1)
    if any(((noise != 0) & (np.abs(noise) < RELIABLE_SD)).any() for noise in noises):
        return True
    is_tiny = (sd > 0) & (sd < floor)
    return bool(is_tiny.any() and (is_tiny & (floor > NEGLIGIBLE * sd.max(-2, keepdims=True))).any())


def _in_other_units(space: StateSpace, query: Query, rng: np.random.Generator) -> Answer:
    """Multiplies each state and each series by a factor between 1 and 2, solves, and divides it out."""
    m0, P0, A, u, Q, y, C, R = space
    s, r = np.split(1 + rng.random(len(m0) + y.shape[1]), [len(m0)])
    ss, rr = np.outer(s, s), np.outer(r, r)
    to_states, to_series = np.divide.outer(s, s), np.divide.outer(r, s)
    scaled = StateSpace(m0 * s, P0 * ss, A * to_states, u * s, Q * ss, y * r, C * to_series, R * rr)
    if isinstance(query, Projection):
        query, s = Projection(query.C / s, query.d), np.ones(query.C.shape[1])
    run = FastRun(scaled, query, noise_means=True, nudge=rng.uniform(0.5, 1) * EPS)
    answer = run.answer()
    # The density of y has a Jacobian for each observation that is neither missing nor redundant.
    is_counted = ~np.isnan(y) & (np.isnan(run.out.misfits) if len(run.out.misfits) else True)
    log_evidence = answer.log_evidence + (is_counted @ np.log(r)).sum()
    return Answer(answer.mean / s, np.divide(answer.cov, np.outer(s, s), out=answer.cov), log_evidence)
