"""Adapters for methods that approximate the posterior. The check shows by how much they miss it."""

import copy
import time
from collections.abc import Iterator

import numpy as np
import pymc as pm
import pytensor
import scipy.linalg
import scipy.optimize
import scipy.special
from arviz_stats.base import array_stats
from pymc.pytensorf import reseed_rngs
from pytensor.tensor.random.type import RandomType

from truepost.layout import Array, Indices
from truepost.sampling.limits import require_dense_fits
from truepost.sampling.pymc_target import PymcTarget
from truepost.sampling.target import Request, Runner, Sampled, starting_point

# ADVI gets its best chance: a falling step size, and the average of its last iterates.
ADVI_STEP_SIZES = np.geomspace(0.1, 0.001, 20_000)
ADVI_AVERAGED = 10_000
PROPOSAL_DEGREES_OF_FREEDOM = 5
PROPOSALS_PER_DRAW = 4


def advi(target: PymcTarget, full_rank: bool) -> Runner:
    if full_rank:
        require_dense_fits("full-rank-advi", len(target.initial_point))
    point = target.as_initvals(starting_point(target.uncompiled, np.random.default_rng(0), jitter=False))
    inference = (pm.FullRankADVI if full_rank else pm.ADVI)(model=target.model, start=point)
    approximation, step_size = inference.approx, pytensor.shared(0.0)
    # Without `score`, PyMC never advances the generator, and every step sees the same noise.
    step = inference.objective.step_function(obj_optimizer=pm.adam(learning_rate=step_size), score=True)
    rngs = [shared for shared in step.get_shared() if isinstance(shared.type, RandomType)]
    fresh = {shared: shared.get_value() for shared in step.get_shared() if shared not in rngs}
    group = approximation.groups[0]
    moments = pm.compile([], [group.mean, group.L if full_rank else group.std])
    slices = [group.ordering[value.name][1] for value in target.model.value_vars]
    step(), moments()  # the first calls compile

    def run(request: Request) -> Sampled:
        for shared, value in fresh.items():
            shared.set_value(copy.copy(value))
        rng = np.random.default_rng(request.seed)
        reseed_rngs(rngs, int(rng.integers(2**30)))
        began = time.perf_counter()
        totals = [0.0 * parameter.get_value() for parameter in approximation.params]
        for index, size in enumerate(ADVI_STEP_SIZES):
            step_size.set_value(size)
            step()
            if index >= len(ADVI_STEP_SIZES) - ADVI_AVERAGED:
                for total, parameter in zip(totals, approximation.params, strict=True):
                    total += parameter.get_value(borrow=True)
        for total, parameter in zip(totals, approximation.params, strict=True):
            parameter.set_value(total / ADVI_AVERAGED)
        mean, factor = moments()
        white = rng.standard_normal((request.chains, request.draws, len(mean)))
        positions = (mean + (white @ factor.T if full_rank else white * factor))[..., np.r_[tuple(slices)]]
        seconds = time.perf_counter() - began
        return Sampled(target.to_draws(positions), seconds, len(ADVI_STEP_SIZES))

    return run


def laplace(target: PymcTarget) -> Runner:
    """N(mode, -Hessian⁻¹), in the unconstrained coordinates."""
    start = _compile_for_mode("laplace", target)

    def run(request: Request) -> Sampled:
        began, rng = time.perf_counter(), np.random.default_rng(request.seed)
        mode, factor = _normal_at_mode(target, start)
        positions = mode + rng.standard_normal((request.chains, request.draws, len(mode))) @ factor.T
        seconds = time.perf_counter() - began
        return Sampled(target.to_draws(positions), seconds)

    return run


def importance(target: PymcTarget) -> Runner:
    """Importance sampling from the Laplace approximation with Student-t tails, then resampling.

    Each chain resamples its own proposals in order, so that repeats show as autocorrelation.
    """
    start = _compile_for_mode("importance", target)

    def run(request: Request) -> Sampled:
        began, rng = time.perf_counter(), np.random.default_rng(request.seed)
        mode, factor = _normal_at_mode(target, start)
        nu, dim, count = PROPOSAL_DEGREES_OF_FREEDOM, len(mode), PROPOSALS_PER_DRAW * request.draws

        def student_t(seed: int) -> Iterator[tuple[Indices, Array]]:
            """A chain's standardised proposals, in blocks. They are too many to keep, so are drawn twice."""
            own = np.random.default_rng(seed)
            for block in np.array_split(np.arange(count), 16):
                normal = own.standard_normal((len(block), dim))
                yield block, normal / np.sqrt(own.chisquare(nu, (len(block), 1)) / nu)

        positions = np.empty((request.chains, request.draws, dim))
        log_weights = np.empty((request.chains, count))
        for chain, log_weight in zip(positions, log_weights, strict=True):
            seed = int(rng.integers(2**63))
            for block, t in student_t(seed):
                log_target = np.nan_to_num([target.logp(x) for x in mode + t @ factor.T], nan=-np.inf)
                log_weight[block] = log_target + (nu + dim) / 2 * np.log1p((t**2).sum(1) / nu)
            edges = np.cumsum(scipy.special.softmax(log_weight))
            marks = (np.arange(request.draws) + rng.random()) / request.draws
            copies = np.bincount(np.searchsorted(edges[:-1], marks), minlength=count)
            chain[:] = np.vstack(
                [mode + t.repeat(copies[block], 0) @ factor.T for block, t in student_t(seed)]
            )
        seconds = time.perf_counter() - began
        _, pareto_k = array_stats.psislw(-log_weights.ravel())
        return Sampled(target.to_draws(positions), seconds, extras={"pareto_k": float(pareto_k)})

    return run


def _compile_for_mode(method: str, target: PymcTarget) -> Array:
    """Compiles what the search for the mode needs, and gives the point that it starts from."""
    require_dense_fits(method, len(target.initial_point))
    start = starting_point(target, np.random.default_rng(0), jitter=False)
    target.hessian(start)
    return start


def _normal_at_mode(target: PymcTarget, start: Array) -> tuple[Array, Array]:
    """The mode, and a factor L such that L Lᵀ = -Hessian⁻¹ there."""

    def objective(position: Array) -> tuple[float, Array]:
        value = target.logp(position)
        return (-value, -target.grad(position)) if np.isfinite(value) else (np.inf, np.zeros_like(position))

    mode = scipy.optimize.minimize(
        objective,
        start,
        jac=True,
        hess=lambda position: -target.hessian(position),
        method="trust-exact",
        options={"max_trust_radius": np.inf, "gtol": 1e-10, "maxiter": 200},
    ).x
    try:
        upper = scipy.linalg.cholesky(-target.hessian(mode))
    except np.linalg.LinAlgError:
        message = "found no mode with a definite Hessian; the density may rise without limit in a funnel"
        raise RuntimeError(message) from None
    factor = scipy.linalg.solve_triangular(upper, np.eye(len(mode)))
    if not np.linalg.norm(factor.T @ target.grad(mode)) < 1e-3:  # the Newton step, in sds
        raise RuntimeError("the Laplace approximation's search for the mode did not converge")
    return mode, factor
