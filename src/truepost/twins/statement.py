"""What the twins of every language read from a statement: its observed data, and its priors' factors."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from truepost.layout import Array, Indices
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import ScaledCovariance, Trajectory
from truepost.twins.factors import at, factorise, gap_patterns
from truepost.twins.forms import single_point


class Noise(NamedTuple):
    """The covariance Σ sd² times, as each term's (the sd's name or None, times). `chol` is at sds of 1."""

    terms: list[tuple[str | None, Array]]
    chol: Array

    def factor(self, sds: Mapping[str, Any], cholesky: Callable[[Any], Any]) -> Any:
        """Its Cholesky factor at a twin's own variables, by its own library's `cholesky`."""
        scaled = [(sds[name] if name else 1.0, times) for name, times in self.terms]
        if len(scaled) == 1:
            return scaled[0][0] * self.chol
        return cholesky(sum(sd**2 * times for sd, times in scaled))


class ObservedGroup(NamedTuple):
    """The rows of y that hold the same entries, with those values and their noise."""

    name: str
    rows: Indices
    entries: Indices
    y: Array
    noise: Noise


def observed_groups(model: Regression | Trajectory) -> list[ObservedGroup]:
    """Of a trajectory, or of a regression with `noise_cov`."""
    y, terms, name = correlated_noise(model)
    patterns, groups = gap_patterns(y), []
    for rows, entries in patterns:
        own = [(term.name, at(term.times, rows)[..., entries[:, None], entries]) for term in terms]
        label = "y" if len(patterns) == 1 else "y_" + "_".join(map(str, entries))
        groups.append(
            ObservedGroup(label, rows, entries, y[np.ix_(rows, entries)], _noise(name, own, "plain"))
        )
    return groups


def correlated_noise(model: Regression | Trajectory) -> tuple[Array, tuple[ScaledCovariance, ...], str]:
    """y as (N, m), the terms of its rows' covariance, and the user's name for that."""
    if isinstance(model, Trajectory):
        return model.y, model.observation_terms, "observation_cov"
    assert model.noise_cov is not None
    m = model.noise_cov.shape[-1]
    return model.y.reshape(-1, m), (ScaledCovariance(model.noise_cov.reshape(-1, m, m)),), "noise_cov"


def process_noise(model: Trajectory) -> Noise:
    """For the centred form. What is constant is one matrix, and else there is one for each move."""
    moves, stacks = len(model.y) - 1, [(term.name, term.times) for term in model.process_terms]
    terms = [(name, Q[0] if len(Q) == 1 and moves else Q[:moves]) for name, Q in stacks]
    return _noise("process_cov", terms, "centred")


def _noise(name: str, terms: list[tuple[str | None, Array]], parameterisation: str) -> Noise:
    return Noise(terms, cholesky(name, np.asarray(sum(times for _, times in terms)), parameterisation))


def observed_rows(model: Regression) -> tuple[Array, Array, Array]:
    """X, y and the noise sd of each measurement that is there. An unknown noise_sd stands at 1."""
    seen = ~np.isnan(model.y)
    return model.X[seen], model.y[seen], np.broadcast_to(model.row_sd, seen.shape)[seen]


def observed_levels(model: Regression) -> list[tuple[Indices, Array]]:
    """For each group: the level of each measurement that is there, and what multiplies its effect."""
    seen = ~np.isnan(model.y)
    return [(group.index[seen], group.X[seen]) for group in model.groups]


def prior_factor(model: Regression | Trajectory, parameterisation: str) -> Array | None:
    """A square L, with L Lᵀ the prior covariance of θ or of x[0]. None under a flat prior.

    The centred form gets the Cholesky factor. In the other, a singular one ends in columns of zeros.
    """
    is_regression = isinstance(model, Regression)
    cov = model.prior_cov if isinstance(model, Regression) else model.initial_cov
    if cov is None:
        return None
    if parameterisation == "centred":
        return cholesky("prior_cov" if is_regression else "initial_cov", cov, parameterisation)
    if not (
        cov.any() or model.unknowns or (not isinstance(model, Regression) and process_factors(model)[0].any())
    ):
        raise single_point(model)
    return _padded([factorise(cov).factor], len(cov), len(cov))[0]


def process_factors(model: Trajectory) -> tuple[Array, list[str | None]]:
    """For the non-centred form: L, (T - 1, n, p), and for each of its columns the name of an sd, or None.

    The noise of a move is L[k] (sds · w) with w ~ N(0, I). Each term has columns of its own, and p ≥ n.
    """
    moves, n = len(model.y) - 1, len(model.initial_mean)
    stacks: list[Array] = []
    names: list[str | None] = []
    for term in model.process_terms:
        factors = [factorise(cov).factor for cov in term.times[:moves]]
        width = max((factor.shape[1] for factor in factors), default=0)
        if len(stacks) == len(model.process_terms) - 1:
            width = max(width, n - len(names))
        stacks.append(each_step(_padded(factors, n, width), moves))
        names += [term.name] * width
    return np.concatenate(stacks, axis=2), names


def _padded(factors: list[Array], height: int, width: int) -> Array:
    stack = np.zeros((len(factors), height, width))
    for padded, factor in zip(stack, factors, strict=True):
        padded[:, : factor.shape[1]] = factor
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


def typical_sds(model: Regression | Trajectory) -> dict[str, float]:
    return {name: typical_sd(prior) for name, prior in model.unknowns.items()}
