"""What the twins of every language read from a statement: its observed data, and its priors' factors."""

import math
from typing import NamedTuple

import numpy as np

from truepost.layout import Array, Indices
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.factors import at, factorise, gap_patterns
from truepost.twins.forms import single_point


class ObservedGroup(NamedTuple):
    """The rows of y that hold the same entries, with those values and the Cholesky factor of their noise."""

    name: str
    rows: Indices
    entries: Indices
    y: Array
    chol: Array


def observed_groups(y: Array, covs: Array, name: str) -> list[ObservedGroup]:
    """For y, (N, m), whose rows have the noise `covs`, which the user calls `name`."""
    patterns = gap_patterns(y)
    return [
        ObservedGroup(
            "y" if len(patterns) == 1 else "y_" + "_".join(map(str, entries)),
            rows,
            entries,
            y[np.ix_(rows, entries)],
            cholesky(name, at(covs, rows)[..., entries[:, None], entries], "plain"),
        )
        for rows, entries in patterns
    ]


def observed_rows(model: Regression) -> tuple[Array, Array, Array]:
    """X, y and the noise sd of each measurement that is there. An sd that is not a known number is 1."""
    seen = ~np.isnan(model.y)
    known_sd = model.noise_sd if isinstance(model.noise_sd, np.ndarray) else 1.0
    return model.X[seen], model.y[seen], np.broadcast_to(known_sd, seen.shape)[seen]


def prior_factors(model: Regression | Trajectory, parameterisation: str) -> Array:
    """Square factors L, with L Lᵀ a covariance: that of θ; or that of x[0], and then each step's noise.

    The centred form gets Cholesky factors. In the non-centred form, a singular one ends in columns of zeros.
    """

    def factors(name: str, covs: Array) -> Array:
        if parameterisation == "centred":
            return cholesky(name, covs, parameterisation)
        square = np.zeros_like(covs)
        for padded, cov in zip(square, covs, strict=True):
            narrow = factorise(cov).factor
            padded[:, : narrow.shape[1]] = narrow
        return square

    if isinstance(model, Trajectory):
        steps = len(model.y) - 1
        initial = factors("initial_cov", model.initial_cov[None])
        stack = np.concatenate([initial, each_step(factors("process_cov", model.stacks.Q[:steps]), steps)])
    else:
        assert model.prior_cov is not None
        stack = factors("prior_cov", model.prior_cov[None])
    if not stack.any() and not model.unknowns:
        raise single_point(model)
    return stack


def cholesky(name: str, covs: Array, parameterisation: str) -> Array:
    """The factors of one covariance or of a stack, for a form that needs its density."""
    for step, cov in enumerate(covs.reshape(-1, *covs.shape[-2:])):
        if len(factorise(cov).null):
            where = f" at step {step}" if covs.ndim == 3 and len(covs) > 1 else ""
            raise ValueError(
                f"{name}{where} is singular, so the {parameterisation} form has no density for NUTS; "
                'parameterisation="auto" samples on the support'
            )
    return np.linalg.cholesky(covs)


def each_step(stack: Array, steps: int) -> Array:
    """One entry for each step, from a stack that may be constant."""
    return np.broadcast_to(stack, (steps, *stack.shape[1:]))


def is_conjugate(model: Regression) -> bool:
    """Whether the noise variance multiplies the prior covariance."""
    return any(prior.family == "conjugate" for prior in model.unknowns.values())


def typical_sd(prior: Prior) -> float:
    """The order of magnitude that the prior expects."""
    p = prior.parameters
    match prior.family:
        case "conjugate":
            return math.sqrt(p["scale"] / p["shape"])
        case "log-normal":
            return math.exp(p["mu"])
        case "uniform":
            return (p["lower"] + p["upper"]) / 2
    return p.get("scale", 1.0)
