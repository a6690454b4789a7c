"""A regression or a trajectory as a target: its prior and likelihood, from the model statement alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from truepost.auditing.gaussian_terms import GaussianTerm, regression_terms, trajectory_terms
from truepost.auditing.target import AuditTarget, Namespace, Tensor
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.posterior.base import Posterior


@dataclass(frozen=True)
class ModelDensity:
    """A sum of Gaussian terms and of priors on the unknown sds.

    A position holds the states, flattened from `shape`, and then the sds, which are not transformed.
    """

    shape: tuple[int, int]
    unknowns: dict[str, Prior]
    terms: tuple[GaussianTerm, ...]
    with_sd_priors: bool = True

    def log_density(self, xp: Namespace, x: Tensor) -> Tensor:
        states, sds = self._split(xp, x)
        total = sum(
            (term.log_density(xp, states, sds) for term in self.terms), start=xp.zeros_like(x[..., 0])
        )
        for name, prior in self.unknowns.items():
            if self.with_sd_priors:
                total = total + sd_prior(xp, prior, sds[name])[0]
            lower, upper = prior.parameters.get("lower", 0.0), prior.parameters.get("upper", math.inf)
            total = xp.where((sds[name] <= 0) | (sds[name] < lower) | (sds[name] > upper), -math.inf, total)
        return total

    def gradient(self, xp: Namespace, x: Tensor) -> Tensor:
        states, sds = self._split(xp, x)
        by_states = xp.zeros_like(states)
        by_sds = {name: sd_prior(xp, prior, sds[name])[1] for name, prior in self.unknowns.items()}
        for term in self.terms:
            by_states = by_states + term.gradient(xp, states, sds)
            if term.sd is not None:
                by_sds[term.sd] = by_sds[term.sd] + term.sd_slope(xp, states, sds[term.sd])
        flat = xp.reshape(by_states, (*x.shape[:-1], math.prod(self.shape)))
        return xp.concat([flat, *(slope[..., None] for slope in by_sds.values())], axis=-1)

    def _split(self, xp: Namespace, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        size = math.prod(self.shape)
        states = xp.reshape(x[..., :size], (*x.shape[:-1], *self.shape))
        return states, {name: x[..., size + index] for index, name in enumerate(self.unknowns)}


def sd_prior(xp: Namespace, prior: Prior, sd: Tensor) -> tuple[Tensor, Tensor]:
    """The log density of a prior on an sd, inside its support, and its derivative."""
    p = prior.parameters
    match prior.family:
        case "flat":
            return 0 * sd, 0 * sd
        case "uniform":
            return 0 * sd - math.log(p["upper"] - p["lower"]), 0 * sd
        case "log-normal":
            z = (xp.log(sd) - p["mu"]) / p["sigma"]
            return -(z**2) / 2 - xp.log(sd * p["sigma"] * math.sqrt(2 * math.pi)), -(z / p["sigma"] + 1) / sd
        case "half-cauchy" | "half-student-t":
            nu = p.get("nu", 1.0)
            width = nu * p["scale"] ** 2
            constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(width * math.pi / 4) / 2
            return constant - (nu + 1) / 2 * xp.log1p(sd**2 / width), -(nu + 1) * sd / (width + sd**2)
    # In the other families, g = factor · sd^power is Gamma(shape, 1).
    shape, scale = p.get("shape", 1.0), p["scale"]
    shape, factor, power = {
        "half-normal": (0.5, 0.5 / scale**2, 2),
        "exponential": (shape, 1 / scale, 1),
        "gamma": (shape, 1 / scale, 1),
        "inverse-gamma": (shape, scale, -1),
        "conjugate": (shape, scale, -2),
    }[prior.family]
    g = factor * sd**power
    return shape * xp.log(g) - g - math.lgamma(shape) + xp.log(abs(power) / sd), (
        power * (shape - g) - 1
    ) / sd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelTarget(AuditTarget):
    """A target whose `logp` is `log_prior` + `log_likelihood`, and so integrates to the evidence."""

    prior_density: ModelDensity
    likelihood: ModelDensity
    solve_prior: Callable[[], Posterior] | None

    def log_prior(self, x: Tensor) -> Tensor:
        """(..., dim) to (...). It is normalised, unless it is flat."""
        return self._evaluate(self.prior_density.log_density, x)

    def log_likelihood(self, x: Tensor) -> Tensor:
        """log p(y | x), (..., dim) to (...), with all its constants."""
        return self._evaluate(self.likelihood.log_density, x)

    @cached_property
    def prior(self) -> Posterior | None:
        """The prior, to draw from or to map N(0, I) through. None if it is flat."""
        return None if self.solve_prior is None else self.solve_prior()


def model_target(
    model: Regression | Trajectory, solve: Callable[[Regression | Trajectory], Posterior]
) -> ModelTarget:
    if isinstance(model, Regression):
        shape, (prior, likelihood) = (1, model.gaussian.size), regression_terms(model)
    else:
        shape, (prior, likelihood) = (len(model.y), len(model.initial_mean)), trajectory_terms(model)
    density, exact = ModelDensity(shape, model.unknowns, prior + likelihood), solve(model)
    without_data = partial(solve, replace(model, y=np.full_like(model.y, np.nan)))
    return ModelTarget(
        model.name,
        exact,
        density,
        _scale(density, exact),
        cost=math.ceil(exact.rank / 5),
        prior_density=replace(density, terms=prior),
        likelihood=replace(density, terms=likelihood, with_sd_priors=False),
        solve_prior=without_data if model.is_proper else None,
    )


def _scale(density: ModelDensity, exact: Posterior) -> float:
    """(Σ sd⁻⁴)^(-1/4) over a Gaussian's principal axes. The sum is E (g·g')², for gradients at two draws."""
    white = np.random.default_rng(0).standard_normal((2, 256, exact.rank))
    first, second = density.gradient(np, exact.unwhiten(white))
    return float(np.mean((first @ second.T) ** 2) ** -0.25)
